"""The rare conversions of Python numbers, which need integers of any size."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_WIDE_LIMIT = 1 << 126


def wide_words(number: int, others: Iterable[int]) -> tuple[int, int]:
    """The high and low word of an integer that orders among `others` as `number` does."""
    if abs(number) >= _WIDE_LIMIT:
        rank = sum(_WIDE_LIMIT <= abs(other) < abs(number) for other in others)
        number = (_WIDE_LIMIT + rank) * (1 if number > 0 else -1)
    return number >> 64, number & (2**64 - 1)


def is_number(value: Any, widest: type[np.generic] = np.clongdouble) -> bool:
    """Whether `value` is a Python or NumPy number, or a 0-d array of one, that `widest` holds."""
    if isinstance(value, int):
        return True
    array = np.asarray(value)
    return not (array.ndim or np.ma.isMaskedArray(value)) and np.can_cast(array.dtype, widest)


def exact(value: Any, kind: str, size: int) -> int | float | complex:
    """`value` as a Python number that reaches a dtype with one rounding at most.

    `size` is that of one part. Raises TypeError or ValueError with what would be lost.
    """
    if not is_number(value):
        raise TypeError("is not a number")
    if not isinstance(value, int):
        value = np.asarray(value).item()
    if kind != "complex" and value.imag != 0:
        raise ValueError("would lose its imaginary part")
    if kind in ("floating", "complex"):
        if isinstance(value, int):
            return _rounded_to_odd(value) if size < 8 else value
        return complex(value) if kind == "complex" else float(value.real)
    if not isinstance(value, int) and not (np.isfinite(value) and value.real % 1 == 0):
        raise ValueError("is not a whole number")
    return int(value.real)


def _rounded_to_odd(number: int) -> int:
    """Cuts an integer to float64's digits so that a later, narrower rounding is still right."""
    dropped = max(0, abs(number).bit_length() - 52)
    return (number >> dropped | (number & ((1 << dropped) - 1) != 0)) << dropped
