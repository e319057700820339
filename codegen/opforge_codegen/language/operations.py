"""The language's basic operators, with NumPy's typing rules."""

import operator

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, WIDE, DType
from opforge_codegen.language import rewrites
from opforge_codegen.language.ir import apply, const
from opforge_codegen.language.rewrites import Value, convert, real, truth


class TypingError(Exception):
    """An operation does not take its operands' dtypes."""


def literal(number: complex) -> Value:
    if isinstance(number, bool):
        return real(const(int(number), BOOL), weak=True)
    if isinstance(number, int):
        if not INT64.values.start <= number < UINT64.values.stop:
            raise TypingError("this integer does not fit 64 bits; write a float")
        return real(const(number, INT64 if number in INT64.values else UINT64), weak=True)
    if isinstance(number, float):
        return real(const(number, FLOAT64), weak=True)
    return Value(COMPLEX128, (const(number.real, FLOAT64), const(number.imag, FLOAT64)), weak=True)


def literal_of(value: Value) -> float | None:
    """The number, if `value` is an integer or float literal."""
    node = value.parts[0]
    if value.weak and node.op == "const" and value.dtype.kind not in ("bool", "complex"):
        assert isinstance(node.value, int | float)
        return node.value
    return None


def _integer_literal(value: Value) -> int | None:
    number = literal_of(value)
    return number if isinstance(number, int) else None


def common(a: Value, b: Value) -> DType:
    """The dtype in which two values meet."""
    if WIDE in (a.dtype, b.dtype):
        if max(a.dtype.rank, b.dtype.rank) > WIDE.rank:
            raise TypingError("with 'promote: exact', integer inputs only meet other integers")
        return WIDE
    if a.weak == b.weak:
        return dtypes.promote(a.dtype, b.dtype)
    weak, strong = (a, b) if a.weak else (b, a)
    if weak.dtype.is_integer and strong.dtype.is_integer:
        if (number := _integer_literal(weak)) is None:
            return UINT64 if strong.dtype == UINT64 else INT64
        if number not in strong.dtype.values:
            raise TypingError(f"{number} does not fit {strong.dtype}")
    if weak.dtype.rank <= strong.dtype.rank:
        return strong.dtype.compute
    if strong.dtype.kind == "floating":
        return dtypes.complex_of(strong.dtype.compute) or weak.dtype
    return weak.dtype


def numeric(dtype: DType, what: str, *refused: str) -> DType:
    """The dtype that `what` computes in, unless its kind is `refused`."""
    if dtype == WIDE:
        raise TypingError("with 'promote: exact', integer inputs can only be compared")
    if dtype.kind in refused:
        raise TypingError(f"{what} is not defined for {dtype}")
    return dtype.compute


def arithmetic(op: str, a: Value, b: Value) -> Value:
    if a.weak and b.weak:
        # As in Python, bools count as integers, and integer literals give an integer literal.
        a, b = (
            Value(INT64, convert(x, INT64).parts, True) if x.dtype == BOOL else x for x in (a, b)
        )
        x, y = literal_of(a), literal_of(b)
        if x is not None and y is not None and (y or op != "div"):
            return literal(float(x) / float(y) if op == "div" else getattr(operator, op)(x, y))
    if op == "div" and not (a.dtype.is_inexact or b.dtype.is_inexact):
        numeric(a.dtype, op), numeric(b.dtype, op)
        dtype = FLOAT64
    else:
        dtype = numeric(common(a, b), "subtraction", *["bool"] * (op == "sub"))
    result = rewrites.arithmetic(op, convert(a, dtype), convert(b, dtype))
    return Value(dtype, result.parts, a.weak and b.weak)


def negate(a: Value) -> Value:
    if (number := literal_of(a)) is not None:
        return literal(-number)
    dtype = numeric(a.dtype, "negation", "bool")
    return Value(dtype, tuple(apply("neg", part) for part in convert(a, dtype).parts), a.weak)


def compare(op: str, a: Value, b: Value) -> Value:
    """Integers compare by value, whatever their dtypes."""
    if a.dtype.is_integer and b.dtype.is_integer:
        fitting = (to for to in dtypes.PROMOTION_ORDER if to.is_integer)
        dtype = next((to for to in fitting if _fits(a, to) and _fits(b, to)), WIDE)
    else:
        dtype = common(a, b)
        # As in NumPy, a scalar is rounded to the array's own dtype.
        for weak, strong in ((a, b), (b, a)):
            if weak.weak and not strong.weak and strong.dtype.compute == dtype:
                dtype = strong.dtype
    if dtype.kind == "complex" and op not in ("eq", "ne"):
        raise TypingError(
            "complex numbers have no order; give 'complex' its own body, on .real and .imag"
        )
    meeting = dtype if a.as_bits or b.as_bits else dtype.compute
    return real(rewrites.compare(op, *(convert(convert(x, dtype), meeting) for x in (a, b))))


def _fits(value: Value, to: DType) -> bool:
    number = _integer_literal(value)
    return to.holds(value.dtype) if number is None else number in to.values


def logic(op: str, a: Value, b: Value) -> Value:
    return real(apply(op, truth(a), truth(b)))


def invert(a: Value) -> Value:
    return real(apply("xor", truth(a), const(1, BOOL)))


def choose(condition: Value, a: Value, b: Value) -> Value:
    dtype = common(a, b)
    chosen = rewrites.select(truth(condition), convert(a, dtype), convert(b, dtype))
    return Value(dtype, chosen.parts, a.weak and b.weak)


def part(which: int, a: Value) -> Value:
    if a.dtype.kind == "complex":
        return real(a.parts[which], a.weak)
    return convert(literal(0), a.dtype) if which else a


def store(value: Value, to: DType) -> Value:
    """A result in its output's dtype. Integers wrap and floats round, but no kind is lowered."""
    if value.dtype.rank > to.rank:
        cure = "; convert it with int(...)" * (value.dtype.kind == "floating" and to.is_integer)
        raise TypingError(f"this is {value.dtype}, but the result is {to}{cure}")
    if value.dtype == WIDE or to == WIDE:
        numeric(WIDE, "a result")
    if (
        (number := _integer_literal(value)) is not None
        and to.is_integer
        and number not in to.values
    ):
        raise TypingError(f"{number} does not fit {to}")
    return convert(value, to)
