"""Gradients pick one of three strategies by shape and layout. These calls sit at their edges."""

import itertools
import threading

import numpy as np
import pytest

import opforge as ops
from support import data, layouts
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check
from support.suite import dtypes_of, each_dtype, of_kind


@pytest.mark.parametrize("shape", [(4096, 1, 128), (2000, 1, 100), (3, 700, 1, 2, 50)])
def test_an_indexed_axis_of_one_between_contiguous_axes(rng, shape):
    out_grad = data.coarse(rng, shape, "float32")
    check(Call("gather_grad", out_grad, np.array([0]), shape, shape.index(1)))


@pytest.mark.parametrize("layout", [layouts.fortran, layouts.byte_swapped])
@pytest.mark.parametrize("width", [1, 129])
def test_empty_bags_from_a_table_that_is_staged(layout, width):
    table = layout(np.ones((3, width), "float32"))
    check(Call("embedding_bag", np.zeros((1, 2), int), table, padding_idx=0))
    check(Call("embedding_bag", np.zeros((2, 0), int), table))


@pytest.mark.parametrize("side", [4096, 8193])
def test_one_very_wide_row_that_is_staged(side):
    out_grad = np.broadcast_to(np.complex128(1 + 2j), (side, side))
    assert (ops.embedding_grad(out_grad, np.zeros(side, int), 1) == side * (1 + 2j)).all()


@each_dtype(of_kind("fc"))
@pytest.mark.parametrize(("height", "width"), [(4000, 8), (4000, 13), (40, 3), (40, 300)])
def test_nans_have_the_same_bits_by_every_strategy(rng, dtype, height, width):
    out_grad = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 1], (3000, width)).astype(dtype)
    ids = np.where(rng.random(3000) < 0.3, 0, rng.integers(0, height, 3000))
    dense = ops.embedding_grad(out_grad, ids, height)
    assert_same_bits(ops.embedding_sparse_grad(out_grad, ids, height).to_dense(), dense)
    assert_same_bits(ops.embedding_grad(layouts.fortran(out_grad), ids, height), dense)


def test_ids_that_another_thread_changes_do_no_harm(set_threads):
    set_threads(2)
    height, n = 40_000, 400_000
    rows = np.repeat(np.arange(n // 257 + 1), 257)[:n]
    ids, out_grad, done = rows.copy(), np.ones((n, 16), "float32"), threading.Event()

    def flip():
        while not done.is_set():
            for shift in (0, 2048):
                ids[:] = rows + shift

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        for _ in range(60):
            assert not ops.embedding_grad(out_grad, ids, height)[rows.max() + 2049 :].any()
    finally:
        done.set()
        flipper.join()


def test_a_broadcast_index_is_checked_once():
    index = np.broadcast_to(np.array([[0], [5]]), (2, 2**50))
    assert ops.gather(np.zeros((6, 0)), index).shape == (2, 2**50, 0)
    assert_refused(Call("gather", np.zeros((3, 0)), index), IndexError, "index[1, 0]", 5)


def test_impossible_sizes_name_the_op():
    assert_refused(Call("flatten_grad", np.zeros(0), (0, 2**62, 2**62)), ValueError)
    assert_refused(Call("stack_grad", np.zeros((2**50, 0))), MemoryError)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "complex128"])
@pytest.mark.parametrize("shape", [(9001, 70), (3001, 5, 41)])
def test_a_large_transposed_source_goes_by_strips(rng, dtype, shape):
    x = layouts.fortran(data.coarse(rng, shape, dtype))
    for n in (shape[0] // 3, 5 * shape[0]):
        check(Call("gather", x, rng.integers(0, shape[0], n)))
    check(Call("gather_grad", x, rng.integers(0, 500, shape[0]), (500, *shape[1:])))
    check(Call("embedding_grad", x, rng.integers(0, 500, shape[:-1]), 500, 3))
    if dtype == "bfloat16" and len(shape) == 2:
        check(Call("embedding_bag", rng.integers(0, shape[0], (40, 300)), x, mode="mean"))


@each_dtype(dtypes_of("embedding_bag"))
@pytest.mark.parametrize("length", [1, 2, 3, 9, 49, 300])
def test_bags_of_one_length_sum_as_ragged_ones_do(rng, dtype, length):
    for width, mode in itertools.product([*range(1, 19), 70], ["sum", "mean"]):
        count = 4999 // length
        ids, table = rng.integers(0, 90, (count, length)), data.noisy(rng, (90, width), dtype)
        out_grad = data.noisy(rng, (count + 1, width), dtype)
        # The last bag is empty, and alone in that.
        offsets = length * np.arange(count + 1)
        ragged = check(Call("embedding_bag", ids.ravel(), table, offsets, mode=mode), exact=False)
        gradient = ops.embedding_bag_grad(out_grad, ids.ravel(), 90, offsets, mode=mode)
        for bags, starts in ((ids, None), (ids.ravel(), offsets[:-1])):
            assert (ops.embedding_bag(bags, table, starts, mode=mode) == ragged[:-1]).all()
            even = ops.embedding_bag_grad(out_grad[:-1], bags, 90, starts, mode=mode)
            assert_same_bits(even, gradient)


@pytest.mark.parametrize("lengths", [[2, 1, 3, 2, 2], [1, 0, 2, 1, 1], [2, 2, 2, 2, 1]])
def test_bags_that_only_seem_to_have_one_length(rng, lengths):
    ids, offsets = rng.integers(0, 9, sum(lengths)), np.cumsum([0, *lengths[:-1]])
    check(Call("embedding_bag", ids, data.coarse(rng, (9, 4), "float32"), offsets))
    check(Call("embedding_bag_grad", data.coarse(rng, (5, 4), "float32"), ids, 9, offsets))


@pytest.mark.parametrize("length", [1, 5, 700])
@pytest.mark.parametrize("bad", [-1, 2**40])
def test_a_bad_id_in_a_late_bag(rng, length, bad):
    ids, table = rng.integers(0, 70_000, (70_000 // length, length)), np.ones((70_000, 6), "f4")
    ids[-2, -1] = bad
    call, out = Call("embedding_bag", ids, table), np.full((len(ids), 6), 7, "f4")
    for extra in ({}, {"out": out}):
        assert_refused(call, IndexError, f"ids[{len(ids) - 2}, {length - 1}]", bad, **extra)
    assert (out == 7).all()
