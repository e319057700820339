"""Gradients in which most rows have few terms, and go to a kernel of their own."""

import numpy as np
import pytest

from opforge_runtime.device import folding, sums
from support import data
from support.call import Call
from support.compare import assert_same_bits, check
from support.devices import OnDevice

HEIGHT = 900


@pytest.fixture
def ids(rng, monkeypatch):
    """Each short length at many distances from a block's start, and some long ones."""
    monkeypatch.setattr(folding, "MANY", 1)
    lengths = [*range(3 * sums.SPACING)] * 20 + [31, 32, 33, 70, 1100]
    return rng.permutation(rng.permutation(HEIGHT)[: len(lengths)].repeat(lengths))


@pytest.mark.parametrize("name", ["embedding_grad", "embedding_sparse_grad"])
@pytest.mark.parametrize(
    ("dtype", "width"), [("float32", 12), ("bfloat16", 64), ("float16", 1), ("complex64", 6)]
)
def test_rows(host, rng, kernels, ids, name, dtype, width):
    for chosen in (ids, ids[: sums.SPACING], ids[:1]):
        values = data.coarse(rng, (len(chosen), width), dtype)
        for padding in (None, int(chosen[0])):
            kernels.clear()
            check(OnDevice(host, Call(name, values, chosen, HEIGHT, padding)))
            assert chosen is not ids or kernels.last("short_sums")


@pytest.mark.parametrize("mode", ["weighted", "mean"])
def test_bags(host, rng, kernels, ids, mode):
    offsets = np.arange(0, len(ids), 4)
    weights = {"per_sample_weights": data.coarse(rng, ids.shape, "float32")}
    values = data.coarse(rng, (len(offsets), 8), "float32")
    options = weights if mode == "weighted" else {"mode": mode}
    check(OnDevice(host, Call("embedding_bag_grad", values, ids, HEIGHT, offsets, **options)))
    assert kernels.last("short_sums")


def test_an_inner_axis(host, rng, kernels, ids):
    values = data.coarse(rng, (3, len(ids), 8), "float32")
    check(OnDevice(host, Call("gather_grad", values, ids, (3, HEIGHT, 8), 1)))
    assert kernels.last("short_sums")


def test_both_kernels_round_alike(host, rng, kernels, monkeypatch, ids):
    values = rng.standard_normal((len(ids), 8), "float32")
    call = OnDevice(host, Call("embedding_grad", values, ids, HEIGHT))
    short = call.run()
    assert kernels.last("short_sums")
    kernels.clear()
    monkeypatch.setattr(folding, "MANY", 1 << 30)
    assert_same_bits(call.run(), short)
    assert "short_sums" not in dict(kernels)
