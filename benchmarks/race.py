"""Races opforge against its peers. Each entrant has a process, and they take short turns."""

import math
import os
import re
import signal
import statistics
import sys
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from typing import Any

from . import floor, heat, machine, ours, store
from .cases import draw_cases
from .isolation import fresh_process, run_alone
from .scores import CACHE_OFF, FLOOR, PEERS, TENSORS, V3
from .store import Record
from .workload import Workload

SETTINGS = {CACHE_OFF: {"OPFORGE_CACHE_MB": "0"}, V3: {"OPFORGE_ISA": "x86-64-v3"}}
VARIANTS = (FLOOR, TENSORS, *SETTINGS)
LARGE = 2**20  # bytes moved, from which a case is also run with the memory cache off
ROUNDS = 7
QUICK = 1e-4  # seconds; a peer this quick takes its turns however far behind it is


class Entrant:
    """A process that is stopped between its turns, so that its threads cannot spin in another's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.start()

    def start(self) -> None:
        self.process = fresh_process(**SETTINGS.get(self.name, {}))
        self.pid = self.process.submit(os.getpid).result()
        self.version = self.turn(heat.warm_up, self.name)

    def turn(self, function: Callable[..., Any], *args: Any) -> Any:
        os.kill(self.pid, signal.SIGCONT)
        result = self.process.submit(function, *args).result()
        os.kill(self.pid, signal.SIGSTOP)
        return result

    def prepare(self, workload: Workload, seed: int, bar: float) -> Record:
        try:
            return self.turn(heat.prepare, self.name, workload, seed, bar)
        except BrokenProcessPool:
            self.start()
            if self.name not in PEERS:
                raise
            return {"rejected": {"any": "crashed the process"}}

    def close(self) -> None:
        os.kill(self.pid, signal.SIGCONT)
        self.process.shutdown()


def takes_part(entrant: str, group: str, moved: int) -> bool:
    return group in floor.GROUPS if entrant == FLOOR else entrant != CACHE_OFF or moved >= LARGE


def run_case(entrants: list[Entrant], group: str, workload: Workload, seed: int) -> Record:
    times: dict[str, Record] = {}
    bar, moved = math.inf, 0
    for entrant in entrants:
        if takes_part(entrant.name, group, moved):
            found = times[entrant.name] = entrant.prepare(workload, seed, bar)
            bar, moved = min(bar, found.get("seconds", bar)), found.pop("bytes", moved)
    # A hopeless peer keeps the time of its trial.
    limit = max(QUICK, heat.HOPELESS * bar)
    finalists = [
        entrant
        for entrant in entrants
        if entrant.name in times
        and (entrant.name not in PEERS or times[entrant.name].get("seconds", math.inf) < limit)
    ]
    rounds = [[entrant.turn(heat.sample) for entrant in finalists] for _ in range(ROUNDS)]
    for entrant, samples in zip(finalists, zip(*rounds, strict=True), strict=True):
        medians = {way: statistics.median(sample[way] for sample in samples) for way in samples[0]}
        best = min(medians, key=medians.__getitem__)
        times[entrant.name] |= {"seconds": medians[best], "way": best}
    return {"call": str(workload), "view": workload.only_views, "bytes": moved, "times": times}


def finished(record: Record) -> bool:
    """Whether every case has been run as it now is, so that a group's mean is honest."""
    return bool(record) and {name: case["call"] for name, case in record["cases"].items()} == {
        name: str(workload) for name, workload in draw_cases(record["seed"]).items()
    }


def run(seed: int, only: str, variants: bool) -> tuple[Record, list[str]]:
    """Runs some cases again in the seed's stored results. Returns those, and the cases run."""
    drawn = draw_cases(seed)
    chosen = list(filter(re.compile(only).search, drawn))
    record = store.load(f"race-{seed}") or {"seed": seed, "cases": {}}
    record |= {"machine": run_alone(machine.describe), "isa": run_alone(ours.active_isa)}
    names = [*PEERS, "opforge"]
    if variants:
        floor.build()
        names += [name for name in VARIANTS if name != V3 or record["isa"] == "x86-64-v4"]
    cases = record["cases"]
    with ExitStack() as stack:
        entrants = [stack.enter_context(closing(Entrant(name))) for name in names]
        record["versions"] = {entrant.name: entrant.version for entrant in entrants}
        for name in chosen:
            print(name, file=sys.stderr)
            cases[name] = run_case(entrants, name.partition("/")[0], drawn[name], seed)
    record["cases"] = {name: cases[name] for name in drawn if name in cases}
    store.save(f"race-{seed}", record)
    return record, chosen
