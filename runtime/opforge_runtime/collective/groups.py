"""Finds the engine for a `group` argument. Only an MPI launcher makes it import a library."""

import functools
import os
import sys
from importlib import import_module
from typing import Any

from opforge_runtime.collective.engine import Engine
from opforge_runtime.errors import brief

#: How MPI launchers tell a process the size of its world, and a mark of those that do not.
_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_PMIX = "PMIX_RANK"
_TORCHRUN = "TORCHELASTIC_RUN_ID"
#: The same for launchers that start neither engine: PyTorch's convention, Slurm's and Paddle's.
_OTHER_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PADDLE_TRAINERS_NUM")

_ALONE = Engine()
#: MPI's world, once it is known to be the launcher's.
_world: Any = None


def engine_of(op: str, group: Any) -> Engine:
    dist: Any = sys.modules.get("torch.distributed")
    if group is None:
        if dist and dist.is_available() and dist.is_initialized():
            group = dist.group.WORLD
        elif (group := _world or _launched(op)) is None:
            return _ALONE
    if (mpi := sys.modules.get("mpi4py.MPI")) and isinstance(group, mpi.Comm):
        engine: Engine = _module("mpi").engine_of(op, group)
    elif isinstance(group, getattr(dist, "ProcessGroup", ())):
        engine = _module("pytorch").engine_of(op, group)
    else:
        raise TypeError(
            f"{op}: group is {brief(group)}, but must be an mpi4py communicator or a "
            "torch.distributed process group that this process is a rank of, or None"
        )
    return engine


@functools.cache
def _module(name: str) -> Any:
    return import_module(f"{__package__}.{name}")


def _launched(op: str) -> Any:
    """MPI's world under its launcher, and None under no launcher."""
    global _world
    if _TORCHRUN in os.environ:
        raise RuntimeError(
            f"{op}: group is None, and torchrun started this process, but there is no default "
            "group; call torch.distributed.init_process_group() first"
        )
    size = next((os.environ[name] for name in _MPI_SIZES if name in os.environ), None)
    if size or _PMIX in os.environ:
        _world = _mpi_world(op, size)
        return _world
    for name in _OTHER_SIZES:
        if os.environ.get(name, "1") not in ("", "1"):
            raise RuntimeError(
                f"{op}: group is None, and {name}={os.environ[name]} says that this process is not "
                "alone; call torch.distributed.init_process_group() first, or pass a group"
            )
    return None


def _mpi_world(op: str, size: str | None) -> Any:
    start = f"{op}: group is None, and an MPI launcher started this process, but"
    try:
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"{start} mpi4py does not load ({error}); run pip install mpi4py"
        ) from None
    found = _module("mpi").engine_of(op, mpi.COMM_WORLD).size
    if size and size != str(found):
        raise RuntimeError(
            f"{start} it started {size} ranks and mpi4py's world has {found}; use the mpiexec of "
            "the MPI library that mpi4py loads"
        )
    return mpi.COMM_WORLD
