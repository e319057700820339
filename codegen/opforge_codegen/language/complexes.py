"""Functions of a complex number `x + iy`, with the special values of C99's Annex G."""

import math
from collections.abc import Callable

from opforge_codegen.language.terms import Term, where

Pair = tuple[Term, Term]


def _exponent_limit(x: Term) -> int:
    """Every finite float is below two to this."""
    return 1 << x.dtype.exponent_bits - 1


def _grown(x: Term, function: str, factor: Term) -> Term:
    """`exp`, `sinh` or `cosh` of `x` times `factor`, which may undo the function's overflow."""
    size = x if function == "exp" else abs(x)
    root = (size * 0.5).then("exp")
    first = root if function == "exp" else root * 0.5
    first = first.then("copysign", x) if function == "sinh" else first
    large = size > (_exponent_limit(x) - 1) * math.log(2)
    return where(large, first * factor * root, x.then(function) * factor)


def exp(x: Term, y: Term) -> Pair:
    real, imag = (_grown(x, "exp", y.then(name)) for name in ("cos", "sin"))
    lost = x.is_infinite & ~y.is_finite
    vanishes = lost & (x < 0)
    real = where(lost, where(vanishes, 0, x), real)
    return real, where(y.equals(0), y, where(vanishes, 0, imag))


def expm1(x: Term, y: Term) -> Pair:
    half = (y * 0.5).then("sin")
    real = x.then("expm1") * y.then("cos") - half * half * 2
    return real, x.then("exp") * y.then("sin")


def _modulus(x: Term, y: Term) -> tuple[Term, Term]:
    """The modulus times `root * root`, which keeps it among the normal floats, and `root`."""
    limit, size = _exponent_limit(x), abs(x) + abs(y)
    tiny = where(size < 2.0 ** (4 - limit), x.like(2.0**x.dtype.digits), 1)
    root = where(size > 2.0 ** (limit - 2), 0.5, tiny)
    return (x * root * root).then("hypot", y * root * root), root


def log(x: Term, y: Term) -> Pair:
    modulus, root = _modulus(x, y)
    major, minor = where(abs(x) > abs(y), x, y), where(abs(x) > abs(y), y, x)
    near_one = ((major - 1) * (major + 1) + minor * minor).then("log1p") * 0.5
    elsewhere = modulus.then("log") - root.then("log") * 2
    return where((modulus > 0.75) & (modulus < 1.5) & root.equals(1), near_one, elsewhere), y.then(
        "atan2", x
    )


def log1p(x: Term, y: Term) -> Pair:
    real, imag = log(x + 1, y)
    near_zero = (x * (x + 2) + y * y).then("log1p") * 0.5
    return where(abs(x) + abs(y) < 0.5, near_zero, real), imag


def sqrt(x: Term, y: Term) -> Pair:
    modulus, root = _modulus(x, y)
    larger = ((abs(x) * root * root + modulus) * 0.5).then("sqrt") / root
    smaller = where(y.is_infinite | larger.equals(0), abs(y), abs(y) / (larger * 2))
    larger = where(y.is_infinite, abs(y), larger)
    return where(x < 0, smaller, larger), where(x < 0, larger, smaller).then("copysign", y)


def sinh(x: Term, y: Term) -> Pair:
    real, imag = _grown(x, "sinh", y.then("cos")), _grown(x, "cosh", y.then("sin"))
    keeps = (x.equals(0) | x.is_infinite) & ~y.is_finite
    return where(keeps, abs(x), real), where(y.equals(0), y, imag)


def cosh(x: Term, y: Term) -> Pair:
    real, imag = _grown(x, "cosh", y.then("cos")), _grown(x, "sinh", y.then("sin"))
    imag = where(y.equals(0), y * x.like(1).then("copysign", x), imag)
    lost = ~y.is_finite
    return where(lost & x.is_infinite, abs(x), real), where(lost & x.equals(0), 0, imag)


def tanh(x: Term, y: Term) -> Pair:
    """Beyond `digits / 2`, the real part is 1 to the last bit."""
    sine, cosine, grown = y.then("sin"), y.then("cos"), x.then("sinh")
    divisor = grown * grown + cosine * cosine
    far = (abs(x) > x.dtype.digits / 2) & (y.is_finite | x.is_infinite)
    real = where(far, x.like(1).then("copysign", x), grown * x.then("cosh") / divisor)
    faded = (-abs(x)).then("exp")
    tail = where(y.is_finite, sine * cosine * 4 * faded * faded, x.like(0).then("copysign", y))
    imag = where(far, tail, sine * cosine / divisor)
    return where(x.equals(0), x, real), where(y.equals(0), y, imag)


def _turned(function: Callable[[Term, Term], Pair]) -> Callable[[Term, Term], Pair]:
    """`-i function(i z)`."""

    def turned(x: Term, y: Term) -> Pair:
        real, imag = function(-y, x)
        return imag, -real

    return turned


def _in_base(base: int) -> Callable[[Term, Term], Pair]:
    def logarithm(x: Term, y: Term) -> Pair:
        real, imag = log(x, y)
        return real * (1 / math.log(base)), imag * (1 / math.log(base))

    return logarithm


def power(x: Term, y: Term, real: Term, imag: Term) -> Pair:
    size, angle = log(x, y)
    result = exp(real * size - imag * angle, real * angle + imag * size)
    is_one, of_zero = real.equals(0) & imag.equals(0), x.equals(0) & y.equals(0)
    zero_or_nan = where(real > 0, x.like(0), math.nan)
    first, second = (where(of_zero, zero_or_nan, part) for part in result)
    return where(is_one, 1, first), where(is_one, 0, second)


#: Each takes the parts of its arguments.
FUNCTIONS: dict[str, Callable[..., Pair]] = {
    **{each.__name__: each for each in (exp, expm1, log, log1p, sqrt, sinh, cosh, tanh)},
    "exp2": lambda x, y: exp(x * math.log(2), y * math.log(2)),
    "log2": _in_base(2),
    "log10": _in_base(10),
    "sin": _turned(sinh),
    "cos": lambda x, y: cosh(-y, x),
    "tan": _turned(tanh),
    "pow": power,
}
