"""The layers. They inherit all but `forward` from PyTorch's own."""

import functools
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import functional

import opforge as ops
from opforge_runtime.pytorch.tracing import is_tracing

from .functions import BagSums, Lookup


def _refuse_unsupported(layer: Any, mode: str = "sum") -> None:
    if layer.max_norm is not None:
        option = "max_norm"
    elif layer.scale_grad_by_freq:
        option = "scale_grad_by_freq"
    elif mode not in ("sum", "mean"):
        option = "mode"
    else:
        return
    name, value = type(layer).__name__, getattr(layer, option)
    raise NotImplementedError(f"opforge.nn.{name} does not support {option}={value!r}")


def _leaves_to_pytorch(layer: Any, input: Any, weight: Any) -> bool:
    """An exported or traced graph would lose our backward pass, and transforms need rules.

    A subclass of weight, such as a quantised one, knows only PyTorch's own functions, and the ops
    take no floats of one byte.
    """
    if type(weight) not in (torch.nn.Parameter, torch.Tensor):
        return True
    if weight.dtype.itemsize == 1 and weight.dtype.is_floating_point:
        return True
    if not isinstance(input, torch.Tensor) or input.is_nested:
        return True
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if torch.compiler.is_compiling():
        return bool(layer.sparse or torch.compiler.is_exporting())
    return type(input) is not torch.Tensor or input.is_meta or is_tracing()


class Embedding(torch.nn.Embedding):
    """As in PyTorch, the padding row is read as it is stored, and gets no gradient."""

    @functools.wraps(torch.nn.Embedding.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _refuse_unsupported(self)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Each reading runs a parametrisation.
        weight = self.weight
        # TorchScript skips this branch, and has no `super`.
        if not torch.jit.is_scripting():
            _refuse_unsupported(self)
            if not _leaves_to_pytorch(self, input, weight):
                if (self.sparse or self.padding_idx is not None) and torch.is_grad_enabled():
                    return Lookup.apply(input, weight, self.padding_idx, self.sparse)
                return ops.embedding(input, weight)
        return functional.embedding(
            input,
            weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )


class EmbeddingBag(torch.nn.EmbeddingBag):
    """Its modes are "sum" and "mean"."""

    @functools.wraps(torch.nn.EmbeddingBag.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _refuse_unsupported(self, self.mode)

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        weight = self.weight
        if not torch.jit.is_scripting():
            _refuse_unsupported(self, self.mode)
            if not _leaves_to_pytorch(self, input, weight):
                options = self.mode, self.padding_idx, self.sparse
                sums = BagSums.apply(input, weight, offsets, per_sample_weights, *options)
                return sums[:-1] if self.include_last_offset and offsets is not None else sums
        return functional.embedding_bag(
            input,
            weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )
