"""The checked, frozen model of a spec. Emitters see nothing else."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from opforge_codegen.dtypes import DType, complex_of
from opforge_codegen.language.ir import Loop

BACKENDS = ("cpu", "cuda", "opencl")

#: The last axes of an operand, which a kernel takes whole: names, and fixed sizes.
Core = tuple[str | int, ...]


class Form(Enum):
    """What a parameter takes. The value is how a signature spells it."""

    ARRAY = "T"
    ARRAYS = "list[T]"
    DTYPE = "type[T]"
    LIKE = "Like"
    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    SCALAR = "Scalar"
    SHAPE = "Shape"
    CHOICE = "Literal[...]"
    GROUP = "Group"


class Packing(Enum):
    """How an op hands back its results. The value is how a signature spells it."""

    ARRAY = "{}"
    TUPLE = "tuple[{}]"
    MANY = "tuple[{}, ...]"
    SPARSE = "SparseRows[{}]"


@dataclass(frozen=True)
class Element:
    """The dtype of an array in a signature: `T`, `complex[T]`, `real[T]`, `integer`, `int32`."""

    #: A type variable, or the name of a dtype or group.
    name: str
    #: The dtypes that `name` selects; empty for a type variable.
    fixed: tuple[DType, ...] = ()
    derive: Literal["complex", "real"] | None = None

    def __str__(self) -> str:
        return f"{self.derive}[{self.name}]" if self.derive else self.name

    def given(self, dtype: DType) -> DType | None:
        """The dtype when the variable stands for `dtype`, if there is one."""
        if self.derive == "complex":
            return complex_of(dtype)
        return dtype.part if self.derive == "real" else dtype


@dataclass(frozen=True)
class Parameter:
    name: str
    form: Form
    element: Element | None = None
    choices: tuple[str, ...] = ()
    optional: bool = False
    #: The default as Python source, or None when the argument is required.
    default: str | None = None
    keyword_only: bool = False

    @property
    def infinite_default(self) -> str | None:
        """`inf` or `-inf`, which Python source spells as a number that overflows."""
        value = ast.literal_eval(self.default or "None")
        return repr(value) if value in (math.inf, -math.inf) else None

    @property
    def variable(self) -> str | None:
        """The variable that its dtype follows. `index: integer` is a variable of its own."""
        if self.element is None:
            return None
        return self.name if self.element.fixed else self.element.name

    @property
    def annotation(self) -> str:
        text = self.form.value
        if self.element:
            text = text.replace("T", str(self.element))
        elif self.choices:
            text = f"Literal[{', '.join(map(repr, self.choices))}]"
        return f"{text} | None" if self.optional else text


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]
    results: tuple[Element, ...]
    packing: Packing

    @property
    def typed(self) -> tuple[Parameter, ...]:
        """The parameters that bring a dtype."""
        return tuple(parameter for parameter in self.parameters if parameter.element)


@dataclass(frozen=True)
class Backend:
    """What one backend offers of one op."""

    name: str
    #: Each variable's dtypes. The first variable is the op's data.
    dtypes: Mapping[str, tuple[DType, ...]]
    excluded: tuple[DType, ...] = ()
    why: str | None = None

    @property
    def data(self) -> tuple[DType, ...]:
        return next(iter(self.dtypes.values()))


@dataclass(frozen=True)
class Kernel:
    """An op for one choice of its variables."""

    binding: tuple[DType, ...]
    loop: Loop
    #: For a gradient, one loop per result that leaves it unrounded, to be summed.
    summands: tuple[Loop, ...] = ()
    #: The project's own template as rendered for it, in which case `loop` has only operands.
    code: str | None = None


class Source(NamedTuple):
    """What a forward call supplies: an argument or `grad`, its shape, or one size of that."""

    name: str
    shape: bool = False
    axis: int | None = None

    def __repr__(self) -> str:
        return f"Source({', '.join(map(repr, self[: 1 + self.shape + (self.axis is not None)]))})"


@dataclass(frozen=True)
class Gradient:
    """A call of `op` that gives the gradient of each of `inputs`."""

    inputs: tuple[str, ...]
    op: str
    #: A Source or a constant for each.
    arguments: Mapping[str, object]


@dataclass(frozen=True)
class Op:
    name: str
    doc: str
    signature: Signature
    variables: Mapping[str, tuple[DType, ...]]
    backends: tuple[Backend, ...]
    family: str
    #: Which parameter plays each of the family's roles.
    roles: Mapping[str, str]
    options: tuple[str, ...]
    has_out: bool
    kernels: tuple[Kernel, ...] = field(default=(), compare=False)
    #: For a generated gradient, the input that each result belongs to.
    differentiates: tuple[str, ...] = ()
    #: With a template of the project's: each operand's core, and the files that were read.
    cores: tuple[Core, ...] = ()
    sources: tuple[str, ...] = ()
    gradients: tuple[Gradient, ...] = ()
    reference: str | None = None
    examples: str | None = None
    #: The matching call in other libraries, by library.
    equivalents: Mapping[str, str] = field(default_factory=dict)
    #: The text of the elementwise body, for each dtype of the op's data.
    bodies: Mapping[DType, str] = field(default_factory=dict)
    #: The text of the gradient for each input.
    formulas: Mapping[str, str] = field(default_factory=dict)

    @property
    def data(self) -> tuple[DType, ...]:
        """The dtypes of its first variable."""
        return next(iter(self.variables.values()), ())

    @property
    def promotes(self) -> bool:
        return "promote" in self.options

    @property
    def is_exact(self) -> bool:
        return "exact" in self.options

    @property
    def is_collective(self) -> bool:
        return any(p.form is Form.GROUP for p in self.signature.parameters)

    @property
    def domains(self) -> dict[tuple[str, tuple[DType, ...]], list[str]]:
        """Each variable with its dtypes, and the backends on which it has just those."""
        found: dict[tuple[str, tuple[DType, ...]], list[str]] = {}
        for variable in self.variables:
            for backend in self.backends:
                found.setdefault((variable, backend.dtypes[variable]), []).append(backend.name)
        return found

    def binders(self, variable: str) -> tuple[Parameter, ...]:
        """The parameters whose dtype is `variable` itself."""
        return tuple(
            p
            for p in self.signature.parameters
            if p.element and not p.element.derive and p.variable == variable
        )

    def needs_equal_dtypes(self, variable: str) -> bool:
        """Whether several arrays may bring `variable`, and have to agree on it."""
        binders = self.binders(variable)
        return not self.promotes and (len(binders) > 1 or binders[0].form is Form.ARRAYS)

    @property
    def attributes(self) -> tuple[Parameter, ...]:
        """The scalars that an elementwise body sees, in the order that its loops get them."""
        played = self.roles.values()
        return tuple(p for p in self.signature.parameters if not p.element and p.name not in played)

    @property
    def size_names(self) -> tuple[str, ...]:
        """The names in its cores that are no parameter, in the order that its loops get them."""
        parameters = [p.name for p in self.signature.parameters]
        sizes = dict.fromkeys(size for core in self.cores for size in core)
        return tuple(x for x in sizes if isinstance(x, str) and x not in parameters)

    @property
    def result_names(self) -> tuple[str, ...]:
        """What a template of the project's calls the results."""
        count = len(self.signature.results)
        return ("out",) if count == 1 else tuple(f"out{k}" for k in range(count))


@dataclass(frozen=True)
class Suite:
    package: str
    doc: str
    ops: tuple[Op, ...]
    #: The project's files that the spec names, relative to its folder.
    sources: tuple[str, ...] = ()
