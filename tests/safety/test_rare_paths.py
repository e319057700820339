"""Branches that ordinary sizes miss."""

import numpy as np
import pytest

import opforge as ops
from support import data, layouts
from support.call import Call
from support.compare import assert_same_bits, check


def test_a_few_terms_are_added_in_the_order_of_their_positions(rng):
    for count in range(3, 40):
        out_grad, ids = data.noisy(rng, (count, 9), "float32"), np.arange(count) % 2
        # Only the rows of a tall table are sorted.
        sparse = ops.embedding_sparse_grad(out_grad, ids * 1000, 10_000)
        assert_same_bits(sparse.values, ops.embedding_grad(out_grad, ids, 2))


def test_a_streamed_copy_swaps_bytes(rng):
    table = layouts.byte_swapped(data.random_bits(rng, (3, 1027), "uint32"))
    check(Call("gather", table, np.arange(6500) % 3))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("width", [1, 8, 16, 24, 64, 77])
def test_a_sum_of_two_halves_rounds_to_nearest_even(dtype, width, rng):
    patterns = np.resize(np.arange(2**16, dtype="uint16"), (2**16 // width + 1, width))
    # Neighbours in size give ties, and the largest overflow.
    nearby = patterns + rng.integers(-300, 300, patterns.shape).astype("uint16")
    pairs = np.stack([patterns, nearby], 1).view(dtype)
    with np.errstate(all="ignore"):
        want = pairs.astype("float32").sum(1).astype(dtype).astype("float32")
    table, ids = pairs.reshape(-1, width), np.arange(2 * len(pairs))
    bags = ops.embedding_bag(ids.reshape(-1, 2), table)
    for got in (bags, ops.embedding_grad(table, ids // 2, len(pairs))):
        np.testing.assert_array_equal(got.astype("float32"), want)
