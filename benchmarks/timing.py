"""Times a call."""

import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
# A sample spans at least this many seconds, so that the clock's own cost does not show.
SAMPLE = 2e-4


def as_call(expression: str, names: dict[str, Any]) -> Call:
    """Every library is timed through the same bare lambda, with no argument packing."""
    return eval(f"lambda: {expression}", dict(names))


def repeat_for(call: Call, seconds: float) -> float:
    """Calls at least once, until `seconds` are up. Returns the mean time of a call."""
    start, calls = time.perf_counter(), 0
    while True:
        call()
        calls += 1
        if (spent := time.perf_counter() - start) >= seconds:
            return spent / calls


def median_time(call: Call, budget: float, least: int = 5) -> float:
    """Seconds a call: the median of `least` samples or more, after a warm-up."""
    loops = max(1, round(SAMPLE / repeat_for(call, budget / 4)))
    timer, deadline = timeit.Timer(call), time.perf_counter() + budget
    samples: list[float] = []
    while len(samples) < least or time.perf_counter() < deadline:
        samples.append(timer.timeit(loops) / loops)
    return statistics.median(samples)


def duration(seconds: float) -> str:
    scale, unit = next(
        (scale, unit)
        for scale, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
        if seconds >= 0.9995 * scale or unit == "ns"
    )
    return f"{seconds / scale:.3g} {unit}"
