"""Processes that time their calls in short turns, so that a drift in speed meets them all alike."""

import math
import os
import signal
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .isolation import fresh_process
from .timing import Call, median_time

ROUNDS, TURN = 6, 0.03  # and the seconds of each

#: In an entrant's process: each way to time, and a function that makes it current and returns it.
finalists: dict[str, Callable[[], Call]] = {}


class Entrant:
    """A process that is stopped between its turns, so that its threads cannot spin in another's."""

    def __init__(self, **settings: str) -> None:
        self.process = fresh_process(**settings)
        self.pid = self.process.submit(os.getpid).result()

    def turn(self, function: Callable[..., Any], *args: Any) -> Any:
        os.kill(self.pid, signal.SIGCONT)
        result = self.process.submit(function, *args).result()
        os.kill(self.pid, signal.SIGSTOP)
        return result

    def __enter__(self) -> "Entrant":
        return self

    def __exit__(self, *error: object) -> None:
        # One that crashed is gone.
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGCONT)
        self.process.shutdown()


def move_to_core(turn: int) -> None:
    """Each turn starts on the next core, since a virtual machine's may differ twofold in speed."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[turn % len(cores)]])
    os.sched_setaffinity(0, cores)


def sample(turn: int = 0) -> dict[str, float]:
    move_to_core(turn)
    return {way: median_time(select(), TURN, least=3) for way, select in finalists.items()}


def take_turns(entrants: Sequence[Entrant]) -> list[tuple[float, str]]:
    """The median time and the name of each entrant's best way. Without any, it is infinite."""
    rounds = [[entrant.turn(sample, turn) for entrant in entrants] for turn in range(ROUNDS)]
    return [
        min(
            ((statistics.median(each[way] for each in samples), way) for way in samples[0]),
            default=(math.inf, ""),
        )
        for samples in zip(*rounds, strict=True)
    ]
