"""Checks the `grad` of an op with a template: for each input, a call of another op."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opforge_codegen.dtypes import DType
from opforge_codegen.language.snippet import Snippet, SnippetError
from opforge_codegen.model import Element, Form, Gradient, Op, Packing, Parameter, Source
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.problems import unknown

_ARRAYS = (Form.ARRAY, Form.ARRAYS)
#: The other forms of parameter that take an argument of each form.
_ALSO = {
    Form.ARRAY: (Form.ARRAYS, Form.LIKE),
    Form.BOOL: (Form.SCALAR, Form.ARRAY),
    Form.INT: (Form.FLOAT, Form.SCALAR, Form.SHAPE, Form.ARRAY),
    Form.FLOAT: (Form.SCALAR, Form.ARRAY),
}


def link(context: OpContext, op: Op, ops: Mapping[str, Op]) -> Op:
    """`op` with its gradients, which may name any of `ops`."""
    return replace(op, gradients=tuple(_gradients(context, op, ops)))


def _gradients(context: OpContext, op: Op, ops: Mapping[str, Op]) -> Iterator[Gradient]:
    node = context.node["grad"]
    inputs = {p.name: p for p in op.signature.parameters if p.form in _ARRAYS}
    if op.formulas and op.signature.packing not in (Packing.ARRAY, Packing.MANY):
        context.report(context.node.key("grad"), "'grad' needs a result that is an array or a list")
        return
    if op.formulas and any(p.name == "grad" for p in op.signature.parameters):
        context.report(context.node.key("grad"), "a gradient needs the name 'grad' for itself")
        return
    for name in op.formulas:
        if name not in inputs:
            context.report(node.key(name), unknown("array parameter", name, inputs))
            continue
        try:
            yield _call(Snippet(node[name].text, node[name]), op, inputs[name], ops)
        except SnippetError as error:
            context.in_snippet(error)


def _call(snippet: Snippet, op: Op, of: Parameter, ops: Mapping[str, Op]) -> Gradient:
    match snippet.statements:
        case [ast.Expr(ast.Call(ast.Name(name) as function, args, keywords) as call)]:
            if name not in ops:
                raise snippet.error(function, unknown("op", name, ops))
        case _:
            cause = "here a gradient is a call of an op, such as 'rows_grad(grad, ids, x.shape[0])'"
            raise SnippetError(snippet, (0, len(snippet.text)), cause)
    signature = ops[name].signature
    if signature.packing is not (Packing.MANY if of.form is Form.ARRAYS else Packing.ARRAY):
        raise snippet.error(function, f"{name} does not return what {of.name!r} is")
    parameters = {p.name: p for p in signature.parameters}
    positional = [p.name for p in signature.parameters if not p.keyword_only]
    if len(args) > len(positional):
        raise snippet.error(call, f"{name} takes {len(positional)} positional arguments")
    nodes = dict(zip(positional, args, strict=False))
    for keyword in keywords:
        if keyword.arg not in parameters or keyword.arg in nodes:
            free = [each for each in parameters if each not in nodes]
            raise snippet.error(keyword.value, unknown("parameter", keyword.arg or "**", free))
        nodes[keyword.arg] = keyword.value
    if missing := [
        p.name for p in parameters.values() if p.default is None and p.name not in nodes
    ]:
        raise snippet.error(call, f"{name} needs the argument {missing[0]!r}")
    arguments = {key: _argument(snippet, op, node) for key, node in nodes.items()}
    for key, argument in arguments.items():
        if not _suits(op, argument, parameters[key]):
            raise snippet.error(
                nodes[key], f"{name} takes {parameters[key].annotation} for {key!r}"
            )
    offered = _dtypes(ops[name], signature.results[0])
    if lacking := [x.name for x in _dtypes(op, of.element) if x.is_inexact and x not in offered]:
        raise snippet.error(
            function, f"{name} cannot return {', '.join(lacking)}, as {of.name!r} may be"
        )
    return Gradient((of.name,), name, arguments)


def _dtypes(op: Op, element: Element | None) -> list[DType]:
    assert element is not None
    return [
        x for dtype in element.fixed or op.variables[element.name] if (x := element.given(dtype))
    ]


def _suits(op: Op, argument: object, parameter: Parameter) -> bool:
    if argument is None:
        return parameter.optional
    if isinstance(argument, str):
        return argument in parameter.choices or parameter.form is Form.DTYPE
    if not isinstance(argument, Source):
        form = Form(type(argument).__name__)
    elif argument.shape:
        form = Form.SHAPE if argument.axis is None else Form.INT
    elif argument.name == "grad":
        form = Form.ARRAYS if op.signature.packing is Packing.MANY else Form.ARRAY
    else:
        form = next(p.form for p in op.signature.parameters if p.name == argument.name)
    return parameter.form in (form, *_ALSO.get(form, ()))


def _argument(snippet: Snippet, op: Op, node: ast.expr) -> object:
    forms = {"grad": Form.ARRAY, **{p.name: p.form for p in op.signature.parameters}}
    match node:
        case ast.Name(name):
            source = Source(name)
        case ast.Attribute(ast.Name(name), "shape"):
            source = Source(name, True)
        case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), index) if isinstance(
            axis := _constant(snippet, index), int
        ):
            source = Source(name, True, axis)
        case _:
            return _constant(snippet, node)
    if name not in forms:
        raise snippet.error(node, unknown("name", name, forms))
    if source.shape and forms[name] is not Form.ARRAY:
        raise snippet.error(node, f"{name!r} is no array, so it has no shape")
    return source


def _constant(snippet: Snippet, node: ast.expr) -> object:
    match node:
        case ast.Constant(None | str() as value):
            return value
        case ast.Constant(int() | float() as number) if abs(number) < 2**63:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)) if number < 2**63:
            return -number
    raise snippet.error(node, "an argument is a name, 'x.shape', 'x.shape[k]' or a constant")
