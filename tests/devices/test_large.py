"""The kernels that only large calls get, at sizes below, at and above their batches and tiles."""

import numpy as np
import pytest

import opforge as ops
from opforge_runtime.backends.interface import SHARED
from opforge_runtime.backends.opencl import OpenCLDevice
from opforge_runtime.device import folding, launch, sums, weaving
from opforge_runtime.device.launch import LARGE
from support import data, layouts
from support.call import Call
from support.compare import assert_same_bits, check
from support.devices import OnDevice
from support.sized import lookup_call, sized_call

AROUND = (-1, 0, 1)


def test_multiplying_by_an_inverse_divides_exactly():
    for divisor in {2**bits + k for bits in range(32) for k in AROUND} - {0}:
        shift, factor = divmod(launch._inverse(divisor), 2**32)
        last = (launch.HUGE - 1) // divisor * divisor
        for number in (divisor - 1, max(0, last - 1), last, launch.HUGE - 1):
            assert 2 * number * factor >> 32 >> shift == number // divisor


@pytest.mark.parametrize("name", ["less_than", "equal_all", "gather", "stack"])
def test_the_last_batch(host, rng, name):
    for rows in (3 * LARGE + k for k in (-3, 0, 3, 3 * 257)):
        check(OnDevice(host, sized_call(name, "int16", rows, 8, rng)))
    check(OnDevice(host, sized_call(name, "int16", LARGE + 1, 17, rng)))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
def test_items_that_end_in_the_next_row(host, rng, kernels, dtype):
    for width in (2, 3, 5, 7, 14, 15, 17, 1031):
        x = data.coarse(rng, (3, LARGE // width | 1, width), dtype)
        for y in (x[1, 1], x[:, :, :1].copy(), x[:, :1], layouts.padded_rows(x[::-1])):
            check(OnDevice(host, Call("less_than", x, y)))
        assert kernels.last("map")["ragged"] or (dtype == "float64" and not width % 2)
    check(OnDevice(host, Call("less_than", x[:, :, :1], x[0, 0, ::-1])))
    check(OnDevice(host, Call("flatten", data.coarse(rng, (3, LARGE + 1), dtype).T)))


def test_a_difference_is_found_at_the_ends_of_odd_rows(host):
    x = np.zeros((1001, 19), "uint8")
    for place in ((0, 18), (1, 0), (1000, 15), (1000, 16), (1000, 18)):
        y = layouts.padded_rows(x)
        assert ops.equal_all(host.put(x), host.put(y)) is True
        y[place] = 1
        assert ops.equal_all(host.put(x), host.put(y)) is False


def test_few_items_that_lie_far_apart(opencl, rng):
    """Only the pages that are used take memory."""
    step, x = launch.HUGE // 2 + 1, data.coarse(rng, (3, LARGE + 1), "uint8")
    if opencl.queue.device.max_mem_alloc_size < 3 * step:
        pytest.skip("the device has no buffers past 2 GiB")
    memory = opencl.arrays.empty(opencl.queue, 2 * step + x.shape[1], "uint8")
    for k, row in enumerate(x):
        memory[k * step :][: len(row)].set(row)
    for order, offset in ((1, 0), (-1, 2 * step)):
        place = {"data": memory.data, "offset": offset, "strides": (order * step, 1)}
        far = opencl.arrays.Array(opencl.queue, x.shape, x.dtype, **place)
        assert_same_bits(opencl.get(ops.less_than(far, opencl.put(x[1]))), x[::order] < x[1])
        assert_same_bits(opencl.get(ops.gather(far, [5, -1], 1)), x[::order, [5, -1]].copy())


def test_a_difference_is_found_in_any_item_of_a_batch(host):
    x = np.zeros(4 * (LARGE + 300), "float32")
    for place in (0, 4 * 256, 4 * 1023, len(x) - 1):
        y = x.copy()
        y[place] = 1
        assert ops.equal_all(host.put(x), host.put(y)) is False
        assert ops.equal_all(host.put(y), host.put(y)) is True


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
def test_the_edges_of_tiles(host, rng, dtype):
    for shape in ((18, 31, 33), (17, 32, 32), (5, 63, 65), (4, 64, 64), (2, 129, 127)):
        x, y = (data.coarse(rng, each, dtype) for each in (shape, (shape[0], *shape[:0:-1])))
        check(OnDevice(host, Call("less_than", x, y.mT)))
        check(OnDevice(host, Call("flatten", y.mT)))


@pytest.mark.parametrize(
    ("count", "dtype", "run"),
    [
        (1, "int8", 3),
        (3, "uint8", 1),
        (4, "float32", 1),
        (5, "bfloat16", 3),
        (2, "float32", 8),
        (16, "complex128", 1),
    ],
)
def test_strands_of_short_runs(host, rng, count, dtype, run):
    for rows in (LARGE - 1, LARGE, 16 * LARGE // count + 1):
        xs = [*data.random_bits(rng, (count, rows, run), dtype)]
        stacked = check(OnDevice(host, Call("stack", xs, 1)))
        check(OnDevice(host, Call("stack_grad", stacked, 1)))


@pytest.mark.parametrize(
    ("count", "dtype", "run"),
    [
        (17, "int16", 1),
        (32, "uint8", 1),
        (weaving.TILED_STRANDS, "float32", 1),
        (weaving.TILED_STRANDS + 1, "uint8", 1),
        (7, "float32", 3),
        (19, "uint8", 31),
        (18, "complex128", 1),
    ],
)
def test_strands_in_tiles(host, rng, kernels, count, dtype, run):
    for rows in (LARGE, LARGE + 1):
        xs = [*data.random_bits(rng, (count, rows, run), dtype)]
        stacked = check(OnDevice(host, Call("stack", xs, 1)))
        check(OnDevice(host, Call("stack_grad", stacked, 1)))
    assert {template for template, _ in kernels} == {"weave_tiles"}


def test_bands_of_strands_with_and_without_a_gap(host, rng):
    """A strided array is copied alone. Only every second row starts on a vector's boundary."""
    xs = [*data.random_bits(rng, (38, LARGE + 1), "float32")]
    xs[3] = layouts.strided(xs[3])
    check(OnDevice(host, Call("stack_grad", check(OnDevice(host, Call("stack", xs, 1))), 1)))


def test_a_thread_holds_no_more_of_odd_runs_than_fits_its_registers(opencl, rng, monkeypatch):
    """Sixteen of these, to fill whole vectors, took NVRTC half a minute to compile."""
    render = launch.render

    def checked(template, ports=(), vector=1, **context):
        assert all(vector * port.stored.parts <= 256 for port in ports)
        return render(template, ports=ports, vector=vector, **context)

    monkeypatch.setattr(launch, "render", checked)
    check(OnDevice(opencl, Call("stack", [*data.random_bits(rng, (15, LARGE, 15), "uint8")], 1)))


@pytest.mark.parametrize("name", ["embedding_grad", "embedding_sparse_grad"])
def test_segments_around_each_levels_blocks(host, rng, name):
    block = 1 << sums.BLOCK_BITS
    edges = (1, sums.TERMS, block, 2 * block, block**2, 4 * block**2)
    lengths = rng.permutation([edge + k for edge in edges for k in AROUND] * 2)
    ids = rng.permutation(np.arange(len(lengths)).repeat(lengths))
    values = rng.integers(-1, 2, (len(ids), 6)).astype("float16")
    call = lookup_call(name, values, ids, len(lengths))
    check(OnDevice(host, call.replace(padding_idx=int(lengths.argmax()))))


@pytest.mark.parametrize("name", ["embedding_grad", "embedding_sparse_grad", "embedding_bag"])
def test_wide_rows_in_pieces(host, rng, monkeypatch, name):
    monkeypatch.setattr(folding, "MANY", 1)
    ids = np.minimum(rng.zipf(1.5, 300), 40) - 1
    for vectors in (sums.WIDE + k for k in (-1, 0, 1, 2)):
        values = data.coarse(rng, (300 if name.endswith("_grad") else 40, 4 * vectors), "float32")
        check(OnDevice(host, lookup_call(name, values, ids, 40)))


@pytest.mark.parametrize(
    "limits",
    [
        [(launch, "HUGE", 1), (sums, "HUGE", 1), (launch, "MOST_GROUPS", 3)],
        [(OpenCLDevice, "group_size", 32), (OpenCLDevice, "shared_bytes", SHARED)],
    ],
    ids=["huge", "small-groups"],
)
def test_other_limits(opencl, rng, monkeypatch, limits):
    """Calls of a modest size stand in for those past 2^31 elements."""
    for limit in (*limits, (folding, "MANY", LARGE)):
        monkeypatch.setattr(*limit)
    fresh, x = type(opencl)(), data.coarse(rng, (130, 600), "float32")
    for name in ("less_than", "gather", "stack", "embedding_sparse_grad"):
        check(OnDevice(fresh, sized_call(name, "float32", 5001, 13, rng)))
    check(OnDevice(fresh, Call("flatten", x.T)))
    check(OnDevice(fresh, Call("gather", x, rng.integers(600, size=700), 1)))
    check(OnDevice(fresh, Call("less_than", x[:, :599], x[0, 1:])))
    check(OnDevice(fresh, Call("gather_grad", x, rng.integers(500, size=600), (130, 500), 1)))
    check(OnDevice(fresh, Call("stack", [*data.coarse(rng, (17, LARGE + 1), "int16")], 1)))
