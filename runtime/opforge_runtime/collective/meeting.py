"""How the ranks find out together that a call is sound, before any relies on another's sizes.

Each sends all the others a record of fixed size: its error, or else the terms on which it makes
the call, one to a line. So every rank sees the same records, and all go on or all raise.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby, zip_longest
from typing import NoReturn

from opforge_runtime.collective.engine import Engine
from opforge_runtime.errors import DTypeError

#: The bytes in a record. MPICH gathers this many as fast as it does eight.
RECORD = 1024

#: An error's record starts with its type's place here, counted from 1. Terms start with a letter.
_ERRORS = (DTypeError, TypeError, IndexError, ValueError, MemoryError, RuntimeError)


class Meeting:
    """One call of `op`. An error inside `with meeting:` takes the place of the next agreement."""

    __slots__ = ("engine", "op")

    def __init__(self, op: str, engine: Engine) -> None:
        self.op, self.engine = op, engine

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            self.refuse(error)

    def refuse(self, error: Exception) -> NoReturn:
        """Raises `error`, and has the other ranks raise it from `agree` or `share`."""
        if self.engine.size == 1:
            raise error
        code = next((k for k, kind in enumerate(_ERRORS, 1) if isinstance(error, kind)), None)
        text = str(error).removeprefix(f"{self.op}: ") if code else repr(error)
        record = bytes([code or len(_ERRORS)]) + text.encode(errors="replace")
        raise self._verdict(self._gather(record[:RECORD])) from error

    def agree(self, terms: str = "") -> None:
        """Returns if no rank has an error, and all have these terms."""
        self._agree(self._heading(terms), b"")

    def share(self, terms: str, piece: memoryview, whole: memoryview, sizes: Sequence[int]) -> None:
        """`agree`, and then the engine's `gather`. Small pieces ride in the records."""
        heading = self._heading(terms)
        if len(heading) + max(sizes) > RECORD:
            self._agree(heading, b"")
            self.engine.gather(piece, whole, sizes)
            return
        records, start, end = self._agree(heading, piece), len(heading), 0
        for size in sizes:
            whole[end : end + size] = records[start : start + size]
            start, end = start + RECORD, end + size

    def _heading(self, terms: str) -> bytes:
        return f"the call is {self.op}\n{terms}\0".encode()

    def _agree(self, heading: bytes, rider: bytes | memoryview) -> bytearray:
        records = self._gather(heading + rider)
        for start in range(0, len(records), RECORD):
            if not records.startswith(heading, start):
                raise self._verdict(records)
        return records

    def _gather(self, record: bytes) -> bytearray:
        size = self.engine.size
        records = bytearray(size * RECORD)
        self.engine.gather(
            memoryview(record.ljust(RECORD, b"\0")), memoryview(records), [RECORD] * size
        )
        return records

    def _verdict(self, records: bytearray) -> Exception:
        texts = [
            records[start : start + RECORD].partition(b"\0")[0].decode(errors="replace")
            for start in range(0, len(records), RECORD)
        ]
        if failed := {
            rank: text for rank, text in enumerate(texts) if ord(text[0]) <= len(_ERRORS)
        }:
            listed = (f"on {ranks}: {text[1:]}" for text, ranks in _by_text(failed.items()))
            return _ERRORS[ord(failed[min(failed)][0]) - 1](f"{self.op}: {'; '.join(listed)}")
        lines = zip_longest(*(text.split("\n") for text in texts), fillvalue="")
        differing = next(line for line in lines if len(set(line)) > 1)
        listed = (f"{text} on {ranks}" for text, ranks in _by_text(enumerate(differing)))
        kind = DTypeError if " has dtype " in differing[0] else ValueError
        return kind(f"{self.op}: the ranks must agree, but {' and '.join(listed)}")


def _by_text(said: Iterable[tuple[int, str]]) -> list[tuple[str, str]]:
    """Each different text, and the ranks that have it."""
    ranks: dict[str, list[int]] = {}
    for rank, text in said:
        ranks.setdefault(text, []).append(rank)
    return [(text, _named(those)) for text, those in ranks.items()]


def _named(ranks: list[int]) -> str:
    """As in `ranks 0, 1, 4-9`."""
    runs = (
        [rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda p: p[1] - p[0])
    )
    listed = (f"{run[0]}-{run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(listed)}"
