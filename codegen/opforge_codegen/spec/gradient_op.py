"""Derives the op `<op>_grad` from an elementwise op that has formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opforge_codegen.dtypes import DType
from opforge_codegen.model import Form, Gradient, Op, Packing, Parameter, Signature, Source
from opforge_codegen.spec.context import OpContext


def with_gradient(context: OpContext, op: Op, names: Sequence[str]) -> list[Op]:
    """`op`, and `<op>_grad(out_grad, *inputs, **attributes)` for its inexact dtypes."""
    signature = op.signature
    inputs = {p.name: p for p in signature.typed}
    varying = {inputs[name].variable for name in names}

    def inexact(variables: Mapping[str, tuple[DType, ...]]) -> dict[str, tuple[DType, ...]]:
        return {
            variable: tuple(d for d in domain if d.is_inexact or variable not in varying)
            for variable, domain in variables.items()
        }

    if not all(all(inexact(backend.dtypes).values()) for backend in op.backends):
        context.report(context.node.key("grad"), "a gradient needs a floating or complex dtype")
        return [op]
    out_grad = Parameter("out_grad", Form.ARRAY, signature.results[0])
    own = {"out_grad": signature.results[0].fixed} if signature.results[0].fixed else {}
    listed = " and ".join(f"`{name}`" for name in names)
    gradient = replace(
        op,
        name=f"{op.name}_grad",
        doc=f"The gradient of `{op.name}` for {listed}, each summed to its input's shape.",
        signature=Signature(
            (out_grad, *signature.parameters),
            tuple(filter(None, (inputs[name].element for name in names))),
            Packing.TUPLE,
        ),
        variables=inexact(op.variables) | own,
        backends=tuple(replace(b, dtypes=inexact(b.dtypes) | own) for b in op.backends),
        differentiates=tuple(names),
        has_out=False,
        reference=op.reference and f"{op.reference}_grad",
        examples=None,
        equivalents={},
    )
    arguments = {p.name: Source(p.name) for p in signature.parameters}
    call = Gradient(tuple(names), gradient.name, {"out_grad": Source("grad"), **arguments})
    return [replace(op, gradients=(call,)), gradient]
