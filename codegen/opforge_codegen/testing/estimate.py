"""What a result should be, and how far off it may be."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from opforge_codegen.testing.picker import Array, Shape

#: What a float32 sum may lose of its terms' magnitudes, in epsilons.
_SUM_ULPS = 16


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The epsilon, and the size below which storing or computing loses all accuracy."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    computing = np.finfo(np.result_type(dtype, np.float32))
    return float(info.eps), max(float(info.smallest_subnormal), float(computing.smallest_normal))


def rounding_error(x: Array) -> float:
    """What one rounding of the largest element may lose."""
    return _limits(x.dtype)[0] * abs(widened(x)).max(initial=1) if is_inexact(x.dtype) else 0.0


def widened(x: Array) -> Array:
    """`x` in the widest dtype of its kind. Bools and uint64 stay."""
    if x.dtype.kind in "iu":
        return x if x.dtype == np.uint64 else x.astype(np.int64)
    return x.astype(np.result_type(x.dtype, np.float64)) if is_inexact(x.dtype) else x


def _same(a: Array, b: Array) -> Array:
    """By value, with NaN equal to NaN."""
    return np.asarray((a == b) | ((a != a) & (b != b)))


class Estimate(NamedTuple):
    """An infinite `slack` marks an element of which nothing can be said."""

    value: Array
    slack: Array

    @classmethod
    def from_trials(cls, trials: Array) -> "Estimate":
        """Takes the interpreter's result, and allows twice what its trials strayed."""
        trials = widened(trials)
        stray = abs(trials - trials[0]) if is_inexact(trials.dtype) else np.inf
        stray = np.where(_same(trials, trials[0]), 0, np.where(np.isnan(stray), np.inf, stray))
        return cls(np.asarray(trials[0]), np.asarray(2 * stray.max(axis=0)))

    def summed_to(self, shape: Shape, dtype: np.dtype[Any]) -> "Estimate":
        """As a gradient of `dtype` is summed to its input's shape."""
        if self.value.shape == shape:
            return self
        padded = (1,) * (self.value.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        epsilon = min(_limits(dtype)[0], float(np.finfo(np.float32).eps))
        slack = self.slack + _SUM_ULPS * epsilon * np.nan_to_num(abs(self.value))
        return Estimate(self.value.sum(axes).reshape(shape), slack.sum(axes).reshape(shape))

    def admits(self, got: Array) -> Array:
        """Where `got` agrees, having been rounded or wrapped to its own dtype."""
        if self.value.dtype.kind == "c" and got.dtype.kind != "c":
            real = self._replace(value=self.value.real)
            return np.asarray(real.admits(got) & (self.value.imag == 0))
        unknown = np.isinf(self.slack)
        if not is_inexact(got.dtype):
            # Only integers wrap: 0.5 is not 0, and 2 is not True.
            wraps = got.dtype.kind in "iu" and not is_inexact(self.value.dtype)
            return np.asarray(
                unknown | (got == (self.value.astype(got.dtype) if wraps else self.value))
            )
        (epsilon, smallest), value = _limits(got.dtype), self.value.astype(widened(got).dtype)
        allowed = self.slack + epsilon * abs(value) + smallest
        close = np.isfinite(value) & (abs(widened(got) - value) <= allowed)
        return np.asarray(unknown | close | _same(widened(got), widened(value.astype(got.dtype))))
