"""Shorthand for the workloads whose arguments must agree with each other."""

from typing import Any

from .workload import Array, Ids, Law, Shape, Workload

# Each comparison's operator, and its names in NumPy and PyTorch.
COMPARISONS = {
    "less_than": ("<", "less", "lt"),
    "less_equal": ("<=", "less_equal", "le"),
    "greater_than": (">", "greater", "gt"),
    "greater_equal": (">=", "greater_equal", "ge"),
    "equal": ("==", "equal", "eq"),
    "not_equal": ("!=", "not_equal", "ne"),
}


def compare(op: str, shape: Shape, dtype: str, y: Any = None) -> Workload:
    """`y` is an array, a scalar or a shape; by default it is like x."""
    x = Array(shape, dtype, ones=op == "equal_all")
    return Workload(op, x=x, y=Array(y, dtype) if isinstance(y, tuple) else x if y is None else y)


def complex_of(shape: Shape, dtype: str, imag: Shape | None = None) -> Workload:
    return Workload("complex", real=Array(shape, dtype), imag=Array(imag or shape, dtype))


def complex_grad(shape: Shape, dtype: str, imag: Shape | None = None) -> Workload:
    out_grad = Array(shape, {"float32": "complex64", "float64": "complex128"}[dtype])
    return Workload("complex_grad", out_grad=out_grad, **complex_of(shape, dtype, imag).args)


def gather(shape: Shape, dtype: str, axis: int, count: int, law: Law = "uniform") -> Workload:
    index = Ids((count,), shape[axis], law)
    return Workload("gather", x=Array(shape, dtype), index=index, axis=axis)


def gather_grad(shape: Shape, dtype: str, axis: int, count: int, law: Law = "uniform") -> Workload:
    out_grad = Array((*shape[:axis], count, *shape[axis + 1 :]), dtype)
    index = Ids((count,), shape[axis], law)
    return Workload("gather_grad", out_grad=out_grad, index=index, shape=shape, axis=axis)


def lookup(op: str, ids: Ids, width: int, dtype: str, **options: Any) -> Workload:
    """`embedding`, `embedding_bag`, or `c_embedding` on the middle half of the table."""
    height = ids.height
    if op == "c_embedding":
        height, options = height // 2, {"start_index": height // 4}
    return Workload(op, ids=ids, weight=Array((height, width), dtype), **options)


def table_grad(op: str, ids: Ids, width: int, dtype: str, **options: Any) -> Workload:
    """The gradient of a `lookup`, dense or sparse."""
    rows = options["offsets"].bags if "offsets" in options else ids.shape[0]
    table = {"num_embeddings": ids.height}
    if op == "c_embedding_grad":
        table = {"num_rows": ids.height // 2, "start_index": ids.height // 4}
    return Workload(op, out_grad=Array((rows, width), dtype), ids=ids, **table, **options)


def stack(count: int, shape: Shape, dtype: str, axis: int) -> Workload:
    return Workload("stack", xs=Array(shape, dtype, count=count), axis=axis)


def stack_grad(shape: Shape, dtype: str, axis: int) -> Workload:
    return Workload("stack_grad", out_grad=Array(shape, dtype), axis=axis)


def diag_grad(shape: Shape, dtype: str) -> Workload:
    out_grad = Array(shape * 2 if len(shape) == 1 else (min(shape),), dtype)
    return Workload("diag_grad", out_grad=out_grad, shape=shape)
