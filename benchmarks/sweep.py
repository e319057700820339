"""Times opforge alone over sizes, element widths and layouts, and finds the cliffs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from . import machine, ours, store
from .isolation import fresh_process, run_alone
from .scaled import DTYPES, LAYOUTS, dtypes, scaled
from .store import Record
from .tables import Table
from .timing import median_time

BUDGET = 0.008  # seconds a cell
# Beside the plain layout, only these dtypes go past 10^7 elements, which saves most of the time.
LARGEST_IN_ANY_LAYOUT = ("int8", "float32")
CLIFF = 2
# A call shorter than this many times its row's shortest is mostly overhead.
OVERHEAD = 5
NEXT_WIDTHS = {
    dtype: [d for d in DTYPES if d != dtype and np.dtype(d).itemsize / width in (0.5, 1, 2)]
    for dtype, width in ((dtype, np.dtype(dtype).itemsize) for dtype in DTYPES)
}


class Cell(NamedTuple):
    seconds: float
    moved: int

    @property
    def rate(self) -> float:
        return self.moved / self.seconds


@dataclass(frozen=True)
class Cliff:
    row: str
    power: int
    factor: float
    neighbour: str


def measure(op: str, layout: str, dtype: str, size: int) -> Cell:
    workload = scaled(op, size, dtype, layout)
    values = workload.values()
    result = ours.bind(op, values)()
    moved = workload.bytes_moved(values, result)
    if layout == "out":
        values["out"] = result
    del result
    return Cell(median_time(ours.bind(op, values), BUDGET, least=3), moved)


def measure_row(row: str, largest: int) -> list[Cell]:
    op, layout, dtype = row.split("/")
    if layout != "plain" and dtype not in LARGEST_IN_ANY_LAYOUT:
        largest = min(largest, 10**7)
    return [measure(op, layout, dtype, 10**power) for power in range(1, len(str(largest)))]


def line(name: str, cells: list[str]) -> str:
    return name.ljust(42) + "".join(cell.rjust(8) for cell in cells)


def run(only: str, largest: int) -> Record:
    """Prints rows as they come, and merges them into the stored sweep. Returns the new part."""
    rows = [
        f"{op}/{layout}/{dtype}"
        for op, layouts in LAYOUTS.items()
        for layout in ("plain", *layouts)
        for dtype in dtypes(op)
    ]
    record = store.load("sweep") or {"rows": {}}
    if not only or "machine" not in record:
        record["machine"] = run_alone(machine.describe)
    measured = {}
    print(line("GB/s (a view: ns)", ["ns at 10", *(f"1e{p}" for p in range(1, len(str(largest))))]))
    with fresh_process() as process:
        for row in filter(re.compile(only).search, rows):
            cells = measured[row] = process.submit(measure_row, row, largest).result()
            shown = [f"{c.rate / 1e9:.3g}" if c.moved else f"{c.seconds * 1e9:.0f}" for c in cells]
            print(line(row, [f"{cells[0].seconds * 1e9:.0f}", *shown]), flush=True)
    store.save("sweep", record | {"rows": record["rows"] | measured})
    return record | {"rows": measured}


def neighbours(row: str, index: int) -> Iterator[tuple[str, str, int]]:
    """The name, row and size of each cell that this one should keep up with."""
    op, layout, dtype = row.split("/")
    yield "plain layout", f"{op}/plain/{dtype}", index
    for other in NEXT_WIDTHS[dtype]:
        yield other, f"{op}/{layout}/{other}", index
    for other_index in (index - 1, index + 1):
        yield f"size 1e{other_index + 1}", row, other_index


def cliffs(record: Record) -> list[Cliff]:
    """Cells over twice as slow a byte as a neighbour, worst first."""
    grid = {
        (row, index): Cell(*cell)
        for row, cells in record["rows"].items()
        for index, cell in enumerate(cells)
        if cell[1]
    }
    floor, found = record["machine"]["copy_bandwidth"], []
    for (row, index), cell in grid.items():
        past_overhead = cell.seconds > OVERHEAD * min(seconds for seconds, _ in record["rows"][row])
        factors = {}
        for name, other_row, other_index in neighbours(row, index):
            other = grid.get((other_row, other_index))
            if other and (past_overhead or cell.seconds > CLIFF * other.seconds):
                # A smaller size may owe its lead to the cache, so it counts up to copy speed only.
                rate = min(other.rate, floor) if other_index < index else other.rate
                factors[name] = rate / cell.rate
        if factors and (worst := max(factors.values())) > CLIFF:
            found.append(Cliff(row, index + 1, worst, max(factors, key=factors.__getitem__)))
    return sorted(found, key=lambda cliff: -cliff.factor)


def cliff_table(found: list[Cliff]) -> Table:
    """One line for each op and layout, showing its worst cell."""
    groups: dict[str, list[Cliff]] = {}
    for cliff in found:
        groups.setdefault(cliff.row.rpartition("/")[0], []).append(cliff)
    return [["Worst cell", "Size", "Slower by", "Than", "Cliffs in this op and layout"]] + [
        [worst.row, f"1e{worst.power}", f"{worst.factor:.1f}x", worst.neighbour, str(1 + len(rest))]
        for worst, *rest in groups.values()
    ]
