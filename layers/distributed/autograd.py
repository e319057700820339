"""A sharded lookup in PyTorch's graph."""

from typing import TYPE_CHECKING, Any

import torch

from opforge_runtime import SparseRows

if TYPE_CHECKING:
    from .embedding import ShardedEmbedding


class Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, table: "ShardedEmbedding", ids: Any) -> Any:
        ctx.table, ctx.shape = table, weight.shape
        result, ctx.ids = table._look_up(ids, tracked=True)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, out_grad: torch.Tensor) -> Any:
        grad = ctx.table.backward(out_grad, ctx.ids)
        if isinstance(grad, SparseRows):
            grad = torch.sparse_coo_tensor(
                grad.rows[None], grad.values, ctx.shape, is_coalesced=True, check_invariants=False
            )
        return grad, None, None
