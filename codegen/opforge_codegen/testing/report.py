"""The outcome of a check, and how it reads."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from opforge_codegen.terminal import counted
from opforge_codegen.testing.picker import Array

#: One mistake usually fails every cell, so the rest are only named.
_MOST_SHOWN = 2


class Failure(Exception):
    """A check found a mistake."""


class Skip(Exception):
    """Why a check cannot be made."""


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Outcome(NamedTuple):
    #: A backend, "finite differences" or "examples".
    subject: str
    #: Of the op's data, where the check has one.
    dtype: str | None
    verdict: Verdict
    detail: str = ""

    @property
    def place(self) -> str:
        return f"{self.subject}, {self.dtype}" if self.dtype else self.subject


def describe(op: str, outcomes: Sequence[Outcome]) -> str:
    """A line for the op, and below it each failure."""
    failures = [outcome for outcome in outcomes if outcome.verdict is Verdict.FAILED]
    passed = Counter(x.subject for x in outcomes if x.verdict is Verdict.PASSED)
    by_dtype = {outcome.subject for outcome in outcomes if outcome.dtype}
    parts = [f"{s} ({counted(n, 'dtype')})" if s in by_dtype else s for s, n in passed.items()]
    skipped: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        if outcome.verdict is Verdict.SKIPPED:
            name = outcome.place if outcome.subject in passed else outcome.subject
            skipped.setdefault(outcome.detail, {})[name] = None
    word = "FAILED" if failures else "ok" if passed else "skipped"
    verb = "" if word == "skipped" else "skipped "
    parts += [f"{verb}{' and '.join(names)} ({why})" for why, names in skipped.items()]
    lines = [f"{word:8}{op}: {', '.join(parts)}".removesuffix(": ")]
    for failure in failures[:_MOST_SHOWN]:
        lines += [f"  {op}, {failure.place}:", textwrap.indent(failure.detail, "    ")]
    if rest := failures[_MOST_SHOWN:]:
        lines.append(f"  also failed: {'; '.join(failure.place for failure in rest)}")
    return "\n".join(lines)


def show_call(arguments: Mapping[str, Any]) -> str:
    with np.printoptions(threshold=40, edgeitems=3, linewidth=100):
        return "\n".join(f"{name} = {value!r}" for name, value in arguments.items())


def mismatch(
    heading: str,
    arguments: Mapping[str, Any],
    got: Array,
    wanted: Array,
    agrees: Array,
    *,
    pointwise: bool,
) -> str:
    """Shows the first wrong element. If `pointwise`, only the inputs at its place are shown."""
    place = tuple(np.argwhere(~agrees)[0].tolist())
    if pointwise:
        arguments = {
            name: np.broadcast_to(x, got.shape)[place].item() if isinstance(x, np.ndarray) else x
            for name, x in arguments.items()
        }
    return (
        f"{heading} in {np.count_nonzero(~agrees)} of {counted(agrees.size, 'element')}, "
        f"first at {list(place)}\n{show_call(arguments)}\n"
        f"got    {got[place].item()!r}\nwanted {wanted[place].item()!r}"
    )
