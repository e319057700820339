"""The six comparisons and `equal_all`."""

import math

import numpy as np
import pytest

import opforge as ops
from support import data
from support.call import Call
from support.compare import assert_refused, check
from support.suite import COMPARISONS, DTYPES, HALVES, each_dtype, each_op, kind, of_kind

NAN, INF = math.nan, math.inf
INTS = [0, 1, -1, 2, 127, 128, -129, 255, 256, 257, 2049, 65536, 2**24 + 1, 2**31, 2**53 + 1]
BIG_INTS = [2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64 - 1, 2**64, 10**30, -(10**40)]
FLOATS = [0.0, -0.0, 0.1, 0.5, -1.5, 255.5, 1e-50, 65520.0, 2.0**53, 2.0**63, 1e300, INF, -INF, NAN]
COMPLEXES = [1 + 0j, 0.1 + 0j, 1 - 1j, complex(0, NAN), complex(INF, 1)]


def check_all(x, y, **options):
    for name in COMPARISONS:
        check(Call(name, x, y, **options))


def check_both_sides(x, y, **options):
    check_all(x, y, **options)
    check_all(y, x, **options)


def truths(x, y):
    """The comparisons that hold between two single values."""
    return {name for name in COMPARISONS if getattr(ops, name)(x, y).item()}


LESS = {"less_than", "less_equal", "not_equal"}
SAME = {"less_equal", "greater_equal", "equal"}
UNORDERED = {"not_equal"}


@each_dtype()
def test_special_values_against_every_dtype(dtype):
    for other in DTYPES:
        x, y = np.meshgrid(data.special(dtype), data.special(other))
        check_all(x, y)


@each_dtype()
def test_broadcasting_against_every_dtype(dtype, rng):
    for other in DTYPES:
        x, y = data.coarse(rng, (3, 1, 41), dtype), data.coarse(rng, (5, 1), other)
        check(Call("less_than", x, y))
        check(Call("equal", y, x))


@each_dtype()
def test_special_values_as_the_broadcast_operand(dtype):
    values = data.special(dtype)
    check_both_sides(np.tile(values, 15), values[:, None])


@each_dtype(HALVES)
def test_every_16_bit_pattern(dtype, rng):
    x = data.every_pattern(dtype)
    opposite = np.roll(x, 2**15)
    for y in (x, np.roll(x, 1), opposite, x[::-1], rng.permutation(x)):
        check_all(x, y)
    for value in (0.0, -0.0, -1.5, INF, NAN):
        check_both_sides(x, value)


@each_dtype(HALVES)
def test_every_16_bit_pattern_against_other_floats(dtype):
    x = data.every_pattern(dtype)
    for other in of_kind("f"):
        with np.errstate(all="ignore"):
            y = x.astype(np.float32).astype(other)
        check(Call("equal", x, y))
        check(Call("less_than", y, x))


def test_every_pair_of_bool_bytes():
    check_all(*np.meshgrid(data.every_pattern(bool), data.every_pattern(bool)))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (np.float32(-0.0), np.float32(0.0), SAME),
        (np.float64(1), np.nextafter(1, 2), LESS),
        (np.float32(0), np.float32(1e-45), LESS),
        (np.float32(NAN), np.float32(NAN), UNORDERED),
        (np.int64(-1), np.uint64(2**64 - 1), LESS),
        (np.int64(2**63 - 1), np.uint64(2**63), LESS),
        (np.int64(2**53 + 1), np.float64(2**53), SAME),
        (np.array(1, "bfloat16"), np.float16(1 + 2**-10), LESS),
        (np.float16(65504), np.array(65536, "bfloat16"), LESS),
        (np.complex64(1 + 9j), np.complex64(2 + 0j), LESS),
        (np.complex64(1 + 1j), np.complex64(1 + 2j), LESS),
        (np.complex64(complex(1, NAN)), np.complex64(2), UNORDERED),
        (np.complex64(1), np.complex64(complex(2, NAN)), UNORDERED),
        (np.uint8([1]), 256, LESS),
        (-1, np.uint64([2**64 - 1]), LESS),
        (np.array([True]), 2, LESS),
        (np.float32([0.1]), 0.1, SAME),
        (np.array([0.1], "bfloat16"), 0.1, SAME),
        (np.float64(0.1), np.float32([0.1]), LESS),
        (np.float16([2048]), 2049, SAME),
        (np.float16([2048]), np.int16(2049), LESS),
        (np.int8([1]), 1.5, LESS),
        (1, 2.5, LESS),
        (3, 3, SAME),
        (False, True, LESS),
    ],
)
def test_worked_example(x, y, expected):
    assert truths(x, y) == expected
    check_both_sides(x, y)


@each_dtype()
def test_python_scalars(dtype):
    for scalar in (False, True, *INTS, *BIG_INTS, *FLOATS, *COMPLEXES):
        check_both_sides(data.special(dtype), scalar)


@each_dtype(of_kind("biu"))
def test_python_int_of_any_size_against_integers(dtype):
    x = data.special(dtype)
    assert ops.less_than(x, 10**400).all()
    assert ops.less_than(-(10**400), x).all()
    assert not ops.equal(x, 2**64 + 1).any()


@each_dtype(of_kind("fc"))
def test_python_int_too_large_for_a_float(dtype):
    error = assert_refused(Call("less_than", np.ones(2, dtype), 10**400), OverflowError)
    assert isinstance(error, ValueError)


@each_dtype()
def test_numpy_scalars_keep_their_dtype(dtype):
    for other in DTYPES:
        for scalar in data.special(other)[1::9]:
            check(Call("less_equal", data.special(dtype), scalar))


@each_op(COMPARISONS)
def test_axis_places_the_lower_rank_operand(name, rng):
    x = data.coarse(rng, (3, 3, 3, 3), "int32")
    for rank in range(5):
        y = data.coarse(rng, (3,) * rank, "float32")
        for axis in (None, *range(-1, 5 - rank)):
            check(Call(name, x, y, axis=axis))
            check(Call(name, y, x, axis=axis))


def test_axis_example():
    x, y = np.arange(24).reshape(2, 3, 4), np.array([2, 17, 9])
    assert ops.less_than(x, y, axis=1).tolist() == (x < y[:, None]).tolist()
    assert ops.less_than(x[:, :1], y, axis=1).shape == (2, 3, 4)


@each_dtype()
def test_equal_all_finds_one_difference_anywhere(dtype):
    differences = (1, 1j) if kind(dtype) == "c" else (1,)
    for size in (1, 7, 64, 131, 2**13 + 1, 2**19 + 3):
        x, y = np.zeros(size, dtype), np.zeros(size, dtype)
        assert ops.equal_all(x, y) is True
        for place in range(size) if size < 200 else (0, size // 2, size - 2, size - 1):
            for difference in differences:
                y[place] = difference
                assert ops.equal_all(x, y) is False, (size, place)
            y[place] = 0


@each_dtype()
def test_equal_all_agrees_with_equal(dtype):
    x = data.special(dtype)
    for other in DTYPES:
        y = data.special(other)
        same = Call("equal", x[:, None], y).expected()
        rows, columns = np.nonzero(same)
        assert ops.equal_all(x[rows], y[columns]) is True, other
        for row, column in np.argwhere(~same)[:: same.size // 12]:
            assert ops.equal_all(x[[*rows, row]], y[[*columns, column]]) is False, other


@each_dtype(of_kind("fc"))
def test_equal_all_of_an_array_with_itself_sees_nan(dtype):
    x = np.array([1, NAN, 2]).astype(dtype)
    assert ops.equal_all(x, x) is False


def test_equal_all_does_not_broadcast():
    for first, second in (((3,), (1, 3)), ((), (1,)), ((2, 3), (3, 2)), ((0, 2), (0, 3))):
        assert ops.equal_all(np.ones(first), np.ones(second)) is False
    assert ops.equal_all(np.ones(3), 1) is False
    assert ops.equal_all(np.ones((0, 2)), np.ones((0, 2), int)) is True


def test_equal_all_takes_python_scalars():
    assert ops.equal_all(np.array(0.1, np.float32), 0.1) is True
    assert ops.equal_all(np.array(0, np.uint8), 256) is False
    assert ops.equal_all(2, 2.0) is True


@each_dtype(["int16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(1030, 300), (9000, 23), (70, 3001), (5, 2100, 40)], ids=str)
def test_large_inputs_in_fortran_order(dtype, shape, rng):
    """The result alone is turned. The last tile of 1030 rows has less than a block."""
    x, y = (np.asfortranarray(data.coarse(rng, shape, dtype)) for _ in range(2))
    for other in (
        y,
        y.flat[0],
        y[:1],
        y[..., :1],
        y.astype("c16" if dtype != "complex128" else "c8"),
    ):
        check(Call("less_than", x, other))
        check(Call("not_equal", other, x))
