"""Errors, deferred checks, overlap and limits on devices."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest

import opforge as ops
from opforge_runtime import backends
from opforge_runtime.backends.opencl import OpenCLDevice
from opforge_runtime.device.launch import LARGE
from support import data, layouts
from support.builders import samples
from support.call import Call
from support.compare import check, outcome
from support.devices import OnDevice
from support.suite import WITH_INDICES, each_dtype, each_op, of_kind

TABLE = np.arange(12, dtype="float32").reshape(4, 3)


@each_op(WITH_INDICES)
def test_a_bad_index_raises_the_cpus_error_and_the_next_call_works(host, name):
    for call in samples(name, "float32", 2):
        index = call.arguments[call.index_key].copy()
        index.flat[-1] = -1000
        bad = call.replace(**{call.index_key: index})
        for _ in range(2):
            with pytest.raises(IndexError, match=re.escape(str(outcome(bad.run)))):
                OnDevice(host, bad).run()
            check(OnDevice(host, call))


@each_dtype(of_kind("iu"))
def test_indices_count_by_true_value(host, dtype):
    check(OnDevice(host, Call("c_embedding", data.special(dtype).clip(0), TABLE, 1)))
    with pytest.raises(IndexError, match=str(np.iinfo(dtype).max)):
        OnDevice(host, Call("gather", TABLE, np.array([np.iinfo(dtype).max], dtype))).run()


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 9], [0, -1]])
def test_bad_offsets(host, offsets):
    call = Call("embedding_bag", np.arange(3), TABLE, np.array(offsets))
    with pytest.raises(ValueError, match=re.escape(str(outcome(call.run)))):
        OnDevice(host, call).run()


def test_a_failing_call_leaves_out_untouched(host):
    out = host.put(np.full((2, 3), 7, "float32"))
    with pytest.raises(IndexError):
        ops.embedding(host.put(np.array([0, 4])), host.put(TABLE), out=out)
    assert (host.get(out) == 7).all()


def test_out_may_overlap_an_input_but_not_itself(host):
    table = host.put(TABLE)
    ops.gather(table, [3, 2, 1, 0], out=table)
    assert np.array_equal(host.get(table), TABLE[::-1])
    with pytest.raises(ValueError, match="overlaps itself"):
        ops.gather(table, [0, 1], out=host.put(np.broadcast_to(TABLE[0], (2, 3))))


def test_a_repeated_call_is_told_apart_by_what_out_overlaps(host):
    """Every call has the same layouts. The last element of one array may be the other's first."""
    n, values = 1001, np.arange(3003).astype("complex128")
    index = np.roll(np.arange(n), n // 2)
    for start in (0, 0, 1, 2 * n, 2 * n, 2 * n - 1, n, n, 0):
        memory, want = host.put(values), values.copy()
        ops.gather(memory[n : 2 * n], host.put(index), out=memory[start : start + n])
        want[start : start + n] = values[n : 2 * n][index]
        assert np.array_equal(host.get(memory), want)


def test_deferred_checks_raise_at_the_end(host):
    table, ids = host.put(TABLE), host.put(np.array([1, 2**40, -5]))
    with pytest.raises(IndexError, match="embedding: ids"), ops.deferred_index_checks():
        rows = ops.embedding(ids, table)
        gradient = ops.embedding_grad(rows, ids, 4)
    assert host.get(rows).tolist() == [[3, 4, 5], [0, 0, 0], [0, 0, 0]]
    assert host.get(gradient).sum() == 12
    with ops.deferred_index_checks():
        ops.embedding_bag(host.put(np.arange(3)), table, host.put(np.array([0, 2**50, -9])))
        with pytest.raises(ValueError, match="embedding_bag: offsets"):
            ops.synchronize()
        with pytest.raises(IndexError, match=r"ids\[1\]"):
            ops.embedding_sparse_grad(rows, ids, 4)


def test_a_deferred_error_stays_with_its_block(host):
    table, good, bad = host.put(TABLE), host.put(np.array([1])), host.put(np.array([9]))

    def look_up(ids):
        with ops.deferred_index_checks():
            return ops.embedding(ids, table)

    with pytest.raises(IndexError, match="embedding: ids"), ops.deferred_index_checks():
        look_up(bad)
        with ThreadPoolExecutor(1) as other:
            assert other.submit(look_up, good).exception() is None
            assert other.submit(ops.synchronize).exception() is None
    with pytest.raises(KeyError, match="embedding: ids"), ops.deferred_index_checks():
        look_up(bad)
        raise KeyError
    assert host.get(look_up(good)).tolist() == [[3, 4, 5]]


def test_tasks_and_generators_keep_their_deferred_errors(opencl):
    table, good, bad = (opencl.put(x) for x in (TABLE, np.array([1]), np.array([9])))

    async def look_up(ids, turns):
        with ops.deferred_index_checks():
            ops.embedding(ids, table)
            for _ in range(turns):
                await asyncio.sleep(0)

    async def both():
        return await asyncio.gather(look_up(bad, 3), look_up(good, 1), return_exceptions=True)

    def rows():
        with ops.deferred_index_checks():
            yield ops.embedding(bad, table)

    first, second = asyncio.run(both())
    assert isinstance(first, IndexError) and second is None
    next(generator := rows())
    with pytest.raises(IndexError, match="embedding: ids"):
        generator.close()


def test_a_numpy_array_is_not_moved_unasked(host):
    with pytest.raises(ValueError, match=f"ids is on cpu and weight is on {host.backend}"):
        ops.embedding(np.array([0]), host.put(TABLE))
    with pytest.raises(ValueError, match="out is on cpu"):
        ops.embedding([0], host.put(TABLE), out=TABLE[:1].copy())


def test_flatten_is_a_view_and_infer_takes_device_arrays(host):
    table = host.put(TABLE)
    flat = ops.flatten(table)
    ops.eye(4, 3, like=table, out=table)
    assert np.array_equal(host.get(flat), np.eye(4, 3).ravel())
    assert ops.infer("gather", table, ops.Spec((None,), "int8")) == ops.Spec((None, 3), "float32")
    assert ops.infer("flatten", table).shape == (12,)


def test_a_complex64_must_be_aligned_as_one_word(opencl):
    skewed = opencl.put(layouts.placed(np.complex64([1j]), np.zeros(2, "complex64"), 4))
    with pytest.raises(ValueError, match="x is unaligned"):
        ops.gather(skewed, [0])


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [("equal", ["complex128"] * 2), ("complex_grad", ["complex64", "float32", "float32"])],
)
def test_tiles_fit_the_least_shared_memory(opencl, rng, name, dtypes):
    fresh = type(opencl)()
    check(OnDevice(fresh, Call(name, *(data.coarse(rng, (130, 140), x).T for x in dtypes))))
    kernels = backends.adopt(fresh.put(TABLE)).device.kernels
    query = fresh.cl.kernel_work_group_info.LOCAL_MEM_SIZE, fresh.queue.device
    for kernel in kernels.values():
        assert isinstance(kernel, dict) or kernel.get_work_group_info(*query) <= 32 << 10


def test_the_compiler_is_told_the_size_of_a_group(opencl):
    """Otherwise a GPU's may use so many registers that the kernel cannot be launched."""
    fresh = type(opencl)()
    device = backends.adopt(ops.flatten(fresh.put(TABLE.T))).device
    (kernel,) = (x for x in device.kernels.values() if not isinstance(x, dict))
    query = fresh.cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, fresh.queue.device
    assert kernel.get_work_group_info(*query) == [device.group_size, 1, 1]


def test_a_kernels_arguments_fit_what_opencl_promises(opencl, monkeypatch):
    """The most are those of the rows that are left when many strands are interleaved."""
    fresh, sizes = type(opencl)(), []

    def launch(device, kernel, groups, buffers, words):
        sizes.append(8 * len(buffers) + len(words))

    monkeypatch.setattr(OpenCLDevice, "compile", lambda device, source: None)
    monkeypatch.setattr(OpenCLDevice, "launch", launch)
    strand = fresh.put(np.zeros(LARGE + 1, "uint8"))
    for count in range(1, 34):
        ops.stack_grad(ops.stack([strand] * count, 1), 1)
    assert max(sizes) <= 1024


def test_only_results_come_from_the_callers_pool(opencl):
    """It would hand a dropped buffer out again while a kernel has yet to read it."""
    table, sizes = opencl.put(TABLE), []
    allocate = import_module("pyopencl.tools").ImmediateAllocator(opencl.queue)
    table.allocator = lambda size: sizes.append(size) or allocate(size)
    rows = ops.gather(table, [3, 1])
    assert sizes == [rows.nbytes]


def test_kernels_on_working_memory_are_kept_and_wait_for_each_other(opencl, monkeypatch):
    """A queue may be out of order, so each kernel must name the one before it."""
    enqueue, waited, done = opencl.cl.enqueue_nd_range_kernel, [], []

    def noting(*arguments, wait_for):
        waited.append([*wait_for])
        done.append(enqueue(*arguments, wait_for=wait_for))
        return done[-1]

    table = opencl.put(TABLE)
    ops.embedding_grad(table, [3, 1, 1, 0], 4, out=table)
    monkeypatch.setattr(opencl.cl, "enqueue_nd_range_kernel", noting)
    monkeypatch.setattr(OpenCLDevice, "compile", lambda *_: pytest.fail("it compiled again"))
    ops.embedding_grad(table, [0, 2, 2, 0], 4, out=table)
    assert len(done) > 2 and waited[1:] == [[event] for event in done[:-1]]


def test_two_contexts_are_two_devices(opencl):
    with pytest.raises(ValueError, match=r"x is on opencl .* and y is on opencl .*one device"):
        ops.equal(opencl.put(TABLE), type(opencl)().put(TABLE))


def test_a_device_without_float64_narrows_the_table(opencl, monkeypatch):
    monkeypatch.setattr(OpenCLDevice, "lacks_float64", property(lambda _: "it has no cl_khr_fp64"))
    fresh = type(opencl)()
    doubles, ints = fresh.put(TABLE.astype("float64")), fresh.put(np.int32([1]))
    out = fresh.put(np.zeros((2, 4)))
    for backend in ("opencl", doubles):
        assert not ops.supports("less_than", "float64", backend)
        assert ops.supports("less_than", "float32", backend)
        assert ops.supports("gather", "float64", backend)
    for call in (
        lambda: ops.less_than(doubles, doubles),
        lambda: ops.less_than(ints, 0.5),
        lambda: ops.stack([ints, fresh.put(np.float32([1]))]),
        lambda: ops.stack([doubles[:, 1], fresh.put(TABLE[:, 0])], out=out),
    ):
        with pytest.raises(ops.DTypeError, match="it has no cl_khr_fp64"):
            call()
    assert not fresh.get(out).any()
    assert fresh.get(ops.gather(doubles, [1])).tolist() == [[3, 4, 5]]
    for name in ("embedding_bag_grad", "complex_grad"):
        check(OnDevice(fresh, samples(name, "float32", 1)[0]))


def test_offsets_past_2_to_the_31(opencl):
    table = opencl.arrays.empty(opencl.queue, (2**16, 2**15 + 16), "int8")
    ops.eye(1, table.shape[1], offset=5, dtype="int8", out=table[-1:])
    assert opencl.get(ops.gather(table, [-1])).nonzero()[1].tolist() == [5]
