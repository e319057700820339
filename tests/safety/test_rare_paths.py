"""Branches that ordinary sizes miss."""

import numpy as np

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
