"""NumPy."""

import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from ..workload import Shape

native = to_numpy = np.asarray


def join(real: ndarray, imag: ndarray) -> ndarray:
    out = np.empty(real.shape, "F" if real.itemsize == 4 else "D")
    out.real, out.imag = real, imag
    return out


def clear(rows: ndarray, where: ndarray) -> ndarray:
    rows[where] = 0
    return rows


def add_at(shape: Shape, index: ndarray, values: ndarray, axis: int = 0) -> ndarray:
    out = np.zeros(shape, values.dtype)
    np.add.at(out, (slice(None),) * axis + (index,), values)
    return out


def count_into(shape: Shape, index: ndarray, values: ndarray, axis: int = 0) -> ndarray:
    """`add_at` as one flat `bincount`, which sums in float64."""
    inner = math.prod(shape[axis + 1 :])
    if axis:
        index = np.arange(math.prod(shape[:axis]))[:, None] * shape[axis] + index
    if inner > 1:
        index = index[..., None] * inner + np.arange(inner)
    sums = np.bincount(index.ravel(), values.ravel(), math.prod(shape))
    return sums.reshape(shape).astype(values.dtype, copy=False)


def merge(add: Callable[..., ndarray], ids: ndarray, values: ndarray) -> tuple[ndarray, ndarray]:
    rows, inverse = np.unique(ids, return_inverse=True)
    return rows, add((len(rows), values.shape[1]), inverse, values)


def held(ids: ndarray, values: ndarray, height: int) -> tuple[ndarray, ndarray]:
    mine = ids.view("u8") < height
    return ids[mine], values[mine]


def lengths(offsets: ndarray, ids: ndarray, dtype: np.dtype) -> ndarray:
    return np.diff(offsets, append=len(ids)).astype(dtype)[:, None]


def share(out_grad: ndarray, offsets: ndarray, ids: ndarray) -> ndarray:
    """Each id's part of the gradient of its bag's mean."""
    counts = lengths(offsets, ids, out_grad.dtype)
    return (out_grad / counts).repeat(counts[:, 0].astype(int), 0)
