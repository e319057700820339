"""What the benchmark ran on, and how fast it can copy. Linux only."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from .store import Record
from .timing import median_time

CORES = len(os.sched_getaffinity(0))


def proc_field(file: str, field: str) -> str:
    found = re.search(rf"^{field}\s*:\s*(.*)$", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def proc_bytes(file: str, field: str) -> int:
    return int(proc_field(file, field).removesuffix("kB")) * 1024


def copy_bandwidth() -> float:
    """Bytes read plus written a second, by all cores, between reused buffers of 512 MiB.

    The best of `memcpy` in large pieces (streaming stores) and small ones, and a vector loop.
    """
    source, target = np.ones((2, 2**27), np.float32)

    def rate(copy: np.ufunc | None, pieces: int) -> float:
        pairs = list(
            zip(np.array_split(source, pieces), np.array_split(target, pieces), strict=True)
        )

        def work(core: int) -> None:
            for old, new in pairs[core::CORES]:
                copy(old, out=new) if copy else np.copyto(new, old)

        return 2 * source.nbytes / median_time(lambda: list(pool.map(work, range(CORES))), 0.25)

    with ThreadPoolExecutor(CORES) as pool:
        return max(rate(None, CORES), rate(None, 64 * CORES), rate(np.negative, CORES))


def describe() -> Record:
    caches = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    return {
        "cpu": proc_field("cpuinfo", "model name") or platform.machine(),
        "cores": CORES,
        "last_cache": caches[-1].read_text().strip().replace("K", " KiB") if caches else "unknown",
        "memory": proc_bytes("meminfo", "MemTotal"),
        "python": platform.python_version(),
        "copy_bandwidth": copy_bandwidth(),
    }
