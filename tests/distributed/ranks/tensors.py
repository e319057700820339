"""PyTorch's tensors, and the other libraries' arrays."""

import warnings

import numpy as np
import pytest
import torch

import opforge as ops
from opforge.distributed import ShardedEmbedding
from ranks import libraries
from ranks.gathers import LARGE, pieces
from ranks.tables import Problem
from support import frameworks
from support.compare import assert_same_bits

TORCH = frameworks.Torch()


def check_tensors_come_back_as_tensors(world):
    for dtype in ("bfloat16", "uint16", "bool"):
        xs = pieces(world, LARGE, dtype)
        x = TORCH.put(xs[world.rank]).T
        for got in (ops.all_gather(x), ops.all_gather(x, sync_op=False).wait()):
            assert_same_bits(TORCH.get(got), np.stack([x.T for x in xs]))
    assert ops.all_gather(torch.tensor(1j).conj()).tolist() == [-1j] * world.size


def check_tensors_as_out(world):
    out, outs = torch.zeros(world.size), [torch.zeros(()) for _ in range(world.size)]
    assert ops.all_gather(np.float32(world.rank), out=out) is out
    ops.all_gather(out[world.rank], out=outs)
    assert out.tolist() == torch.stack(outs).tolist() == list(range(world.size))
    assert out._version == outs[-1]._version == 1


def check_a_bad_tensor_on_one_rank(world):
    x = torch.ones(3)
    for bad, error, word in [
        (x.clone().requires_grad_(), TypeError, "x expects a gradient"),
        (x.to_sparse(), TypeError, "not a dense array"),
        (x.to(torch.float8_e5m2), ops.DTypeError, "float8"),
    ]:
        with world.refused(error, word):
            ops.all_gather(bad if world.is_last else x)
    with torch.no_grad():
        assert ops.all_gather(x.requires_grad_()).shape == (world.size, 3)


def check_a_shard_under_autograd(world):
    for dtype, sparse in (("float32", False), ("bfloat16", True)):
        problem = Problem(world, 31, dtype=dtype, padding_idx=4)
        weight = torch.nn.Parameter(TORCH.put(problem.shard))
        table = ShardedEmbedding(weight, padding_idx=4, sparse=sparse)
        result = table(TORCH.put(problem.ids))
        assert_same_bits(TORCH.get(result), problem.result())
        result.backward(TORCH.put(problem.out_grad))
        assert weight.grad.is_sparse == sparse
        assert not sparse or weight.grad.is_coalesced()
        assert_same_bits(TORCH.get(weight.grad.to_dense()), problem.gradient())
    if world.size > 1:
        with (
            world.refused(ValueError, "autograd is off"),
            torch.set_grad_enabled(not world.is_last),
        ):
            table([0])


def check_a_second_derivative_raises(world):
    weight = torch.ones(1, 2, requires_grad=True)
    loss = ShardedEmbedding(weight)([0]).square().sum()
    (grad,) = torch.autograd.grad(loss, weight, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad((grad + weight).sum(), weight)


def check_a_result_may_get_a_sparse_gradient(world):
    weight = torch.ones(1, 2, requires_grad=True)
    rows = ShardedEmbedding(weight)([0, world.rank])
    torch.nn.functional.embedding(torch.tensor([1]), rows, sparse=True).sum().backward()
    assert weight.grad.tolist() == [[1, 1]]


def check_a_result_may_get_a_gradient_with_no_memory(world):
    weight = torch.ones(1, 2, requires_grad=True)
    rows = ShardedEmbedding(weight)([world.rank])
    (rows.sgn() if world.is_last else rows).sum().backward()
    assert weight.grad.tolist() == [[not world.is_last] * 2]


def check_a_group_that_is_first_used_in_inference_mode(world):
    group = world.subgroup(list(range(world.size)))
    for is_inferring in (True, False):
        with torch.inference_mode(is_inferring):
            assert ops.all_gather(torch.tensor(1), group).tolist() == [1] * world.size
    world.free(group)


def check_a_sparse_gradient_accumulates_on_a_rank_that_was_not_asked(world):
    table = ShardedEmbedding(torch.ones(1, 1, requires_grad=True), sparse=True)
    for row in (0, world.rank):
        table([row]).sum().backward()
    assert table.weight.grad.to_dense().item() == 1 + world.size * (not world.rank)


def check_a_mode_that_only_watches(world):
    from torch.utils.flop_counter import FlopCounterMode

    table = ShardedEmbedding(torch.ones(1, 1, requires_grad=True))
    with FlopCounterMode(display=False):
        table(torch.tensor([world.rank])).sum().backward()
        assert ops.all_gather(table.weight.grad).tolist() == [[[1]]] * world.size


def check_inside_a_data_parallel_model(world):
    if world.size == 1 or not torch.distributed.is_initialized():
        return
    parallel = torch.nn.parallel.DistributedDataParallel

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.shards, self.head = torch.nn.ParameterList([torch.ones(1, 1)]), torch.nn.PReLU()
            self.table = ShardedEmbedding(self.shards[0])

        def forward(self, ids):
            return self.head(self.table(ids))

    with pytest.raises(ValueError, match="takes the shards for replicas"):
        parallel(Model())([0])
    parallel._set_params_and_buffers_to_ignore_for_model(model := Model(), ["shards.0"])
    (wrapped := parallel(model))([0]).sum().backward()
    assert wrapped.module.shards[0].grad.item() == world.size * (not world.rank)


def check_a_transform_on_one_rank(world):
    tables = [ShardedEmbedding(torch.ones(1, 2, requires_grad=on)) for on in (False, True)]
    for call in (*tables, ops.all_gather):
        with world.refused(TypeError, "torch is tracing or transforming"):
            (torch.vmap(call) if world.is_last else call)(torch.tensor([0]))


def compiled(world):
    table = ShardedEmbedding(torch.nn.Parameter(torch.ones(1, 500)))

    @torch.compile(backend="eager")
    def step(ids):
        rows = table(ids + 1)
        return rows.sum(), ops.all_gather(2 * rows.detach())

    loss, everyones = step(torch.tensor([-1, 0]))
    loss.backward()
    assert torch.equal(everyones, torch.full((2, 2, 500), 2.0))
    assert torch.equal(table.weight.grad, torch.full((1, 500), 2.0))
    with warnings.catch_warnings(action="error"):
        by_hand = torch.compile(lambda grad: table.backward(2 * grad, [0, 1]), backend="eager")
        assert torch.equal(by_hand(torch.ones(2, 500)), torch.full((1, 500), 4.0))


def beside_jax(world):
    jax = frameworks.Jax()
    libraries.round_trips(world, jax)
    with jax.module.enable_x64():
        wide = jax.put(np.ones(2))
    with world.refused(ops.DTypeError, "jax_enable_x64"):
        ops.all_gather(wide if world.is_last else np.ones(2))
    with world.refused(ValueError, "only NumPy's may be mixed in"):
        x = jax.put(np.ones(1, "float32")) if world.is_last else torch.ones(1)
        ops.all_gather(x, out=torch.zeros(world.size, 1))
