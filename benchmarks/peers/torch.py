"""PyTorch, with all threads and with one."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F  # noqa: F401
from torch import Tensor

from ..workload import Shape

THREADS = sorted({torch.get_num_threads(), 1}, reverse=True)
set_num_threads = torch.set_num_threads
aten = torch.ops.aten


def native(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.view("u1")).view(getattr(torch, array.dtype.name)).clone()


def to_numpy(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view("bfloat16")
    return tensor.numpy()


def spread(index: Tensor, shape: Shape, axis: int) -> Tensor:
    """A 1-d index as `gather` and `scatter_add_` want it."""
    column = index.view(-1, *[1] * (len(shape) - axis - 1))
    return column.expand(*shape[:axis], -1, *shape[axis + 1 :])


def shard(weight: Tensor, ids: Tensor) -> Tensor:
    inside = ids.clamp(0, len(weight) - 1)
    return torch.embedding(weight, inside).index_fill_(0, (inside != ids).nonzero()[:, 0], 0)


def add_rows(height: int, ids: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(height, values.shape[1]).index_add_(0, ids, values)


def scatter_rows(height: int, ids: Tensor, values: Tensor) -> Tensor:
    out = values.new_zeros(height, values.shape[1])
    return out.scatter_add_(0, ids.long()[:, None].expand_as(values), values)


def coalesce(height: int, ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    shape = (height, values.shape[1])
    merged = torch.sparse_coo_tensor(ids[None], values, shape, check_invariants=False).coalesce()
    return merged.indices()[0], merged.values()


def merge(add: Callable[..., Tensor], ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    rows, inverse = torch.unique(ids, return_inverse=True)
    return rows, add(len(rows), inverse, values)


def lengths(offsets: Tensor, ids: Tensor) -> Tensor:
    return offsets.diff(append=offsets.new_tensor([len(ids)]))


def share(out_grad: Tensor, offsets: Tensor, ids: Tensor) -> Tensor:
    counts = lengths(offsets, ids)
    return (out_grad / counts[:, None]).index_select(0, torch.repeat_interleave(counts))


def bag_backward(
    height: int, ids: Tensor, out_grad: Tensor, offsets: Tensor, mean: bool = False
) -> Tensor:
    """The kernel that autograd calls."""
    none, counts = ids.new_empty(0), lengths(offsets, ids)
    return aten._embedding_bag_backward.default(
        out_grad, ids, offsets, none, counts, none, height, False, int(mean), False, None
    )
