"""The code for NCCL, with gloo in its place and CPU tensors as a simulated GPU's."""

from unittest import mock

import numpy as np
import torch

import opforge as ops
from opforge_runtime.collective import pytorch
from opforge_runtime.foreign import libraries
from ranks import gathers, tables
from ranks.gathers import LARGE, pieces, uneven
from support import devices, layouts
from support.compare import assert_same_bits


def backends(config):
    return mock.patch.object(torch.distributed, "get_backend_config", return_value=config)


def check_host_memory_by_way_of_the_gpu(world):
    with backends("cuda:nccl"), mock.patch.object(pytorch.NcclOnly, "place", "cpu"):
        gathers.check_concat(world)
        gathers.check_tasks_in_any_order(world)
        tables.check_sizes_and_padding(world)


def check_device_arrays(world):
    gpu = devices.require("simulated-cuda")
    with world.refused(ValueError, "NCCL"):
        ops.all_gather(gpu.put(np.ones(2)) if world.is_last else np.ones(2))
    with backends("cpu:gloo,cuda:nccl"):
        with world.refused(ValueError, "x is on cuda", "x is on cpu"):
            ops.all_gather(gpu.put(np.ones(2)) if world.is_last else np.ones(2))
        xs = pieces(world, LARGE, "int16")
        got = ops.all_gather(gpu.put(layouts.strided(xs[world.rank])), sync_op=False).wait()
        assert_same_bits(gpu.get(got), np.stack(xs))
        xs = pieces(world, LARGE, "int16", uneven(world, LARGE))
        outs = [gpu.put(np.zeros_like(x)) for x in xs]
        ops.all_gather(gpu.put(xs[world.rank]), concat=True, out=outs)
        assert_same_bits(tuple(map(gpu.get, outs)), tuple(xs))
    libraries.BY_CLASS.clear()
