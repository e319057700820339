"""Gathers along inner axes, their gradients, and narrow rows of odd lengths."""

import numpy as np
import pytest

import opforge as ops
from opforge_runtime import backends
from opforge_runtime.device import folding, indices, sums
from opforge_runtime.device.launch import LARGE
from opforge_runtime.device.layout import SECTOR, VECTOR
from support import data, layouts
from support.call import Call
from support.compare import assert_same_bits, check
from support.devices import OnDevice
from support.sized import lookup_call


@pytest.fixture
def folds(monkeypatch):
    monkeypatch.setattr(folding, "MANY", 1)


def with_both_ends(rng, height, count):
    return np.append(rng.integers(-height, height, count - 2), [0, -1])


def assert_a_bad_index_reads_zeros(host, x, index, axis):
    index, bad = index.copy(), 2**16 + x.shape[axis]
    index.flat[4] = bad
    with pytest.raises(IndexError), ops.deferred_index_checks():
        got = ops.gather(host.put(x), host.put(index), axis)
    padded = np.concatenate([x, np.zeros_like(x.take([0], axis))], axis)
    assert_same_bits(host.get(got), padded.take(index, axis, mode="clip"))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_lines_at_every_distance_from_a_vectors_boundary(host, rng, kernels, dtype):
    size, lines = np.dtype(dtype).itemsize, indices.FEWEST_LINES
    for nbytes, count in ((indices.SHORTEST_LINE, 255), (2**15 + size, 4097), (2**16, 4096)):
        x = data.random_bits(rng, (2, lines // 2, nbytes // size), dtype)
        index = with_both_ends(rng, x.shape[2], count)
        check(OnDevice(host, Call("gather", layouts.padded_rows(x), index, 2)))
        if nbytes < backends.adopt(host.put(index)).device.shared_bytes:
            assert kernels[-1][0] == "take_lines"


def test_the_longest_line_that_fits_shared_memory(host, rng, kernels):
    most = backends.adopt(host.put(np.zeros(1))).device.shared_bytes - 2 * VECTOR
    for length, template in ((most - 1, "take_lines"), (most + 1, "take")):
        line = data.random_bits(rng, (length + indices.FEWEST_LINES,), "uint8")
        x = np.lib.stride_tricks.sliding_window_view(line, length)
        index = with_both_ends(rng, length, length // SECTOR + 1)
        check(OnDevice(host, Call("gather", x, index, 1)))
        assert kernels[-1][0] == template


@pytest.mark.parametrize(
    ("slice_shape", "dtype"),
    [((), "float32"), ((3,), "uint8"), ((3, 5), "float16"), ((3, 8), "int8"), ((4,), "int32")],
)
def test_lines_of_narrow_slices(host, rng, kernels, slice_shape, dtype):
    x = data.coarse(rng, (indices.FEWEST_LINES, 701, *slice_shape), dtype)
    index = rng.integers(701, size=(25, 35)).T
    want = check(OnDevice(host, Call("gather", x, index, 1)))
    assert_a_bad_index_reads_zeros(host, x, index, 1)
    assert kernels.last("take_lines")
    for layout in (layouts.strided, layouts.shifted):
        out = host.put(layout(np.zeros_like(want)))
        ops.gather(host.put(x), host.put(index), 1, out=out)
        assert_same_bits(host.get(out), want)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_gather_from_several_lines_at_once(host, rng, folds, kernels, dtype):
    for shape in ((4, 70), (9, 70), (16, 70), (1001, 7), (13, 70, 3), (5, 3, 70, 1), (1, 9, 515)):
        axis, x = 2 if len(shape) > 3 else 1, data.random_bits(rng, shape, dtype)
        index = rng.integers(shape[axis], size=67)
        check(OnDevice(host, Call("gather", x, index, axis)))
        assert kernels.last("take")["lines"] > 1
        assert_a_bad_index_reads_zeros(host, x, index, axis)
    check(OnDevice(host, Call("gather", layouts.reversed_all(x), index - 9, 1)))


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "complex128"])
def test_a_gradient_in_several_lines_at_once(host, rng, folds, kernels, dtype):
    index = np.minimum(rng.zipf(1.3, 700), 70) - 1
    for before, after in (((4,), ()), ((9,), ()), ((13,), (3,)), ((), (515,))):
        out_grad = data.coarse(rng, (*before, len(index), *after), dtype)
        call = Call("gather_grad", out_grad, index, (*before, 80, *after), len(before))
        check(OnDevice(host, call))
        assert kernels.last("sum")["lines"] > 1


def test_folding_changes_no_bit_of_a_sum(host, rng, kernels, monkeypatch):
    index = np.minimum(rng.zipf(1.1, 5 << 2 * sums.BLOCK_BITS), 90) - 1
    out_grad = rng.normal(size=(21, len(index))).astype("float32")
    call = OnDevice(host, Call("gather_grad", out_grad, index, (21, 90), 1))
    plain = call.run()
    monkeypatch.setattr(folding, "MANY", 1)
    assert_same_bits(call.run(), plain)
    assert kernels.last("sum")["lines"] > 1


@pytest.mark.parametrize("name", ["embedding_sparse_grad", "embedding_bag", "embedding_bag_grad"])
def test_wide_odd_rows_are_folded(host, rng, folds, kernels, name):
    ids = np.minimum(rng.zipf(1.5, 300), 40) - 1
    values = data.coarse(rng, (300 if name.endswith("_grad") else 40, 259), "float16")
    call = lookup_call(name, values, ids, 40)
    check(OnDevice(host, call.replace(mode="mean") if "bag" in name else call))
    assert kernels.last("sum")["lines"] > 1


def test_sparse_rows_are_put_back_folded(opencl, rng, folds, kernels):
    call = Call("embedding_sparse_grad", data.coarse(rng, (9, 259), "float16"), np.arange(9), 40)
    dense = OnDevice(opencl, call).moved().run().to_dense()
    assert_same_bits(opencl.get(dense), call.run().to_dense())
    assert kernels.last("take")["lines"] > 1


@pytest.mark.parametrize(("width", "dtype"), [(1, "float32"), (17, "uint8"), (50, "float16")])
def test_narrow_odd_rows(host, rng, kernels, width, dtype):
    table, ids = data.random_bits(rng, (300, width), dtype), rng.integers(300, size=(131, 127)).T
    assert ids.size >= LARGE
    check(OnDevice(host, Call("embedding", ids, table, 7)))
    check(OnDevice(host, Call("c_embedding", ids, table[:100], 150)))
    check(OnDevice(host, Call("gather", table, ids - 150)))
    assert_a_bad_index_reads_zeros(host, table, ids, 0)
    assert all(static["resolved"] for template, static in kernels if template == "take")
