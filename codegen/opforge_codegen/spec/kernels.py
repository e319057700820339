"""Compiles an elementwise body, or a gradient's formulas, for every dtype."""

from collections.abc import Iterator, Mapping

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, DType
from opforge_codegen.language import ir, operations, rewrites
from opforge_codegen.language.body import Body
from opforge_codegen.language.rewrites import Value
from opforge_codegen.language.snippet import SnippetError
from opforge_codegen.model import Kernel, Op
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.operands import (
    ATTRIBUTES,
    Binding,
    bindings,
    dtype_of,
    inputs_of,
    loop_name,
)


def build(
    context: OpContext, op: Op, bodies: Mapping[DType, Body | None], formulas: Mapping[str, Body]
) -> Iterator[Kernel]:
    """One kernel for each binding. A mistake is reported for the first dtype that shows it."""
    formulas = {name: formulas[name] for name in op.differentiates}
    reported = set()
    for binding in bindings(op):
        data = next(iter(binding.values()))
        body = bodies[data]
        assert body is not None
        try:
            yield _kernel(op, binding, body, formulas)
        except KeyError as error:
            context.report(context.node["grad"], f"the body for {data} has no local {error}")
            return
        except SnippetError as error:
            if (place := (error.snippet, error.span)) not in reported:
                reported.add(place)
                pairs = ", ".join(f"{v} is {d}" for v, d in binding.items())
                context.in_snippet(SnippetError(*place, f"{error.cause} (when {pairs})"))
        except operations.TypingError as error:
            context.at_result(str(error))
            return


def _scope(op: Op, binding: Binding) -> tuple[tuple[ir.Operand, ...], dict[str, Value]]:
    inputs = inputs_of(op, binding)
    compares = all(result.fixed == (BOOL,) for result in op.signature.results)
    scope = {x.name: rewrites.load(k, x.dtype, compares) for k, x in enumerate(inputs)}
    for position, attribute in enumerate(op.attributes):
        node = ir.Node("attribute", ATTRIBUTES[attribute.form], value=position)
        scope[attribute.name] = rewrites.real(node, weak=True)
    return inputs, scope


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
        name = loop_name(op, binding) + suffix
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
