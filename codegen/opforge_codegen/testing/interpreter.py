"""Runs an elementwise body with NumPy, by walking its syntax. It shares nothing with `language/`.

Every result has a leading axis of trials. The first is plain. In the others each rounded step is
off by a few ulp at random, so their spread shows how far a sound kernel may stray: little for most
bodies, and far where terms cancel or a branch is close.
"""

import ast
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from opforge_codegen.testing.picker import Array

_TRIALS = 17
#: Twice this is allowed, which covers the 16 ulp of OpenCL's functions and a few of NumPy's.
_ULPS = 12


class Origin(IntEnum):
    """What a value depends on. The first two adapt to an array, as Python's scalars do."""

    LITERAL = 0
    ATTRIBUTE = 1
    ARRAY = 2


class Value(NamedTuple):
    data: Array
    origin: Origin


def _is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def _common(*values: Value) -> np.dtype[Any]:
    """The dtype in which values meet."""
    arrays = [value.data.dtype for value in values if value.origin is Origin.ARRAY]
    if not arrays:
        return np.result_type(*(value.data for value in values))
    scalars = [value for value in values if value.origin is not Origin.ARRAY]
    dtype = np.result_type(
        *(np.float32 if _is_half(dtype) else dtype for dtype in arrays),
        *(value.data.dtype.type(0).item() for value in scalars),
    )
    attribute = any(x.origin is Origin.ATTRIBUTE and x.data.dtype.kind == "i" for x in scalars)
    return np.dtype(np.int64) if attribute and dtype.kind in "iu" and dtype != np.uint64 else dtype


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        # In full, since NumPy takes shortcuts for a single exponent.
        return np.asarray(np.power(base, np.full(np.broadcast(base, exponent).shape, exponent)))
    inverse = np.where(abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


def _complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _int(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x.astype(np.int64)
    beyond = np.where(x > 0, np.iinfo(np.int64).max, np.iinfo(np.int64).min)
    return np.where(abs(x) >= 2.0**63, beyond, np.nan_to_num(x).astype(np.int64))


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, [float])(x).astype(x.dtype)


class Operation(NamedTuple):
    function: Callable[..., Any]
    #: Whether a floating result may be inexact.
    rounds: bool = False
    #: Whether integers and bools go in as float64.
    floats: bool = False


_NUMPYS = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p hypot
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""

FUNCTIONS = {
    **{name: Operation(getattr(np, name), rounds=True, floats=True) for name in _NUMPYS.split()},
    "erf": Operation(_each(math.erf), rounds=True, floats=True),
    "erfc": Operation(_each(math.erfc), rounds=True, floats=True),
    "pow": Operation(_power, rounds=True),
    "complex": Operation(_complex, floats=True),
    "copysign": Operation(np.copysign, floats=True),
    "abs": Operation(np.abs, rounds=True),
    "conj": Operation(lambda x: x.conj()),
    "int": Operation(_int),
    "min": Operation(np.minimum),
    "max": Operation(np.maximum),
    **{
        name: Operation(lambda x, whole=whole: whole(x) if x.dtype.kind == "f" else x)
        for name, whole in dict(floor=np.floor, ceil=np.ceil, trunc=np.trunc, round=np.rint).items()
    },
    **{n: Operation(getattr(np, n)) for n in ("sign", "signbit", "isnan", "isinf", "isfinite")},
}
_OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: Operation(np.add, rounds=True),
    ast.Sub: Operation(np.subtract, rounds=True),
    ast.Mult: Operation(np.multiply, rounds=True),
    ast.Div: Operation(np.divide, rounds=True, floats=True),
    ast.FloorDiv: Operation(np.floor_divide),
    ast.Mod: Operation(np.remainder, rounds=True),
    ast.Pow: FUNCTIONS["pow"],
    ast.BitAnd: Operation(np.bitwise_and),
    ast.BitOr: Operation(np.bitwise_or),
    ast.BitXor: Operation(np.bitwise_xor),
    ast.LShift: Operation(np.left_shift),
    ast.RShift: Operation(np.right_shift),
    ast.USub: Operation(np.negative),
    ast.Invert: Operation(np.invert),
}
_RELATIONS: dict[type[ast.AST], np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}


class Interpreter:
    """Holds the arguments, which are arrays that broadcast and Python scalars, and the locals."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._scope = {name: Value(np.asarray(x), Origin.LITERAL) for name, x in _CONSTANTS.items()}
        for name, x in arguments.items():
            origin = Origin.ARRAY if isinstance(x, np.ndarray) else Origin.ATTRIBUTE
            self._scope[name] = Value(np.asarray(x), origin)
        self._shape = (_TRIALS, *np.broadcast_shapes(*map(np.shape, arguments.values())))
        self._rng = np.random.default_rng(0)

    @np.errstate(all="ignore")
    def run(self, text: str, *, keep_locals: bool = False) -> list[Array]:
        """The trials of each result, not yet rounded to the op's dtype."""
        outer = dict(self._scope)
        *steps, last = ast.parse(text).body
        for step in steps:
            match step:
                case ast.Assign([ast.Name(name)], value):
                    self._scope[name] = self._value(value)
                case ast.AugAssign(ast.Name(name) as target, op, value):
                    self._scope[name] = self._value(ast.BinOp(target, op, value))
                case _:
                    raise NotImplementedError(ast.unparse(step))
        assert isinstance(last, ast.Return | ast.Expr) and last.value
        nodes = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        results = [np.broadcast_to(self._value(node).data, self._shape) for node in nodes]
        self._scope = self._scope if keep_locals else outer
        return results

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self._scope[name]
            case ast.Constant(number):
                return Value(np.asarray(number), Origin.LITERAL)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return Value(~self._truth(operand), Origin.ARRAY)
            case ast.UnaryOp(op, operand):
                return self._apply(_OPERATORS[type(op)], self._value(operand))
            case ast.BinOp(left, op, right):
                return self._binary(op, self._value(left), self._value(right))
            case ast.BoolOp(op, operands):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return Value(reduce(join, map(self._truth, operands)), Origin.ARRAY)
            case ast.Compare(left, ops, others):
                values = [self._value(operand) for operand in (left, *others)]
                links = map(self._compare, ops, values, values[1:])
                return Value(reduce(np.logical_and, links), Origin.ARRAY)
            case ast.IfExp(test, body, orelse):
                return self._choose(self._truth(test), self._value(body), self._value(orelse))
            case ast.Attribute(operand, "real" | "imag" as part):
                data, origin = self._value(operand)
                return Value(getattr(data, part), origin)
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return self._extreme(name, self._value(left), self._value(right))
            case ast.Call(ast.Name(name), operands):
                return self._apply(FUNCTIONS[name], *map(self._value, operands))
        raise NotImplementedError(ast.unparse(node))

    def _truth(self, node: ast.expr) -> Array:
        return self._value(node).data.astype(bool)

    def _binary(self, op: ast.operator, a: Value, b: Value) -> Value:
        if a.origin is b.origin is Origin.LITERAL and {a.data.dtype.kind, b.data.dtype.kind} <= {
            *"iu"
        }:
            # Integer literals are Python's own.
            with suppress(ArithmeticError, ValueError):
                exact = _OPERATORS[type(op)].function if not isinstance(op, ast.Pow) else np.power
                return Value(
                    np.asarray(exact(a.data.item(), b.data.item(), dtype=object)), a.origin
                )
        scalar_bools = _common(a, b).kind == "b" and max(a.origin, b.origin) is not Origin.ARRAY
        if scalar_bools and not isinstance(op, ast.BitAnd | ast.BitOr | ast.BitXor):
            # They count as integers, as in Python.
            a = Value(a.data.astype(np.int64), a.origin)
        return self._apply(_OPERATORS[type(op)], a, b)

    def _apply(self, operation: Operation, *values: Value) -> Value:
        dtype, last = _common(*values), values[-1]
        if operation.function is _power and last.origin is Origin.LITERAL and last.data == 0.5:
            # As in NumPy. The two differ at -inf.
            operation, values = FUNCTIONS["sqrt"], values[:1]
        if operation.floats and dtype.kind in "biu":
            dtype = np.dtype(np.float64)
        result = np.asarray(operation.function(*(self._cast(x.data, dtype) for x in values)))
        origin = max(value.origin for value in values)
        # Scalars stay exact, since `x ** (4 / 2)` is defined where a nearby power is not.
        jitters = operation.rounds and origin is Origin.ARRAY
        return Value(self._jitter(result) if jitters else result, origin)

    def _compare(self, op: ast.cmpop, a: Value, b: Value) -> Array:
        relation, dtype = _RELATIONS[type(op)], _common(a, b)
        if a.data.dtype.kind in "iu" and b.data.dtype.kind in "iu":
            return np.asarray(relation(a.data, b.data))
        array, other = (a, b) if a.origin > b.origin else (b, a)
        if other.origin is not Origin.ARRAY and _is_half(array.data.dtype) and dtype.kind == "f":
            # A scalar is rounded to the array's own dtype.
            dtype = array.data.dtype
        return np.asarray(relation(a.data.astype(dtype), b.data.astype(dtype)))

    def _extreme(self, name: str, a: Value, b: Value) -> Value:
        if a.data.dtype.kind not in "iu" or b.data.dtype.kind not in "iu":
            return self._apply(FUNCTIONS[name], a, b)
        # Integers compare by value, before a negative one wraps to meet uint64.
        return self._choose(self._compare(ast.Lt() if name == "min" else ast.Gt(), a, b), a, b)

    def _choose(self, condition: Array, a: Value, b: Value) -> Value:
        alike = a.data.dtype == b.data.dtype and a.origin == b.origin
        dtype = a.data.dtype if alike else _common(a, b)
        chosen = np.where(condition, self._cast(a.data, dtype), self._cast(b.data, dtype))
        return Value(chosen, max(a.origin, b.origin, Origin.ATTRIBUTE))

    def _cast(self, x: Array, dtype: np.dtype[Any]) -> Array:
        if x.dtype == dtype:
            return x
        result = x.astype(dtype)
        return np.where(result == x, result, self._jitter(result))

    def _jitter(self, x: Array) -> Array:
        if x.dtype.kind not in "fc":
            return x
        real, imag = self._rng.uniform(-_ULPS, _ULPS, (2, *self._shape)) * np.finfo(x.dtype).eps
        error = real + 1j * imag if x.dtype.kind == "c" else real
        error[0] = 0
        return np.where(np.isfinite(x) & (x != 0), x + x * error, x).astype(x.dtype)
