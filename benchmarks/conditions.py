"""Measures opforge on a busy machine, and how its memory and time grow."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from importlib import import_module
from multiprocessing import Manager
from pathlib import Path
from threading import Barrier

from . import calls, machine, ours, store
from .authoring import authoring
from .distributed import distributed
from .fused import fused
from .isolation import fresh_process, run_alone
from .pytorch import layers, tensors
from .scaled import scaled
from .store import Record
from .tables import Table
from .timing import Call, duration, median_time, repeat_for
from .transforms import transforms
from .untuned import untuned
from .workload import Array, Ids, Law, Workload, nbytes

ONE_THREAD = {"OPFORGE_NUM_THREADS": "1"}
THREADED = {
    "mid-size": calls.compare("less_than", (500_001,), "float32"),
    "large": calls.compare("less_than", (12_000_001,), "float32"),
}
WINDOW = 0.6  # seconds for which a throughput is measured
ROUNDS = 5  # turns that each setting takes, since a shared machine's speed drifts
BUSY_TARGET = 0.75

SQUARE, IDS = (4001, 3999), Ids((400_001,), 200_003)
MEMORY = {
    "mixed dtypes": calls.compare("less_than", SQUARE, "int16", Array(SQUARE, "float64")),
    "strided inputs": Workload(
        "less_than", x=Array(SQUARE, "float32", "stepped"), y=Array(SQUARE, "float32", "transposed")
    ),
    "strided table": scaled("embedding", 16 * 10**6, "float32", "stepped"),
    "strided out=": calls.complex_of(SQUARE, "float32").replace(
        out=Array(SQUARE, "complex64", "stepped")
    ),
    "broadcast complex_grad": calls.complex_grad(SQUARE, "float32", SQUARE[1:]),
    "16-bit dense gradient": calls.table_grad("embedding_grad", IDS, 256, "bfloat16"),
    "sparse gradient, 10^10 rows": calls.table_grad(
        "embedding_sparse_grad", Ids(IDS.shape, 10**10), 64, "float32"
    ),
}

GROWING = (
    "less_than",
    "equal_all",
    "complex",
    "complex_grad",
    "stack",
    "stack_grad",
    "diag",
    "eye",
)
GROWING_WITH_IDS = (
    *("gather", "embedding", "embedding_bag"),
    *("gather_grad", "embedding_grad", "embedding_sparse_grad", "embedding_bag_grad"),
)
GROWTH_SIZE = 6 * 10**6  # 48 MB of float64, which is past most processors' caches


def medians(samples: Iterable[Iterable[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def ready(workload: Workload) -> Call:
    call = ours.bind(workload.op, workload.values())
    repeat_for(call, 0.1)
    return call


def throughput(workload: Workload, barrier: Barrier) -> float:
    call = ready(workload)
    barrier.wait(60)
    return 1 / repeat_for(call, WINDOW)


def crowd_throughput(workload: Workload, processes: int, **settings: str) -> float:
    """Calls a second, over that many processes running at once."""
    with ExitStack() as stack:
        barrier = stack.enter_context(Manager()).Barrier(processes)
        crowd = [stack.enter_context(fresh_process(**settings)) for _ in range(processes)]
        rates = [process.submit(throughput, workload, barrier) for process in crowd]
        return sum(rate.result() for rate in rates)


def busy() -> Table:
    table = [["Call", "Processes", "Default threads, calls/s", "One thread", "Kept", "Target"]]
    for name, workload in THREADED.items():
        for processes in (2, 4):
            rounds = [
                [crowd_throughput(workload, processes, **each) for each in ({}, ONE_THREAD)]
                for _ in range(ROUNDS)
            ]
            default, single = medians(rounds)
            figures = f"{default:.0f}", f"{single:.0f}", f"{default / single:.0%}"
            table.append([name, str(processes), *figures, f"{BUSY_TARGET:.0%}"])
    return table


def cpu_while_asleep() -> list[float]:
    """CPU seconds used in the first 0.1 s after the last call, and in the second after that."""
    call, used = ready(THREADED["large"]), []
    repeat_for(call, 0.5)  # outlasts the spinning of OpenBLAS's new threads
    for pause in (0.1, 1):
        start = time.process_time()
        time.sleep(pause)
        used.append(time.process_time() - start)
    return used


def idle() -> Table:
    used = map(duration, run_alone(cpu_while_asleep))
    return [["CPU time in the first 0.1 s after a call", "In the next second"], list(used)]


def between_torch_calls(workload: Workload) -> tuple[float, float]:
    """The median times of our call, and of the pair, when it follows a threaded PyTorch op."""
    tensor, call = import_module("torch").ones(500_001), ready(workload)
    samples: list[tuple[float, float]] = []

    def pair() -> None:
        start = time.perf_counter()
        tensor.add_(1)
        middle = time.perf_counter()
        call()
        end = time.perf_counter()
        samples.append((end - middle, end - start))

    repeat_for(pair, WINDOW / 3)
    samples.clear()
    repeat_for(pair, WINDOW)
    own, both = medians(samples)
    return own, both


def interleaved() -> Table:
    table = [["Call", "Timed", "Default threads", "One thread", "Speed-up", "Target"]]
    for name, workload in THREADED.items():
        rounds = [
            [run_alone(between_torch_calls, workload, **each) for each in ({}, ONE_THREAD)]
            for _ in range(ROUNDS)
        ]
        default, single = map(medians, zip(*rounds, strict=True))
        for timed, many, one in zip(("ours", "ours and PyTorch's"), default, single, strict=True):
            table.append([name, timed, duration(many), duration(one), f"{one / many:.2f}x", "1x"])
    return table


def peak_memory(workload: Workload) -> list[int]:
    """The bytes of the output, of the ids, and of the peak beyond the output."""
    ready(THREADED["large"])  # the pool's stacks are no part of a call's cost
    values = workload.values()
    call = ours.bind(workload.op, values)
    ctypes.CDLL(None).malloc_trim(0)  # or the call could hide in freed memory
    Path("/proc/self/clear_refs").write_text("5")
    before = machine.proc_bytes("self/status", "VmRSS")
    result = call()
    grown, output = machine.proc_bytes("self/status", "VmHWM") - before, nbytes(result)
    extra = grown if "out" in values else grown - output
    return [output, nbytes(values.get("ids", [])), max(extra, 0)]


def memory() -> Table:
    table = [["Case", "Op", "Output, MB", "Ids, MB", "Peak beyond the output, MB"]]
    for name, workload in MEMORY.items():
        sizes = run_alone(peak_memory, workload, OPFORGE_CACHE_MB="0")
        table.append([name, workload.op, *(f"{size / 1e6:.1f}" for size in sizes)])
    return table


def time_at(op: str, law: Law, size: int) -> float:
    return median_time(ready(scaled(op, size, "float64", law=law)), 0.1, least=3)


def growth() -> Table:
    table = [["Op", "Ids", "n", "10 n", "Growth"]]
    laws: tuple[Law, ...] = ("uniform", "equal")
    # With the default memory cache, only the larger size would pay for page faults.
    with fresh_process(OPFORGE_CACHE_MB="2048") as process:
        for op in GROWING + GROWING_WITH_IDS:
            for law in laws if op in GROWING_WITH_IDS else laws[:1]:
                sizes = GROWTH_SIZE, 10 * GROWTH_SIZE
                few, many = (process.submit(time_at, op, law, size).result() for size in sizes)
                ids = law if op in GROWING_WITH_IDS else ""
                table.append([op, ids, duration(few), duration(many), f"{many / few:.1f}x"])
    return table


PARTS: dict[str, Callable[[], Table]] = {
    part.__name__: part
    for part in (
        *(untuned, busy, idle, interleaved, memory, growth),
        *(fused, authoring, tensors, layers, transforms, distributed),
    )
}


def run(part: str) -> Table:
    record: Record = store.load("conditions") | {part: PARTS[part]()}
    store.save("conditions", record)
    return record[part]
