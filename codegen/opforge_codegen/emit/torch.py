"""How an op reads to PyTorch: its schema, and the calls that make its backward pass."""

from dataclasses import dataclass

from opforge_codegen.families import FAMILIES
from opforge_codegen.model import Form, Op, Packing, Parameter, Suite

_TYPES = {
    Form.ARRAY: "Tensor",
    Form.ARRAYS: "Tensor[]",
    Form.DTYPE: "str",
    Form.LIKE: "Tensor",
    Form.INT: "SymInt",
    # Unlike `float`, it takes the value of a 0-d tensor under `torch.compile`.
    Form.FLOAT: "Scalar",
    Form.BOOL: "bool",
    Form.SCALAR: "Scalar",
    Form.SHAPE: "SymInt[]",
    Form.CHOICE: "str",
}
_RESULTS = {Packing.MANY: "Tensor[]", Packing.SPARSE: "(Tensor, Tensor)"}


@dataclass(frozen=True)
class Registration:
    op: Op
    schema: str


def registrations(suite: Suite) -> list[Registration]:
    """Ops with an argument that no schema can hold are left out."""
    held = (op for op in suite.ops if all(p.form in _TYPES for p in op.signature.parameters))
    return [Registration(op, _schema(op)) for op in held]


def _schema(op: Op) -> str:
    """Every argument is positional, since autograd knows no others."""
    parameters, takes_numbers = op.signature.parameters, bool(op.kernels)
    views = op.family in FAMILIES and FAMILIES[op.family].views
    # A schema cannot spell an infinity.
    needed = (k + 1 for k, p in enumerate(parameters) if p.default is None or p.infinite_default)
    required = max(needed, default=0)

    def declared(position: int, p: Parameter) -> str:
        optional = p.optional or (takes_numbers and p.element)
        alias = "(a)" if views and p.element else ""
        default = f"={p.default}" if position >= required else ""
        return f"{_TYPES[p.form]}{alias}{'?' if optional else ''} {p.name}{default}"

    items = [declared(*each) for each in enumerate(parameters)]
    items += [f"Scalar? {p.name}__number=None" for p in op.signature.typed if takes_numbers]
    fixed = f"({', '.join(['Tensor(a)' if views else 'Tensor'] * len(op.signature.results))})"
    return f"({', '.join(items)}) -> {_RESULTS.get(op.signature.packing, fixed)}"
