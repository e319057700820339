"""The shape rules on tensors without data, whose sizes may be PyTorch's symbols."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from opforge_runtime.dims import Dim, Symbol
from opforge_runtime.errors import DTypeError
from opforge_runtime.results import Spec

if TYPE_CHECKING:
    from opforge_runtime.core.driver import Driver


@dataclass(frozen=True, eq=False, repr=False)
class _Size(Symbol):
    value: Any = field(default=None, kw_only=True)

    def __index__(self) -> int:
        return int(self.value)

    def __repr__(self) -> str:
        return str(self.value)

    @staticmethod
    def apply(operation: str, a: Any, b: Any) -> "int | Dim | None":
        if operation == "span":
            return Dim()
        a, b = (size.value if isinstance(size, _Size) else size for size in (a, b))
        result: int | Dim | None = _described(_ARITHMETIC[operation](a, b))
        return result


def _same(a: Any, b: Any) -> Any:
    """Sizes that depend on data are taken to agree, which the kernel then checks."""
    from torch.fx.experimental.symbolic_shapes import guard_or_true

    if not guard_or_true(a == b):
        return None
    torch._check(a == b)
    return b if isinstance(b, int) else a


def _broadcast(a: Any, b: Any) -> Any:
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return b if guard_or_false(a == 1) else a if guard_or_false(b == 1) else _same(a, b)


_ARITHMETIC = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "reduce": lambda a, b: torch.sym_max(a - b, 0),
    "minimum": torch.sym_min,
    "same": _same,
    "broadcast": _broadcast,
}


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _described(value: Any, known: bool = False) -> Any:
    if isinstance(value, torch.Tensor):
        try:
            dtype = np.dtype(dtype_name(value.dtype))
        except TypeError:
            raise DTypeError(f"no op takes the dtype {value.dtype}") from None
        # `torch.jit.trace` gives sizes as tensors.
        sizes = [
            n if type(n) is int else int(n) if torch.is_tensor(n) else _described(n, known)
            for n in value.shape
        ]
        return Spec(sizes, dtype)
    if isinstance(value, list | tuple):
        return [_described(item, known) for item in value]
    if isinstance(value, torch.SymInt):
        return int(value) if known else _Size(value=value)
    return value


def check(driver: "Driver", arguments: Sequence[Any], known: bool = False) -> Any:
    """The Specs of the results. The value of a symbol that is an operand has no say in them."""
    described = []
    for (name, form, *_), value in zip(driver.info.parameters, arguments, strict=True):
        if isinstance(value, torch.SymInt | torch.SymFloat) and (
            form not in ("int", "shape") or name in driver.info.attributes
        ):
            value = 0 if isinstance(value, torch.SymInt) else 0.0
        elif form in ("array", "arrays", "like") or isinstance(value, list | tuple | torch.SymInt):
            value = _described(value, known) if form != "array" or torch.is_tensor(value) else value
        elif torch.is_tensor(value):
            value = value.tolist()
        described.append(value)
    return driver.infer(tuple(described))


def infer(driver: "Driver", arguments: tuple[Any, ...]) -> list[tuple[list[Any], torch.dtype]]:
    """Each result's shape and dtype."""
    try:
        specs = check(driver, arguments)
    except ValueError:
        # The rule needs a size's value, or else words its error better with it.
        specs = check(driver, arguments, known=True)
    sizes: dict[Dim | None, Any] = {}

    def size_of(size: int | Dim | None) -> Any:
        if isinstance(size, int | _Size):
            return getattr(size, "value", size)
        if size not in sizes:
            # Without a fake mode, the caller is `vmap` over an empty batch.
            context = torch.library.get_ctx()
            sizes[size] = context.new_dynamic_size() if context else 0
        return sizes[size]

    return [
        ([*map(size_of, spec.shape)], getattr(torch, spec.dtype.name))
        for spec in (specs if isinstance(specs, tuple) else [specs])
    ]
