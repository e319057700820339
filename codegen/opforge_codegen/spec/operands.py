"""What ops with kernels of their own share: the limits, and each kernel's name and operands."""

import itertools
import math
from collections.abc import Iterator, Mapping

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, FLOAT64, INT64, DType
from opforge_codegen.language import ir
from opforge_codegen.language.operations import TypingError
from opforge_codegen.model import Element, Form, Op, Packing
from opforge_codegen.spec.context import OpContext

#: Arrays in and out of one loop. The runtime's `MAX_OPERANDS` has room for as many.
MAX_OPERANDS = 16
MAX_KERNELS = 256
ATTRIBUTES = {Form.FLOAT: FLOAT64, Form.INT: INT64, Form.BOOL: BOOL}
#: What the names of a package's other loops start with. All of them share one table.
_HELPERS = ("cast", "sums")

#: A dtype for each of an op's variables.
Binding = Mapping[str, DType]


def check(context: OpContext, op: Op, kind: str) -> None:
    """`kind` words such an op."""
    entry, signature = context.entry, op.signature
    for parameter in signature.parameters:
        if parameter.name != entry.align and (
            parameter.optional or parameter.form not in (Form.ARRAY, *ATTRIBUTES)
        ):
            cause = f"{kind} takes arrays, and int, float and bool attributes"
            context.at_parameter(parameter.name, cause)
    if signature.packing not in (Packing.ARRAY, Packing.TUPLE):
        context.at_result(f"{kind} returns an array, or a fixed tuple of them")
    gradients = 1 + len(entry.grad) if entry.grad and entry.elementwise else 0
    arrays = len(signature.typed) + max(len(signature.results), gradients)
    attributes = len(signature.parameters) - len(signature.typed)
    if not signature.typed or max(arrays, attributes) > MAX_OPERANDS:
        cause = f"{kind} has 1 to {MAX_OPERANDS} arrays, and as many attributes at most"
        context.report(context.node["signature"], cause)
    if (count := math.prod(map(len, op.variables.values()))) > MAX_KERNELS:
        cause = f"these dtypes make {count} combinations, past the limit of {MAX_KERNELS}"
        context.report(context.node["dtypes"], cause)


def bindings(op: Op) -> Iterator[Binding]:
    """One for each of the op's kernels."""
    domains = op.variables.values()
    for choice in itertools.product(*(map(dtypes.with_wide, domains) if op.is_exact else domains)):
        yield dict(zip(op.variables, choice, strict=True))


def loop_name(op: Op, binding: Binding) -> str:
    stem = f"op__{op.name}" if op.name in _HELPERS else op.name
    return "__".join([stem, *map(str, binding.values())])


def dtype_of(element: Element, binding: Binding, variable: str | None = None) -> DType:
    if element.fixed and variable is None:
        return element.fixed[0]
    dtype = element.given(binding[variable or element.name])
    if dtype is None:
        raise TypingError(f"{element} does not exist for {binding[element.name]}")
    return dtype


def inputs_of(op: Op, binding: Binding) -> tuple[ir.Operand, ...]:
    arrays = op.signature.typed
    return tuple(
        ir.Operand(p.name, dtype_of(p.element, binding, p.variable)) for p in arrays if p.element
    )
