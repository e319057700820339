"""A caller's arguments as a schema wants them. `torch.compile` traces these functions."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opforge_runtime.foreign.libraries import library_of
from opforge_runtime.pytorch.shapes import dtype_name

NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)
ARRAY_FORMS = ("array", "arrays", "like")


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors += [item for item in value if isinstance(item, torch.Tensor)]
    return tensors


def is_native(form: str, value: Any) -> bool:
    """Whether a schema takes `value` as it is, and judges it as the op would."""
    if form == "arrays":
        return isinstance(value, (list, tuple)) and all(map(torch.is_tensor, value))
    if value is None or form in ARRAY_FORMS:
        return value is None or isinstance(value, torch.Tensor)
    return type(value).__name__ == form or form == "choice"


def wrap(array: Any, device: torch.device | None = None) -> torch.Tensor:
    """A contiguous ndarray that nothing else refers to, as a tensor."""
    library = library_of(torch.empty(0))
    assert library is not None
    return library.wrap(np.asarray(array)).to(device or "cpu")


def _tensor(value: Any, device: torch.device | None) -> torch.Tensor:
    """A copy of an ndarray, since autograd could not tell if that were written later."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.asarray(value)
    if not array.size and isinstance(value, (list, tuple)):
        array = array.astype(np.int64)
    if torch.compiler.is_compiling():
        return torch.as_tensor(array, device=device).clone()
    return wrap(np.array(array, array.dtype.newbyteorder("="), order="C"), device)


def for_schema(form: str, value: Any, device: torch.device | None) -> Any:
    if value is None:
        return None
    if form == "array":
        return _tensor(value, device)
    if form == "like":
        return value.detach() if isinstance(value, torch.Tensor) else None
    if form == "arrays":
        return [_tensor(item, device) for item in value]
    if form == "dtype" and not isinstance(value, str):
        return dtype_name(value) if isinstance(value, torch.dtype) else np.dtype(value).name
    if form == "shape":
        many = isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0
        return [for_schema("int", size, device) for size in (value if many else [value])]
    if type(value) in NUMBERS or isinstance(value, str):
        return value
    return operator.index(value) if form == "int" else value.item()
