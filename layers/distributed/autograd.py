"""A sharded lookup in PyTorch's graph."""

import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from opforge_runtime import SparseRows
from opforge_runtime.pytorch.gradients import merged_gradient

if TYPE_CHECKING:
    from .embedding import ShardedEmbedding


def is_taken_for_a_replica(weight: torch.Tensor, group: Any) -> bool:
    """Whether the model that is running averages its gradient with another shard's in `group`."""
    model: Any = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    if model is None or not isinstance(group, torch.distributed.ProcessGroup):
        return False
    ours, theirs = map(torch.distributed.get_process_group_ranks, (group, model.process_group))
    return len({*ours} & {*theirs}) > 1 and any(x is weight for x in model._module_parameters)


class Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, table: "ShardedEmbedding", ids: Any) -> Any:
        ctx.table, ctx.weight = table, weakref.ref(weight)
        result, ctx.ids = table._look_up(ids, tracked=True)
        return result

    @staticmethod
    def backward(ctx: Any, out_grad: torch.Tensor) -> Any:
        return _Gradient.apply(out_grad, ctx), None, None


class _Gradient(torch.autograd.Function):  # type: ignore[misc]
    """`once_differentiable` would cut the graph, and `autograd.grad` then drops the term."""

    @staticmethod
    def forward(ctx: Any, out_grad: torch.Tensor, lookup: Any) -> Any:
        # A sparse layer may have used the result as its table, and `sgn`'s zeros have no memory.
        dense = out_grad.clone() if out_grad._is_zerotensor() else out_grad.to_dense()
        grad = lookup.table.backward(dense, lookup.ids)
        return merged_gradient(lookup.weight, *grad) if isinstance(grad, SparseRows) else grad

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> NoReturn:
        raise NotImplementedError("ShardedEmbedding has no second derivative")
