"""Sorting out a sharded lookup's ids, for more ranks and rows than a launch can have."""

import numpy as np
import pytest

from opforge_runtime.collective.places import locate


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize("height", [1, 64, 65, 5000, 10**6, 2**62])
def test_each_id_finds_its_row(rng, size, height):
    starts = np.array([0, *np.sort(rng.integers(0, height + 1, size - 1)), height])
    ids = rng.choice([0, height - 1, *rng.integers(0, height, 400)], 1000)
    padding = int(ids[0])
    for rank in range(size):
        wanted, places = locate(ids, starts, rank, padding)
        start, held = starts[rank], starts[rank + 1] - starts[rank]
        is_own, is_asked = (places >= 0) & (places < held), places >= held
        assert np.array_equal(places == -1, ids == padding)
        assert np.array_equal(start + places[is_own], ids[is_own])
        assert np.array_equal(wanted[places[is_asked] - held], ids[is_asked])
        assert np.array_equal(np.sort(wanted), np.unique(ids[is_asked]))
        owners = np.searchsorted(starts, wanted, "right") - 1
        assert rank not in owners and np.array_equal(owners, np.sort(owners))
