"""Sizes that are known only within bounds, and arithmetic on them.

The shape rules compute with C integers, and come here only when a size is a `Dim`.
"""

import math
import operator
from dataclasses import dataclass


@dataclass(frozen=True)
class Dim:
    """A dimension from `min` to `max`, both included. A `max` of None is no bound."""

    min: int = 0
    max: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "min", operator.index(self.min))
        if self.max is not None:
            object.__setattr__(self, "max", operator.index(self.max))
        if not 0 <= self.min <= _high(self):
            raise ValueError(f"Dim: the bounds must have 0 <= min <= max, but are {self}")

    def __repr__(self) -> str:
        return f"Dim({self.min}, {self.max})"


Size = int | Dim


class Symbol(Dim):
    """A size that another library reasons about, in its own arithmetic."""

    @staticmethod
    def apply(operation: str, a: Size, b: Size) -> Size | None:
        raise NotImplementedError


def apply(operation: str, a: Size, b: Size) -> Size | None:
    """One of the functions below, by name."""
    for size in (a, b):
        if isinstance(size, Symbol):
            return size.apply(operation, a, b)
    result: Size | None = globals()[operation](a, b)
    return result


def _low(size: Size) -> int:
    return size.min if isinstance(size, Dim) else size


def _high(size: Size) -> float:
    if isinstance(size, Dim):
        return math.inf if size.max is None else size.max
    return size


def _between(low: float, high: float) -> Size:
    return int(low) if low == high else Dim(int(low), None if high == math.inf else int(high))


def public(size: Size | None) -> Size | None:
    """The plainest spelling: an int where the size is known, None where nothing is."""
    if type(size) is int or isinstance(size, Symbol):
        return size
    if size is None or size == Dim():
        return None
    return _between(_low(size), _high(size))


def add(a: Size, b: Size) -> Size:
    return _between(_low(a) + _low(b), _high(a) + _high(b))


def reduce(a: Size, b: Size) -> Size:
    """`a - b`, but not below zero."""
    return _between(max(0, _low(a) - _high(b)), max(0, _high(a) - _low(b)))


def multiply(a: Size, b: Size) -> Size:
    return 0 if 0 in (_high(a), _high(b)) else _between(_low(a) * _low(b), _high(a) * _high(b))


def minimum(a: Size, b: Size) -> Size:
    return _between(min(_low(a), _low(b)), min(_high(a), _high(b)))


def span(a: Size, b: Size) -> Size:
    """Any size from `a` to `b`."""
    return _between(min(_low(a), _low(b)), max(_high(a), _high(b)))


def same(a: Size, b: Size) -> Size | None:
    """What both are if they are equal; None if they cannot be."""
    low, high = max(_low(a), _low(b)), min(_high(a), _high(b))
    return _between(low, high) if low <= high else None


def broadcast(a: Size, b: Size) -> Size | None:
    result = same(a, b)
    for one, other in ((a, b), (b, a)):
        if same(one, 1) is not None:
            result = other if result is None else span(result, other)
    return result
