"""Arrays past 2^31 elements, and results too large to make."""

import os

import numpy as np
import pytest

import opforge as ops
from support.call import Call
from support.compare import assert_refused

WIDTH = 2**15
HEIGHT = 2**16 + 2

slow = pytest.mark.skipif(
    not os.environ.get("OPFORGE_TESTS_SLOW"), reason="it writes gigabytes; `make test-long` runs it"
)


@pytest.fixture
def table():
    """Zeros but for the last row. Pages that are never written take no memory."""
    x = np.zeros((HEIGHT, WIDTH), np.uint8)
    x[-1] = 7
    yield x
    ops.empty_cache()


def repeated(*shape):
    return np.broadcast_to(np.float32(1), shape)


def test_lookups_reach_past_2_31(table):
    flat = table.reshape(-1)
    assert ops.gather(flat, [flat.size - 1, -1, 2**31, -flat.size]).tolist() == [7, 7, 0, 0]
    assert ops.gather(table, np.int32([-1, HEIGHT - 2]))[:, -1].tolist() == [7, 0]
    assert ops.gather(table, [5], axis=1)[-2:, 0].tolist() == [0, 7]
    assert ops.embedding(np.int32([HEIGHT - 1, 0]), table)[:, 0].tolist() == [7, 0]
    assert ops.c_embedding([HEIGHT + 2, 2], table, 3)[:, 0].tolist() == [7, 0]
    assert ops.diag(table, 2 - HEIGHT).tolist() == [0, 7]


def test_flatten_past_2_31(table):
    flat = ops.flatten(table)
    assert (flat.shape, flat[-1]) == ((table.size,), 7)
    assert ops.flatten2(table, 0).shape == (1, table.size)
    assert ops.flatten_grad(flat, table.shape).shape == table.shape


def test_comparison_past_2_31(table):
    result = ops.greater_than(table.reshape(-1), 3)
    assert np.count_nonzero(result) == WIDTH
    assert result[-WIDTH:].all()


def assert_is_table(x):
    assert x.size == HEIGHT * WIDTH
    assert np.count_nonzero(x) == WIDTH
    assert (x.reshape(-1)[-WIDTH:] == 7).all()


def test_bags_reach_past_2_31():
    weight = np.zeros((HEIGHT, WIDTH), np.float16)
    weight[-1] = 7
    assert ops.embedding_bag([[HEIGHT - 1] * 2, [0, 1]], weight)[:, -1].tolist() == [14, 0]


def test_sparse_gradient_of_a_table_past_2_31():
    sparse = ops.embedding_sparse_grad(np.ones((3, 1)), [2**32 + 1, 1, 2**32 + 1], 2**33)
    assert (sparse.rows.tolist(), sparse.values.tolist()) == ([1, 2**32 + 1], [[1], [2]])


@slow
def test_equal_all_past_2_31(table):
    assert ops.equal_all(table, table)
    assert not ops.equal_all(table, np.zeros_like(table))


@slow
def test_complex_grad_past_2_31():
    out_grad = np.broadcast_to(np.complex64(1 + 2j), (HEIGHT, WIDTH))
    real, imag = ops.complex_grad(out_grad, repeated(HEIGHT, 1), repeated(WIDTH))
    assert (real == WIDTH).all()
    assert (imag == 2 * HEIGHT).all()


@slow
def test_lookups_fill_past_2_31(table):
    ids = table[:, 0] // 7
    assert_is_table(ops.embedding(ids, table[-2:]))
    assert_is_table(ops.gather(np.uint8([*range(8)]), table))


@slow
def test_bags_fill_past_2_31():
    offsets = np.zeros(HEIGHT, int)
    assert_is_table(ops.embedding_bag([0], np.full((1, WIDTH), 7, np.float16), offsets))


@slow
def test_gradients_read_and_fill_past_2_31(table):
    assert_is_table(ops.embedding_grad(table, np.arange(HEIGHT), HEIGHT))
    assert_is_table(ops.gather_grad(table[-1], np.arange(-WIDTH, 0), (table.size,)))
    assert ops.gather_grad(table, np.zeros(HEIGHT, int), (1, WIDTH)).tolist() == [[7] * WIDTH]


@slow
def test_diagonals_past_2_31():
    side = 46_342
    for make in (
        lambda: ops.eye(side, dtype="uint8"),
        lambda: ops.diag(np.ones(side, np.uint8)),
        lambda: ops.diag_grad(np.ones(side, np.uint8), (side, side)),
    ):
        square = make()
        assert np.count_nonzero(square) == np.count_nonzero(square.diagonal()) == side
        del square


@slow
def test_flatten_copies_past_2_31(table):
    assert_is_table(ops.flatten(table[:, ::-1]))


@slow
def test_stack_and_its_gradient_past_2_31(table):
    assert_is_table(ops.stack(list(table)))
    assert [row[0] for row in ops.stack_grad(table)[-2:]] == [0, 7]
    pairs = table.reshape(-1, 2)
    assert_is_table(ops.stack([pairs[:, 0], pairs[:, 1]], axis=1))
    for half in ops.stack_grad(pairs, axis=1):
        assert np.count_nonzero(half) == np.count_nonzero(half[-WIDTH // 2 :]) == WIDTH // 2


def test_equal_all_stops_at_the_first_difference():
    x = repeated(2**25, 2**25)
    assert ops.equal_all(x, np.broadcast_to(np.float32(2), x.shape)) is False


def test_lookup_in_a_broadcast_table_does_not_copy_it():
    assert ops.gather(repeated(2**50), [2**50 - 1]).tolist() == [1]
    assert ops.embedding([2**50 - 1], repeated(2**50, 2)).tolist() == [[1, 1]]


def calls_making_a_square(side):
    row, ids = repeated(1, side), np.zeros(1, np.int64)
    many = np.broadcast_to(ids, side)
    return [
        Call("eye", side),
        Call("diag", np.ones(1, np.float32), side - 1),
        Call("less_than", row.T, row),
        Call("complex", row.T, row),
        Call("gather_grad", row, ids, (side, side)),
        Call("embedding_grad", row, ids, side),
        Call("c_embedding_grad", row, ids, side),
        Call("embedding_bag_grad", row, ids[None], side),
        Call("diag_grad", row[0, :1], (side, side), side - 1),
        Call("gather", row, many),
        Call("embedding", many, row),
        Call("c_embedding", many, row),
        Call("embedding_bag", many[:, None], row),
    ]


def test_result_too_large_for_memory():
    for call in calls_making_a_square(2**26):
        assert_refused(call, MemoryError)


def test_copy_too_large_for_memory():
    x = np.broadcast_to(np.float32([[1], [2]]), (2, 2**50))
    for call in (Call("flatten", x), Call("stack", [x, x]), Call("stack_grad", x)):
        assert_refused(call, MemoryError)


def test_result_whose_size_overflows():
    for call in (*calls_making_a_square(2**50), Call("eye", 10**10), Call("eye", 2**64)):
        assert_refused(call, (MemoryError, ValueError))
    for offset in (2**63 - 1, -(2**63)):
        assert_refused(Call("diag", np.ones(3), offset), (MemoryError, ValueError))


def test_empty_result_with_a_huge_axis():
    assert ops.eye(2**40, 0).shape == (2**40, 0)
    assert ops.less_than(repeated(2**40, 1), repeated(0)).shape == (2**40, 0)
