"""Describes a call without allocating it, and builds its arguments from a seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

Law = Literal["uniform", "zipf", "equal"]
Shape = tuple[int, ...]

# Each layout: the shape to allocate, and a way to view it that every library understands.
LAYOUTS: dict[str, tuple[Callable[[Shape], Shape], Callable[[Any], Any]]] = {
    "": (lambda s: s, lambda a: a),
    "transposed": (lambda s: (*s[:-2], s[-1], s[-2]), lambda a: a.mT),
    "sliced": (lambda s: (*s[:-1], s[-1] + 8), lambda a: a[..., 3:-5]),
    "stepped": (lambda s: (*s[:-1], s[-1] * 2), lambda a: a[..., ::2]),
}
# Values repeat with this prime period: quick to draw, too long for a branch predictor to learn.
PERIOD = 131_071


def label(dtype: str, shape: Shape, note: str) -> str:
    return f"{dtype}[{'x'.join(map(str, shape))}] {note}".strip()


@dataclass(frozen=True)
class Array:
    """Random values, or ones. With `count`, a list of arrays, the last perhaps of `last_dtype`."""

    shape: Shape
    dtype: str
    layout: str = ""
    ones: bool = False
    count: int = 0
    last_dtype: str = ""

    def __str__(self) -> str:
        many = f"{self.count} of " if self.count else ""
        return many + label(self.dtype, self.shape, self.layout)

    def draw(self, rng: np.random.Generator) -> Any:
        """The contiguous storage, which `view` turns into the argument."""
        if self.count:
            dtypes = [self.dtype] * (self.count - 1) + [self.last_dtype or self.dtype]
            return [self._storage(rng, np.dtype(dtype)) for dtype in dtypes]
        return self._storage(rng, np.dtype(self.dtype))

    def view(self, storage: Any) -> Any:
        view = LAYOUTS[self.layout][1]
        return [view(part) for part in storage] if self.count else view(storage)

    def _storage(self, rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
        shape = LAYOUTS[self.layout][0](self.shape)
        if self.ones:
            return np.ones(shape, dtype)
        # Few distinct values give comparisons their ties, and are exact in every dtype.
        real, imag = rng.integers(-32, 33, (2, min(math.prod(shape), PERIOD)))
        by_kind = {"b": real > 0, "i": real, "u": real + 32, "c": (real + 1j * imag) / 16}
        period = by_kind.get(dtype.kind, real / 16).astype(dtype)
        storage = np.empty(shape, dtype)
        for start in range(0, storage.size, PERIOD):
            storage.reshape(-1)[start : start + PERIOD] = period[: storage.size - start]
        return storage


@dataclass(frozen=True)
class Ids:
    """Indices into `height` rows."""

    shape: Shape
    height: int
    law: Law = "uniform"
    dtype: str = "int64"

    def __str__(self) -> str:
        return label(self.dtype, self.shape, self.law)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.law == "equal":
            return np.full(self.shape, self.height // 2, self.dtype)
        if self.law == "uniform":
            return rng.integers(0, self.height, self.shape).astype(self.dtype)
        mass = np.cumsum(np.arange(1, self.height + 1) ** -1.1)
        ranks = np.searchsorted(mass, rng.random(self.shape) * mass[-1])
        # Id 0 is the commonest, as a padding id is; the other popular rows are scattered.
        return np.append(0, 1 + rng.permutation(self.height - 1))[ranks].astype(self.dtype)


@dataclass(frozen=True)
class Offsets:
    """The starts of `bags` non-empty bags of random lengths in `total` ids."""

    bags: int
    total: int

    def __str__(self) -> str:
        return f"{self.bags} ragged bags"

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        cuts = rng.choice(self.total - 1, self.bags - 1, replace=False) + 1
        return np.concatenate([[0], np.sort(cuts)])


class Workload:
    """An op and its arguments, named and ordered as in the op's signature."""

    def __init__(self, op: str, **args: Any) -> None:
        self.op, self.args = op, args

    def __str__(self) -> str:
        shown = (
            str(arg) if name in self.arrays else f"{name}={arg}" for name, arg in self.args.items()
        )
        return f"{self.op}({', '.join(shown)})"

    def replace(self, **args: Any) -> "Workload":
        return Workload(self.op, **self.args | args)

    @property
    def arrays(self) -> list[str]:
        return [name for name, arg in self.args.items() if isinstance(arg, Array | Ids | Offsets)]

    @property
    def only_views(self) -> bool:
        return self.op.startswith("flatten") and not self.args[self.arrays[0]].layout

    @property
    def sums(self) -> bool:
        return any(word in self.op for word in ("_grad", "_bag")) and not self.op.startswith(
            ("stack", "flatten", "diag")
        )

    def draw(self, seed: int) -> dict[str, Any]:
        """The arguments, with each array still as its contiguous storage."""
        rng = np.random.default_rng(seed)
        return self.args | {name: self.args[name].draw(rng) for name in self.arrays}

    def view(self, drawn: dict[str, Any]) -> dict[str, Any]:
        """Gives drawn arrays, of any library, their layouts."""
        arrays = {name: arg for name, arg in self.args.items() if isinstance(arg, Array)}
        return drawn | {name: arg.view(drawn[name]) for name, arg in arrays.items()}

    def values(self, seed: int = 0) -> dict[str, Any]:
        return self.view(self.draw(seed))

    def bytes_moved(self, values: dict[str, Any], result: Any) -> int:
        """The least traffic: the result written once, and each input that it needs read once."""
        if self.only_views:
            return 0
        read = {name: nbytes(values[name]) for name in self.arrays if name != "out"}
        first, written = self.arrays[0] if self.arrays else "", nbytes(result)
        if self.op in ("gather", "embedding", "c_embedding", "embedding_bag"):
            table, ids = ("x", "index") if self.op == "gather" else ("weight", "ids")
            height, start = values[table].shape[values.get("axis", 0)], values.get("start_index", 0)
            rows = np.count_nonzero(np.bincount(values[ids].ravel())[start : start + height])
            read[table] = read[table] * int(rows) // height
        elif self.op == "c_embedding_grad":
            read[first] = read[first] * values["num_rows"] // self.args["ids"].height
        elif self.op == "complex_grad":
            read = {first: read[first]}
        elif self.op.startswith("diag"):
            read[first] = min(read[first], written)
        return sum(read.values()) + written


def parts(result: Any) -> list[Any]:
    """The arrays in an argument or a result."""
    if type(result).__name__ == "SparseRows":
        return [result.rows, result.values]
    return list(result) if isinstance(result, tuple | list) else [result]


def nbytes(result: Any) -> int:
    return sum(np.asarray(part).nbytes for part in parts(result))
