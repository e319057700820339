"""Checks an elementwise op and compiles its body, and its gradient's, for every dtype."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, FLOAT64, INT64, SELECTORS, WIDE, DType
from opforge_codegen.language import ir, operations, rewrites
from opforge_codegen.language.body import Body, BodyParser
from opforge_codegen.language.rewrites import Value
from opforge_codegen.language.snippet import Snippet, SnippetError
from opforge_codegen.model import (
    Element,
    Form,
    Gradient,
    Kernel,
    Op,
    Packing,
    Parameter,
    Signature,
    Source,
)
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.document import Node
from opforge_codegen.spec.problems import unknown

#: Arrays in and out of one loop. The runtime's `MAX_OPERANDS` has room for as many.
MAX_OPERANDS = 16
MAX_KERNELS = 256
#: What a kernel costs to generate beyond its body, in characters of body.
_KERNEL_WEIGHT = 100

_ATTRIBUTES = {Form.FLOAT: FLOAT64, Form.INT: INT64, Form.BOOL: BOOL}
_PROMOTIONS = {None: (), "numpy": ("promote",), "exact": ("promote", "exact")}

Binding = Mapping[str, DType]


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
    ops = [(op, {}), *((each, formulas) for each in _gradient(context, op, list(formulas)))]
    if ops[1:]:
        arguments = {p.name: Source(p.name) for p in signature.parameters}
        call = Gradient(tuple(formulas), ops[1][0].name, {"out_grad": Source("grad"), **arguments})
        ops[0] = replace(op, gradients=(call,)), {}
    size = context.node["elementwise"].weight + (context.node["grad"].weight if formulas else 0)
    context.work = math.prod(map(len, op.variables.values())) * (size + _KERNEL_WEIGHT)
    return (replace(x, kernels=tuple(_kernels(context, x, bodies, own))) for x, own in ops)


def check_names(context: OpContext) -> None:
    """What can be said of the bodies when the signature has mistakes of its own."""
    for name in context.entry.elementwise or ():
        _parse(context, context.node["elementwise"][name], list(context.signature.nodes), None)


def check_operands(context: OpContext, op: Op, kind: str) -> None:
    """What holds for every op that has kernels of its own. `kind` words such an op."""
    entry, signature = context.entry, op.signature
    for parameter in signature.parameters:
        if parameter.name != entry.align and (
            parameter.optional or parameter.form not in (Form.ARRAY, *_ATTRIBUTES)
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


def _check_signature(context: OpContext, op: Op) -> None:
    entry, signature = context.entry, op.signature
    context.forbid("an op with a 'template'", "roles", "options", "shapes")
    check_operands(context, op, "an elementwise op")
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
    data = next(iter(_domains(op.variables, context.entry.promote == "exact")), ())
    if missing := ["mixed integers" if d == WIDE else d.name for d in data if d not in chosen]:
        context.report(node, f"no body serves {', '.join(missing)}; add a 'default' one")
    return chosen


def _domains(variables: Mapping[str, tuple[DType, ...]], exact: bool) -> list[tuple[DType, ...]]:
    """What each variable ranges over. Exact promotion adds the integer that holds all others."""
    return [
        (*domain, WIDE) if exact and any(d.rank <= WIDE.rank for d in domain) else domain
        for domain in variables.values()
    ]


def dtype_of(element: Element, binding: Binding, variable: str | None = None) -> DType:
    if element.fixed and variable is None:
        return element.fixed[0]
    dtype = element.given(binding[variable or element.name])
    if dtype is None:
        raise operations.TypingError(f"{element} does not exist for {binding[element.name]}")
    return dtype


def inputs_of(op: Op, binding: Binding) -> tuple[ir.Operand, ...]:
    arrays = op.signature.typed
    return tuple(
        ir.Operand(p.name, dtype_of(p.element, binding, p.variable)) for p in arrays if p.element
    )


def _scope(op: Op, binding: Binding) -> tuple[tuple[ir.Operand, ...], dict[str, Value]]:
    inputs = inputs_of(op, binding)
    compares = all(result.fixed == (BOOL,) for result in op.signature.results)
    scope = {x.name: rewrites.load(k, x.dtype, compares) for k, x in enumerate(inputs)}
    for position, attribute in enumerate(op.attributes):
        node = ir.Node("attribute", _ATTRIBUTES[attribute.form], value=position)
        scope[attribute.name] = rewrites.real(node, weak=True)
    return inputs, scope


def _kernels(
    context: OpContext, op: Op, bodies: Mapping[DType, Body | None], formulas: Mapping[str, Body]
) -> Iterator[Kernel]:
    """One kernel for each binding. A mistake is reported for the first dtype that shows it."""
    reported = set()
    for choice in itertools.product(*_domains(op.variables, "exact" in op.options)):
        body = bodies[choice[0]]
        assert body is not None
        try:
            yield _kernel(op, dict(zip(op.variables, choice, strict=True)), body, formulas)
        except KeyError as error:
            context.report(context.node["grad"], f"the body for {choice[0]} has no local {error}")
            return
        except SnippetError as error:
            if (place := (error.snippet, error.span)) not in reported:
                reported.add(place)
                pairs = ", ".join(f"{v} is {d}" for v, d in zip(op.variables, choice, strict=True))
                context.in_snippet(SnippetError(*place, f"{error.cause} (when {pairs})"))
        except operations.TypingError as error:
            context.at_result(str(error))
            return


def _kernel(op: Op, binding: Binding, body: Body, formulas: Mapping[str, Body]) -> Kernel:
    inputs, scope = _scope(op, binding)
    scope = body.locals_in(scope)
    labels = tuple(
        (node, f"{name}_" if value.dtype.parts == 1 else f"{name}__{position}")
        for name, value in scope.items()
        for position, node in enumerate(value.parts)
    )
    results = [(body, result, scope) for result in body.results]
    if formulas:
        scope = {**scope, "grad": scope["out_grad"]}
        results = [(f, f.results[0], f.locals_in(scope)) for f in formulas.values()]
    values = [result.meaning(names) for _, result, names in results]

    def loop(suffix: str, targets: Mapping[int, DType]) -> ir.Loop:
        stored = []
        for position, to in targets.items():
            owner, result, _ = results[position]
            try:
                stored.append(operations.store(values[position], to).parts)
            except operations.TypingError as error:
                raise owner.snippet.error(result.node, str(error)) from None
        name = "__".join([op.name, *map(str, binding.values())]) + suffix
        outputs = tuple(ir.Operand(f"out__{position}", to) for position, to in targets.items())
        return ir.Loop(name, inputs, outputs, tuple(stored), labels, "all" in op.options)

    if formulas:
        targets = [next(x.dtype for x in inputs if x.name == name) for name in formulas]
    else:
        targets = [dtype_of(element, binding) for element in op.signature.results]
    summed = enumerate(targets if formulas else ())
    return Kernel(
        tuple(binding.values()),
        loop("", dict(enumerate(targets))),
        tuple(loop(f"__summand_{i}", {i: dtypes.total_of(to)}) for i, to in summed),
    )


def _formulas(context: OpContext, op: Op, bodies: Mapping[DType, Body | None]) -> dict[str, Body]:
    """The `grad` formulas. They see the arguments, and the locals of their dtypes' bodies."""
    entry, node, key = context.entry, context.node["grad"], context.node.key("grad")
    if entry.grad is None:
        return {}
    single = op.signature.packing is Packing.ARRAY and not entry.reduce
    if not entry.grad or not single or entry.promote:
        cause = "'grad' lists formulas for an op with one array result and no 'promote'"
        context.report(key, cause)
    data = next(iter(op.variables.values()), ())
    used = [bodies.get(dtype) for dtype in [d for d in data if d.is_inexact] or data]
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


def _gradient(context: OpContext, op: Op, names: Sequence[str]) -> list[Op]:
    """`<op>_grad(out_grad, *inputs, **attributes)`, for the op's inexact dtypes."""
    if not names:
        return []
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
        return []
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
    return [gradient]
