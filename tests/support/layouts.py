"""The ways NumPy can lay out an array. Each function takes a clean array and returns a new one."""

import tempfile

import numpy as np

FILLER = 0xA5


def placed(x, buffer, offset=0, strides=None):
    """The values of `x`, stored in `buffer` from byte `offset` on."""
    view = np.ndarray(x.shape, x.dtype, buffer, offset, strides)
    view[...] = x
    return view


def _spread(x, offset, step=None, row_gap=0):
    """`x` amid filler bytes, with `step` bytes an element and `row_gap` more between rows."""
    strides, extent = [], step or x.itemsize
    for size in reversed(x.shape):
        strides.insert(0, extent)
        extent = extent * max(size, 1) + row_gap
    return placed(x, np.full(offset + extent + 64, FILLER, np.uint8), offset, strides)


def contiguous(x):
    return _spread(x, 64)


def shifted(x):
    """Aligned for its elements, but not for vectors."""
    return _spread(x, x.itemsize)


def unaligned(x):
    return _spread(x, 1)


def strided(x):
    return _spread(x, 0, step=2 * x.itemsize)


def packed_field(x):
    """As a field of a packed record: strides are no multiple of the element size."""
    return _spread(x, 1, step=x.itemsize + 1)


def padded_rows(x):
    return _spread(x, 0, row_gap=3 * x.itemsize)


def _flip(x, axes):
    return x[(*(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim)), ...)]


def reversed_all(x):
    return _flip(contiguous(_flip(x, range(x.ndim))), range(x.ndim))


def reversed_rows(x):
    return _flip(contiguous(_flip(x, [0])), [0])


def fortran(x):
    return contiguous(x.T).T


def swapped_axes(x):
    """Contiguous rows under outer axes in the wrong order."""
    return contiguous(x.swapaxes(0, 1)).swapaxes(0, 1) if x.ndim > 1 else contiguous(x)


def memory_mapped(x):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, np.uint8, "w+", shape=x.nbytes + 16)
    return placed(x, mapped).view(np.memmap)


def byte_swapped(x):
    return x.byteswap().view(x.dtype.newbyteorder())


def swapped_and_scattered(x):
    return packed_field(x.byteswap().T).T.view(x.dtype.newbyteorder())


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def broadcast_rows(x):
    """Repeats the first row; like `broadcast_columns`, it changes the values."""
    return np.broadcast_to(x[:1] if x.ndim else x, x.shape)


def broadcast_columns(x):
    return np.broadcast_to(x[..., :1] if x.ndim else x, x.shape)


WRITABLE = (
    contiguous,
    shifted,
    unaligned,
    strided,
    packed_field,
    padded_rows,
    reversed_all,
    reversed_rows,
    fortran,
    swapped_axes,
    memory_mapped,
)
SAME_VALUES = (*WRITABLE, byte_swapped, swapped_and_scattered, read_only)
ALL = (*SAME_VALUES, broadcast_rows, broadcast_columns)
