"""Calls, failing ones included, keep no memory and no references."""

import contextlib
import ctypes
import functools
import gc
import itertools
import os
import sys

import numpy as np
import pytest

import opforge as ops
from support import frameworks, layouts
from support.builders import Picker, perturbed, samples
from support.sized import sized_call
from support.suite import DTYPES, WITH_INDICES, WITH_OUT, each_op

REPEATS = int(os.environ.get("OPFORGE_TESTS_LEAK_REPEATS", 50))
MOST_ROUNDS = 30
LIBC = ctypes.CDLL(None)

pytestmark = [
    pytest.mark.xdist_group("frameworks"),
    pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="it asks glibc for malloc's usage"),
]


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def usage(watched):
    """Malloc's memory, in its smallest blocks; Python's blocks; and reference counts."""
    gc.collect()
    ops.empty_cache()
    LIBC.mallinfo2.restype = MallocInfo
    counts = LIBC.mallinfo2().counts
    mapped, in_heaps = counts[4], counts[7]
    blocks = (mapped + in_heaps) // 32, sys.getallocatedblocks()
    return np.array([*blocks, *map(sys.getrefcount, watched)])


def leaks(functions, watched):
    """What changes in every round of calls. Caches change too, but they fill."""
    suspects = np.ones(2 + len(watched), bool)
    for _ in range(MOST_ROUNDS):
        before = usage(watched)
        for function in functions * REPEATS:
            with contextlib.suppress(TypeError, ValueError, IndexError):
                function()
        suspects &= abs(usage(watched) - before) > REPEATS // 2
        if not suspects.any():
            break
    return list(itertools.compress(["malloc", "objects", *watched], suspects))


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def calls_of(name, rng):
    """Pairs of a call and its `out`: good ones, and ones that fail early or late."""
    pick = Picker(lambda low, high: int(rng.integers(low, high + 1)))
    for call in (*samples(name, count=3), sized_call(name, "float32", 300, 9, rng)):
        for each in (call, call.map(layouts.fortran), perturbed(call, pick)):
            yield each, None
        if name in WITH_OUT:
            yield from ((call, out) for out in (layouts.strided(call.run()), np.zeros(7, "int8")))
        if name in WITH_INDICES:
            yield call.map(lambda index: np.full_like(index, -999), [call.index_key]), None


@pytest.fixture(params=["numpy", "torch"])
def put(request):
    return frameworks.Torch().put if request.param == "torch" else np.asarray


@each_op()
def test_nothing_leaks(name, put, rng):
    functions, watched = [], [None, True, False, *map(np.dtype, DTYPES)]
    for call, out in calls_of(name, rng):
        call = call.replace(like=np.zeros(1)) if name == "eye" else call
        arguments = call.map(put).arguments | ({} if out is None else {"out": put(out)})
        functions.append(functools.partial(getattr(ops, name), **arguments))
        for value in arguments.values():
            watched += [value, *value] if isinstance(value, list) else [value]
    leaked = leaks(functions, watched)
    assert not leaked


def test_each_kind_of_leak_would_be_seen():
    x, keep = object(), ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
    assert leaks([lambda: LIBC.malloc(1)], []) == ["malloc"]
    assert "objects" in leaks([lambda: keep(object())], [])
    assert leaks([lambda: keep(x)], [x]) == [x]
