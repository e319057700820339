"""Narrows a suite to the ops and dtypes that an application needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from opforge_codegen import dtypes
from opforge_codegen.dtypes import SELECTORS, DType
from opforge_codegen.model import Op, Suite
from opforge_codegen.spec.problems import unknown

Variables = Mapping[str, tuple[DType, ...]]


class SelectionError(Exception):
    """A selection names what the spec does not have."""


@dataclass(frozen=True)
class Selection:
    """Names of ops, and of dtypes and groups. No names means all."""

    only: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.only or self.dtypes)

    @property
    def command(self) -> str:
        """The command that makes this selection."""
        options = {"--only": self.only, "--dtypes": self.dtypes}
        given = (f" {option} {','.join(names)}" for option, names in options.items() if names)
        return "opforge generate" + "".join(given)

    def ops(self, suite: Suite) -> list[Op]:
        """The ops that it names, with their gradients."""
        by_name = {op.name: op for op in suite.ops}
        _require_known("op", self.only, by_name)
        chosen, pending = set(), list(self.only or by_name)
        while pending:
            if (name := pending.pop()) in by_name and name not in chosen:
                chosen.add(name)
                pending += _companions(by_name[name])
        return [op for op in suite.ops if op.name in chosen]

    def apply(self, suite: Suite) -> Suite:
        """`suite` with only what is selected. An op with no dtype left is dropped, unless named."""
        ops = self.ops(suite)
        if self.dtypes:
            _require_known("dtype", self.dtypes, SELECTORS)
            wanted = {dtype for name in self.dtypes for dtype in SELECTORS[name]}
            narrowed = [_narrow(op, wanted) for op in ops]
            for op, rest in zip(ops, narrowed, strict=True):
                if not rest.backends and op.name in self.only:
                    offered = ", ".join(map(str, op.data))
                    raise SelectionError(f"--dtypes leaves {op.name} no dtype; it has {offered}")
            ops = [op for op in narrowed if op.backends]
        if not ops:
            raise SelectionError(f"no op takes {' or '.join(self.dtypes)}")
        return replace(suite, ops=tuple(ops))


def _require_known(what: str, names: tuple[str, ...], known: Mapping[str, object]) -> None:
    if causes := [unknown(what, name, known) for name in names if name not in known]:
        raise SelectionError("\n".join(causes))


def _companions(op: Op) -> Iterator[str]:
    """An op and its generated gradient go together, as do the ops that a `grad` calls."""
    if op.differentiates:
        yield op.name.removesuffix("_grad")
    yield from (gradient.op for gradient in op.gradients)


def _narrowed_variables(op: Op, wanted: set[DType]) -> Iterator[str]:
    """The op's data, and each other variable that is no index and has a wanted dtype."""
    data, *others = op.variables
    yield data
    fixed = {p.variable for p in op.signature.typed if p.element and p.element.fixed}
    for variable in others:
        domain = op.variables[variable]
        is_index = not op.bodies and all(dtype.is_integer for dtype in domain)
        if variable not in fixed and not is_index and wanted.intersection(domain):
            yield variable


def _narrow(op: Op, wanted: set[DType]) -> Op:
    """`op` on those of its backends that have a wanted dtype, which may be none."""
    narrowed = set(_narrowed_variables(op, wanted))

    def keep(variables: Variables) -> Variables:
        return {
            variable: tuple(d for d in domain if d in wanted or variable not in narrowed)
            for variable, domain in variables.items()
        }

    backends = []
    for backend in op.backends:
        kept, excluded = keep(backend.dtypes), dtypes.in_order(wanted & {*backend.excluded})
        if all(kept.values()):
            why = backend.why if excluded else None
            backends.append(replace(backend, dtypes=kept, excluded=excluded, why=why))
    variables = keep(op.variables)
    domains = [dtypes.with_wide(domain) for domain in variables.values()]
    kernels = (k for k in op.kernels if all(map(tuple.__contains__, domains, k.binding)))
    return replace(op, variables=variables, backends=tuple(backends), kernels=tuple(kernels))
