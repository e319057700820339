"""Moves arrays to PyTorch, JAX and Paddle and back, and makes calls for transforms."""

import itertools
import os
import sys
from importlib import import_module

import numpy as np
import pytest

from support.builders import samples
from support.compare import parts
from support.devices import Mover, OnDevice
from support.suite import DIFFERENTIABLE


def require(name):
    if name == "paddle" and sys.version_info >= (3, 14):
        pytest.skip("Paddle has no build for this Python: `make test-paddle` runs its tests")
    needed = os.environ.get("OPFORGE_TESTS_NEED_DEVICES")
    return import_module(name) if needed else pytest.importorskip(name)


def smooth(name, dtype, count):
    """Calls on ordinary numbers, each with the names of the arguments that have a gradient."""
    rng = np.random.default_rng(0)
    for call in samples(name, dtype, count):
        keys = [key for key in call.data_keys if key != "per_sample_weights"]
        if any(x.dtype.kind not in "fc" for x in call.arrays(keys)):
            continue
        weights = call.arguments.get("per_sample_weights")
        call = call if weights is None else call.replace(per_sample_weights=weights * 0 + 0.5)
        yield call.map(lambda x: normal_like(rng, x), keys), keys


def normal_like(rng, x):
    values = rng.normal(size=(*x.shape, 2)) @ ([1, 1j] if x.dtype.kind == "c" else [1, 0])
    return np.array(values, x.dtype)


def batches(name, count=4):
    """Calls, last-axis batches of each choice of their arrays, and the reference's results."""
    rng = np.random.default_rng(1)

    def other(x):
        if x.dtype.kind in "fc":
            return normal_like(rng, x)
        return rng.permutation(x.ravel()).reshape(x.shape)

    for call, _ in smooth(name, "float64", count):
        keys = call.array_keys
        for chosen in (c for n in (1, 2, 3, 4) for c in itertools.combinations(keys, n)):
            varied = [key for key in chosen if key != "offsets"]
            examples = [call.map(other, varied) for _ in range(3)]
            arrays = {key: [each.arrays([key]) for each in examples] for key in chosen}
            batch = {}
            for key, members in arrays.items():
                stacked = [np.stack(xs, -1) for xs in zip(*members, strict=True)]
                batch[key] = stacked if type(call.arguments[key]) is list else stacked[0]
            results = zip(*(parts(each.expected()) for each in examples), strict=True)
            yield call, batch, [np.stack(xs) for xs in results]


class Library(Mover):
    lacks = ()

    def __init__(self):
        self.module = require(type(self).__name__.lower())

    def to_numpy(self, x):
        assert isinstance(x, getattr(self.module, self.kind))
        return self.view(x).copy()

    def call(self, call):
        return OnDevice(self, call)


class Torch(Library):
    kind = "Tensor"

    def put(self, x):
        if x.dtype == "bfloat16":
            return self.put(x.view("int16")).view(self.module.bfloat16)
        return self.module.from_numpy(x.copy(order="K"))

    def view(self, x):
        if x.dtype == self.module.bfloat16:
            return x.detach().view(self.module.int16).numpy().view("bfloat16")
        return x.detach().numpy()

    def smooth(self, name, dtype, count):
        """`smooth` on tensors, with the data requiring grad where it can."""

        def leaf(x):
            return self.put(x).requires_grad_(name in DIFFERENTIABLE)

        for call, keys in smooth(name, dtype, count):
            yield self.call(call.map(leaf, keys)).moved(), keys


class Jax(Library):
    kind = "Array"

    def put(self, x):
        return self.module.device_put(x)

    def view(self, x):
        return np.asarray(x)


class Paddle(Library):
    kind = "Tensor"
    lacks = ("uint16", "uint32", "uint64")

    def put(self, x):
        if x.dtype.name in self.lacks:
            return x
        return self.module.to_tensor(
            np.array(x.view("uint16") if x.dtype == "bfloat16" else x, order="C")
        )

    def view(self, x):
        return x.numpy().view("bfloat16") if x.dtype == self.module.bfloat16 else x.numpy()
