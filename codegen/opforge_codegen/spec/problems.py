"""Mistakes in a spec, and how they are shown."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_EXCERPT_WIDTH = 100


@dataclass(frozen=True, order=True)
class Problem:
    """One mistake. Lines and columns count from 0."""

    line: int
    column: int
    cause: str
    length: int = 1

    def show(self, file: str, lines: list[str]) -> str:
        heading = f"{file}:{self.line + 1}:{self.column + 1}: error: {self.cause}"
        if self.line >= len(lines) or not lines[self.line].strip():
            return heading
        skipped = max(0, self.column - _EXCERPT_WIDTH + 20)
        excerpt = lines[self.line][skipped : skipped + _EXCERPT_WIDTH]
        excerpt = "".join(char if char.isprintable() else " " for char in excerpt)
        indent = self.column - skipped
        marks = "^" * max(1, min(self.length, len(excerpt) - indent))
        return f"{heading}\n    {excerpt}\n    {' ' * indent}{marks}"


class SpecError(Exception):
    """Every mistake found in a spec."""

    def __init__(self, file: str, lines: list[str], problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(problem.show(file, lines) for problem in self.problems))


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Words an unknown name, with the nearest known one, or else with all of them."""
    names = list(known)
    folded = {known_name.lower(): known_name for known_name in names}
    nearest = difflib.get_close_matches(name.lower()[:100], folded, n=1)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {folded[nearest[0]]!r}?"
    hint = f"choose from {', '.join(names)}" if names else "there are none here"
    return f"unknown {what} {name!r}; {hint}"
