"""Races opforge on a GPU against PyTorch, CuPy and JAX: `python -m benchmarks.gpu`.

It rewrites the performance page's section on GPUs. A peer that cannot use the GPU is left out.
"""

import functools
import importlib.util
import re
import statistics
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import numpy as np
import typer

from . import calls, heat, ours, pytorch, report, store, tables
from .isolation import fresh_process, run_alone
from .timing import Call, as_call, duration, repeat_for
from .workload import Array, Ids, Workload, parts

PEERS = {"torch": "PyTorch", "cupy": "CuPy", "jax": "JAX"}
PLACE = "cuda"
#: Calls queued between two waits, and such samples in a median.
QUEUED, SAMPLES = 10, 15
#: Seconds: for the GPU's clock to rise, and after which a way gets fewer samples.
WARM_UP, PATIENCE = 0.03, 0.3

#: For each library, its time and the bytes that must move.
Turns = dict[str, Any]
#: In a library's process, its ways to make the present case.
_right: list[Call] = []

F16, BF16, F32 = "float16", "bfloat16", "float32"
SQUARE, ODD, M = (8192, 8192), (8209, 8171), 2**20
DENSE, SPARSE = "embedding_grad", "embedding_sparse_grad"
CASES = {
    "compare": calls.compare("less_than", (64 * M,), F32),
    "compare, a row, int8": calls.compare("less_than", SQUARE, "int8", SQUARE[1:]),
    "compare, a row, bfloat16": calls.compare("less_than", SQUARE, BF16, SQUARE[1:]),
    "compare, transposed": calls.compare(
        "less_than", SQUARE, F32, Array(SQUARE, F32, "transposed")
    ),
    "equal_all": calls.compare("equal_all", (64 * M,), F32),
    "complex": calls.complex_of((32 * M,), F32),
    "stack, first axis": calls.stack(4, (16 * M,), F32, 0),
    "stack, last axis, uint8": calls.stack(4, (16 * M,), "uint8", -1),
    "stack, last axis": calls.stack(4, (16 * M,), F32, -1),
    "diag": Workload("diag", x=Array(SQUARE[:1], F32)),
    "eye": Workload("eye", num_rows=SQUARE[0], dtype=F32),
    "flatten, transposed": Workload("flatten", x=Array(SQUARE, F32, "transposed")),
    "gather, axis 1": calls.gather(SQUARE, F32, 1, 8192),
    "embedding, wide": calls.lookup("embedding", Ids((32768,), 128256), 4096, BF16),
    "embedding, narrow": calls.lookup("embedding", Ids((M,), 4 * M), 64, F16),
    "bags": calls.lookup("embedding_bag", Ids((32768, 32), 4 * M), 64, F16),
    "gradient": calls.table_grad(DENSE, Ids((65536,), 50257), 768, F32),
    "gradient, wide": calls.table_grad(DENSE, Ids((32768,), 128256), 4096, BF16),
    "gradient, narrow, Zipf": calls.table_grad(DENSE, Ids((4 * M,), 4 * M, "zipf"), 16, F32),
    "sparse gradient": calls.table_grad(SPARSE, Ids((M,), 4 * M), 64, F16),
    "sparse gradient, Zipf": calls.table_grad(SPARSE, Ids((M,), 4 * M, "zipf"), 64, F16),
    "odd: compare, a row, int8": calls.compare("less_than", ODD, "int8", ODD[1:]),
    "odd: compare, a column, bfloat16": calls.compare("less_than", ODD, BF16, (ODD[0], 1)),
    "odd: compare, short rows, uint8": calls.compare("less_than", (20_000_003, 3), "uint8", (3,)),
    "odd: compare, transposed, int8": calls.compare(
        "less_than", ODD, "int8", Array(ODD, "int8", "transposed")
    ),
    "odd: stack of 3, last axis": calls.stack(3, (20_000_003,), F16, -1),
    "odd: stack of 21, last axis": calls.stack(21, (3_000_017,), F16, -1),
    "odd: gather, short lines": calls.gather((2_000_003, 37), F32, 1, 29),
    "odd: gather, long lines": calls.gather((1543, 50257), BF16, 1, 40009),
    "odd: gather, lines past shared memory": calls.gather((131, 500_009), F32, 1, 400_009),
    "odd: gather, narrow slices": calls.gather((5003, 4099, 3), F32, 1, 3001),
    "odd: gather's gradient, last axis": calls.gather_grad(ODD, F32, 1, 7001),
    "odd: embedding, narrow": calls.lookup("embedding", Ids((M + 7,), 4_000_037), 51, F16),
    "a small call": calls.compare("less_than", (1001,), F32),
}


def wait(library: str, result: Any) -> None:
    if library == "jax":
        import_module("jax").block_until_ready(result)
    elif library == "cupy":
        import_module("cupy").cuda.Device().synchronize()
    elif PLACE == "cuda":
        import_module("torch").cuda.synchronize()


def queued_time(library: str, call: Call) -> float:
    def run() -> None:
        for _ in range(QUEUED):
            result = call()
        wait(library, result)

    repeat_for(run, WARM_UP)
    samples: list[float] = []
    while len(samples) < 3 or (len(samples) < SAMPLES and sum(samples) < PATIENCE):
        samples.append(repeat_for(run, 0))
    return statistics.median(samples) / QUEUED


def contenders(
    library: str, workload: Workload, drawn: dict[str, Any]
) -> Iterator[Callable[[], Call]]:
    """Makers of each way's call. opforge takes PyTorch's tensors, and CuPy runs NumPy's ways."""
    kin = {"opforge": "torch", "cupy": "numpy"}.get(library, library)
    peer: Any = import_module(f"{__package__}.peers.{kin}")
    if library == "cupy":
        # A copy of the module, since the reference still needs NumPy's.
        peer = importlib.util.module_from_spec(peer.__spec__)
        peer.__spec__.loader.exec_module(peer)
        peer.np = import_module("cupy")
    if library == "jax":
        peer.jax.config.update("jax_platforms", PLACE)

    def put(array: np.ndarray) -> Any:
        moved = peer.np.asarray(array) if library == "cupy" else peer.native(array)
        return moved.to(PLACE) if kin == "torch" else moved

    values = dict(drawn)
    for name in workload.arrays:
        values[name] = (
            [*map(put, drawn[name])] if isinstance(drawn[name], list) else put(drawn[name])
        )
    if library == "opforge":
        values |= {"like": put(np.zeros(1))} if workload.op == "eye" else {}
        yield functools.partial(ours.bind, workload.op, workload.view(values))
        return
    if library == "torch":
        # A default device slows each of PyTorch's calls, so only those without a tensor get one.
        peer.torch.set_default_device(None if workload.arrays else PLACE)
    names = vars(peer) | values | {"distinct": len(np.unique(drawn.get("ids", ())))}
    for way in heat.ways(kin, workload):
        if library == "jax":
            yield functools.partial(peer.bind, way, workload, names, waits=False)
        else:
            yield functools.partial(as_call, way, workload.view(names))


def to_numpy(part: Any) -> np.ndarray:
    if hasattr(part, "cpu"):
        return import_module(f"{__package__}.peers.torch").to_numpy(part.cpu())
    return np.asarray(part.get() if hasattr(part, "get") else part)


def on_the_host(call: Call) -> bool:
    return bool(call())


def prepare(library: str, workload: Workload) -> int:
    """Keeps the ways that give the right result. Returns the bytes that must move."""
    _right.clear()
    drawn = workload.draw(1)
    expected = heat.reference(workload, workload.view(drawn))
    for make in contenders(library, workload, drawn):
        try:
            call = make()
            if workload.op == "equal_all":
                call = functools.partial(on_the_host, call)
            heat.check([*map(to_numpy, parts(call()))], expected, workload.sums, library in PEERS)
        except Exception as error:
            if library == "opforge":
                raise
            print(f"  a way of {PEERS[library]}'s is left out: {error!r:.100}", flush=True)
            continue
        _right.append(call)
    return workload.bytes_moved(workload.view(drawn), expected)


def best_time(library: str) -> float | None:
    return min((queued_time(library, call) for call in _right), default=None)


def hardware() -> tuple[str, float]:
    """The GPU's name, and the bytes that a copy reads and writes in a second."""
    torch = import_module("torch")
    source, target = torch.rand(2, 256 * M, device=PLACE)
    seconds = queued_time("torch", lambda: target.copy_(source))
    return torch.cuda.get_device_name(), 2 * source.nbytes / seconds


def version_on_the_gpu(library: str) -> str | None:
    try:
        module = import_module(library)
        if library == "jax":
            module.devices(PLACE)
    except (ImportError, RuntimeError):
        return None
    return str(module.__version__)


def entrants(peers: dict[str, str], cases: dict[str, Turns]) -> str:
    """Which peers ran, and where one had no right result."""
    sentences = ["The peers are " + ", ".join(f"{PEERS[x]} {v}" for x, v in peers.items()) + "."]
    for x in peers:
        if missed := [case for case, turns in cases.items() if not turns.get(x, [None])[0]]:
            sentences.append(f"{PEERS[x]} has no right result for: {'; '.join(missed)}.")
    return " ".join(sentences)


def row(case: str, bandwidth: float, turns: Turns) -> list[str]:
    own, moved = turns["opforge"]
    times = [(turns[x][0], name) for x, name in PEERS.items() if x in turns and turns[x][0]]
    best, peer = min(times, default=(0.0, "none"))
    theirs = (duration(best), f"{best / own:.2f}x") if best else ("", "")
    return [case, duration(own), peer, *theirs, f"{moved / bandwidth / own:.0%}"]


def section(name: str, bandwidth: float, peers: dict[str, str], cases: dict[str, Turns]) -> str:
    table = [["Case", "opforge", "Fastest peer", "Its time", "Ratio", "Share of the floor", "Call"]]
    table += [[*row(case, bandwidth, turns), f"`{CASES[case]}`"] for case, turns in cases.items()]
    return (
        f"On one {name}, where a copy moves {bandwidth / 1e9:,.0f} GB/s. A time is the median over "
        f"up to {SAMPLES} runs of {QUEUED} queued calls and one wait, host time included. The "
        f"floor is the bytes that must move, at that speed. {entrants(peers, cases)}"
        f"\n\n{tables.markdown(table)}"
    )


def race(peers: Iterable[str], chosen: list[str]) -> Iterator[tuple[str, Turns]]:
    """Each case's turns. A library that fails is left out of that case, and starts afresh."""
    with ExitStack() as stack:

        def start() -> Any:
            # Otherwise JAX takes most of the GPU's memory from the others.
            return stack.enter_context(fresh_process(XLA_PYTHON_CLIENT_PREALLOCATE="false"))

        processes = {x: start() for x in ("opforge", *peers)}
        for case in chosen:
            # All check their results at once, and then each is timed alone.
            checks = {
                x: process.submit(prepare, x, CASES[case]) for x, process in processes.items()
            }
            futures.wait(checks.values())
            turns = {}
            for library, process in processes.items():
                try:
                    moved = checks[library].result()
                    turns[library] = process.submit(best_time, library).result(), moved
                except Exception:
                    print(f"{library} failed at {case}:\n{traceback.format_exc()}", flush=True)
                    process.shutdown()
                    processes[library] = start()
            yield case, turns


def write(text: str) -> None:
    page = store.ROOT / "docs" / "performance.md"
    page.write_text(report.GPU.sub(lambda _: f"\n{text}\n", page.read_text()))


def main(only: str = "") -> None:
    """Runs the cases whose names match `only`. The page is rewritten when all have run."""
    name, bandwidth = run_alone(hardware)
    peers = {x: version for x in PEERS if (version := run_alone(version_on_the_gpu, x))}
    cases, chosen = {}, [case for case in CASES if re.search(only, case)]
    for case, turns in race(peers, chosen):
        if "opforge" in turns:
            cases[case] = turns
            print(*row(case, bandwidth, turns), sep=" | ", flush=True)
            store.save("gpu", {"name": name, "bandwidth": bandwidth, "cases": cases})
    print(text := section(name, bandwidth, peers, cases), flush=True)
    if failed := [case for case in chosen if case not in cases]:
        raise SystemExit(f"opforge failed at: {'; '.join(failed)}")
    if not only:
        write(text)
        print(layers := tables.markdown(pytorch.layers(PLACE)))
        write(f"{text}\n\nThe layers, forward and backward, as on the CPU:\n\n{layers}")


if __name__ == "__main__":
    # By its own name, so that the other processes can find its functions.
    typer.run(import_module(f"{__package__}.gpu").main)
