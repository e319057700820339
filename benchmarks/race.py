"""Races opforge against its peers: one library at a time, each in its own process."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool

from . import heat, machine, ours, store
from .cases import Cases, draw_cases
from .isolation import fresh_process, run_alone
from .scores import CACHE_OFF, PEERS, TENSORS, V3, fastest_peer
from .store import Record

SETTINGS = {CACHE_OFF: {"OPFORGE_CACHE_MB": "0"}, V3: {"OPFORGE_ISA": "x86-64-v3"}}
LIBRARIES = (*PEERS, "opforge", TENSORS, *SETTINGS)
LARGE = 2**20  # bytes moved, from which a case is also run with the memory cache off


def takes_part(entrant: str, case: Record, record: Record) -> bool:
    if entrant == CACHE_OFF:
        return case.get("bytes", LARGE) >= LARGE
    return entrant != V3 or record.get("isa") == "x86-64-v4"


def finished(record: Record, entrants: Sequence[str]) -> bool:
    """Whether each entrant has had every turn, so that a mean over its cases is honest."""
    return bool(record) and all(
        entrant in case["times"] or not takes_part(entrant, case, record)
        for entrant in entrants
        for case in record["cases"].values()
    )


def turns(entrant: str, cases: Cases, seed: int, record: Record) -> Iterator[tuple[str, Record]]:
    """Runs the cases in one process, which is replaced if a peer crashes it."""
    library, waiting = entrant.partition("-")[0], list(cases)
    while waiting:
        with fresh_process(**SETTINGS.get(entrant, {})) as process:
            record["versions"][library] = process.submit(heat.warm_up, library).result()
            while waiting:
                name = waiting.pop(0)
                case = record["cases"][name]
                bar = (fastest_peer(case) or ("", math.inf))[1]
                turn = process.submit(heat.run, library, cases[name], seed, bar, entrant == TENSORS)
                if (error := turn.exception()) and library == "opforge":
                    raise RuntimeError(f"{entrant} failed {name}: {cases[name]}") from error
                if isinstance(error, BrokenProcessPool):
                    yield name, {"rejected": {"any": "crashed the process"}}
                    break
                timing, case["bytes"] = turn.result()
                yield name, timing


def run(seed: int, only: str, libraries: list[str]) -> tuple[Record, list[str]]:
    """Merges new times into the seed's stored results. Returns those, and the cases run."""
    drawn = draw_cases(seed)
    chosen = {name: workload for name, workload in drawn.items() if re.search(only, name)}
    record = store.load(f"race-{seed}") or {"seed": seed, "versions": {}, "cases": {}}
    if "machine" not in record or set(PEERS) <= set(libraries):
        record["machine"] = run_alone(machine.describe)
    if any(library not in PEERS for library in libraries):
        record["isa"] = run_alone(ours.active_isa)

    stored, record["cases"] = record["cases"], {}
    for name, workload in drawn.items():
        blank: Record = {"call": str(workload), "view": workload.only_views, "times": {}}
        case = stored[name] if stored.get(name, {}).get("call") == blank["call"] else blank
        if name in chosen:
            case["times"] = {k: v for k, v in case["times"].items() if k not in libraries}
        record["cases"][name] = case

    for entrant in (library for library in LIBRARIES if library in libraries):
        cases = {n: chosen[n] for n in chosen if takes_part(entrant, record["cases"][n], record)}
        if not cases:
            continue
        print(f"{entrant}: {len(cases)} cases", file=sys.stderr)
        for name, timing in turns(entrant, cases, seed, record):
            record["cases"][name]["times"][entrant] = timing
        store.save(f"race-{seed}", record)
    return record, list(chosen)
