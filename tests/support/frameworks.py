"""Moves arrays to PyTorch, JAX and Paddle and back, by each library's own means."""

import os
from importlib import import_module

import numpy as np
import pytest

from support.devices import Mover, OnDevice


def require(name):
    needed = os.environ.get("OPFORGE_TESTS_NEED_DEVICES")
    return import_module(name) if needed else pytest.importorskip(name)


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
