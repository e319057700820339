"""What the gather and embedding ops compute, on examples and through their identities."""

import numpy as np
import pytest

import opforge as ops
from support import data
from support.builders import samples
from support.call import Call
from support.compare import assert_same_bits, check
from support.suite import HALVES, dtypes_of, each_dtype, each_op

TABLE = np.array([[1, 10], [2, 20], [3, 30], [4, 40]], np.float32)


def test_gather_is_numpy_take():
    for call in samples("gather", count=40):
        assert_same_bits(call.run(), np.take(*call.arguments.values()))


def test_gather_with_a_scalar_index_drops_the_axis():
    assert check(Call("gather", TABLE, -1)).tolist() == [4, 40]
    assert check(Call("gather", TABLE[0], np.uint8(1))).shape == ()
    assert check(Call("gather_grad", np.float32(5), -2, (3,))).tolist() == [0, 5, 0]


def test_gather_grad_joins_both_names_of_a_row():
    assert ops.gather_grad([1, 2, 4, 8], [0, -3, 2, -1], (3,)).tolist() == [3, 0, 12]


@each_dtype(HALVES)
def test_lookups_keep_every_16_bit_pattern(dtype, rng):
    table = data.every_pattern(dtype).reshape(256, 256)
    order = rng.permutation(256)
    check(Call("gather", table, order, 0))
    check(Call("gather", table, order, 1))
    check(Call("embedding", order, table))
    check(Call("c_embedding", order + 3, table, 3))


@pytest.mark.parametrize("padding_idx", [1, -3])
def test_padding_row(padding_idx):
    table = TABLE.copy()
    table[1] = np.nan
    want = np.float32([[0, 0], [4, 40]])
    assert_same_bits(ops.embedding([1, 3], table, padding_idx), want)
    assert_same_bits(ops.embedding_bag([[1], [3]], table, padding_idx=padding_idx), want)
    grad = ops.embedding_grad(table, [0, 1, 0, 3], 4, padding_idx)
    assert grad.tolist() == [[4, 40], [0, 0], [0, 0], [4, 40]]


def test_minus_one_pads_the_last_row():
    assert ops.embedding([3, 0], TABLE, -1).tolist() == [[0, 0], [1, 10]]


def test_padding_idx_beyond_the_ids_dtype_matches_nothing():
    table = np.ones((300, 2), np.float32)
    assert check(Call("embedding", np.uint8([1, 2]), table, 257)).all()
    assert check(Call("embedding_grad", table[:1], np.uint8([1]), 300, 257))[1].all()


def test_sparse_gradient_example():
    sparse = ops.embedding_sparse_grad(TABLE, np.uint8([7, 2, 5, 7]), 9, padding_idx=5)
    assert isinstance(sparse, ops.SparseRows)
    assert_same_bits(tuple(sparse), (np.int64([2, 7]), np.float32([[2, 20], [5, 50]]), 9))


def test_sparse_gradient_keeps_a_row_that_sums_to_zero():
    assert ops.embedding_sparse_grad([[1.0], [-1.0]], [3, 3], 5).rows.tolist() == [3]


def test_sparse_gradient_of_nothing_but_padding():
    sparse = check(Call("embedding_sparse_grad", TABLE, [2] * 4, 3, 2))
    assert sparse.values.shape == (0, 2)
    assert_same_bits(sparse.to_dense(), np.zeros((3, 2), np.float32))


@pytest.mark.parametrize("count", [1, 50, 20_000])
def test_sparse_gradient_of_an_enormous_table(count, rng):
    height = 2**62
    # Rows that differ in one bit, for every bit: a sort that skips a digit merges some.
    pool = np.array([0, height - 1, *(2**k for k in range(62)), *rng.integers(0, height, 500)])
    out_grad = data.coarse(rng, (count, 3), "float32")
    for dtype in (np.int64, np.uint64):
        ids = rng.choice(pool, count).astype(dtype)
        check(Call("embedding_sparse_grad", out_grad, ids, height))
        check(Call("embedding_sparse_grad", out_grad, ids, height, -1))


def test_shards_add_up_to_the_whole_table(rng):
    table, ids = data.coarse(rng, (12, 5), "float32"), rng.integers(0, 10, (6, 7))
    out_grad = data.coarse(rng, (6, 7, 5), "float32")
    starts = (0, 4, 8)
    shards = [ops.c_embedding(ids, table[s : s + 4], s, vocab_size=10) for s in starts]
    assert sum(shards).tolist() == table[ids].tolist()
    grads = [ops.c_embedding_grad(out_grad, ids, 4, s) for s in starts]
    assert np.concatenate(grads).tolist() == ops.embedding_grad(out_grad, ids, 12).tolist()


@pytest.mark.parametrize("start", [0, 255, 2**32, 2**62, 2**63 - 2])
def test_shard_of_an_unbounded_table(start):
    far = [0, 1, 2**32 + 1, 2**63, 2**63 + start + 1, 2**64 - 1]
    for ids in (np.uint64([*far, *range(start, start + 6)]), np.uint8([0, 1, 2, 255])):
        check(Call("c_embedding", ids, TABLE, start))
        check(Call("c_embedding_grad", np.ones((len(ids), 2)), ids, 4, start))


@pytest.mark.parametrize(
    ("options", "first_column"),
    [
        ({}, [0, 7, 0, 5, 0]),
        ({"mode": "mean"}, [0, 7 / 3, 0, 2.5, 0]),
        ({"padding_idx": 1}, [0, 5, 0, 3, 0]),
        ({"mode": "mean", "padding_idx": 1}, [0, 2.5, 0, 3, 0]),
        ({"per_sample_weights": np.float32([1, 2, 0, -1, 3])}, [0, 5, 0, 7, 0]),
    ],
)
def test_bag_example(options, first_column):
    result = ops.embedding_bag([0, 1, 3, 1, 2], TABLE, [0, 0, 3, 3, 5], **options)
    assert result[:, 0].tolist() == pytest.approx(first_column)


@each_dtype(dtypes_of("embedding_bag"))
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_with_nothing_in_them_are_zeros(dtype, mode):
    table, none = TABLE.astype(dtype), np.zeros(0, np.int64)
    for ids, offsets in (([[2, 2]], None), (none.reshape(3, 0), None), (none, [0, 0]), ([], [])):
        options = {"offsets": offsets, "mode": mode, "padding_idx": 2}
        result = check(Call("embedding_bag", ids, table, **options))
        grad = check(Call("embedding_bag_grad", np.ones_like(result), ids, 4, **options))
        assert not result.any()
        assert not grad.any()


def test_weight_of_a_padded_id_is_ignored():
    options = {"per_sample_weights": np.float32([[np.nan, 2]]), "padding_idx": 0}
    assert ops.embedding_bag([[0, 1]], TABLE, **options).tolist() == [[4, 40]]
    assert ops.embedding_bag_grad(TABLE[:1], [[0, 1]], 2, **options).tolist() == [[0, 0], [2, 20]]


@each_op(["gather", "embedding", "c_embedding", "embedding_bag"])
def test_gradient_is_the_adjoint_of_its_op(name, rng):
    """These ops are linear in the table, so <op(table), g> = <table, grad(g)>."""
    key = "x" if name == "gather" else "weight"
    for call in samples(name, "float64", 30):
        call = call.map(lambda x: data.noisy(rng, x.shape, x.dtype), [key])
        table, result = call.arguments[key], call.run()
        out_grad = data.noisy(rng, result.shape, "float64")
        shared = {k: v for k, v in call.arguments.items() if k not in (key, "vocab_size")}
        sizes = {"gather": {"shape": table.shape}, "c_embedding": {"num_rows": len(table)}}
        size = sizes.get(name, {"num_embeddings": len(table)})
        grad = Call(f"{name}_grad", out_grad, **shared, **size).run()
        assert np.vdot(table, grad) == pytest.approx(np.vdot(result, out_grad))
