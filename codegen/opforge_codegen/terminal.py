"""What the command prints, and its line of progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def status(text: str = "") -> None:
    """Shows what is going on, on a terminal only, until the next status or output."""
    if sys.stderr.isatty():
        # The cursor goes back to the line's start, so that a compiler's messages cover the text.
        sys.stderr.write(f"\x1b[K{text}\r")
        sys.stderr.flush()


def say(text: str) -> None:
    status()
    print(text, flush=True)


def note(text: str) -> None:
    """A remark that is no part of the command's output."""
    status()
    print(text, file=sys.stderr)


@contextmanager
def step(text: str) -> Iterator[None]:
    status(text)
    try:
        yield
    finally:
        status()
