"""The layers. They inherit all but `forward` from PyTorch's own."""

import functools
from typing import Any

import torch

from .functions import BagSums, Lookup

_SUPPORTED = {"max_norm": (None,), "scale_grad_by_freq": (False,), "mode": ("sum", "mean")}


def _refuse_unsupported(layer: Any) -> None:
    for option, allowed in _SUPPORTED.items():
        if (value := vars(layer).get(option, allowed[0])) not in allowed:
            name = type(layer).__name__
            raise NotImplementedError(f"opforge.nn.{name} does not support {option}={value!r}")


class Embedding(torch.nn.Embedding):
    """As in PyTorch, the padding row is read as it is stored, and gets no gradient."""

    @functools.wraps(torch.nn.Embedding.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _refuse_unsupported(self)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        _refuse_unsupported(self)
        return Lookup.apply(input, self.weight, self.padding_idx, self.sparse)


class EmbeddingBag(torch.nn.EmbeddingBag):
    """Its modes are "sum" and "mean"."""

    @functools.wraps(torch.nn.EmbeddingBag.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _refuse_unsupported(self)

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        _refuse_unsupported(self)
        drops_last = self.include_last_offset and offsets is not None
        options = self.mode, self.padding_idx, self.sparse
        sums = BagSums.apply(input, self.weight, offsets, per_sample_weights, *options)
        return sums[:-1] if drops_last else sums
