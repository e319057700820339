"""The random choices that a sample call is made of."""

from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Picker:
    """Draws through `integer(low, high)`, so that it serves seeded loops and hypothesis alike.

    Unless `degenerate`, no array is 0-d or empty, and every result has several elements.
    """

    def __init__(self, integer: Callable[[int, int], int], *, degenerate: bool = False) -> None:
        self.integer = integer
        self.degenerate = degenerate
        self.rng = np.random.default_rng(integer(0, 2**16))

    def one_of[T](self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def side(self) -> int:
        return self.one_of(2, 1, 3, 0, 4, 1, 5, 9) if self.degenerate else self.integer(3, 6)

    def width(self) -> int:
        return self.one_of(self.side(), self.side(), 19, 70)

    def shape(self, min_rank: int = 0, max_rank: int = 3) -> Shape:
        rank = self.integer(max(min_rank, 0 if self.degenerate else 1), max_rank)
        return tuple(self.side() for _ in range(rank))

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def offset(self) -> int:
        return self.integer(-6, 6) if self.degenerate else self.integer(-1, 1)

    def indices(self, low: int, high: int, shape: Shape, dtype: str) -> Array:
        """Indices in `[low, high)`; an empty array where there are none."""
        if high <= low:
            return np.zeros((0, *shape[1:]), dtype)
        low = max(low, np.iinfo(dtype).min)
        return np.asarray(self.rng.integers(low, high, shape)).astype(dtype)

    def summed(self, shape: Shape, dtype: str) -> Array:
        """Small whole numbers, whose sums are exact in any order."""
        real, imag = self.rng.integers(-3, 4, (2, *shape))
        return np.asarray(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)

    def moved(self, shape: Shape, dtype: str) -> Array:
        """Data that an op only copies."""
        return self.summed(shape, dtype)
