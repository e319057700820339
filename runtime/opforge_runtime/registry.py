"""The tables that a generated package fills in, and what users ask of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from itertools import filterfalse
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from opforge_runtime import inference, isa
from opforge_runtime.core.driver import Driver
from opforge_runtime.core.dtypes import DTypes
from opforge_runtime.errors import Given

if TYPE_CHECKING:
    from opforge_runtime.backends import Backend, Device


def _has_doubles(name: str) -> bool:
    return np.empty(0, name).real.dtype == np.float64


def _installed() -> Mapping[str, "Backend"]:
    from opforge_runtime.backends import installed

    return installed()


def plugin_dtypes(package: str, op: str, declared: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each installed backend, those of an op's `declared` dtypes that its own table has."""
    tables = {name: backend.tables.get(package, {}) for name, backend in _installed().items()}
    return {name: tuple(x for x in declared if x in t.get(op, ())) for name, t in tables.items()}


class DTypeInfo(NamedTuple):
    """A row of the generator's dtype table. One with no `module` exists only inside loops."""

    name: str
    kind: str
    size: int
    part: str
    module: str | None
    promotes_to: tuple[str, ...]
    computes_as: str | None = None
    sums: str | None = None


class Parameter(NamedTuple):
    name: str
    form: str
    #: The type variable that its dtype is, or with `derived`, follows from.
    variable: str | None = None
    derived: bool = False
    optional: bool = False
    choices: tuple[str, ...] = ()


class Kernel(NamedTuple):
    """An elementwise loop's name and dtypes, and a gradient's loops for results that are summed."""

    loop: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    summands: tuple[str, ...] = ()


class Source(NamedTuple):
    """What a forward call supplies: an argument or `grad`, its shape, or one size of that."""

    name: str
    shape: bool = False
    axis: int | None = None


class Gradient(NamedTuple):
    """A call that gives the gradient of each of `inputs`. Other arguments are constants."""

    inputs: tuple[str, ...]
    op: str
    arguments: Mapping[str, object]


@dataclass(frozen=True, eq=False, repr=False)
class OpInfo:
    """What the spec declares of one op."""

    package: str
    name: str
    signature: str
    family: str
    parameters: tuple[Parameter, ...]
    #: For each backend, the dtypes of each type variable. The first is the op's data.
    table: Mapping[str, Mapping[str, tuple[str, ...]]]
    roles: Mapping[str, str]
    options: tuple[str, ...] = ()
    differentiates: tuple[str, ...] = ()
    #: The last axes of each operand, which a template of the project's takes whole.
    cores: tuple[tuple[str | int, ...], ...] = ()
    reference: str | None = None
    gradients: tuple[Gradient, ...] = ()
    kernels: Mapping[tuple[str, ...], Kernel] = field(default_factory=dict)

    @property
    def backends(self) -> tuple[str, ...]:
        """Those of the spec, and installed ones whose own table has the op."""
        return tuple(name for name in {**self.table, **_installed()} if self.dtypes(name))

    @property
    def attributes(self) -> set[str]:
        """The numbers that only a kernel reads: they play no role, and name no size."""
        numbers = {p.name for p in self.parameters if p.form in ("int", "float", "bool")}
        return numbers.difference(self.roles.values(), *self.cores)

    def dtypes(self, backend: str = "cpu") -> tuple[str, ...]:
        """The names of the dtypes that the op's data argument takes; none on a backend it lacks."""
        return next(iter(self.variables(backend).values()))

    def variables(self, backend: str, lacks_float64: bool = False) -> dict[str, tuple[str, ...]]:
        """The dtypes of each type variable."""
        table = dict(self.table.get(backend) or next(iter(self.table.values())))
        if backend not in self.table:
            data = next(iter(table))
            table[data] = plugin_dtypes(self.package, self.name, table[data]).get(backend, ())
        if lacks_float64:
            from opforge_runtime.device.families import ARITHMETIC

            if self.family in ARITHMETIC:
                return {v: tuple(filterfalse(_has_doubles, names)) for v, names in table.items()}
        return table

    def __repr__(self) -> str:
        return f"<op {self.name}{self.signature}>"


class Suite:
    """One generated package."""

    def __init__(
        self,
        package: str,
        ops: Sequence[OpInfo],
        dtypes: Sequence[DTypeInfo],
        casts: Mapping[tuple[str, str], str],
        digests: Mapping[str, str],
    ) -> None:
        self.package = package
        self.registry: Mapping[str, OpInfo] = MappingProxyType({op.name: op for op in ops})
        #: The address of each compiled loop, by name.
        self.loops: dict[str, int] = {}
        self._digests = digests
        for name in digests.keys() - {"_entry"}:
            try:
                module = isa.load(f"{package}._loops.{name}")
            except ModuleNotFoundError:
                self.require_current(name, None)
            self.require_current(name, module.DIGEST)
            self.loops.update(module.LOOPS)
        self.dtypes = DTypes(dtypes, casts, self.loops)
        self._drivers: dict[tuple[str, str, str | None], Driver] = {}

    def require_current(self, module: str, digest: str | None) -> None:
        """Refuses a module that was compiled from other sources than this table describes."""
        if digest != self._digests[module]:
            raise ImportError(
                f"{self.package} was generated again after it was compiled; "
                "run 'opforge build' in its project"
            )

    @cached_property
    def torch_ops(self) -> Mapping[str, Any]:
        """Registers the ops with PyTorch."""
        ops: Mapping[str, Any] = import_module(f"{self.package}._torch").OPS
        return ops

    def _info(self, op: str) -> OpInfo:
        if op not in self.registry:
            known = ", ".join(self.registry)
            raise ValueError(f"{self.package} has no op {op!r}; its ops are {known}")
        return self.registry[op]

    def driver(self, op: str, device: "Device | None" = None) -> Driver:
        """The op's checks and shape rule for a device; without one, its driver for the CPU."""
        backend, limit = (device.backend.name, device.lacks_float64) if device else ("cpu", None)
        if (op, backend, limit) not in self._drivers:
            info = self._info(op)
            family = import_module(f"opforge_runtime.families.{info.family}").Family
            table = info.variables(backend, limit is not None)
            self._drivers[op, backend, limit] = family(self, info, backend, table, limit)
        return self._drivers[op, backend, limit]

    def check(
        self,
        op: str,
        dtypes: Mapping[str, np.dtype[Any]],
        backend: str,
        table: Mapping[str, tuple[str, ...]],
        limit: str | None,
    ) -> None:
        """Runs the op's generated dtype check, which raises DTypeError."""
        offered = {p.name: table[p.variable] for p in self.registry[op].parameters if p.variable}
        checks = import_module(f"{self.package}._checks")
        getattr(checks, f"check_{op}")(Given(op, dtypes, backend, offered, limit))

    def supports(self, op: str, dtype: DTypeLike, backend: Any = "cpu") -> bool:
        """Whether the data argument of `op` takes `dtype` on `backend`.

        A device's own limits count: those of the backend's default device, or, if an array is
        given in place of a name, those of its device.
        """
        device = None
        if not isinstance(backend, str):
            array = import_module("opforge_runtime.backends").adopt(backend)
            device = array and array.device
            backend = device.backend.name if device else "cpu"
        elif backend != "cpu" and backend in _installed():
            device = _installed()[backend].default_device()
        table = self._info(op).variables(backend, bool(device and device.lacks_float64))
        return np.dtype(dtype).name in next(iter(table.values()))

    def infer(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        """The `Spec` of what `op` would return, or a tuple of them; raises what it would raise.

        An array may be a `Spec`, and a size a `Dim`. If none is, `.value` holds the result.
        """
        driver = self.driver(op)
        return inference.infer(driver, getattr(import_module(self.package), op), args, kwargs)
