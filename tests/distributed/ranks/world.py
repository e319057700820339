"""One rank's view of its launch, through the engine's own calls."""

import os
from contextlib import contextmanager

import pytest


class World:
    @property
    def is_last(self):
        return self.rank == self.size - 1

    @contextmanager
    def refused(self, error, *words):
        """Expects an error that the last rank caused."""
        with pytest.raises(error) as caught:
            yield caught
        for word in (*words, *[f"rank {self.size - 1}"] * (self.size > 1)):
            assert word in str(caught.value), caught.value


class Mpi(World):
    def __init__(self):
        from mpi4py import MPI

        self.group = MPI.COMM_WORLD
        self.rank, self.size = self.group.rank, self.group.size

    def total(self, number, group=None):
        group = group or self.group
        # Unlike a blocking call, it must pair up with any other that a rank has started.
        group.Ibarrier().Wait()
        return group.allreduce(number)

    def subgroup(self, ranks):
        return self.group.Create(self.group.group.Incl(ranks))

    def free(self, group):
        group.Free()


class Gloo(World):
    backend = "gloo"

    def __init__(self):
        import torch.distributed

        self.torch, self.dist = torch, torch.distributed
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = f"file://{os.environ['STORE']}"
        self.dist.init_process_group(self.backend, store, rank=self.rank, world_size=self.size)
        self.group = self.dist.group.WORLD

    def total(self, number, group=None):
        tensor = self.torch.tensor(number)
        self.dist.all_reduce(tensor, group=group)
        return tensor.item()

    def subgroup(self, ranks):
        return self.dist.new_group(ranks)

    def free(self, group):
        self.dist.destroy_process_group(group)


class Nccl(Gloo):
    backend = "nccl"

    def __init__(self):
        super().__init__()
        self.torch.cuda.set_device(self.rank)


class Both(Nccl):
    backend = "cpu:gloo,cuda:nccl"


ENGINES = {"mpi": Mpi, "gloo": Gloo, "nccl": Nccl, "both": Both}
