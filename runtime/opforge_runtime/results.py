"""What ops and inference return, besides arrays."""

import operator
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any, NamedTuple, SupportsIndex

import ml_dtypes  # noqa: F401  It teaches NumPy the name "bfloat16".
import numpy as np
from numpy.typing import DTypeLike

from opforge_runtime import dims
from opforge_runtime.dims import Dim


class SparseRows(NamedTuple):
    """A table of `height` rows that is zero but for `values` at the sorted, unique `rows`."""

    rows: Any
    values: Any
    height: int

    def to_dense(self) -> Any:
        torch = sys.modules.get("torch")
        if torch and torch.is_tensor(self.values) and self.values.is_floating_point():
            # Autograd and the compiler can follow this.
            zeros = self.values.new_zeros(self.height, *self.values.shape[1:])
            return zeros.index_copy_(0, self.rows, self.values)
        if library := import_module("opforge_runtime.foreign.libraries").library_of(self.values):
            if library.tracks(self.values):
                raise TypeError("to_dense: values expects a gradient, which would be dropped")
            rows, values = library.borrow(self.rows), library.borrow(self.values)
            if values is not None:
                return library.wrap(SparseRows(rows, values, self.height).to_dense(), self.values)
        if not isinstance(self.values, np.ndarray):
            return import_module("opforge_runtime.device.families.indexed").to_dense(*self)
        dense = np.zeros((self.height, *self.values.shape[1:]), self.values.dtype)
        dense[self.rows] = self.values
        return dense


class Spec:
    """What `infer` knows of an array: its shape, its dtype, and its value if that is constant.

    A dimension is an int, a `Dim`, or None. Specs are equal when shape and dtype are.
    """

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, shape: Iterable[SupportsIndex | Dim | None], dtype: DTypeLike) -> None:
        self.shape = tuple(
            dims.public(size if size is None or isinstance(size, Dim) else operator.index(size))
            for size in shape
        )
        if any(isinstance(size, int) and size < 0 for size in self.shape):
            raise ValueError(f"Spec: the shape {self.shape} has a negative size")
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.value: Any = None

    @classmethod
    def constant(cls, value: Any, like: Any) -> "Spec":
        spec = cls(like.shape, like.dtype)
        spec.value = value
        return spec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name!r})"
