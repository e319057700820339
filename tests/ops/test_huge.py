"""Arrays past 2^31 elements, and results too large to make."""

import numpy as np
import pytest

import opforge as ops
from support.call import Call
from support.compare import assert_refused

WIDTH = 2**15
HEIGHT = 2**16 + 2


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


def test_equal_all_stops_at_the_first_difference():
    x = repeated(2**25, 2**25)
    assert ops.equal_all(x, np.broadcast_to(np.float32(2), x.shape)) is False


def test_lookup_in_a_broadcast_table_does_not_copy_it():
    assert ops.gather(repeated(2**50), [2**50 - 1]).tolist() == [1]
    assert ops.embedding([2**50 - 1], repeated(2**50, 2)).tolist() == [[1, 1]]


def calls_making_a_square(side):
    row, ids = repeated(1, side), np.zeros(1, np.int64)
    return [
        Call("eye", side),
        Call("diag", np.ones(1, np.float32), side - 1),
        Call("less_than", row.T, row),
        Call("complex", row.T, row),
        Call("gather_grad", row, ids, (side, side)),
        Call("embedding_grad", row, ids, side),
        Call("c_embedding_grad", row, ids, side),
    ]


def test_result_too_large_for_memory():
    for call in calls_making_a_square(2**26):
        assert_refused(call, MemoryError)


def test_result_whose_size_overflows():
    for call in (*calls_making_a_square(2**50), Call("eye", 2**64)):
        assert_refused(call, (MemoryError, ValueError))
    for offset in (2**63 - 1, -(2**63)):
        assert_refused(Call("diag", np.ones(3), offset), (MemoryError, ValueError))


def test_empty_result_with_a_huge_axis():
    assert ops.eye(2**40, 0).shape == (2**40, 0)
    assert ops.less_than(repeated(2**40, 1), repeated(0)).shape == (2**40, 0)
