"""A body: checked once for syntax and names, then evaluated into IR for each dtype."""

import ast
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from opforge_codegen.language import functions, operations
from opforge_codegen.language.functions import CONSTANTS, FUNCTIONS
from opforge_codegen.language.operations import TypingError
from opforge_codegen.language.rewrites import Value
from opforge_codegen.language.snippet import Snippet, SnippetError
from opforge_codegen.spec import names
from opforge_codegen.spec.problems import unknown

Scope = Mapping[str, Value]
Meaning = Callable[[Scope], Value]

_BINARY: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: partial(operations.arithmetic, "add"),
    ast.Sub: partial(operations.arithmetic, "sub"),
    ast.Mult: partial(operations.arithmetic, "mul"),
    ast.Div: partial(operations.arithmetic, "div"),
    ast.FloorDiv: partial(functions.divide, "floordiv"),
    ast.Mod: partial(functions.divide, "mod"),
    ast.Pow: functions.power,
    ast.BitAnd: partial(functions.bitwise, "and_"),
    ast.BitOr: partial(functions.bitwise, "or_"),
    ast.BitXor: partial(functions.bitwise, "xor"),
    ast.LShift: partial(functions.bitwise, "lshift"),
    ast.RShift: partial(functions.bitwise, "rshift"),
}
_COMPARISONS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_UNARY: dict[type, Callable[[Value], Value]] = {
    ast.USub: operations.negate,
    ast.UAdd: lambda value: value,
    ast.Invert: functions.complement,
    ast.Not: operations.invert,
}
_PARTS = ("real", "imag")
_CHOICE = "write 'a if condition else b'"
#: What to write for functions that NumPy or PyTorch has, where the nearest name would mislead.
_INSTEAD = {
    "where": _CHOICE,
    **dict.fromkeys(("clip", "clamp"), "write 'min(max(x, low), high)'"),
    "float": "an integer becomes a float beside one, as in '1.0 * n'",
    "fma": "write 'a * b + c'",
    "rsqrt": "write '1 / sqrt(x)'",
}
#: Suggesting a name takes time, so a body with more mistakes than this is given up on.
_MOST_ERRORS = 20


class Result(NamedTuple):
    node: ast.expr
    meaning: Meaning


@dataclass(frozen=True)
class Body:
    snippet: Snippet
    assignments: tuple[tuple[str, Meaning], ...]
    results: tuple[Result, ...]

    def locals_in(self, scope: Scope) -> dict[str, Value]:
        """`scope` with the body's local variables added."""
        extended = dict(scope)
        for name, meaning in self.assignments:
            extended[name] = meaning(extended)
        return extended


class BodyParser:
    """Turns each expression into its meaning, and collects every mistake in `errors`."""

    def __init__(self, snippet: Snippet, known: Iterable[str]) -> None:
        self.snippet = snippet
        self.arguments = list(known)
        self.known = list(self.arguments)
        self.errors: list[SnippetError] = []

    def parse(self, results: int | None) -> Body:
        if not self.snippet.statements:
            raise SnippetError(self.snippet, (0, 1), "the body is empty")
        *steps, last = self.snippet.statements
        assignments = tuple(filter(None, map(self._assignment, steps)))
        if not isinstance(last, ast.Return | ast.Expr) or last.value is None:
            self._refuse_statement(last, "a body ends with 'return <value>'")
            return Body(self.snippet, assignments, ())
        nodes = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        if results not in (None, len(nodes)):
            self._refuse(last.value, f"this gives {len(nodes)} values, not {results}")
        return Body(self.snippet, assignments, tuple(Result(n, self._meaning(n)) for n in nodes))

    def _refuse(self, node: ast.expr | ast.stmt, cause: str, *operands: ast.expr) -> Meaning:
        for operand in operands:
            self._meaning(operand)
        error = self.snippet.error(node, cause)
        self.errors.append(error)
        if len(self.errors) == _MOST_ERRORS:
            raise error

        def fail(scope: Scope) -> Value:
            raise error

        return fail

    def _assignment(self, statement: ast.stmt) -> tuple[str, Meaning] | None:
        match statement:
            case ast.AugAssign(target, op, value):
                combined = ast.copy_location(ast.BinOp(target, op, value), statement)
                return self._assignment(
                    ast.copy_location(ast.Assign([target], combined), statement)
                )
            case ast.Assign([ast.Name(name) as target], value):
                meaning = self._meaning(value)
                if name in self.arguments:
                    self._refuse(target, f"{name!r} is an argument; give the local another name")
                elif cause := names.fault(name):
                    self._refuse(target, cause)
                self.known.append(name)
                return name, meaning
        self._refuse_statement(statement, "only 'name = value' may come before the last line")
        return None

    def _refuse_statement(self, statement: ast.stmt, cause: str) -> None:
        is_if = isinstance(statement, ast.If)
        self._refuse(statement, f"a body has no 'if' statement; {_CHOICE}" if is_if else cause)
        # The names that it sets are no further mistakes where they are used.
        targets = (x for x in ast.walk(statement) if isinstance(x, ast.Name))
        self.known += [x.id for x in targets if isinstance(x.ctx, ast.Store)]

    def _meaning(self, node: ast.expr) -> Meaning:
        match node:
            case ast.Name(name) if name in self.known:
                return lambda scope: scope[name]
            case ast.Name(name) if name in CONSTANTS:
                return self._operation(node, partial(operations.literal, CONSTANTS[name]))
            case ast.Name(name):
                return self._refuse(node, unknown("name", name, self.known))
            case ast.Constant(int() | float() | complex() as number):
                return self._operation(node, partial(operations.literal, number))
            case ast.UnaryOp(op, operand) if type(op) in _UNARY:
                return self._operation(node, _UNARY[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return self._operation(node, _BINARY[type(op)], left, right)
            case ast.BoolOp(op, values):
                join = partial(operations.logic, "and" if isinstance(op, ast.And) else "or")
                return self._operation(node, lambda *args: reduce(join, args), *values)
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                chain = partial(_chain, [_COMPARISONS[type(op)] for op in ops])
                return self._operation(node, chain, left, *others)
            case ast.IfExp(test, body, orelse):
                return self._operation(node, operations.choose, test, body, orelse)
            case ast.Call(ast.Attribute(ast.Name(module), name)) if module not in self.known:
                hint = f"write {name}(...)" if name in FUNCTIONS else _unknown_function(name)
                return self._refuse(node, f"a body has no module {module!r}; {hint}")
            case ast.Attribute(ast.Name(module), name) if (
                name in CONSTANTS and module not in self.known
            ):
                return self._refuse(node, f"a body has no module {module!r}; write {name}")
            case ast.Attribute(value, name) if name in _PARTS:
                return self._operation(node, partial(operations.part, _PARTS.index(name)), value)
            case ast.Attribute(value, name):
                return self._refuse(node, unknown("attribute", name, _PARTS), value)
            case ast.Call(ast.Name(name) as function, args, []):
                if name not in FUNCTIONS:
                    return self._refuse(function, _unknown_function(name), *args)
                count, operation = FUNCTIONS[name]
                if len(args) != count:
                    return self._refuse(
                        node,
                        f"{name} takes {count} argument{'s' * (count > 1)}, not {len(args)}",
                        *args,
                    )
                return self._operation(node, operation, *args)
        operands = (node.left, node.right) if isinstance(node, ast.BinOp) else ()
        cause = f"{self.snippet.quote(node)} is not in the elementwise language"
        return self._refuse(node, cause, *operands)

    def _operation(
        self, node: ast.expr, operation: Callable[..., Value], *operands: ast.expr
    ) -> Meaning:
        meanings = [self._meaning(operand) for operand in operands]

        def meaning(scope: Scope) -> Value:
            try:
                return operation(*(operand(scope) for operand in meanings))
            except TypingError as error:
                raise self.snippet.error(node, str(error)) from None

        return meaning


def _unknown_function(name: str) -> str:
    if name in _INSTEAD:
        return f"unknown function {name!r}; {_INSTEAD[name]}"
    return unknown("function", name, FUNCTIONS)


def _chain(ops: list[str], *values: Value) -> Value:
    links = map(operations.compare, ops, values, values[1:])
    return reduce(partial(operations.logic, "and"), links)
