"""Races opforge against its peers. Each entrant has a process, and they take short turns."""

import math
import re
import sys
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack

from . import floor, heat, machine, ours, store
from .cases import draw_cases
from .isolation import run_alone
from .scores import CACHE_OFF, FLOOR, PEERS, TENSORS, V3
from .store import Record
from .turns import Entrant, take_turns
from .workload import Workload

SETTINGS = {CACHE_OFF: {"OPFORGE_CACHE_MB": "0"}, V3: {"OPFORGE_ISA": "x86-64-v3"}}
VARIANTS = (FLOOR, TENSORS, *SETTINGS)
LARGE = 2**20  # bytes moved, from which a case is also run with the memory cache off
QUICK = 1e-4  # seconds; a peer this quick takes its turns however far behind it is


class Field(ExitStack):
    """The entrants, by name."""

    def __init__(self) -> None:
        super().__init__()
        self.entrants: dict[str, Entrant] = {}

    def start(self, name: str) -> str:
        """Returns a peer's version."""
        self.entrants[name] = self.enter_context(Entrant(**SETTINGS.get(name, {})))
        return self.entrants[name].turn(heat.warm_up, name)

    def prepare(self, name: str, workload: Workload, seed: int, bar: float) -> Record:
        try:
            return self.entrants[name].turn(heat.prepare, name, workload, seed, bar)
        except BrokenProcessPool:
            if name not in PEERS:
                raise
            self.start(name)
            return {"rejected": {"any": "crashed the process"}}

    def run_case(self, group: str, workload: Workload, seed: int) -> Record:
        times: dict[str, Record] = {}
        bar, moved = math.inf, 0
        for name in self.entrants:
            if takes_part(name, group, moved):
                found = times[name] = self.prepare(name, workload, seed, bar)
                bar, moved = min(bar, found.get("seconds", bar)), found.pop("bytes", moved)
        # A hopeless peer keeps the time of its trial.
        limit = max(QUICK, heat.HOPELESS * bar)
        names = [x for x in times if x not in PEERS or times[x].get("seconds", math.inf) < limit]
        best = take_turns([self.entrants[name] for name in names])
        for name, (seconds, way) in zip(names, best, strict=True):
            times[name] |= {"seconds": seconds, "way": way}
        return {"call": str(workload), "view": workload.only_views, "bytes": moved, "times": times}


def takes_part(entrant: str, group: str, moved: int) -> bool:
    return group in floor.GROUPS if entrant == FLOOR else entrant != CACHE_OFF or moved >= LARGE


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
    with Field() as field:
        record["versions"] = {name: field.start(name) for name in names}
        for name in chosen:
            print(name, file=sys.stderr)
            cases[name] = field.run_case(name.partition("/")[0], drawn[name], seed)
    record["cases"] = {name: cases[name] for name in drawn if name in cases}
    store.save(f"race-{seed}", record)
    return record, chosen
