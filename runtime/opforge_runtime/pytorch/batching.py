"""`torch.vmap` over an op: one call if it can be, or else a loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C._functorch import _unwrap_batched
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.vmap import _add_batch_dim

from opforge_runtime.pytorch.arguments import tensors_in
from opforge_runtime.registry import OpInfo
from opforge_runtime.transforms.batches import fold

_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)


class Batching:
    """An op's kernel for batched tensors.

    `torch.library.register_vmap` would walk every argument as a tree, which slows a small call.
    """

    def __init__(
        self,
        info: OpInfo,
        op: Any,
        infer: Callable[[Any], Any],
        fake: Callable[..., Any],
        defaults: list[Any],
    ) -> None:
        self.info, self.op, self.infer, self.fake = info, op, infer, fake
        self.defaults = defaults

    def __call__(self, *args: Any) -> Any:
        transform: Any = retrieve_current_functorch_interpreter()
        level, size = transform.level(), transform.batch_size()
        values, axes = zip(*[_unwrapped(value, level) for value in args], strict=True)
        with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
            if all(axis is None for axis in axes):
                return self.op(*args)
            folded = self._at_once(args, values, axes, size)
            results, axis = folded or (_loop(self.op, self.fake, size, axes, *values), 0)
        if isinstance(results, torch.Tensor):
            return _add_batch_dim(results, axis, level)
        return type(results)([_add_batch_dim(x, axis, level) for x in results])

    def _at_once(self, examples: Any, args: Any, axes: Any, size: int) -> tuple[Any, int] | None:
        """The results and their batch axis, if one call can make them."""
        batched = {slot for slot, axis in enumerate(axes) if isinstance(axis, int)}
        if not batched or "sparse" in self.info.options:
            return None
        shapes = [shape for shape, _ in self.infer(examples)]
        values = [x.movedim(axes[k], 0) if k in batched else x for k, x in enumerate(args)]
        values += self.defaults[len(args) :]
        if (folded := fold(self.info, values, batched, size, torch.broadcast_to)) is None:
            return None

        def unfolded(result: torch.Tensor, shape: list[Any]) -> torch.Tensor:
            fits = result.ndim == len(shape) + 1
            return result if fits else result.reshape(folded.shape(shape, size))

        results = self.op(*folded.values)
        if isinstance(results, torch.Tensor):
            return unfolded(results, *shapes), folded.axis
        return tuple(map(unfolded, results, shapes)), folded.axis


def _unwrapped(value: Any, level: int) -> tuple[Any, Any]:
    """A whole batch and its axis, which for a list with any batch is a list."""
    if isinstance(value, torch.Tensor):
        batch, axis = _unwrap_batched(value, level)
        return batch, axis
    if not (value and isinstance(value, list)):
        return value, None
    items, axes = map(list, zip(*[_unwrapped(item, level) for item in value], strict=True))
    return items, None if all(axis is None for axis in axes) else axes


def _loop(op: Any, fake: Callable[..., Any], size: int, axes: Any, *args: Any) -> Any:
    """PyTorch's own loop warns, and takes no lists."""
    if size:
        results = [op(*_example(args, axes, k)) for k in range(size)]
    else:
        results = [fake(*_example(args, axes, None))]

    def joined(parts: Any) -> torch.Tensor:
        if not size:
            empty = parts[0].new_empty(0, *parts[0].shape)
            if not (empty.is_floating_point() or empty.is_complex()):
                return empty
            # This keeps it in autograd's graph.
            return sum((x.sum().real.to(empty.dtype) for x in tensors_in(args)), empty)
        if other := [tuple(x.shape) for x in parts if x.shape != parts[0].shape]:
            raise ValueError(
                f"{op}: vmap needs one shape for the whole batch, but the examples give "
                f"{tuple(parts[0].shape)} and {other[0]}"
            )
        dtype = parts[0].dtype
        if dtype in (torch.float16, torch.bfloat16) and torch._C._is_any_autocast_enabled():
            # Autocast stacks only its own 16-bit dtype, and cannot be turned off inside `vmap`.
            return torch.stack([x.float() for x in parts]).to(dtype)
        return torch.stack(parts)

    if isinstance(results[0], torch.Tensor):
        return joined(results)
    return type(results[0])(map(joined, zip(*results, strict=True)))


def _example(value: Any, axis: Any, k: int | None) -> Any:
    """Example `k` of the batch; for None, a stand-in with an example's shape."""
    if isinstance(axis, list | tuple):
        return [_example(*each, k) for each in zip(value, axis, strict=True)]
    if axis is None:
        return value
    return value.new_empty(value.movedim(axis, 0).shape[1:]) if k is None else value.select(axis, k)
