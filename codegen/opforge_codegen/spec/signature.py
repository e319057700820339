"""Parses a signature such as `(x: T, index: integer, axis: int = 0) -> T`."""

import ast
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from opforge_codegen.dtypes import SELECTORS
from opforge_codegen.language.snippet import Snippet, SnippetError
from opforge_codegen.model import Element, Form, Packing, Parameter, Signature
from opforge_codegen.spec import names
from opforge_codegen.spec.problems import unknown

_PLAIN = {form.value: form for form in Form if form.value.isalpha() and form is not Form.ARRAY}
_WRAPPERS = {"list": Form.ARRAYS, "type": Form.DTYPE}
_DEFAULTS: dict[Form, tuple[type, ...]] = {
    Form.INT: (int,),
    Form.FLOAT: (int, float),
    Form.BOOL: (bool,),
    Form.SCALAR: (bool, int, float),
    Form.CHOICE: (str,),
    Form.DTYPE: (str,),
}

#: Names that a type variable cannot have. One named `Group` hides that type, which came later.
TYPE_NAMES = frozenset({*_PLAIN, *SELECTORS}) - {Form.GROUP.value}


class SignatureParser:
    """Collects every mistake in `errors`, and where each parameter stands in `nodes`."""

    def __init__(self, text: str, origin: object, variables: Collection[str]) -> None:
        self.snippet = Snippet(text, origin, "def f", ": ...")
        self.variables = variables
        self.errors: list[SnippetError] = []
        self.nodes: dict[str, ast.arg] = {}
        match self.snippet.statements:
            case [ast.FunctionDef(name="f", returns=ast.expr() as returns) as function]:
                self.arguments, self.returns = function.args, returns
            case _:
                cause = "a signature looks like '(x: T, *, scale: float = 1.0) -> T'"
                raise SnippetError(self.snippet, (0, len(text)), cause)

    def parse(self) -> Signature | None:
        parameters = []
        for node, default, keyword_only in self._declared():
            try:
                parameter = self._default(self._parameter(node), default)
                parameters.append(replace(parameter, keyword_only=keyword_only))
            except SnippetError as error:
                self.errors.append(error)
        try:
            packing, nodes = self._packing()
            results = tuple(self._element(node) for node in nodes)
        except SnippetError as error:
            self.errors.append(error)
        return None if self.errors else Signature(tuple(parameters), results, packing)

    def _declared(self) -> Iterator[tuple[ast.arg, ast.expr | None, bool]]:
        arguments = self.arguments
        for node in filter(None, [*arguments.posonlyargs[-1:], arguments.vararg, arguments.kwarg]):
            self.errors.append(
                self.snippet.error(node, "'/', '*args' and '**kwargs' are not allowed")
            )
        positional = [*arguments.posonlyargs, *arguments.args]
        required = [None] * (len(positional) - len(arguments.defaults))
        for node, default in zip(positional, [*required, *arguments.defaults], strict=False):
            yield node, default, False
        for node, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            yield node, default, True

    def _parameter(self, node: ast.arg) -> Parameter:
        name, annotation = node.arg, node.annotation
        cause = names.fault(name)
        if name == "out":
            cause = "leave 'out' out: every op that fills one new array gets it"
        elif name in self.nodes:
            cause = f"duplicate parameter {name!r}"
        elif name in self.variables:
            cause = f"{name!r} is already a type variable"
        self.nodes[name] = node
        if cause or annotation is None:
            raise self.snippet.error(node, cause or f"{name!r} needs a type, as in '{name}: T'")
        match annotation:
            case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
                return replace(self._typed(name, left), optional=True)
        return self._typed(name, annotation)

    def _typed(self, name: str, annotation: ast.expr) -> Parameter:
        match annotation:
            case ast.Name(plain) if plain in _PLAIN and not self._is_variable(plain):
                return Parameter(name, _PLAIN[plain])
            case ast.Subscript(ast.Name(wrapper), inner) if wrapper in _WRAPPERS:
                return Parameter(name, _WRAPPERS[wrapper], self._element(inner))
            case ast.Subscript(ast.Name("Literal"), inner):
                items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                choices = [item.value for item in items if isinstance(item, ast.Constant)]
                if not items or len(choices) < len(items):
                    raise self.snippet.error(inner, "Literal lists strings")
                return Parameter(name, Form.CHOICE, choices=tuple(map(str, choices)))
        return Parameter(name, Form.ARRAY, self._element(annotation))

    def _is_variable(self, name: str) -> bool:
        return name in self.variables and name not in TYPE_NAMES

    def _element(self, node: ast.expr) -> Element:
        match node:
            case ast.Name(name) if name in self.variables:
                return Element(name)
            case ast.Name(name) if name in SELECTORS:
                return Element(name, SELECTORS[name])
            case ast.Name(name) if name in _PLAIN:
                raise self.snippet.error(node, f"an array's dtype is needed here, not {name!r}")
            case ast.Name(name):
                cause = unknown("type", name, [*self.variables, *_PLAIN, *SELECTORS])
                if len(name) == 1 and not self.variables:
                    cause = f"unknown type {name!r}; declare it, as in 'dtypes: {{{name}: [all]}}'"
                raise self.snippet.error(node, cause)
            case ast.Subscript(ast.Name("complex" | "real" as how), ast.Name(name)):
                if name in self.variables:
                    return Element(name, derive="complex" if how == "complex" else "real")
        raise self.snippet.error(node, f"{self.snippet.quote(node)} is not a type")

    def _packing(self) -> tuple[Packing, list[ast.expr]]:
        match self.returns:
            case ast.Subscript(ast.Name("tuple"), ast.Tuple([item, ast.Constant(dots)])) if (
                dots is ...
            ):
                return Packing.MANY, [item]
            case ast.Subscript(ast.Name("tuple"), ast.Tuple(items)) | ast.Tuple(items) if items:
                return Packing.TUPLE, items
            case ast.Subscript(ast.Name("tuple"), item) if not isinstance(item, ast.Tuple):
                return Packing.TUPLE, [item]
            case ast.Subscript(ast.Name("SparseRows"), item):
                return Packing.SPARSE, [item]
        return Packing.ARRAY, [self.returns]

    def _default(self, parameter: Parameter, node: ast.expr | None) -> Parameter:
        if node is None:
            return parameter
        try:
            value = _literal(node)
        except (ValueError, TypeError, OverflowError):
            raise self.snippet.error(node, "a default must be a literal, or 'inf'") from None
        suits = type(value) in _DEFAULTS.get(parameter.form, ())
        if isinstance(value, str) and suits:
            known = parameter.choices or [
                name for name, d in SELECTORS.items() if name == d[0].name
            ]
            if value not in known:
                raise self.snippet.error(node, unknown("default", value, known))
        elif suits and isinstance(value, int):
            suits = -(2**63) <= value < 2**63
        if not (suits or (value is None and parameter.optional)):
            cause = f"{self.snippet.quote(node)} does not suit the type {parameter.annotation!r}"
            raise self.snippet.error(node, cause)
        return replace(parameter, default=ast.unparse(ast.Constant(value)))


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Name("inf"):
            return math.inf
        case ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return -math.inf
    return ast.literal_eval(node)
