"""Sample arrays. The random ones are all called as `(rng, shape, dtype)`."""

import ml_dtypes
import numpy as np

from support.suite import kind


def around_powers_of_two(largest_exponent):
    return sorted({2**k + step for k in range(largest_exponent + 1) for step in (-1, 0, 1)})


def _from_parts(real, imag, dtype):
    result = np.empty(np.shape(real), dtype)
    result.real, result.imag = real, imag
    return result


def coarse(rng, shape, dtype):
    """A few small values: ties are common, and sums are exact in float32 in any order."""
    if kind(dtype) == "b":
        return np.asarray(rng.integers(0, 3, shape, np.int8) == 0)
    steps = np.asarray(rng.integers(-3, 4, shape, np.int8))
    if kind(dtype) == "c":
        return _from_parts(steps / 2, rng.integers(-2, 3, shape, np.int8), dtype)
    return np.asarray(steps * np.float32(0.75) if kind(dtype) == "f" else steps).astype(dtype)


def random_bits(rng, shape, dtype):
    """Any bit pattern, NaN payloads included. Bools stay 0 or 1."""
    if kind(dtype) == "b":
        return coarse(rng, shape, dtype)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(rng.bytes(size), dtype, int(np.prod(shape))).reshape(shape).copy()


def noisy(rng, shape, dtype):
    """Values whose sum depends on the order of adding, or wraps."""
    if kind(dtype) == "c":
        return _from_parts(rng.standard_normal(shape), rng.standard_normal(shape), dtype)
    if kind(dtype) == "f":
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    return random_bits(rng, shape, dtype)


def every_pattern(dtype):
    """Every value of a 1- or 2-byte dtype."""
    width = np.dtype(dtype).itemsize
    return np.arange(256**width, dtype=f"u{width}").view(dtype)


def _special_floats(dtype):
    info, width = ml_dtypes.finfo(dtype), np.dtype(dtype).itemsize
    limits = [info.smallest_subnormal, info.smallest_normal, 1 + float(info.eps), info.max]
    edges = [2.0**k for k in (7, 8, 11, 15, 24, 31, 32, 53, 63, 64) if 2.0**k < float(info.max)]
    numbers = np.array([0, 0.1, 1, 127, 255, *map(float, limits), *edges, np.inf]).astype(dtype)
    bits = numbers.view(f"u{width}")
    quiet = 1 << (info.nmant - 1)
    nans = bits[-1] | np.array([1, quiet, quiet | 5, 2 * quiet - 1], bits.dtype)
    positive = np.concatenate([bits, nans])
    return np.concatenate([positive, positive | 1 << (8 * width - 1)]).view(dtype)


def special(dtype):
    """Extremes, signed zeros, NaNs with payloads, and values that a narrower type would round."""
    if kind(dtype) == "b":
        return np.array([0, 1, 2, 128, 255], np.uint8).view(bool)
    if kind(dtype) == "f":
        return _special_floats(dtype)
    if kind(dtype) == "c":
        floats = _special_floats(np.finfo(dtype).dtype)
        few = np.array([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan], floats.dtype)
        grid = _from_parts(*np.meshgrid(few, few), dtype).ravel()
        return np.concatenate(
            [grid, _from_parts(floats, 0, dtype), _from_parts(floats, floats[::-1], dtype)]
        )
    info = np.iinfo(dtype)
    edges = [sign * 2**k for sign in (1, -1) for k in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)]
    near = {edge + step for edge in edges for step in (-1, 0, 1)}
    return np.array(sorted(n for n in near if info.min <= n <= info.max), dtype)


def uniform_ids(rng, count, height):
    return rng.integers(0, height, count)


def zipf_ids(rng, count, height):
    """A few ids make up most of the sample, as words do; the frequent ones lie anywhere."""
    return (rng.zipf(1.3, count) % height * 7919) % height


def equal_ids(rng, count, height):
    return np.full(count, rng.integers(height))


ID_DISTRIBUTIONS = (uniform_ids, zipf_ids, equal_ids)
