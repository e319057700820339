"""Threads and the memory cache: their defaults, and the functions that change them."""

import math
import operator
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import SupportsIndex

import numpy as np
import threadpoolctl

import opforge_runtime
from opforge_runtime import isa
from opforge_runtime.core import memory, pool


def set_num_threads(n: SupportsIndex) -> None:
    """Lets a call use up to `n` threads, the caller's included. It holds for the whole process."""
    count = operator.index(n)
    if count < 1:
        raise ValueError(f"set_num_threads: n is {count}, but must be at least 1")
    pool.set_limit(min(count, pool.MOST_THREADS))


def get_num_threads() -> int:
    """How many threads a call may use."""
    return pool.get_limit()


def empty_cache() -> None:
    """Gives back the memory that is kept for reuse."""
    memory.empty()


def show_config() -> None:
    """Prints the versions, instruction set, threads and cache in use."""
    held, limit = memory.usage()
    print(
        f"opforge {opforge_runtime.__version__}, NumPy {np.__version__}, "
        f"Python {platform.python_version()} on {platform.machine()}",
        f"instruction set: {isa.ACTIVE} (available: {', '.join(isa.AVAILABLE)})",
        f"threads: {get_num_threads()}",
        f"memory cache: {held / 2**20:.1f} of {limit >> 20} MB",
        sep="\n",
    )


def _setting(variable: str, least: int) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise ValueError(f"{variable} is {text!r}, but must be a whole number from {least} up")
    return int(text) if text else None


def cgroup_quotas(root: Path = Path("/")) -> Iterator[float]:
    """The CPU quota, in cores, of each control group above this process that has one."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if quota.isdecimal():
                    yield int(quota) / int(period)


def _default_threads() -> int:
    if count := _setting("OPFORGE_NUM_THREADS", 1):
        return count
    # This one is not ours to refuse, and may list a count for each level of nesting.
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if shared.isdecimal() and int(shared):
        return int(shared)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, cgroup_quotas())])


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "opforge"
    filename_prefixes = (Path(pool.__file__).name.lower(),)
    check_symbols = ("opforge_thread_pool",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_num_threads(max(1, num_threads))

    def get_version(self) -> str:
        return opforge_runtime.__version__


set_num_threads(_default_threads())
_cache_mb = _setting("OPFORGE_CACHE_MB", 0)
memory.set_limit(min(512 if _cache_mb is None else _cache_mb, 1 << 40) << 20)
threadpoolctl.register(_Controller)
