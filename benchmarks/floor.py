"""Times comparisons and lookups beside a probe that only causes their memory traffic."""

import statistics
from importlib import import_module
from typing import Any

import numpy as np
from setuptools import Distribution

from opforge_codegen.build import BuildKernels, extensions

from . import ours, scores, store
from .cases import SEED, draw_cases
from .isolation import fresh_process
from .tables import Table
from .timing import duration, median_time
from .workload import Workload

GROUPS = ("compare", "lookup")
BUILT = store.RESULTS / "probe"
ROUNDS, WINDOW = 5, 0.06


def build() -> None:
    here = store.ROOT / "benchmarks"
    (probe,) = extensions(here.parent, [here / "traffic.pyx"])
    command = BuildKernels(Distribution({"ext_modules": [probe]}))
    command.build_lib = command.build_temp = str(BUILT)
    command.ensure_finalized()
    command.run()


def traffic(workload: Workload, drawn: dict[str, Any]) -> tuple[list[Any], Any, Any]:
    """The arrays that a call reads in order, its table, and the rows that it reads of that."""
    arrays = {name: drawn[name] for name in workload.arrays}
    table, rows = np.empty((0, 1)), np.empty(0, np.int64)
    names = ("x", "index") if workload.op == "gather" else ("weight", "ids")
    if names[1] in arrays:
        table, ids, axis = arrays.pop(names[0]), arrays[names[1]].ravel(), drawn.get("axis", 0)
        outer, height = int(np.prod(table.shape[:axis])), table.shape[axis]
        table = table.reshape(outer * height, -1)
        rows = ids.astype(np.int64) - drawn.get("start_index", 0)
        rows = rows[(rows >= 0) & (rows < height) & (ids != drawn.get("padding_idx", -1))]
        if axis and table.strides[0] < 64:
            # Every line is needed, and in order.
            return [*arrays.values(), table], table, rows[:0]
        rows = (np.arange(outer)[:, None] * height + rows).ravel()
        # The probe reads its own list of rows, in place of the ids.
        del arrays[names[1]]
    return list(arrays.values()), table, rows


def times(workload: Workload) -> tuple[float, float]:
    """Those of the call and of the probe, taken in turns. The probe writes the quicker way."""
    import_module("benchmarks").__path__.append(str(BUILT / "benchmarks"))
    probe = import_module("benchmarks.traffic").Traffic
    drawn = workload.draw(SEED)
    call = ours.bind(workload.op, workload.view(drawn))
    parts, out = traffic(workload, drawn), np.asarray(call())
    calls = [call, *(probe(*parts, out, stream) for stream in (False, True))]
    rounds = [[median_time(each, WINDOW) for each in calls] for _ in range(ROUNDS)]
    own, *floors = map(statistics.median, zip(*rounds, strict=True))
    return own, min(floors)


def floors() -> Table:
    build()
    record, cases = store.load(f"race-{SEED}"), draw_cases(SEED)
    groups = scores.by_group(scores.scores(record))
    table = [["Case", "opforge", "Its traffic alone", "Share", "Ratio at the floor"]]
    with fresh_process() as process:
        for group in GROUPS:
            shares, ratios = [], []
            for score in groups[group]:
                own, floor = process.submit(times, cases[score.name]).result()
                shares.append(floor / own)
                ratios.append(score.ratio() * max(1, own / floor))
                shown = f"{shares[-1]:.0%}", f"{ratios[-1]:.2f}x"
                table.append([score.name, duration(own), duration(floor), *shown])
            share, ratio = map(statistics.geometric_mean, (shares, ratios))
            table.append([f"**{group}**", "", "", f"{share:.0%}", f"{ratio:.2f}x"])
    return table
