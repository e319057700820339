"""`diag`, its gradient, and `eye`."""

import itertools
import math

import numpy as np
import pytest

import opforge as ops
from support import data
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check
from support.suite import each_dtype, of_kind, one_per_width

SIDES = (0, 1, 2, 5)


def padding_of(dtype, value):
    return check(Call("diag", np.ones(2, dtype), padding_value=value))[0, 1]


def assert_padding_refused(dtype, value):
    call = Call("diag", np.ones(2, dtype), padding_value=value)
    assert_refused(call, ValueError, "padding_value", dtype)


@each_dtype(one_per_width("diag"))
def test_every_diagonal_is_numpys(dtype, rng):
    for rank, offset in itertools.product((1, 2), range(-6, 7)):
        for shape in itertools.product(SIDES, repeat=rank):
            x = data.random_bits(rng, shape, dtype)
            result = check(Call("diag", x, offset))
            assert_same_bits(result, np.diag(x, offset))
            check(Call("diag_grad", data.random_bits(rng, result.shape, dtype), shape, offset))


@pytest.mark.parametrize("offset", [2**31, 2**32, -(2**32), 2**63 - 1, -(2**63)])
def test_far_offset_misses_the_matrix(offset):
    assert ops.diag(np.ones((3, 4)), offset).shape == (0,)
    assert ops.diag_grad(np.ones(0), (1, 2), offset).tolist() == [[0, 0]]
    assert ops.eye(1, 2, offset=offset).tolist() == [[0, 0]]


def test_padding_example():
    assert ops.diag([1, 2], -1, 9).tolist() == [[9, 9, 9], [1, 9, 9], [9, 2, 9]]
    assert ops.diag(np.zeros(0), 2, 7).tolist() == [[7, 7], [7, 7]]


@each_dtype()
def test_padding_may_be_any_number_that_fits(dtype):
    for one in (1, True, 1.0, 1 + 0j, np.uint64(1), np.float16(1), np.array(1), np.True_):
        assert padding_of(dtype, one) == 1


@each_dtype(of_kind("biu"))
def test_integer_padding_is_exact_or_refused(dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in (low, high, high - 1):
        assert int(padding_of(dtype, value)) == value
    for value in (low - 1, high + 1, float(high + 1), 10**400, 0.5, 1j, math.nan, math.inf):
        assert_padding_refused(dtype, value)


def test_numpy_scalar_padding_does_not_wrap():
    assert_padding_refused("uint8", np.int8(-1))
    assert_padding_refused("int64", np.uint64(2**63))


@each_dtype(of_kind("fc"))
def test_float_padding_rounds(dtype):
    for value in (0.1, -0.0, 2**24 + 1, 1e300, 1e-300, -math.inf):
        padding_of(dtype, value)
    assert np.isnan(ops.diag(np.ones(2, dtype), padding_value=math.nan)[0, 1])


@each_dtype(of_kind("f"))
def test_real_padding_cannot_lose_an_imaginary_part(dtype):
    assert_padding_refused(dtype, 1 + 1e-30j)


@each_dtype(of_kind("c"))
def test_complex_padding_keeps_both_parts(dtype):
    assert padding_of(dtype, complex(1, math.inf)) == complex(1, math.inf)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_padding_rounds_once(dtype, step):
    # Through float32 this would become a tie, and then round down to even.
    just_past_half = 1 + step / 2 + 2**-40
    assert float(ops.diag(np.ones(2, dtype), padding_value=just_past_half)[0, 1]) == 1 + step


def test_eye_is_numpys():
    for rows, columns, offset in itertools.product(SIDES, (None, *SIDES), range(-6, 7)):
        result = check(Call("eye", rows, columns, offset=offset))
        assert_same_bits(result, np.eye(rows, columns, offset, np.float32))


@each_dtype()
def test_eye_takes_any_spelling_of_a_dtype(dtype):
    for spelling in (dtype, np.dtype(dtype), np.dtype(dtype).type):
        assert_same_bits(ops.eye(3, dtype=spelling), np.eye(3).astype(dtype))


def test_eye_takes_python_types():
    for python_type in (bool, int, float, complex):
        assert ops.eye(2, dtype=python_type).dtype == np.dtype(python_type)


def test_like_does_not_pick_the_dtype_or_shape():
    assert_same_bits(ops.eye(2, like=np.zeros(7, np.int8)), np.eye(2, dtype=np.float32))
