"""NCCL itself, with a GPU for each rank. One rank alone still goes through its calls."""

import numpy as np
import torch

import opforge as ops
from opforge_runtime import backends
from opforge_runtime.collective.groups import engine_of
from ranks.gathers import LARGE, pieces, uneven
from support import devices, layouts
from support.compare import assert_same_bits


def check_device_arrays(world):
    gpu = devices.require("torch")
    for xs, concat in ((pieces(world, LARGE, "bfloat16"), False), (_uneven(world), True)):
        got = ops.all_gather(gpu.put(layouts.strided(xs[world.rank])), concat=concat)
        assert_same_bits(gpu.get(got), np.concatenate(xs) if concat else np.stack(xs))


def check_the_engine(world):
    engine, gpu, xs = engine_of("test", None), devices.require("torch"), _uneven(world)
    sizes, want = [x.nbytes for x in xs], np.concatenate(xs)
    whole = gpu.put(np.zeros_like(want))
    engine.gather_on_device(*map(backends.adopt, (gpu.put(xs[world.rank]), whole)), sizes)
    assert_same_bits(gpu.get(whole), want)
    if "cpu:" not in torch.distributed.get_backend_config():
        got = np.zeros_like(want)
        engine.gather(xs[world.rank].view("u1").ravel(), got.view("u1").ravel(), sizes)
        assert_same_bits(got, want)
        sent = [memoryview(bytes([world.rank, peer])) for peer in range(world.size)]
        engine.exchange(sent, received := [memoryview(bytearray(2)) for _ in sent])
        assert [[*part] for part in received] == [[k, world.rank] for k in range(world.size)]


def _uneven(world):
    return pieces(world, LARGE, "int16", uneven(world, LARGE))
