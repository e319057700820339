"""Paddle. Its gradients have no public call, so those ways go to the kernels."""

import numpy as np
import paddle
import paddle.nn.functional as F  # noqa: F401
from paddle import Tensor
from paddle import _C_ops as kernels

paddle.set_device("cpu")


def native(array: np.ndarray) -> Tensor:
    # Paddle's NumPy spelling of bfloat16 is uint16.
    return paddle.to_tensor(array.view("u2") if array.dtype == "bfloat16" else array)


def to_numpy(tensor: Tensor) -> np.ndarray:
    array = tensor.numpy()
    return array.view("bfloat16") if tensor.dtype == paddle.bfloat16 else array


def table(height: int, values: Tensor) -> Tensor:
    """Stands for the forward table, of which a gradient kernel reads only the shape."""
    return paddle.empty([height, values.shape[1]], values.dtype)


def add_rows(height: int, ids: Tensor, values: Tensor) -> Tensor:
    return kernels.embedding_grad(ids, table(height, values), values, -1, False)


def merge(ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    # `unique(return_inverse=True)` is quadratic: 145 s for 300,000 ids.
    rows: Tensor = paddle.unique_consecutive(ids.sort())
    return rows, add_rows(len(rows), paddle.searchsorted(rows, ids), values)


def bag_numbers(offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The bag of each id, and the length of each bag."""
    counts = paddle.diff(offsets, append=paddle.to_tensor([len(ids)]))
    return paddle.arange(len(offsets)).repeat_interleave(counts), counts[:, None]


def share(out_grad: Tensor, offsets: Tensor, ids: Tensor) -> Tensor:
    bags, counts = bag_numbers(offsets, ids)
    return paddle.gather(out_grad / counts.astype(out_grad.dtype), bags)
