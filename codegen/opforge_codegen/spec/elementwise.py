"""Checks an elementwise op: its signature, its bodies and its gradient's formulas."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, SELECTORS, WIDE, DType
from opforge_codegen.language.body import Body, BodyParser
from opforge_codegen.language.snippet import Snippet, SnippetError
from opforge_codegen.model import Form, Op, Packing
from opforge_codegen.spec import kernels, operands
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.document import Node
from opforge_codegen.spec.gradient_op import with_gradient
from opforge_codegen.spec.problems import unknown

#: What a kernel costs to generate beyond its body, in characters of body.
_KERNEL_WEIGHT = 100

_PROMOTIONS = {None: (), "numpy": ("promote",), "exact": ("promote", "exact")}


def build(context: OpContext, draft: Op) -> Iterator[Op]:
    """`draft` with its kernels, and its gradient if it has one.

    It checks at once, and compiles only when the ops are asked for, since that takes longer.
    """
    entry, signature = context.entry, draft.signature
    _check_signature(context, draft)
    bodies = _bodies(context, draft)
    formulas = _formulas(context, draft, bodies)
    if context.failed or not all(draft.variables.values()):
        return iter(())
    op = replace(
        draft,
        family="map",
        roles={"align": entry.align} if entry.align else {},
        options=_PROMOTIONS[entry.promote] + (("all",) if entry.reduce else ()),
        has_out=signature.packing is Packing.ARRAY and not entry.reduce,
        bodies={dtype: body.snippet.text.strip() for dtype, body in bodies.items() if body},
    )
    ops = with_gradient(context, op, list(formulas)) if formulas else [op]
    size = context.node["elementwise"].weight + (context.node["grad"].weight if formulas else 0)
    context.work = math.prod(map(len, op.variables.values())) * (size + _KERNEL_WEIGHT)
    return (replace(x, kernels=tuple(kernels.build(context, x, bodies, formulas))) for x in ops)


def check_names(context: OpContext) -> None:
    """What can be said of the bodies when the signature has mistakes of its own."""
    for name in context.entry.elementwise or ():
        _parse(context, context.node["elementwise"][name], list(context.signature.nodes), None)


def _check_signature(context: OpContext, op: Op) -> None:
    entry, signature = context.entry, op.signature
    context.forbid("an op with a 'template'", "roles", "options", "shapes")
    operands.check(context, op, "an elementwise op")
    forms = {parameter.name: parameter.form for parameter in signature.parameters}
    if entry.align and entry.align not in forms:
        context.report(context.node["align"], unknown("parameter", entry.align, forms))
    elif entry.align and forms[entry.align] is not Form.INT:
        context.at_parameter(entry.align, "the 'align' parameter must be an int")
    if entry.reduce and (signature.packing, signature.results[0].fixed) != (Packing.ARRAY, (BOOL,)):
        context.at_result("with 'reduce: all' the result is 'bool'")
    if entry.reduce and entry.align:
        context.report(context.node.key("align"), "'reduce' does not broadcast, so cannot align")


def _parse(
    context: OpContext, node: Node, known: Sequence[str], results: int | None
) -> Body | None:
    parser = None
    try:
        parser = BodyParser(Snippet(node.text, node), known)
        body = parser.parse(results)
    except SnippetError as error:
        context.in_snippet(error, *(parser.errors if parser else ()))
        return None
    context.in_snippet(*parser.errors)
    return None if parser.errors else body


def _arguments(context: OpContext, op: Op) -> list[str]:
    return [p.name for p in op.signature.parameters if p.name != context.entry.align]


def _bodies(context: OpContext, op: Op) -> dict[DType, Body | None]:
    """The body for each dtype of the op's data: that of the smallest group that has it."""
    node = context.node["elementwise"]
    groups = {"default": (*dtypes.TABLE, WIDE), **SELECTORS}
    groups["integer"] += (WIDE,)
    groups["all"] += (WIDE,)
    chosen: dict[DType, Body | None] = {}
    for name in sorted(context.entry.elementwise or (), key=lambda n: len(groups.get(n, ()))):
        if name not in groups:
            context.report(node.key(name), unknown("dtype group", name, groups))
        body = _parse(context, node[name], _arguments(context, op), len(op.signature.results))
        chosen = dict.fromkeys(groups.get(name, ()), body) | chosen
    data = dtypes.with_wide(op.data) if context.entry.promote == "exact" else op.data
    if missing := ["mixed integers" if d == WIDE else d.name for d in data if d not in chosen]:
        context.report(node, f"no body serves {', '.join(missing)}; add a 'default' one")
    return chosen


def _formulas(context: OpContext, op: Op, bodies: Mapping[DType, Body | None]) -> dict[str, Body]:
    """The `grad` formulas. They see the arguments, and the locals of their dtypes' bodies."""
    entry, node, key = context.entry, context.node["grad"], context.node.key("grad")
    if entry.grad is None:
        return {}
    single = op.signature.packing is Packing.ARRAY and not entry.reduce
    if not entry.grad or not single or entry.promote:
        cause = "'grad' lists formulas for an op with one array result and no 'promote'"
        context.report(key, cause)
    used = [bodies.get(dtype) for dtype in [d for d in op.data if d.is_inexact] or op.data]
    locals_ = [{name for name, _ in body.assignments} for body in used if body] or [set()]
    known = [*_arguments(context, op), *sorted(set.intersection(*locals_))]
    for name in {"grad", "out_grad"} & {*known, *set.union(*locals_), entry.align}:
        context.report(key, f"a gradient needs the name {name!r} for itself")
    inputs = [parameter.name for parameter in op.signature.typed]
    formulas = {}
    for name in entry.grad:
        if name not in inputs:
            context.report(node.key(name), unknown("array parameter", name, inputs))
        # A body with mistakes may have locals that are not known.
        if None not in used and (formula := _parse(context, node[name], [*known, "grad"], 1)):
            formulas[name] = formula
    return formulas
