"""A process whose address space is capped, as by `ulimit -v`."""

from support.processes import ROOT, script

PRELUDE = """
import os, resource
import numpy as np
import opforge as ops
from support import compare, sized, suite

def leave(room):
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
"""


def capped(source, **variables):
    return script(PRELUDE + source, cwd=ROOT / "tests", **variables)


def test_impossible_sizes_are_refused():
    source = """
leave(64 << 20)
for side in (10**4, 10**6, 10**10, 2**64):
    try:
        ops.eye(side)
    except (MemoryError, ValueError) as error:
        print(type(error).__name__, str(error).startswith("eye: "))
print(ops.eye(1000).sum())
"""
    assert capped(source).split("\n") == [
        *["MemoryError True"] * 2,
        *["ValueError True"] * 2,
        "1000.0",
    ]


def test_the_cache_yields_to_a_result_that_needs_its_room():
    source = """
ops.set_num_threads(1)
leave(100 << 20)
print([ops.eye(megabytes << 10, 256).nbytes >> 20 for megabytes in (60, 80, 50)])
"""
    assert capped(source) == "[60, 80, 50]"


def test_any_allocation_or_thread_may_be_refused():
    """As the room grows, each op runs out of it ever later, until it gives the right result."""
    source = """
rng, refused = np.random.default_rng(0), set()
for name in suite.OPS:
    call = sized.sized_call(name, "float32", 40_000, 6, rng)
    ops.set_num_threads(1)
    want = call.run()
    ops.set_num_threads(4)
    for room in range(0, 1 << 30, 64 << 10):
        ops.empty_cache()
        leave(room)
        try:
            got = call.run()
            break
        except MemoryError:
            refused.add(name)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    compare.assert_same_bits(got, want)
    del got
print(refused >= set(suite.WITH_INDICES))
"""
    # Large blocks then come from the system, and not from what malloc has kept.
    assert capped(source, MALLOC_MMAP_THRESHOLD_=32 << 10, MALLOC_TOP_PAD_=0) == "True"
