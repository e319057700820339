"""The pool, beside other Python threads, forks, PyTorch and threadpoolctl."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import opforge as ops
from support.compare import assert_same_bits
from support.processes import python, script
from support.sized import large_call
from support.suite import OPS

PRELUDE = """
import os, threading
import numpy as np
import opforge as ops
ops.set_num_threads(3)
x = np.arange(3_000_000, dtype="float32")
def works():
    return int(ops.less_than(x, 1000.0).sum()) == 1000
def threads():
    return len(os.listdir("/proc/self/task"))
"""


def test_concurrent_callers_get_their_own_results(rng, set_threads):
    calls = [large_call(name, rng) for name in OPS]
    set_threads(1)
    wanted = [call.run() for call in calls]
    set_threads(4)

    def run(position):
        assert_same_bits(calls[position].run(), wanted[position])

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(run, [*range(len(calls))] * 8))


def test_the_limit_may_change_between_any_two_jobs(rng, set_threads):
    x = rng.integers(0, 9, 150_000)
    want = x < 4
    for threads in rng.integers(1, 9, 3000):
        set_threads(threads)
        assert np.array_equal(ops.less_than(x, 4), want)


def test_workers_start_only_when_there_is_work_for_them():
    source = """
before = threads()
ops.less_than(x[:100], 1.0)
small = threads()
works()
print(small - before, threads() - before)
"""
    assert script(PRELUDE + source) == "0 2"


def test_the_gil_is_released():
    # Nothing but a kernel gives the other thread a turn within this switch interval.
    source = """
import sys
sys.setswitchinterval(1000)
ops.set_num_threads(1)
out, gate, seen = np.empty(x.shape, bool), threading.Lock(), []
gate.acquire()
threading.Thread(target=lambda: seen.append(gate.acquire())).start()
gate.release()
for _ in range(2000):
    if not seen:
        ops.less_than(x, x, out=out)
print(seen)
"""
    assert script(PRELUDE + source) == "[True]"


def test_a_forked_child_has_a_pool_of_its_own_while_the_parent_is_busy():
    source = """
stop = False
def spin():
    while not stop:
        assert works()
busy = threading.Thread(target=spin)
busy.start()
codes = set()
for _ in range(20):
    if not (child := os.fork()):
        os._exit(0 if works() and works() and threads() >= 3 else 1)
    codes.add(os.waitpid(child, 0)[1])
stop = True
busy.join()
print(codes, works())
"""
    assert script(PRELUDE + source, timeout=120) == "{0} True"


def test_exit_while_other_threads_are_inside_kernels():
    source = """
running = threading.Semaphore(0)
def spin():
    while works():
        running.release()
for _ in range(3):
    threading.Thread(target=spin, daemon=True).start()
for _ in range(20):
    running.acquire()
raise SystemExit(7)
"""
    done = python("-c", PRELUDE + source, check=False, timeout=120)
    assert (done.returncode, done.stderr) == (7, "")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("imports", ["import torch, opforge", "import opforge, torch"])
def test_beside_pytorch(imports):
    source = """
torch.set_num_threads(2)
t = torch.from_numpy(x)
good = all(works() and int((t < 1000).sum()) == 1000 for _ in range(20))
if not (child := os.fork()):
    os._exit(0 if works() else 1)
print(good, os.waitpid(child, 0)[1], torch.get_num_threads(), ops.get_num_threads())

tiny = np.full(3_000_000, 1e-40, "float32")
torch.set_flush_denormal(True)
print({len(np.unique(ops.greater_than(tiny, 0.0))) for _ in range(5)})
"""
    assert script(imports + PRELUDE + source, timeout=120) == "True 0 2 3\n{1}"


def test_threadpoolctl_sees_and_limits_the_pool(set_threads):
    set_threads(5)
    (info,) = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "opforge")
    assert info["num_threads"] == 5
    with threadpoolctl.threadpool_limits(1):
        assert ops.get_num_threads() == 1
    with threadpoolctl.threadpool_limits(2, user_api="opforge"):
        assert ops.get_num_threads() == 2
    assert ops.get_num_threads() == 5
