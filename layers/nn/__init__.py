"""`torch.nn`'s embedding layers on opforge's kernels: the same arguments, state and results."""

from .layers import Embedding, EmbeddingBag

__all__ = ["Embedding", "EmbeddingBag"]
