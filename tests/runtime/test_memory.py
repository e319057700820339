"""The cache of large blocks."""

import pickle
import tracemalloc

import numpy as np
import pytest

import opforge as ops
from opforge_runtime.core import memory
from support.compare import check, parts
from support.processes import script
from support.sized import sized_call
from support.suite import each_op

SIDE = 700


@pytest.fixture(autouse=True)
def empty_cache():
    ops.empty_cache()


def dirty_block():
    """Leaves a block of ones in the cache, and returns its address."""
    return ops.diag(np.ones(SIDE, "float32"), padding_value=1).ctypes.data


def test_a_block_is_aligned_reused_and_given_back():
    address = dirty_block()
    assert address % 64 == 0
    assert memory.usage()[0] == SIDE * SIDE * 4
    result = ops.eye(SIDE)
    assert (result.ctypes.data, memory.usage()[0]) == (address, 0)
    del result
    ops.empty_cache()
    assert memory.usage()[0] == 0


def test_reused_memory_shows_nothing_of_the_earlier_result():
    ones = np.ones((1, SIDE), "float32")
    for call in (
        lambda: ops.eye(SIDE, offset=SIDE),
        lambda: ops.embedding_grad(ones, [3], SIDE, padding_idx=3),
        lambda: ops.c_embedding(np.arange(1, SIDE + 1), ones),
        lambda: ops.embedding_bag([], ones, np.zeros(SIDE, int)),
    ):
        address = dirty_block()
        result = call()
        assert result.ctypes.data == address
        assert not result.any()
        del result
        ops.empty_cache()


@each_op()
@pytest.mark.parametrize("width", [19, 131])
def test_every_byte_of_reused_memory_is_written(name, width, rng):
    call = sized_call(name, "float32", 90_000 // width, width, rng)
    sizes = [np.asarray(x).nbytes for x in parts(call.run())]
    ops.empty_cache()
    blocks = [ops.eye(size, 1, dtype="uint8") for size in sizes]
    while blocks:
        blocks.pop().fill(0x5A)
    check(call)


def test_results_are_ordinary_arrays():
    dirty_block()
    result = ops.eye(SIDE - 20)
    ops.empty_cache()
    assert result.flags.owndata
    assert np.array_equal(pickle.loads(pickle.dumps(result)), np.eye(SIDE - 20))
    for shape in ((SIDE, SIDE), (3 * SIDE, SIDE)):
        result.resize(shape, refcheck=False)
        assert result.sum() == SIDE - 20


def test_numpy_keeps_its_own_allocator_and_tracemalloc_sees_ours():
    tracemalloc.start()
    result = ops.eye(SIDE)
    traced = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert traced >= result.nbytes
    np.ones((SIDE, SIDE))
    assert memory.usage()[0] == 0


@pytest.mark.parametrize(("megabytes", "blocks"), [(0, 0), (10, 2), ("", 40)])
def test_the_cache_is_bounded(megabytes, blocks):
    source = """
        import opforge as ops
        from opforge_runtime.core import memory
        results = [ops.eye(1024) for _ in range(40)]
        del results
        print(memory.usage()[0] // 2**22)
    """
    assert script(source, OPFORGE_CACHE_MB=megabytes) == str(blocks)
