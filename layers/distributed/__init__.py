"""Layers that are spread over the processes of an MPI or `torch.distributed` group."""

from .embedding import ShardedEmbedding, shard_rows

__all__ = ["ShardedEmbedding", "shard_rows"]
