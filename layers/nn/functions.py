"""The layers' autograd functions, for what the ops' own gradients lack."""

import weakref
from typing import Any

import torch

import opforge as ops
from opforge_runtime.pytorch.gradients import merged_gradient


def _bag_of_each(ids: torch.Tensor, offsets: torch.Tensor | None) -> torch.Tensor:
    if offsets is None:
        return torch.arange(len(ids), device=ids.device)[:, None].expand(ids.shape)
    positions = torch.arange(len(ids), device=ids.device)
    return torch.searchsorted(offsets.long().contiguous(), positions, right=True) - 1


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, ids: torch.Tensor, weight: torch.Tensor, padding_idx: int | None, sparse: bool
    ) -> Any:
        ctx.save_for_backward(ids)
        ctx.height, ctx.padding_idx, ctx.sparse = len(weight), padding_idx, sparse
        ctx.table = weakref.ref(weight) if sparse else None
        return ops.embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        (ids,) = ctx.saved_tensors
        arguments = grad, ids, ctx.height, ctx.padding_idx
        if ctx.sparse:
            merged = ops.embedding_sparse_grad(*arguments)
            return None, merged_gradient(ctx.table, *merged), None, None
        return None, ops.embedding_grad(*arguments), None, None


class BagSums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        ids: torch.Tensor,
        weight: torch.Tensor,
        offsets: torch.Tensor | None,
        factors: torch.Tensor | None,
        mode: Any,
        padding_idx: int | None,
        sparse: bool,
    ) -> Any:
        ctx.save_for_backward(ids, offsets, factors, weight if ctx.needs_input_grad[3] else None)
        ctx.height, ctx.mode, ctx.padding_idx, ctx.sparse = len(weight), mode, padding_idx, sparse
        ctx.table = weakref.ref(weight) if sparse else None
        return ops.embedding_bag(
            ids, weight, offsets, mode=mode, per_sample_weights=factors, padding_idx=padding_idx
        )

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        ids, offsets, factors, weight = ctx.saved_tensors
        to_weight = to_factors = None
        if ctx.needs_input_grad[1]:
            to_weight = BagSums._to_weight(ctx, grad, ids, offsets, factors)
        if ctx.needs_input_grad[3]:
            rows: Any = ops.embedding(ids, weight, ctx.padding_idx)
            spread: Any = ops.embedding(_bag_of_each(ids, offsets), grad)
            wide = torch.promote_types(grad.dtype, torch.float32)
            # Autocast would take `vecdot` back to 16 bits.
            to_factors = (rows.conj().to(wide) * spread).sum(-1).to(grad.dtype)
            if ctx.padding_idx is not None:
                to_factors = to_factors.masked_fill(ids.long() == ctx.padding_idx % ctx.height, 0)
        return None, to_weight, None, to_factors, None, None, None

    @staticmethod
    def _to_weight(ctx: Any, grad: Any, ids: Any, offsets: Any, factors: Any) -> Any:
        options = {"mode": ctx.mode, "per_sample_weights": factors}
        if not ctx.sparse:
            return ops.embedding_bag_grad(
                grad, ids, ctx.height, offsets, padding_idx=ctx.padding_idx, **options
            )
        # The dense gradient of a table of just the rows that occur, and one for padding.
        nothing = grad.new_empty(*ids.shape, 0)
        rows = ops.embedding_sparse_grad(nothing, ids, ctx.height, ctx.padding_idx).rows
        places, count = rows.new_empty(ctx.height), len(rows)
        places[rows] = torch.arange(count, device=rows.device)
        if ctx.padding_idx is not None:
            places[ctx.padding_idx] = count
        ranks = ops.gather(places, ids)
        values = ops.embedding_bag_grad(grad, ranks, count + 1, offsets, padding_idx=-1, **options)
        return merged_gradient(ctx.table, rows, values[:-1], ctx.height)
