"""The rules on arguments that hold for every op."""

import array
import math

import numpy as np
import pytest

import opforge as ops
from support import data, layouts
from support.builders import samples
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check, noting, parts
from support.sized import large_call, lookup_call, sized_call
from support.suite import (
    OPS,
    SUMS,
    WITH_ARRAYS,
    WITH_INDICES,
    cells,
    each_op,
    of_kind,
    one_per_width,
)

WITH_INTEGERS = [name for name in OPS if any(call.integer_keys for call in samples(name))]


class Subclass(np.ndarray):
    pass


class HasArrayMethod:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return self.x


class HasArrayInterface:
    def __init__(self, x):
        self.x = x
        self.__array_interface__ = x.__array_interface__


@cells(WITH_ARRAYS, one_per_width)
def test_each_argument_in_each_layout(name, dtype):
    for call in samples(name, dtype, 2):
        for layout in layouts.ALL:
            for key in call.array_keys:
                check(call.map(layout, [key]))


@cells(WITH_ARRAYS)
def test_all_arguments_in_each_layout(name, dtype, rng):
    call = sized_call(name, dtype, 9, 37, rng)
    want = check(call)
    for layout in layouts.SAME_VALUES:
        with noting(layout.__name__):
            assert_same_bits(call.map(layout).run(), want)


@each_op(WITH_ARRAYS)
def test_large_arguments_in_other_layouts(name, rng):
    call = large_call(name, rng)
    want = check(call)
    for layout in (layouts.fortran, layouts.padded_rows, layouts.swapped_and_scattered):
        with noting(layout.__name__):
            assert_same_bits(call.map(layout).run(), want)


@each_op(WITH_ARRAYS)
@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, memoryview, HasArrayMethod, HasArrayInterface, lambda x: x.view(Subclass)],
    ids=["list", "memoryview", "array-method", "array-interface", "subclass"],
)
def test_whatever_asarray_takes(name, convert):
    for call in samples(name, "float64", 4):
        # Python floats need not keep a signalling NaN's bits.
        call = call.map(np.nan_to_num, call.data_keys)
        result = call.map(convert).run()
        assert_same_bits(result, check(call))
        assert not any(isinstance(x, Subclass) for x in parts(result))


def test_other_sequences():
    x = array.array("h", [5, 6, 7])
    check(Call("gather", x, range(-3, 3)))
    check(Call("gather", bytearray(b"abc"), (2, 0)))
    check(Call("stack", (x, x)))


def test_ragged_list_is_a_value_error():
    with pytest.raises(ValueError, match=r"inhomogeneous|gather"):
        ops.gather([[1, 2], [3]], [0])


@each_op(WITH_ARRAYS)
def test_masked_array_is_refused(name):
    for call in samples(name, "float32"):
        for key in call.array_keys:
            assert_refused(call.map(np.ma.masked_array, [key]), TypeError, key)


def test_c_types_of_one_width_are_one_dtype():
    for first, second in ("lq", "ql", "LQ", "QL"):
        x, y = np.arange(5, dtype=first), np.arange(5, dtype=second)
        check(Call("less_equal", x, y[::-1]))
        check(Call("gather_grad", x, y, (5,)))
        assert ops.stack([x], out=np.empty((1, 5), np.dtype(x.dtype.name))).tolist() == [[*x]]


@each_op(WITH_INDICES)
def test_every_index_dtype(name):
    for call in samples(name, count=6):
        keys = [key for key in call.array_keys if key not in call.data_keys]
        for dtype in of_kind("iu"):
            same_sign = call.map(lambda x: np.maximum(x, 0), keys) if dtype[0] == "u" else call
            for key in keys:
                check(same_sign.map(lambda x, dtype=dtype: x.astype(dtype), [key]))


@each_op(WITH_INDICES)
def test_narrow_indices_reach_their_largest_value(name, rng):
    for dtype in of_kind("iu"):
        top = min(np.iinfo(dtype).max, 2**16)
        ids = np.array([top, 0, top // 2 + 1, top], dtype)
        values = data.coarse(rng, (4 if name.endswith("_grad") else top + 1, 3), "float32")
        check(lookup_call(name, values, ids, top + 1))


@each_op(WITH_INDICES)
def test_indices_that_are_not_integers_are_refused(name):
    for call in samples(name, count=4) + samples(name, degenerate=True):
        for key in set(call.array_keys) - set(call.data_keys):
            for dtype in of_kind("bfc"):
                changed = call.replace(**{key: np.zeros_like(call.arguments[key], dtype)})
                assert_refused(changed, ops.DTypeError, key, dtype)


@each_op(WITH_INDICES)
def test_empty_list_counts_as_integer(name):
    values = np.ones((0 if name.endswith("_grad") else 3, 2), np.float32)
    check(lookup_call(name, values, [], 3))


@each_op(WITH_INTEGERS)
def test_integer_arguments_take_any_integer_scalar(name):
    for call in samples(name):
        want = call.run()
        for key in call.integer_keys:
            value = call.arguments[key]
            for dtype in of_kind("i" if value < 0 else "iu"):
                for scalar in (np.array(value, dtype), np.array(value, dtype)[()]):
                    assert_same_bits(call.replace(**{key: scalar}).run(), want)


@each_op(WITH_INTEGERS)
def test_integer_arguments_refuse_other_types(name):
    for call in samples(name):
        for key in call.integer_keys:
            value = call.arguments[key]
            for wrong in (float(value), np.float32(value), np.array(1.0), True, np.True_, "1"):
                assert_refused(call.replace(**{key: wrong}), TypeError, key)


@each_op(["gather_grad", "diag_grad", "flatten_grad"])
def test_shape_is_any_sequence_of_integers(name):
    for call in samples(name):
        shape = call.arguments["shape"]
        for same in (list(shape), np.array(shape), tuple(map(np.uint8, shape))):
            assert_same_bits(call.replace(shape=same).run(), call.run())
        assert_refused(call.replace(shape=tuple(map(float, shape))), TypeError, "shape")


@cells([name for name in WITH_ARRAYS if name not in SUMS])
def test_special_values(name, dtype):
    values = data.special(dtype)

    def fill(x):
        return np.resize(np.roll(values, x.size), math.prod(x.shape)).reshape(x.shape)

    for call in samples(name, dtype, 4):
        check(call.map(fill, call.data_keys))


def test_many_dimensions(rng):
    x = data.coarse(rng, (2,) + (1,) * 59 + (3, 2), "float32")
    check(Call("less_than", x, x[::-1, ..., :1]))
    check(Call("gather", x, [[1, 0]], -2))
    check(Call("stack", [x, x], 30))
    check(Call("flatten", x, 1, -2))
    y = data.coarse(rng, (2,) * 12, "float32")
    check(Call("equal", y, y.T))


def test_result_with_too_many_dimensions_is_refused():
    x = np.ones((1,) * 64)
    assert_refused(Call("gather", x, [[0]]), ValueError)
    assert_refused(Call("stack", [x, x]), ValueError)
    assert_refused(Call("embedding", x.astype(int) * 0, np.ones((2, 2))), ValueError)
