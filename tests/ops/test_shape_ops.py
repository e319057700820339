"""The `flatten` and `stack` ops."""

import gc
import itertools

import numpy as np
import pytest

import opforge as ops
from support import data, layouts
from support.builders import samples
from support.call import Call
from support.compare import assert_same_bits, check
from support.suite import DTYPES, HALVES, VIEWS, each_dtype, each_op


@pytest.mark.parametrize(
    ("name", "shape", "axes", "expected"),
    [
        ("flatten", (2, 3, 4, 5), (), (120,)),
        ("flatten", (2, 3, 4, 5), (1, 2), (2, 12, 5)),
        ("flatten", (2, 3, 4, 5), (-2,), (2, 3, 20)),
        ("flatten", (2, 3, 4, 5), (1, 1), (2, 3, 4, 5)),
        ("flatten", (0, 3, 4), (1,), (0, 12)),
        ("flatten", (), (), (1,)),
        ("flatten2", (2, 3, 4), (), (2, 12)),
        ("flatten2", (2, 3, 4), (0,), (1, 24)),
        ("flatten2", (2, 3, 4), (3,), (24, 1)),
        ("flatten2", (2, 3, 4), (-1,), (6, 4)),
        ("flatten2", (2, 3, 4), (-3,), (1, 24)),
        ("flatten2", (2, 0, 4), (2,), (0, 4)),
        ("flatten2", (), (0,), (1, 1)),
    ],
)
def test_flatten_and_back(name, shape, axes, expected, rng):
    x = data.random_bits(rng, shape, "float32")
    flat = check(Call(name, x, *axes))
    assert flat.shape == expected
    assert_same_bits(ops.flatten_grad(flat, shape), x)


@each_op(VIEWS)
def test_a_view_wherever_reshape_gives_one(name):
    for call, layout in itertools.product(samples(name), layouts.ALL):
        call = call.map(layout)
        (x,) = call.arrays()
        result = check(call)
        is_view = x.dtype.isnative and np.may_share_memory(x.reshape(result.shape), x)
        assert np.may_share_memory(result, x) == is_view, call
        assert result.flags.writeable == (x.flags.writeable or not is_view), call


def test_a_view_keeps_its_array_alive():
    flat = ops.flatten(np.full((500, 500), 7))
    gc.collect()
    np.zeros((500, 500), int).fill(1)
    assert (flat == 7).all()


@each_dtype()
def test_stack_promotes_every_pair(dtype):
    for other, axis in itertools.product(DTYPES, (0, 1)):
        xs = [np.resize(data.special(name), 150) for name in (dtype, other)]
        if dtype != other:
            # A conversion need not keep a NaN's payload.
            with np.errstate(invalid="ignore"):
                xs = [np.where(x == x, x, np.zeros_like(x)) for x in xs]
        check(Call("stack", xs, axis))


def test_stack_promotes_more_than_two_dtypes_at_once(rng):
    for dtypes in itertools.combinations(DTYPES, 3):
        check(Call("stack", [data.coarse(rng, (3,), d) for d in rng.permutation(dtypes)]))


@each_dtype(HALVES)
def test_stack_widens_every_16_bit_pattern(dtype):
    x = data.every_pattern(dtype)
    with np.errstate(invalid="ignore"):
        want = x.astype(np.float32)
    np.testing.assert_array_equal(ops.stack([x, want])[0], want, strict=True)


@each_dtype(HALVES)
def test_stack_keeps_every_16_bit_pattern(dtype):
    x = data.every_pattern(dtype)
    for axis in (0, 1):
        check(Call("stack_grad", check(Call("stack", [x, x[::-1]], axis)), axis))


def test_stack_takes_what_numpy_takes():
    x = np.arange(6).reshape(2, 3)
    for xs in ((x, x), x, [1, 2.5], [[1, 2], x[0, :2]], [np.float32(1), 2]):
        assert_same_bits(ops.stack(xs, -1), np.stack(xs, -1))


def test_stack_of_arrays_in_different_layouts(rng):
    xs = [layout(data.random_bits(rng, (3, 4, 21), "float32")) for layout in layouts.ALL]
    for axis in range(4):
        check(Call("stack", xs, axis))


def test_stack_grad_undoes_stack():
    for call in samples("stack", count=30, degenerate=True):
        xs, axis = call.arguments.values()
        assert_same_bits(ops.stack_grad(call.run(), axis), tuple(xs))


def test_stack_grad_results_are_apart():
    for call in samples("stack_grad"):
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(call.run(), 2))


def test_stack_grad_along_an_empty_axis():
    assert ops.stack_grad(np.ones((3, 0)), 1) == ()
