"""One entrant's part in a case: it checks each way to call it, then times the best in turns."""

import functools
import math
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from . import floor, ours
from .calls import COMPARISONS, compare
from .peers import numpy as numpy_peer
from .scores import FLOOR, PEERS, TENSORS
from .store import Record
from .timing import Call, as_call, median_time, repeat_for
from .turns import finalists, sample
from .workload import Workload, parts

WAYS = yaml.safe_load(Path(__file__).with_name("ways.yaml").read_text())
VARIANTS = ("offsets", "mode", "per_sample_weights", "padding_idx")
TRIAL = 0.02  # seconds for each way
# A way this many times slower than the best peer so far gets a trial and no more.
HOPELESS = 3
# The relative and absolute error allowed in a sum, by the result's bytes an element.
TOLERANCE = {2: 2**-7, 4: 1e-4, 8: 1e-11, 16: 1e-11}


class WrongResultError(Exception):
    pass


def ways(library: str, workload: Workload) -> list[str]:
    if workload.op in COMPARISONS:
        operator, numpy, torch = COMPARISONS[workload.op]
        text = WAYS["comparison"][library]
        return text.format(op=workload.op, operator=operator, numpy=numpy, torch=torch).splitlines()
    key = " ".join([workload.op, *(name for name in VARIANTS if name in workload.args)])
    return WAYS[key][library].splitlines()


def reference(workload: Workload, values: dict[str, Any]) -> list[np.ndarray]:
    """Plain NumPy. Sums are taken in float64 and rounded once."""
    wide, dtype = {}, None
    if workload.sums and workload.op != "complex_grad":
        name = "weight" if "weight" in values else "out_grad"
        wide, dtype = {name: values[name].astype("f8")}, values[name].dtype
    result = as_call(ways("numpy", workload)[0], vars(numpy_peer) | values | wide)()
    arrays = [np.asarray(part) for part in parts(result)]
    return [part.astype(dtype) if wide and part.dtype == "f8" else part for part in arrays]


def check(got: list[np.ndarray], expected: list[np.ndarray], sums: bool, is_peer: bool) -> None:
    if [(a.shape, a.dtype) for a in got] != [(a.shape, a.dtype) for a in expected]:
        raise WrongResultError(f"gave {[(a.shape, a.dtype.name) for a in got]}")
    for a, b in zip(got, expected, strict=True):
        bits = f"u{min(a.itemsize, 8)}"
        if np.array_equal(a.ravel().view(bits), b.ravel().view(bits)):
            continue
        if sums and a.dtype.kind not in "iu":
            error, share = TOLERANCE[a.itemsize], 1.0
            differ = a != b
            if is_peer and a.itemsize == 2:
                # Sums kept in 16 bits drift, and stall in the longest rows, but still count.
                error, share = 0.1, 0.9
            far = ~np.isclose(a[differ].astype("c16"), b[differ].astype("c16"), error, error)
            if np.count_nonzero(far) <= (1 - share) * np.count_nonzero(b):
                continue
        raise WrongResultError("gave wrong values")


def natives(peer: Any, workload: Workload, drawn: dict[str, Any]) -> dict[str, Any]:
    """The arrays, in the peer's own memory."""
    arrays = {name: drawn[name] for name in workload.arrays}
    return {
        k: [*map(peer.native, x)] if type(x) is list else peer.native(x) for k, x in arrays.items()
    }


def peer_ways(library: str, workload: Workload, drawn: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each way's label, and a function that makes it current and returns its call."""
    peer = import_module(f"{__package__}.peers.{library}")
    names = vars(peer) | drawn | natives(peer, workload, drawn)
    if workload.op == "embedding_sparse_grad":
        names["distinct"] = len(np.unique(drawn["ids"]))

    def select(call: Call, threads: int | None) -> Call:
        if threads:
            peer.set_num_threads(threads)
        return call

    @functools.cache
    def bind(way: str) -> Call:
        if hasattr(peer, "bind"):
            return peer.bind(way, workload, names)
        return as_call(way, workload.view(names))

    for threads in getattr(peer, "THREADS", [None]):
        for way in ways(library, workload):
            label = f"{way}  # one thread" if threads == 1 else way
            yield label, lambda way=way, threads=threads: select(bind(way), threads)


def try_peer(
    library: str, workload: Workload, drawn: dict[str, Any], expected: list[Any], bar: float
) -> Record:
    to_numpy = import_module(f"{__package__}.peers.{library}").to_numpy
    trials, rejected, calls = {}, {}, dict(peer_ways(library, workload, drawn))
    for way, select in calls.items():
        try:
            call = select()
            start = time.perf_counter()
            result = call()
            first = time.perf_counter() - start
            got = [np.asarray(p) if np.isscalar(p) else to_numpy(p) for p in parts(result)]
            check(got, expected, workload.sums, is_peer=True)
        except Exception as error:
            rejected[way] = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
            continue
        del result, got
        # A first call can be slow for its cold memory alone, so it takes a wide margin to lose.
        lost = first > max(0.1, 3 * HOPELESS * bar)
        trials[way] = first if lost else repeat_for(call, TRIAL / 4)
        if not lost and trials[way] < max(TRIAL, HOPELESS * bar):
            trials[way] = median_time(call, TRIAL, least=3)
        bar = min(bar, trials[way])
    if not trials:
        return {"rejected": rejected}
    best, *others = sorted(trials, key=trials.__getitem__)
    close = [way for way in others[:1] if trials[way] < 1.5 * bar]
    finalists.update({way: calls[way] for way in (best, *close)})
    return {"seconds": trials[best], "way": best, "rejected": rejected}


def our_call(
    workload: Workload, drawn: dict[str, Any], expected: list[Any], on_tensors: bool
) -> Call:
    values = workload.view(drawn)
    to_numpy: Any = np.asarray
    if on_tensors:
        peer = import_module(f"{__package__}.peers.torch")
        values, to_numpy = workload.view(drawn | natives(peer, workload, drawn)), peer.to_numpy
        values |= {"like": peer.native(np.zeros(1))} if workload.op == "eye" else {}
    call = ours.bind(workload.op, values)
    got = [np.asarray(part) if np.isscalar(part) else to_numpy(part) for part in parts(call())]
    check(got, expected, workload.sums, is_peer=False)
    return call


def prepare(entrant: str, workload: Workload, seed: int, bar: float) -> Record:
    """Chooses the finalists. Returns the bytes that the case must move, and a peer's trial time.

    `bar` is the time to beat.
    """
    finalists.clear()
    drawn = workload.draw(seed)
    values = workload.view(drawn)
    expected = reference(workload, values)
    found = {"bytes": workload.bytes_moved(values, expected)}
    if entrant in PEERS:
        return found | try_peer(entrant, workload, drawn, expected, bar)
    call = our_call(workload, drawn, expected, entrant == TENSORS)
    calls = floor.probes(workload, drawn, np.asarray(call())) if entrant == FLOOR else {"": call}
    finalists.update({way: functools.partial(calls.__getitem__, way) for way in calls})
    return found


def settle_malloc() -> None:
    """Freeing a large block raises glibc's mmap threshold, as any long-lived program has done.

    Otherwise a case's page faults would depend on which cases ran before it.
    """
    np.empty(31 * 2**20, np.uint8)


def warm_up(entrant: str) -> str:
    """Starts the entrant's library and its threads, and returns a peer's version."""
    settle_malloc()
    prepare(entrant, compare("less_than", (2**21,), "float32"), 0, math.inf)
    for _ in range(5):
        sample()
    return import_module(entrant).__version__ if entrant in PEERS else ""
