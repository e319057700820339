"""The devices' sort, at the edges of its tiles and of its words."""

import numpy as np
import pytest

from opforge_runtime import backends
from opforge_runtime.device import sorting
from opforge_runtime.device.call import to_host
from opforge_runtime.device.launch import temporary
from support import devices


def assert_sorts(array, keys, highest):
    with array.device.working([array], []):
        ordered, order = sorting.sort(array, highest)
        total, rows = (temporary(array.device, (size,), np.int64) for size in (1, len(keys)))
        counts = sorting.count_runs(ordered, highest, total)
        ends, present = sorting.list_runs(ordered, highest, counts, rows)
    np.testing.assert_array_equal(to_host(order), keys.argsort(kind="stable"))
    np.testing.assert_array_equal(to_host(ordered), np.sort(keys))
    distinct, lengths = np.unique(keys[keys < highest], return_counts=True)
    assert to_host(total) == to_host(present) == len(distinct)
    np.testing.assert_array_equal(to_host(rows)[: len(distinct)], distinct)
    np.testing.assert_array_equal(to_host(ends)[: len(distinct)], lengths.cumsum())


@pytest.mark.parametrize("merged", [0, 1 << 20])
@pytest.mark.parametrize(("name", "group_size"), [("opencl", 32), ("opencl", 256), ("torch", 256)])
def test_it_is_stable_for_keys_of_any_length(rng, monkeypatch, name, group_size, merged):
    monkeypatch.setattr(sorting, "MERGED", merged)
    host, kernels = devices.require(name), {}
    for n in (2, 31, 255, 256, 257, 512, 513, 2048, 2049, 16_385, 70_001, 140_001):
        for highest in (1, 255, 256, 10**6, 2**47, 2**63 - 1):
            keys = rng.choice([0, highest, *rng.integers(highest, size=n // 3)], n)
            array = backends.adopt(host.put(keys))
            array.device.group_size, array.device.kernels = group_size, kernels
            assert_sorts(array, keys, highest)
