"""The language's functions and constants, and the operators that are more than one instruction."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType
from opforge_codegen.language import complexes, library, reals, rewrites
from opforge_codegen.language.ir import apply, const
from opforge_codegen.language.operations import (
    TypingError,
    arithmetic,
    choose,
    common,
    compare,
    literal,
    literal_of,
    logic,
    numeric,
)
from opforge_codegen.language.rewrites import Value, convert, real
from opforge_codegen.language.terms import Term, where

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}

#: A literal exponent up to this is multiplied out, for floats and for complex numbers.
_MOST_FACTORS = {"floating": 4, "complex": 99}


def _rewritten(rewrite: Callable[..., Term], dtype: DType, *values: Value) -> Value:
    result = rewrite(*(Term(convert(value, dtype).node) for value in values))
    return real(result.node, all(value.weak for value in values))


def _promoted(what: str, a: Value, b: Value, *refused: str) -> DType:
    """As in NumPy, an operation that bools lack takes them as the smallest integers."""
    dtype = numeric(common(a, b), what, *refused)
    return dtypes.of_size("signed", 1) if dtype == BOOL else dtype


def _folded(op: str, a: Value, b: Value) -> Value | None:
    """What Python makes of two integer literals, unless it raises."""
    x, y = literal_of(a), literal_of(b)
    if isinstance(x, int) and isinstance(y, int):
        # That much is too large already, unless it is 0 or 1.
        y = min(y, 128 + y % 2) if op in ("lshift", "pow") else y
        with suppress(ArithmeticError, ValueError):
            return literal(getattr(operator, op)(x, y))
    return None


def divide(op: str, a: Value, b: Value) -> Value:
    """`floordiv` or `mod`."""
    dtype = _promoted("'%'" if op == "mod" else "'//'", a, b, "complex")
    return _folded(op, a, b) or _rewritten(lambda *x: reals.divide(*x)[op == "mod"], dtype, a, b)


def bitwise(op: str, a: Value, b: Value) -> Value:
    """`and_`, `or_`, `xor`, `lshift` or `rshift`."""
    dtype = numeric(common(a, b), "a bit operation", "floating", "complex")
    if op.endswith("shift"):
        dtype, rewrite = _promoted(op, a, b), partial(reals.shift, f"sh{op[0]}")
    else:
        rewrite = getattr(operator, op)
    return _folded(op, a, b) or _rewritten(rewrite, dtype, a, b)


def complement(a: Value) -> Value:
    dtype = numeric(a.dtype, "'~'", "floating", "complex")
    number = literal_of(a)
    return literal(~number) if isinstance(number, int) else _rewritten(operator.invert, dtype, a)


def power(a: Value, b: Value) -> Value:
    if folded := _folded("pow", a, b):
        return folded
    dtype, exponent = _promoted("'**'", a, b), literal_of(b)
    base = Value(dtype, convert(a, dtype).parts, a.weak and b.weak)
    if exponent is not None and exponent < 0 and dtype.is_integer:
        raise TypingError("an integer has no negative powers; make one side a float")
    if a.weak and b.weak and dtype.is_integer and exponent is None:
        raise TypingError(
            "in Python this may be a fraction or huge; make one side a float, as in 2.0"
        )
    if exponent == 0.5:
        return _math("sqrt", base)
    if exponent is not None and exponent % 1 == 0:
        most = _MOST_FACTORS.get(dtype.kind, math.inf)
        if 1 <= exponent <= most:
            return _multiplied_out(base, int(exponent))
        if (-most if dtype.kind == "complex" else -1) <= exponent < 0:
            return arithmetic("div", literal(1), _multiplied_out(base, int(-exponent)))
    return _rewritten(reals.integer_power, dtype, a, b) if dtype.is_integer else _math("pow", a, b)


def _multiplied_out(base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    rest = _multiplied_out(arithmetic("mul", base, base), exponent // 2)
    return arithmetic("mul", base, rest) if exponent % 2 else rest


def _math(name: str, *values: Value) -> Value:
    """A function of floats. Integers and bools go in as float64."""
    refused = () if name in complexes.FUNCTIONS else ("complex",)
    dtype = numeric(common(values[0], values[-1]), name, *refused)
    number = literal_of(values[0])
    if name == "sqrt" and number is not None and number >= 0:
        return literal(math.sqrt(number))
    if dtype.kind != "complex":
        dtype = dtype if dtype.is_inexact else FLOAT64
        return _rewritten(lambda x, *others: x.then(name, *others), dtype, *values)
    parts = (Term(part) for value in values for part in convert(value, dtype).parts)
    result = complexes.FUNCTIONS[name](*parts)
    return Value(dtype, tuple(part.node for part in result), all(x.weak for x in values))


def _to_whole(name: str, a: Value) -> Value:
    dtype = numeric(a.dtype, "rounding", "complex")
    return _math(name, a) if dtype.is_inexact else a


def _abs(a: Value) -> Value:
    if (number := literal_of(a)) is not None:
        return literal(abs(number))
    dtype = numeric(a.dtype, "abs")
    if dtype.kind == "complex":
        return real(apply("hypot", *a.parts), a.weak)
    if dtype.kind == "signed":
        return _rewritten(lambda x: where(x < 0, -x, x), dtype, a)
    return _rewritten(abs, dtype, a) if dtype.is_inexact else a


def _int(a: Value) -> Value:
    dtype = numeric(a.dtype, "int()", "complex")
    return _rewritten(reals.truncate, dtype, a) if dtype.is_inexact else convert(a, INT64)


def _sign(a: Value) -> Value:
    return _rewritten(reals.sign, numeric(a.dtype, "sign", "bool", "complex"), a)


def _signbit(a: Value) -> Value:
    dtype = numeric(a.dtype, "signbit", "complex")
    return _rewritten(reals.signbit, dtype, a) if dtype.is_inexact else compare("lt", a, literal(0))


def _classify(finite: bool, a: Value) -> Value:
    if not a.dtype.is_inexact:
        return real(const(int(finite), BOOL))
    parts = map(Term, convert(a, a.dtype.compute).parts)
    if finite:
        return real(reduce(operator.and_, (part.is_finite for part in parts)).node)
    return real(reduce(operator.or_, (part.is_infinite for part in parts)).node)


def _extreme(op: str, a: Value, b: Value) -> Value:
    """NumPy's `minimum` or `maximum`: a NaN wins."""
    return choose(logic("or", compare(op, a, b), real(rewrites.isnan(a))), a, b)


def _complex(re: Value, im: Value) -> Value:
    dtype = dtypes.complex_of(numeric(common(re, im), "complex()", "complex")) or COMPLEX128
    parts = (convert(re, dtype.part).node, convert(im, dtype.part).node)
    return Value(dtype, parts, re.weak and im.weak)


def _conj(a: Value) -> Value:
    if a.dtype.kind != "complex":
        return a
    return Value(a.dtype, (a.parts[0], apply("neg", a.parts[1])), a.weak)


#: Each function's number of arguments and its meaning.
FUNCTIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    **{
        name: (library.ARITY[name], partial(_math, name))
        for name in ("sqrt", "copysign", *library.APPROXIMATE)
    },
    **{name: (1, partial(_to_whole, name)) for name in ("floor", "ceil", "trunc")},
    "abs": (1, _abs),
    "complex": (2, _complex),
    "conj": (1, _conj),
    "int": (1, _int),
    "isfinite": (1, partial(_classify, True)),
    "isinf": (1, partial(_classify, False)),
    "isnan": (1, lambda a: real(rewrites.isnan(a))),
    "max": (2, partial(_extreme, "gt")),
    "min": (2, partial(_extreme, "lt")),
    "pow": (2, power),
    "round": (1, partial(_to_whole, "rint")),
    "sign": (1, _sign),
    "signbit": (1, _signbit),
}
