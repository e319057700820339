"""Finds the sweep's cliffs, and names the reason for each that has a known one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .calls import COMPARISONS
from .scaled import BROADCAST, DTYPES, LOOKUPS, TABLE_GRADS
from .store import Record
from .tables import Table

CLIFF = 2
# A call shorter than this many times its row's shortest is mostly overhead.
OVERHEAD = 5
NEXT_WIDTHS = {
    dtype: [d for d in DTYPES if d != dtype and np.dtype(d).itemsize / width in (0.5, 1, 2)]
    for dtype, width in ((dtype, np.dtype(dtype).itemsize) for dtype in DTYPES)
}
INDEXED = ("gather", "gather_grad", *LOOKUPS, *TABLE_GRADS)
SUMS = ("gather_grad", "embedding_bag", *TABLE_GRADS)
HALVES = ("float16", "bfloat16")
SEVERAL = "two of these at once"
KIB, MIB = 2**10, 2**20


class Cell(NamedTuple):
    op: str
    layout: str
    dtype: str
    #: It has about 10 to this power of elements.
    power: int
    seconds: float
    moved: int

    @property
    def row(self) -> str:
        return f"{self.op}/{self.layout}/{self.dtype}"

    @property
    def rate(self) -> float:
        return self.moved / self.seconds


@dataclass(frozen=True)
class Cliff:
    cell: Cell
    neighbour: Cell
    factor: float

    @property
    def against(self) -> str:
        if self.neighbour.power != self.cell.power:
            return f"size 1e{self.neighbour.power}"
        return self.neighbour.dtype if self.neighbour.dtype != self.cell.dtype else "plain layout"

    def of(self, *layouts: str) -> bool:
        """Whether one of these layouts is all that sets it apart."""
        return self.against == "plain layout" and self.cell.layout in layouts

    def across(self, low: float, high: float) -> bool:
        """Whether the cell is the larger, and the two reach into this range of bytes."""
        return self.neighbour.moved < min(high, self.cell.moved) and self.cell.moved > low

    @property
    def is_narrower(self) -> bool:
        return np.dtype(self.cell.dtype).itemsize < np.dtype(self.neighbour.dtype).itemsize

    @property
    def reason(self) -> str:
        fitting = {text: most for text, most, fits in REASONS if fits(self)}
        enough = [text for text, most in fitting.items() if self.factor <= most]
        return enough[0] if enough else SEVERAL if len(fitting) > 1 else ""


# Each reason, the largest factor that it accounts for, and the cliffs that it can be the cause of.
REASONS: list[tuple[str, float, Callable[[Cliff], bool]]] = [
    (
        "an index is read, checked and followed, or sorted, for every 1 to 48 bytes",
        20,
        lambda c: c.cell.op in INDEXED and c.of("short", "last-axis"),
    ),
    (
        "such an index costs as much for narrower elements, and more in a taller table",
        3.5,
        lambda c: (
            c.cell.op in INDEXED
            and c.cell.layout in ("short", "last-axis")
            and (c.neighbour.power < c.cell.power or c.is_narrower)
        ),
    ),
    (
        "rows of a few bytes are joined one by one, or shuffled",
        12,
        lambda c: c.cell.op.startswith("stack") and c.of("short", "last-axis"),
    ),
    (
        "a transposed operand is turned in a buffer, at a few cache lines to a run",
        7,
        lambda c: c.of("transposed"),
    ),
    (
        "a stepped operand goes through a buffer, and has twice the lines",
        5,
        lambda c: c.of("stepped"),
    ),
    (
        "a gradient is summed back from a broadcast, in a second pass in float64",
        6,
        lambda c: c.cell.op == "complex_grad" and c.of(*BROADCAST),
    ),
    (
        "a broadcast halves the bytes that count, and not the arithmetic",
        3,
        lambda c: c.of(*BROADCAST),
    ),
    ("an operand is widened in a buffer, and compared at that width", 4, lambda c: c.of("mixed")),
    (
        "short rows that lie apart are copied together, or cost a call each",
        4,
        lambda c: c.cell.power <= 5 and c.of("sliced", *BROADCAST),
    ),
    (
        "16-bit floats are summed in float32, so they cost as much for half the bytes",
        4,
        lambda c: c.cell.op in SUMS and c.cell.dtype in HALVES and c.against in ("float32", "int8"),
    ),
    (
        "bfloat16 has no instructions to convert it, as float16 has",
        2.5,
        lambda c: c.cell.op in SUMS and (c.cell.dtype, c.against) == ("bfloat16", "float16"),
    ),
    (
        "16-bit floats are compared as integers, in several steps",
        2.5,
        lambda c: (
            c.cell.op in (*COMPARISONS, "equal_all") and c.cell.dtype in HALVES and c.is_narrower
        ),
    ),
    (
        "a result over 512 MiB is not kept for reuse, so its pages are new",
        5,
        lambda c: c.across(512 * MIB, 1100 * MIB),
    ),
    (
        "the data outgrows the last-level cache, and rows come from main memory",
        5,
        lambda c: c.cell.op in INDEXED and c.across(16 * MIB, 48 * MIB),
    ),
    ("the data outgrows the last-level cache", 3.5, lambda c: c.across(16 * MIB, 48 * MIB)),
    (
        "a call under 256 KiB has one thread, and the larger one has more",
        3.5,
        lambda c: (
            c.cell.moved < min(256 * KIB, c.neighbour.moved) and c.neighbour.moved > 128 * KIB
        ),
    ),
]


def cells(record: Record) -> Iterator[Cell]:
    for row, times in record["rows"].items():
        op, layout, dtype = row.split("/")
        for power, (seconds, moved) in enumerate(times, 1):
            yield Cell(op, layout, dtype, power, seconds, moved)


def neighbours(cell: Cell) -> Iterator[Cell]:
    """The places of the cells that this one should keep up with."""
    yield cell._replace(layout="plain")
    yield from (cell._replace(dtype=dtype) for dtype in NEXT_WIDTHS[cell.dtype])
    yield from (cell._replace(power=cell.power + step) for step in (-1, 1))


def find(record: Record) -> list[Cliff]:
    """Each cell that is over twice as slow a byte as a neighbour, worst first.

    Of a cell's several cliffs, one without a reason stands for it.
    """
    grid = {(cell.row, cell.power): cell for cell in cells(record) if cell.moved}
    floor, found = record["machine"]["copy_bandwidth"], []
    for cell in grid.values():
        past_overhead = cell.seconds > OVERHEAD * min(time for time, _ in record["rows"][cell.row])
        own = []
        for place in neighbours(cell):
            other = grid.get((place.row, place.power))
            if other and (past_overhead or cell.seconds > CLIFF * other.seconds):
                # A smaller size may owe its lead to the cache, so it counts up to copy speed only.
                rate = min(other.rate, floor) if other.power < cell.power else other.rate
                if rate > CLIFF * cell.rate:
                    own.append(Cliff(cell, other, rate / cell.rate))
        found += sorted(own, key=lambda cliff: (not cliff.reason, cliff.factor))[-1:]
    return sorted(found, key=lambda cliff: -cliff.factor)


def _shown(cliff: Cliff) -> list[str]:
    return [f"{cliff.cell.row} at 1e{cliff.cell.power}", f"{cliff.factor:.1f}x", cliff.against]


def reason_table(found: list[Cliff]) -> Table:
    table = [["Reason", "Up to", "Cells", "The worst", "Slower by", "Than"]]
    for text, limit in [*((text, f"{most}x") for text, most, _ in REASONS), (SEVERAL, "")]:
        if members := [cliff for cliff in found if cliff.reason == text]:
            table.append([text, limit, str(len(members)), *_shown(members[0])])
    return table


def unexplained_table(found: list[Cliff]) -> Table:
    return [["Cell", "Slower by", "Than"], *(_shown(cliff) for cliff in found if not cliff.reason)]
