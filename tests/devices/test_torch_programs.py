"""PyTorch's autograd, compiler, layers and streams on a GPU, or else on the simulated driver."""

import copy
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest

import opforge as ops
from support import devices, frameworks
from support.suite import DIFFERENTIABLE, each_op


@pytest.fixture(params=["simulated-cuda", "torch"])
def gpu(request):
    return devices.require(request.param)


@pytest.fixture
def torch():
    return frameworks.require("torch")


@each_op(DIFFERENTIABLE)
def test_gradients(gpu, torch, name):
    for call, keys in frameworks.smooth(name, "float64", 2):
        call = devices.OnDevice(gpu, call).moved()
        groups = [call.arguments[key] for key in keys]
        leaves = [x.requires_grad_() for xs in groups for x in (xs if type(xs) is list else [xs])]

        def function(*xs, call=call, keys=keys, groups=groups):
            values = [list(xs)] if type(groups[0]) is list else xs
            return call.replace(**dict(zip(keys, values, strict=True)))._apply(getattr(ops, name))

        assert torch.autograd.gradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", [None, "sum", "mean"])
def test_layers(gpu, torch, rng, mode, sparse):
    kind, options = ("EmbeddingBag", {"mode": mode}) if mode else ("Embedding", {})
    weight, seen = gpu.put(rng.normal(size=(300, 5))), []
    batches = [*map(gpu.put, rng.integers(300, size=(3, 70, 9)))]
    for nn in (import_module("opforge.nn"), torch.nn):
        make = getattr(nn, kind).from_pretrained
        layer = make(weight.clone(), freeze=False, padding_idx=3, sparse=sparse, **options)
        optimiser = torch.optim.SGD(layer.parameters(), 0.1)
        for ids in batches:
            optimiser.zero_grad()
            (result := layer(ids)).square().sum().backward()
            optimiser.step()
        seen.append((result, layer.weight))
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_layer(torch, rng, mode):
    """The second mode captures graphs, in which a call cannot wait for its check."""
    gpu = devices.require("torch")
    ours = import_module("opforge.nn").Embedding(300, 5, padding_idx=3, device=gpu.place)
    theirs = torch.nn.Embedding.from_pretrained(copy.deepcopy(ours.weight), False, padding_idx=3)
    compiled = torch.compile(lambda ids: ours(ids).sin().sum(), fullgraph=True, mode=mode)
    for ids in map(gpu.put, rng.integers(300, size=(4, 700))):
        ours.weight.grad = theirs.weight.grad = None
        compiled(ids).backward()
        theirs(ids).sin().sum().backward()
        torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)


def test_threads_on_streams_of_their_own(torch):
    """Each call's ids are written just before it, behind other work on that stream."""
    gpu = devices.require("torch")
    table = gpu.put(np.arange(4000, dtype="float32").reshape(1000, 4))
    torch.cuda.synchronize()

    def work(start):
        with torch.cuda.stream(torch.cuda.Stream()):
            ids = torch.zeros(5000, dtype=torch.int64, device=gpu.place)
            for row in range(start, start + 30):
                torch.cuda._sleep(100_000)
                ids.fill_(row if row % 7 else 1000)
                if not row % 7:
                    with pytest.raises(IndexError, match="is 1000"):
                        ops.embedding(ids, table)
                    continue
                summed = ops.embedding_grad(ops.embedding(ids, table), ids, 1000)
                assert summed[row].equal(5000 * table[row]) and summed.any(1).sum() == 1

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(0, 120, 30)))
