"""What the CUDA backend does beside running kernels."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as ops
from opforge_runtime.backends import cuda_arrays, nvrtc
from opforge_runtime.device import checks
from support import devices
from support.processes import script

SOURCE = 'extern "C" __global__ void run(int* x) { *x = 1; }'


@pytest.fixture
def simulated():
    return devices.require("simulated-cuda")


@pytest.fixture
def cache(simulated, tmp_path, monkeypatch):
    monkeypatch.setenv("OPFORGE_KERNEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_used_and_survives_damage(cache):
    code = nvrtc.cubin(SOURCE, "sm_90")
    (entry,) = cache.iterdir()
    whole, first = entry.read_bytes(), entry.stat().st_ino
    assert (nvrtc.cubin(SOURCE, "sm_90"), entry.stat().st_ino) == (code, first)
    for damaged in (b"", whole[:100], whole[:-1] + b"\xff"):
        entry.write_bytes(damaged)
        assert nvrtc.cubin(SOURCE, "sm_90") == code
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_no_error(cache):
    cache.write_text("in the way")
    assert nvrtc.cubin(SOURCE, "sm_90").startswith(b"\x7fELF")


def test_a_kernel_that_does_not_compile_shows_the_compilers_words(cache):
    with pytest.raises(RuntimeError, match=r'(?s)COMPILATION, for sm_90.*"y" is undefined'):
        nvrtc.cubin(SOURCE.replace("*x =", "*y ="), "sm_90")


def test_processes_share_the_cache(cache):
    source = f"from opforge_runtime.backends import nvrtc; print(nvrtc.cubin({SOURCE!r}, 'sm_90'))"
    with ThreadPoolExecutor(4) as executor:
        printed = set(executor.map(lambda _: script(source, OPFORGE_KERNEL_CACHE=cache), range(4)))
    assert printed == {str(nvrtc.cubin(SOURCE, "sm_90"))}
    assert len(list(cache.iterdir())) == 1


def test_a_call_waits_for_its_check_alone_and_a_deferred_one_for_nothing(simulated):
    table, ids = simulated.put(np.eye(3)), simulated.put(np.arange(3))

    def steps():
        simulated.driver.calls.clear()
        ops.embedding(ids, table)
        return [x for x in simulated.driver.calls if "Launch" in x or "Sync" in x or "Record" in x]

    assert steps() == ["cuLaunchKernel", "cuEventRecord", "cuLaunchKernel", "cuEventSynchronize"]
    with ops.deferred_index_checks():
        assert steps() == ["cuLaunchKernel", "cuLaunchKernel"]


def test_a_repeated_call_is_replayed_from_c_on_its_own_data(simulated, rng):
    def gradient(ids, start):
        values = rng.integers(-9, 9, (len(ids) + 2, 4)).astype("float32")
        simulated.driver.natives.clear()
        got = ops.embedding_grad(simulated.put(values)[start:][: len(ids)], simulated.put(ids), 300)
        assert got.tolist() == ops.embedding_grad(values[start:][: len(ids)], ids, 300).tolist()
        return simulated.driver.natives

    calls = [gradient(rng.integers(300, size=700), start).copy() for start in (0, 0, 0, 1)]
    assert calls[0] == [] and calls[2] == calls[3]
    assert calls[3][1:4] == ["cuLaunchKernel", "cuEventRecord", "cuLaunchKernel"]
    assert calls[3][-1] == "cuEventSynchronize"
    with pytest.raises(IndexError, match=r"ids\[699\] is 300"):
        gradient(np.append(np.zeros(699, int), 300), 0)
    with ops.deferred_index_checks():
        assert "cuLaunchKernel" not in gradient(np.arange(700) // 3, 0)
    simulated.driver.context += 1
    try:
        assert "cuLaunchKernel" not in gradient(np.arange(700) // 3, 0)
    finally:
        simulated.driver.context -= 1


def test_a_call_with_out_is_replayed_from_c_and_writes_after_its_check(simulated):
    table, ids = simulated.put(np.eye(7)), simulated.put(np.arange(7))
    out, natives = simulated.put(np.zeros((7, 7))), simulated.driver.natives
    for shift in range(3):
        natives.clear()
        version = out._version
        assert ops.embedding(ids.roll(shift), table, out=out) is out
        assert out.equal(table.roll(shift, 0)) and out._version > version
    assert natives[-3:] == ["cuEventRecord", "cuEventSynchronize", "cuLaunchKernel"]
    with pytest.raises(IndexError):
        ops.embedding(ids + 1, table, out=out)
    assert out.equal(table.roll(2, 0))


def test_calls_with_an_answer_are_replayed_from_c_whatever_it_is(simulated, rng):
    values, natives = rng.integers(-9, 9, (600, 4)).astype("float32"), simulated.driver.natives
    for highest in (300, 300, 7, 1, 300):
        ids = rng.integers(highest, size=600)
        natives.clear()
        with ops.deferred_index_checks():
            got = ops.embedding_sparse_grad(simulated.put(values), simulated.put(ids), 300, 0)
        want = ops.embedding_sparse_grad(values, ids, 300, 0)
        assert [x.tolist() for x in got[:2]] == [x.tolist() for x in want[:2]]
        assert got.height == 300
    assert natives.count("cuEventSynchronize") == 1 and natives[-1] == "cuLaunchKernel"
    with pytest.raises(IndexError, match=r"ids\[0\] is 300"):
        ops.embedding_sparse_grad(simulated.put(values), simulated.put(ids * 0 + 300), 300, 0)
    for change in (0, 0, 1, 0):
        natives.clear()
        assert ops.equal_all(simulated.put(values), simulated.put(values + change)) is (not change)
    assert natives[-2:] == ["cuEventRecord", "cuEventSynchronize"]


def test_a_backward_pass_defers_on_any_thread_but_other_threads_calls_do_not(simulated):
    """On a GPU, autograd runs the pass on a thread of its own."""
    table, ids = simulated.put(np.eye(3)).requires_grad_(), simulated.put(np.array([2, 2]))

    def waits(call):
        simulated.driver.calls.clear()
        with ThreadPoolExecutor(1) as executor:
            executor.submit(call).result()
        return "cuEventSynchronize" in simulated.driver.calls

    for _ in range(2):
        with ops.deferred_index_checks():
            assert not waits(ops.embedding(ids, table).sum().backward)
            assert waits(lambda: ops.embedding(ids, table))
        assert waits(ops.embedding(ids, table).sum().backward)
    assert table.grad[:, 0].tolist() == [0, 0, 8]


def test_a_capture_refuses_what_it_would_read_from_the_host_later(simulated):
    table = simulated.put(np.eye(3))
    for call in (lambda: ops.gather(table, [0]), lambda: ops.equal(table, np.float64(1))):
        with pytest.raises(RuntimeError, match="no lists"), ops.deferred_index_checks():
            simulated.capture(call)


@pytest.mark.parametrize(("reuses", "height"), [(False, 37), (True, 41)])
def test_a_graph_keeps_the_memory_that_its_library_would_reuse(
    simulated, monkeypatch, reuses, height
):
    made, empty = [], cuda_arrays.Torch.empty

    def watched(*arguments):
        made.append(weakref.ref(array := empty(*arguments)))
        return array

    grad, ids = simulated.put(np.ones((5000, 3))), simulated.put(np.arange(5000) % height)
    monkeypatch.setattr(cuda_arrays.Torch, "empty", watched)
    monkeypatch.setattr(cuda_arrays.Torch, "reuses_captured", reuses)
    with ops.deferred_index_checks():
        simulated.capture(lambda: ops.embedding_grad(grad, ids, height))
    gc.collect()
    assert len(made) > 1
    assert {array() is not None for array in made} == {reuses}


def test_a_deferred_check_keeps_no_array_alive(simulated, monkeypatch):
    monkeypatch.setattr(checks, "_flags", {})
    table = simulated.put(np.eye(3))
    with ops.deferred_index_checks():
        ops.gather(table, [0])
    watcher = weakref.ref(table)
    del table
    assert watcher() is None


def test_waiting_in_a_capture_says_what_to_do(simulated, monkeypatch):
    table, ids = simulated.put(np.eye(5)), simulated.put(np.arange(5))
    refusal = simulated.driver.CUresult.CUDA_ERROR_CAPTURED_EVENT
    for _ in range(2):
        ops.gather(table, ids)
    monkeypatch.setattr(simulated.driver, "cuEventSynchronize", lambda event: (refusal,))
    for index in (ids, [0]):
        with pytest.raises(RuntimeError, match=r"CAPTURED_EVENT; .*deferred_index_checks"):
            ops.gather(table, index)


def test_work_goes_to_the_callers_stream_with_the_context_restored(simulated):
    simulated.driver.calls.clear()
    simulated.driver.streams.clear()
    with pytest.raises(IndexError):
        ops.gather(simulated.put(np.eye(3)), simulated.put(np.array([3])))
    calls = simulated.driver.calls
    assert simulated.driver.streams == {7}
    assert calls.count("cuCtxPushCurrent") == calls.count("cuCtxPopCurrent") > 0


def test_two_libraries_do_not_mix(simulated):
    table = pytest.importorskip("jax").numpy.eye(3)
    with pytest.raises(ValueError, match=r"ids has an array of torch and weight is one of jax"):
        ops.embedding(simulated.put(np.array([0])), table)
