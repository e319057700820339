"""Every op in plain NumPy, written to be obviously right and sharing nothing with opforge.

Bad input raises the contract's exception type, with a plain TypeError for `DTypeError`.
"""

import builtins
import math
import operator
from collections import namedtuple

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

SparseRows = namedtuple("SparseRows", "rows values height")

_quietly = np.errstate(all="ignore")


def _require(condition, message, error=ValueError):
    if not condition:
        raise error(message)


def _is_real_float(dtype):
    return dtype.char in "efd" or dtype == ml_dtypes.bfloat16


def _is_python_scalar(x):
    return type(x) in (bool, int, float, builtins.complex)


def _dtype(dtype):
    dtype = np.dtype(dtype).newbyteorder("=")
    known = dtype.kind in "biu" or dtype.char in "FD" or _is_real_float(dtype)
    _require(known, f"unsupported dtype {dtype}", TypeError)
    return dtype


def _array(x):
    """A contiguous copy in native byte order."""
    _require(not isinstance(x, np.ma.MaskedArray), "masked array", TypeError)
    x = np.asarray(x).copy()
    return (x if x.dtype.isnative else x.byteswap()).view(_dtype(x.dtype))


def _integer(value):
    _require(not isinstance(value, bool), "a bool is not an integer", TypeError)
    return operator.index(value)


def _size(value):
    _require(_integer(value) >= 0, f"negative size {value}")
    return _integer(value)


def _indices(index, low, high, error=IndexError):
    empty_list = isinstance(index, list | tuple) and np.size(index) == 0
    index = np.array(index, np.int64) if empty_list else _array(index)
    _require(index.dtype.kind in "iu", f"indices of dtype {index.dtype}", TypeError)
    inside = index.size == 0 or low <= int(index.min()) <= int(index.max()) < high
    _require(inside, f"a value lies outside [{low}, {high})", error)
    return index


@_quietly
def _widen(x):
    """`x` in a type that sums it with room to spare. Integers wrap alike in any width."""
    if x.dtype.kind in "biu":
        return x.astype(np.uint64)
    wider = {"d": np.longdouble, "F": np.complex128, "D": np.clongdouble}
    return x.astype(wider.get(x.dtype.char, np.float64))


@_quietly
def _add_rows(rows, targets, height, dtype):
    total = np.zeros((height, *rows.shape[1:]), rows.dtype)
    np.add.at(total, targets.astype(np.int64), rows)
    return total.astype(dtype)


def _bool_as_integer(x):
    return x.astype(np.uint8) if x.dtype == bool else x


def _convert(x, dtype):
    """Any nonzero bool byte becomes 1; ml_dtypes alone would give the byte's value."""
    return (x if x.dtype == dtype else _bool_as_integer(x)).astype(dtype)


def _common(*values):
    """Older versions of ml_dtypes promote bfloat16 only with the dtypes that it holds."""
    try:
        return np.result_type(*values)
    except np.exceptions.DTypePromotionError:
        return np.result_type(*("f4" if np.asarray(v).dtype == "bfloat16" else v for v in values))


def _promote(x, y):
    """Both operands in types on which NumPy's operators are exact."""
    x, y = (v if _is_python_scalar(v) else _array(v) for v in (x, y))
    if all(type(v) is int or np.asarray(v).dtype.kind in "biu" for v in (x, y)):
        return tuple(v if type(v) is int else _bool_as_integer(np.asarray(v)) for v in (x, y))
    # NumPy's ufuncs take a Python float as weak beside bfloat16, but its result_type does not.
    floats = any(isinstance(v, np.ndarray) and _is_real_float(v.dtype) for v in (x, y))
    common = _common(*(False if floats and type(v) in (int, float) else v for v in (x, y)))
    x, y = (_convert(np.asarray(float(v) if type(v) is int else v), common) for v in (x, y))
    exact = np.promote_types(common, np.float32)
    return x.astype(exact), y.astype(exact)


def _align(x, y, axis):
    if axis is None or _integer(axis) == -1:
        return x, y
    spare = abs(np.ndim(x) - np.ndim(y))
    _require(0 <= _integer(axis) <= spare, f"axis {axis}", np.exceptions.AxisError)
    tail = (1,) * (spare - _integer(axis))
    if np.ndim(x) < np.ndim(y):
        return np.reshape(x, np.shape(x) + tail), y
    return x, np.reshape(y, np.shape(y) + tail)


@_quietly
def _compare(relation, x, y, axis):
    x, y = _align(*_promote(x, y), axis)
    if not np.iscomplexobj(x) or relation in (operator.eq, operator.ne):
        return np.asarray(relation(x, y))
    ordered = np.where(x.real == y.real, relation(x.imag, y.imag), relation(x.real, y.real))
    return np.asarray(ordered & ~np.isnan(x) & ~np.isnan(y))


def less_than(x, y, *, axis=None):
    return _compare(operator.lt, x, y, axis)


def less_equal(x, y, *, axis=None):
    return _compare(operator.le, x, y, axis)


def greater_than(x, y, *, axis=None):
    return _compare(operator.gt, x, y, axis)


def greater_equal(x, y, *, axis=None):
    return _compare(operator.ge, x, y, axis)


def equal(x, y, *, axis=None):
    return _compare(operator.eq, x, y, axis)


def not_equal(x, y, *, axis=None):
    return _compare(operator.ne, x, y, axis)


@_quietly
def equal_all(x, y):
    x, y = _promote(x, y)
    return np.shape(x) == np.shape(y) and bool(np.all(x == y))


@_quietly
def complex(real, imag):
    parts = [p if type(p) in (int, float) else _array(p) for p in (real, imag)]
    dtypes = {p.dtype.name for p in parts if isinstance(p, np.ndarray)} or {"float64"}
    _require(dtypes in ({"float32"}, {"float64"}), f"parts of dtype {dtypes}", TypeError)
    shape = np.broadcast_shapes(*map(np.shape, parts))
    result = np.empty(shape, np.promote_types(*dtypes, np.complex64))
    result.real, result.imag = parts
    return result


@_quietly
def _sum_to(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(_widen(x).sum(axes)).reshape(shape).astype(x.dtype)


def complex_grad(out_grad, real, imag):
    out_grad, forward = _array(out_grad), complex(real, imag)
    _require(out_grad.dtype == forward.dtype, "out_grad has the wrong dtype", TypeError)
    _require(out_grad.shape == forward.shape, "out_grad has the wrong shape")
    return _sum_to(out_grad.real, np.shape(real)), _sum_to(out_grad.imag, np.shape(imag))


def gather(x, index, axis=0):
    x = _array(x)
    axis = normalize_axis_index(_integer(axis), x.ndim)
    index = _indices(index, -x.shape[axis], x.shape[axis]).astype(np.int64)
    taken = x[(slice(None),) * axis + (index.ravel(),)]
    return taken.reshape(x.shape[:axis] + index.shape + x.shape[axis + 1 :])


def gather_grad(out_grad, index, shape, axis=0):
    out_grad, shape = _array(out_grad), tuple(map(_size, shape))
    axis = normalize_axis_index(_integer(axis), len(shape))
    before, height, after = shape[:axis], shape[axis], shape[axis + 1 :]
    index = _indices(index, -height, height)
    _require(out_grad.shape == before + index.shape + after, "out_grad has the wrong shape")
    rows = np.moveaxis(_widen(out_grad).reshape(*before, index.size, *after), axis, 0)
    return np.moveaxis(_add_rows(rows, index.ravel(), height, out_grad.dtype), 0, axis)


def _table(weight):
    weight = _array(weight)
    _require(weight.ndim == 2, "a table is 2-d")
    return weight


def _lookup(ids, height, padding_idx):
    """The checked ids, and a mask of those that are not padding."""
    padding = -1
    if padding_idx is not None:
        _require(-height <= _integer(padding_idx) < height, f"padding_idx {padding_idx}")
        padding = _integer(padding_idx) % height
    ids = _indices(ids, 0, height).astype(np.int64)
    return ids, np.asarray(ids != padding)


def _shard(ids, start_index, num_rows, vocab_size=None):
    """The ids counted from the shard's first row, and a mask of those that it holds."""
    start = _size(start_index)
    ids = _indices(ids, 0, math.inf if vocab_size is None else _size(vocab_size))
    ids = ids.astype(np.uint64)
    return np.asarray(np.subtract(ids, start)), np.asarray(
        (ids >= start) & (ids < start + num_rows)
    )


def _take_rows(weight, ids, keep):
    result = np.zeros((*ids.shape, weight.shape[1]), weight.dtype)
    result[keep] = weight[ids[keep]]
    return result


def _scatter_rows(out_grad, ids, keep, height):
    out_grad = _array(out_grad)
    _require(out_grad.ndim and out_grad.shape[:-1] == ids.shape, "out_grad has the wrong shape")
    return _add_rows(_widen(out_grad)[keep], ids[keep], height, out_grad.dtype)


def embedding(ids, weight, padding_idx=None):
    weight = _table(weight)
    return _take_rows(weight, *_lookup(ids, len(weight), padding_idx))


def embedding_grad(out_grad, ids, num_embeddings, padding_idx=None):
    height = _size(num_embeddings)
    return _scatter_rows(out_grad, *_lookup(ids, height, padding_idx), height)


def embedding_sparse_grad(out_grad, ids, num_embeddings, padding_idx=None):
    height = _size(num_embeddings)
    ids, keep = _lookup(ids, height, padding_idx)
    rows = np.unique(ids[keep])
    places = np.asarray(np.searchsorted(rows, ids))
    return SparseRows(rows, _scatter_rows(out_grad, places, keep, len(rows)), height)


def c_embedding(ids, weight, start_index=0, vocab_size=None):
    weight = _table(weight)
    return _take_rows(weight, *_shard(ids, start_index, len(weight), vocab_size))


def c_embedding_grad(out_grad, ids, num_rows, start_index=0):
    height = _size(num_rows)
    return _scatter_rows(out_grad, *_shard(ids, start_index, height), height)


def _bag_of_each_id(shape, offsets):
    """The number of bags, and the bag of each id."""
    _require(len(shape) == (2 if offsets is None else 1), "offsets go with 1-d ids, and only so")
    if offsets is None:
        return shape[0], np.indices(shape)[0]
    starts = _indices(offsets, 0, shape[0] + 1, ValueError).astype(np.int64)
    _require(starts.ndim == 1, "offsets are 1-d")
    _require(starts[0] == 0 if starts.size else shape[0] == 0, "offsets start at 0")
    _require(np.all(np.diff(starts) >= 0), "offsets never fall")
    return len(starts), np.searchsorted(starts, np.arange(shape[0]), side="right") - 1


def _bag_terms(ids, height, offsets, mode, weights, padding_idx, dtype):
    """The number of bags, then the id, bag and factor of each entry that counts."""
    _require(_is_real_float(dtype), f"bags of dtype {dtype}", TypeError)
    _require(mode in ("sum", "mean"), f"mode {mode!r}")
    ids, keep = _lookup(ids, height, padding_idx)
    count, bags = _bag_of_each_id(ids.shape, offsets)
    _require(weights is None or mode == "sum", "weights go with sums only")
    weights = np.ones(ids.shape, dtype) if weights is None else _array(weights)
    _require(weights.dtype == dtype, "weights have the table's dtype", TypeError)
    _require(weights.shape == ids.shape, "weights have the ids' shape")
    ids, bags, factors = ids[keep], bags[keep], _widen(weights[keep])
    if mode == "mean":
        factors = factors / np.bincount(bags)[bags]
    return count, ids, bags, factors[:, None]


@_quietly
def embedding_bag(
    ids, weight, offsets=None, *, mode="sum", per_sample_weights=None, padding_idx=None
):
    weight = _table(weight)
    count, ids, bags, factors = _bag_terms(
        ids, len(weight), offsets, mode, per_sample_weights, padding_idx, weight.dtype
    )
    return _add_rows(_widen(weight[ids]) * factors, bags, count, weight.dtype)


@_quietly
def embedding_bag_grad(
    out_grad,
    ids,
    num_embeddings,
    offsets=None,
    *,
    mode="sum",
    per_sample_weights=None,
    padding_idx=None,
):
    out_grad, height = _table(out_grad), _size(num_embeddings)
    count, ids, bags, factors = _bag_terms(
        ids, height, offsets, mode, per_sample_weights, padding_idx, out_grad.dtype
    )
    _require(len(out_grad) == count, "out_grad has one row a bag")
    return _add_rows(_widen(out_grad[bags]) * factors, ids, height, out_grad.dtype)


def _diagonal(shape, offset):
    """The row and column indices of one diagonal."""
    rows = range(max(0, -offset), min(shape[0], shape[1] - offset))
    return np.array(rows, np.int64), np.array([row + offset for row in rows], np.int64)


@_quietly
def _padding(value, dtype):
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    _require(_is_python_scalar(value), "the padding is a number", TypeError)
    if dtype.kind == "c":
        return np.array(value, dtype)
    _require(value.imag == 0, "the padding would lose its imaginary part")
    if _is_real_float(dtype):
        return np.array(float(value.real)).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    _require(low <= value.real <= high and value.real % 1 == 0, f"{value} is no {dtype}")
    return np.array(int(value.real), dtype)


def diag(x, offset=0, padding_value=0):
    x, offset = _array(x), _integer(offset)
    _require(x.ndim in (1, 2), "x is 1-d or 2-d")
    if x.ndim == 2:
        return x[_diagonal(x.shape, offset)]
    result = np.full((len(x) + abs(offset),) * 2, _padding(padding_value, x.dtype))
    result[_diagonal(result.shape, offset)] = x
    return result


def diag_grad(out_grad, shape, offset=0):
    out_grad, offset = _array(out_grad), _integer(offset)
    result = np.zeros(tuple(map(_size, shape)), out_grad.dtype)
    _require(out_grad.shape == diag(result, offset).shape, "out_grad has the wrong shape")
    if result.ndim == 1:
        return diag(out_grad, offset)
    result[_diagonal(result.shape, offset)] = out_grad
    return result


def eye(num_rows, num_columns=None, *, offset=0, dtype="float32", like=None):
    shape = _size(num_rows), _size(num_rows if num_columns is None else num_columns)
    result = np.zeros(shape, _dtype(dtype))
    result[_diagonal(shape, _integer(offset))] = 1
    return result


def flatten(x, start_axis=0, stop_axis=-1):
    x = np.atleast_1d(_array(x))
    start, stop = (normalize_axis_index(_integer(a), x.ndim) for a in (start_axis, stop_axis))
    _require(start <= stop, "start_axis comes after stop_axis")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : stop + 1]), *x.shape[stop + 1 :])


def flatten2(x, axis=1):
    x, axis = _array(x), _integer(axis)
    _require(-x.ndim <= axis <= x.ndim, f"axis {axis}", np.exceptions.AxisError)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def flatten_grad(out_grad, shape):
    return _array(out_grad).reshape(tuple(map(_size, shape)))


@_quietly
def stack(xs, axis=0):
    xs = [_array(x) for x in xs]
    common = _common(*xs)
    return np.stack([_convert(x, common) for x in xs], _integer(axis))


def stack_grad(out_grad, axis=0):
    slices = np.moveaxis(_array(out_grad), _integer(axis), 0)
    return tuple(slices[i, ...].copy() for i in range(len(slices)))


def all_gather(x, group=None, *, concat=False, sync_op=True):
    """For a process that is alone."""
    return (np.concatenate if concat else np.stack)([_array(x)])
