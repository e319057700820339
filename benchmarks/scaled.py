"""Each op at any size, dtype and layout: what the sweep and the growth measurement run."""

import math
from dataclasses import replace

from . import calls
from .workload import Array, Ids, Law, Workload

REAL_FLOATS = ("float16", "bfloat16", "float32", "float64")
# One dtype for each element width, and both 16-bit floats.
DTYPES = ("int8", *REAL_FLOATS, "complex128")
LOOKUPS = ("embedding", "c_embedding", "embedding_bag")
TABLE_GRADS = (*(f"{op}_grad" for op in LOOKUPS), "embedding_sparse_grad")

STRIDED, INDEXED = ("transposed", "sliced", "stepped"), ("short", "int32")
BROADCAST = ("short", "scalar", "row", "column")
# Each op's layouts besides the plain one. The comparisons share a driver, so two stand for all.
LAYOUTS = {
    **dict.fromkeys(calls.COMPARISONS, ()),
    "less_than": (*BROADCAST, *STRIDED, "mixed", "out"),
    "equal": ("scalar", "row", "mixed"),
    "equal_all": (*STRIDED, "mixed"),
    "complex": (*BROADCAST, *STRIDED, "out"),
    "complex_grad": ("short", "row", "column", "transposed", "sliced"),
    "gather": (*INDEXED, "last-axis", "transposed", "sliced", "out"),
    "gather_grad": (*INDEXED, "last-axis", "transposed", "sliced", "out"),
    "embedding": (*INDEXED, "transposed", "sliced", "out"),
    "c_embedding": INDEXED,
    "embedding_bag": (*INDEXED, "sliced", "out"),
    "embedding_grad": (*INDEXED, "transposed", "sliced", "out"),
    "c_embedding_grad": INDEXED,
    "embedding_bag_grad": (*INDEXED, "sliced", "out"),
    "embedding_sparse_grad": (*INDEXED, "sliced"),
    "diag": ("out",),
    "diag_grad": ("out",),
    "eye": ("out",),
    "flatten": ("transposed", "sliced"),
    "flatten2": ("transposed",),
    "flatten_grad": ("transposed",),
    "stack": ("short", "last-axis", *STRIDED, "mixed", "out"),
    "stack_grad": ("short", "last-axis", "transposed", "sliced"),
}


def dtypes(op: str) -> tuple[str, ...]:
    if op.startswith("complex"):
        return ("float32", "float64")
    return REAL_FLOATS if "bag" in op else DTYPES


def matrix(size: int, columns: int = 0) -> tuple[int, int]:
    columns = columns or math.isqrt(size) | 1
    return max(size // columns, 1), columns


def contiguous(op: str, size: int, dtype: str, layout: str, law: Law) -> Workload:
    """Settles the shapes, which is all that some layouts need."""
    short = 3 if layout == "short" else 0
    rows, columns = shape = matrix(size, short)
    height, width = table = matrix(size, short or min(columns, 64))
    second = {"short": (3,), "row": (columns,), "column": (rows, 1)}.get(layout, shape)
    bag = min(height, 8)
    ids = Ids((height // bag, bag) if "bag" in op else (height,), max(height, 2), law)
    last = layout == "last-axis"
    match op:
        case "equal_all":
            return calls.compare(op, shape, dtype)
        case _ if op in calls.COMPARISONS:
            return calls.compare(op, shape, dtype, second)
        case "complex":
            return calls.complex_of(shape, dtype, second)
        case "complex_grad":
            return calls.complex_grad(shape, dtype, second)
        case "gather" | "gather_grad":
            build = calls.gather if op == "gather" else calls.gather_grad
            return (
                build(shape, dtype, 1, columns, law)
                if last
                else build(table, dtype, 0, height, law)
            )
        case _ if op in LOOKUPS:
            return calls.lookup(op, ids, width, dtype)
        case _ if op in TABLE_GRADS:
            return calls.table_grad(op, ids, width, dtype)
        case "diag":
            return Workload(op, x=Array((columns,), dtype))
        case "diag_grad":
            return calls.diag_grad((columns, columns), dtype)
        case "eye":
            return Workload(op, num_rows=columns, dtype=dtype)
        case "flatten_grad":
            return Workload(op, out_grad=Array(shape, dtype), shape=(rows * columns,))
        case "flatten2":
            return Workload(op, x=Array(shape, dtype), axis=0)
        case "stack" | "stack_grad":
            part, axis = matrix(max(size // 4, 3), short), 2 if last else 1 if short else 0
            if op == "stack":
                return calls.stack(4, part, dtype, axis)
            return calls.stack_grad((*part[:axis], 4, *part[axis:]), dtype, axis)
    return Workload(op, x=Array(shape, dtype))


def scaled(op: str, size: int, dtype: str, layout: str = "", law: Law = "uniform") -> Workload:
    """A call whose largest array has about `size` elements. The sweep supplies `out=`."""
    workload = contiguous(op, size, dtype, layout, law)
    args, other = workload.args, "float64" if dtype == "float32" else "float32"
    data = [name for name in args if isinstance(args[name], Array)]
    if layout in STRIDED:
        return workload.replace(**{data[0]: replace(args[data[0]], layout=layout)})
    if layout == "scalar":
        return workload.replace(**{data[-1]: 1 if dtype == "int8" else 0.5})
    if layout == "mixed":
        field = "last_dtype" if op == "stack" else "dtype"
        return workload.replace(**{data[-1]: replace(args[data[-1]], **{field: other})})
    if layout == "int32":
        name = "index" if "index" in args else "ids"
        return workload.replace(**{name: replace(args[name], dtype="int32")})
    return workload
