"""NumPy's operations on real numbers, where C's differ, trap or are missing."""

from opforge_codegen.dtypes import INT64, UINT64, of_size
from opforge_codegen.language.rewrites import cast
from opforge_codegen.language.terms import Term, where


def divide(a: Term, b: Term) -> tuple[Term, Term]:
    """The floored quotient, and the remainder. An integer divided by zero gives zeros."""
    if a.dtype.is_inexact:
        return _divide_floats(a, b)
    by_zero, signed = b.equals(0), a.dtype.kind == "signed"
    # Dividing the least integer by -1 traps too.
    traps = by_zero | b.equals(-1) if signed else by_zero
    safe = where(traps, 1, b)
    quotient = a.then("quotient", safe)
    rest = a - quotient * safe
    if not signed:
        return where(by_zero, 0, quotient), rest
    floors = ~rest.equals(0) & ((rest ^ b) < 0)
    quotient = where(traps, a * b, where(floors, quotient - 1, quotient))
    return quotient, where(floors, rest + b, rest)


def _divide_floats(a: Term, b: Term) -> tuple[Term, Term]:
    """The remainder is exact, so the quotient that follows from it is nearly whole."""
    rest, ratio, zero = a.then("fmod", b), a / b, a.like(0)
    floors = ~rest.equals(0) & ((b < 0) ^ (rest < 0))
    nearly = (a - rest) / b - where(floors, a.like(1), 0)
    whole = nearly.then("floor")
    whole = where(nearly - whole > 0.5, whole + 1, whole)
    quotient = where(
        b.equals(0), ratio, where(nearly.equals(0), zero.then("copysign", ratio), whole)
    )
    return quotient, where(rest.equals(0), zero.then("copysign", b), where(floors, rest + b, rest))


def shift(op: str, a: Term, count: Term) -> Term:
    """`shl` or `shr`. A count that is negative, or not below the width, shifts every bit out."""
    width = 8 * a.dtype.size
    within = Term(cast(count.node, of_size("unsigned", a.dtype.size))) < width
    if op == "shr" and a.dtype.kind == "signed":
        return a.then(op, where(within, count, width - 1))
    return where(within, a.then(op, count & width - 1), 0)


def integer_power(base: Term, exponent: Term) -> Term:
    """It wraps. A negative exponent gives the truncated reciprocal, and 0 for a base of 0."""
    wide = (Term(cast(x.node, UINT64)) for x in (base, exponent))
    result = Term(cast(next(wide).then("power", *wide).node, base.dtype))
    if base.dtype.kind != "signed":
        return result
    return where((exponent < 0) & ~base.equals(1) & ~base.equals(-1), 0, result)


def truncate(a: Term) -> Term:
    """The int64 towards zero. It saturates, and a NaN gives 0."""
    low, high = INT64.values[0], INT64.values[-1]
    whole = Term(cast(where(abs(a) < -low, a, 0).node, INT64))
    return where(
        abs(a) < -low, whole, where(a > 0, whole.like(high), where(a < 0, whole.like(low), 0))
    )


def sign(a: Term) -> Term:
    if a.dtype.kind == "unsigned":
        return where(a > 0, 1, a)
    return where(a > 0, 1, where(a < 0, -1, abs(a) if a.dtype.is_inexact else a))


def signbit(a: Term) -> Term:
    return a.like(1).then("copysign", a) < 0
