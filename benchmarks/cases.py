"""The cases of the race. Names are the same for every seed; sizes move by up to a tenth."""

from collections.abc import Callable

import numpy as np

from .calls import (
    COMPARISONS,
    compare,
    complex_grad,
    complex_of,
    diag_grad,
    gather,
    gather_grad,
    lookup,
    stack,
    stack_grad,
    table_grad,
)
from .workload import Array, Ids, Offsets, Workload

SEED = 1
K, M = 10**3, 10**6
F16, BF16, F32, F64 = "float16", "bfloat16", "float32", "float64"
Odd = Callable[[float], int]
Cases = dict[str, Workload]


def small(odd: Odd) -> Cases:
    rows, columns = odd(21), odd(31)
    ids, bags = Ids((odd(31),), odd(91)), Ids((odd(11), 5), odd(91))
    cube = Array((5, rows, 7), F32)
    operands = [
        ((odd(K),), F32, None),
        ((odd(100),), "int64", None),
        ((odd(300),), F64, 0.5),
        ((rows, columns), F32, (columns,)),
        ((odd(500),), "int32", None),
        ((odd(15),), "uint8", None),
    ]
    workloads = [
        *(compare(op, *operand) for op, operand in zip(COMPARISONS, operands, strict=True)),
        compare("equal_all", (odd(K),), F32),
        complex_of((odd(500),), F32),
        complex_grad((odd(500),), F32),
        gather((rows, columns), F32, 0, odd(15)),
        gather_grad((rows, columns), F32, 0, odd(15)),
        lookup("embedding", ids, 16, F32),
        lookup("c_embedding", ids, 16, F32),
        lookup("embedding_bag", bags, 16, F32),
        table_grad("embedding_grad", ids, 16, F32),
        table_grad("embedding_sparse_grad", ids, 16, F32),
        table_grad("c_embedding_grad", ids, 16, F32),
        table_grad("embedding_bag_grad", bags, 16, F32),
        Workload("diag", x=Array((rows,), F64)),
        diag_grad((rows, rows), F32),
        Workload("eye", num_rows=rows, dtype=F32),
        stack(4, (odd(200),), F32, 0),
        stack_grad((4, odd(200)), F32, 0),
        Workload("flatten", x=cube),
        Workload("flatten2", x=cube, axis=1),
        Workload("flatten_grad", out_grad=Array((5, rows * 7), F32), shape=cube.shape),
    ]
    return {workload.op: workload for workload in workloads}


def comparisons(odd: Odd) -> Cases:
    side, other, long = odd(3500), odd(3500), odd(600 * K)
    square = (side, other)
    return {
        "int8-cache": compare("less_than", (odd(300 * K),), "int8"),
        "int8-memory": compare("equal", (odd(40 * M),), "int8"),
        "int16-cache": compare("greater_equal", (odd(M),), "int16"),
        "float16-cache": compare("less_equal", (odd(200 * K),), F16),
        "bfloat16-memory": compare("greater_than", (odd(20 * M),), BF16),
        "float32-cache": compare("less_than", (odd(60 * K),), F32),
        "float32-memory": compare("less_than", (odd(14 * M),), F32),
        "int64-memory": compare("not_equal", (odd(7 * M),), "int64"),
        "float64-cache": compare("greater_than", (odd(400 * K),), F64),
        "complex64-cache": compare("equal", (odd(200 * K),), "complex64"),
        "complex128-memory": compare("not_equal", (odd(3 * M),), "complex128"),
        "scalar": compare("greater_than", (odd(2 * M),), F32, 0.5),
        "row": compare("less_equal", square, F32, (other,)),
        "short-inner-axis": compare("less_than", (long, 3), F32, (3,)),
        "outer": compare("equal", (odd(2 * K), 1), "int32", (1, odd(2 * K))),
        "transposed": compare("less_than", square, F32, Array(square, F32, "transposed")),
        "mixed-dtypes": compare("less_than", (long,), F32, Array((long,), F64)),
        "equal_all-cache": compare("equal_all", (odd(200 * K),), "int32"),
        "equal_all-memory": compare("equal_all", (odd(14 * M),), F32),
    }


def lookups(odd: Odd) -> Cases:
    rows, bag = "embedding", "embedding_bag"
    ragged, weighted = Ids((odd(200 * K),), odd(300 * K), "zipf"), Ids((odd(K), 21), odd(20 * K))
    return {
        "embedding-32B": lookup(rows, Ids((odd(M),), odd(2 * M)), 8, F32),
        "embedding-64B-zipf": lookup(rows, Ids((odd(50 * K),), odd(100 * K), "zipf"), 16, F32),
        "embedding-128B": lookup(rows, Ids((odd(300 * K),), odd(M), dtype="int32"), 64, F16),
        "embedding-400B-cache": lookup(rows, Ids((odd(2 * K),), odd(5 * K)), 100, F32),
        "embedding-3KB-zipf": lookup(rows, Ids((31, odd(512)), odd(30 * K), "zipf"), 768, F32),
        "embedding-8KB": lookup(rows, Ids((odd(2 * K),), odd(12 * K)), 4096, BF16),
        "embedding-padded-zipf": lookup(
            rows, Ids((odd(20 * K),), odd(50 * K), "zipf"), 128, F32, padding_idx=0
        ),
        "c_embedding": lookup("c_embedding", Ids((odd(16 * K),), odd(60 * K)), 256, F32),
        "gather-flat": gather((odd(8 * M),), "int64", 0, odd(M)),
        "gather-first-axis-zipf": gather((odd(20 * K), odd(75)), F64, 0, odd(10 * K), "zipf"),
        "gather-middle-axis": gather((odd(63), odd(K), odd(47)), "int16", 1, odd(700)),
        "gather-last-axis": gather((odd(3 * K), odd(4 * K)), F32, 1, odd(3 * K)),
        "gather-last-axis-cache": gather((odd(500), odd(K)), "uint8", 1, odd(500)),
        "bag-float32": lookup(bag, Ids((odd(8 * K), 31), odd(400 * K)), 64, F32),
        "bag-float16-zipf": lookup(bag, Ids((odd(4 * K), 31), odd(200 * K), "zipf"), 128, F16),
        "bag-ragged-mean-zipf": lookup(
            bag, ragged, 32, F32, offsets=Offsets(odd(10 * K), ragged.shape[0]), mode="mean"
        ),
        "bag-weighted-cache": lookup(
            bag, weighted, 48, F32, per_sample_weights=Array(weighted.shape, F32)
        ),
    }


def gradients(odd: Odd) -> Cases:
    dense, sparse, bag = "embedding_grad", "embedding_sparse_grad", "embedding_bag_grad"
    ragged = Ids((odd(100 * K),), odd(100 * K), "zipf")
    return {
        "dense-narrow": table_grad(dense, Ids((odd(500 * K),), odd(M)), 16, F32),
        "dense-narrow-zipf": table_grad(dense, Ids((odd(500 * K),), odd(200 * K), "zipf"), 8, F32),
        "dense-cache": table_grad(dense, Ids((odd(4 * K),), odd(2 * K), dtype="int32"), 64, F32),
        "dense-wide-zipf": table_grad(dense, Ids((odd(8 * K),), odd(20 * K), "zipf"), 768, F32),
        "dense-wide-bfloat16": table_grad(dense, Ids((odd(2 * K),), odd(5 * K)), 4096, BF16),
        "dense-float64": table_grad(dense, Ids((odd(30 * K),), odd(10 * K)), 50, F64),
        "c_embedding": table_grad("c_embedding_grad", Ids((odd(16 * K),), odd(40 * K)), 256, F32),
        "gather-flat": gather_grad((odd(100 * K),), F64, 0, odd(M)),
        "gather-last-axis": gather_grad((odd(K), odd(2 * K)), F32, 1, odd(1500)),
        "sparse-narrow": table_grad(sparse, Ids((odd(300 * K),), odd(4 * M)), 16, F32),
        "sparse-float16-zipf": table_grad(sparse, Ids((odd(100 * K),), odd(M), "zipf"), 64, F16),
        "sparse-wide-zipf": table_grad(sparse, Ids((odd(8 * K),), odd(50 * K), "zipf"), 768, F32),
        "bag": table_grad(bag, Ids((odd(4 * K), 31), odd(250 * K)), 64, F32),
        "bag-ragged-mean-zipf": table_grad(
            bag, ragged, 32, F32, offsets=Offsets(odd(5 * K), ragged.shape[0]), mode="mean"
        ),
    }


def layouts(odd: Odd) -> Cases:
    return {
        "stack-first-axis": stack(8, (odd(1500), odd(1200)), F32, 0),
        "stack-first-axis-cache": stack(5, (odd(50 * K),), BF16, 0),
        "stack-last-axis-uint8": stack(3, (odd(1080), odd(1920)), "uint8", -1),
        "stack-last-axis": stack(4, (odd(3 * M),), F32, -1),
        "stack-thousands": stack(odd(2 * K), (odd(100),), F64, 0),
        "stack_grad-middle-axis": stack_grad((odd(4 * K), 4, odd(127)), F32, 1),
        "flatten-transposed": Workload(
            "flatten", x=Array((odd(3500), odd(3500)), F32, "transposed")
        ),
        "flatten-transposed-cache": Workload(
            "flatten", x=Array((15, odd(200), odd(130)), F16, "transposed")
        ),
        "complex-cache": complex_of((odd(100 * K),), F32),
        "complex-memory": complex_of((odd(4 * M),), F64),
        "complex_grad": complex_grad((odd(M),), F32),
        "diag-build": Workload("diag", x=Array((odd(4 * K),), F32)),
        "diag-extract": Workload("diag", x=Array((odd(3 * K), odd(3 * K)), F64)),
        "eye-cache": Workload("eye", num_rows=odd(500), dtype=F64),
        "eye-memory": Workload("eye", num_rows=odd(4 * K), dtype=F32),
    }


# Each group's cases, and its target: the geometric mean of the ratios to the fastest peer.
GROUPS: dict[str, tuple[Callable[[Odd], Cases], float]] = {
    "small": (small, 2),
    "compare": (comparisons, 2),
    "lookup": (lookups, 2),
    "gradients": (gradients, 3),
    "layout": (layouts, 2),
}


def draw_cases(seed: int) -> Cases:
    """Every case, by the name `group/case`."""
    rng = np.random.default_rng(seed)

    def odd(size: float) -> int:
        return int(size * rng.uniform(0.9, 1.1)) | 1

    return {
        f"{group}/{name}": workload
        for group, (cases, _) in GROUPS.items()
        for name, workload in cases(odd).items()
    }
