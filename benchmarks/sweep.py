"""Times opforge alone over sizes, element widths and layouts."""

import re
from concurrent.futures import ProcessPoolExecutor

from . import cliffs, machine, ours, store
from .isolation import fresh_process, run_alone
from .scaled import LAYOUTS, dtypes, scaled
from .store import Record
from .timing import median_time
from .turns import move_to_core

BUDGET = 0.008  # seconds a cell
# Beside the plain layout, only these dtypes go past 10^7 elements, which saves most of the time.
LARGEST_IN_ANY_LAYOUT = ("int8", "float32")
RETRIES = 3

#: The seconds of a call, and the bytes that it must move.
Timing = tuple[float, int]


def measure(op: str, layout: str, dtype: str, size: int) -> Timing:
    workload = scaled(op, size, dtype, layout)
    values = workload.values()
    result = ours.bind(op, values)()
    moved = workload.bytes_moved(values, result)
    if layout == "out":
        values["out"] = result
    del result
    return median_time(ours.bind(op, values), BUDGET, least=3), moved


def measure_row(row: str, largest: int) -> list[Timing]:
    op, layout, dtype = row.split("/")
    if layout != "plain" and dtype not in LARGEST_IN_ANY_LAYOUT:
        largest = min(largest, 10**7)
    return [measure(op, layout, dtype, 10**power) for power in range(1, len(str(largest)))]


def line(name: str, cells: list[str]) -> str:
    return name.ljust(42) + "".join(cell.rjust(8) for cell in cells)


def retry(process: ProcessPoolExecutor, record: Record) -> None:
    """Times each cliff that has no reason again, and keeps its best: other load only adds time."""
    for cell in (cliff.cell for cliff in cliffs.find(record) if not cliff.reason):
        again = process.submit(measure, cell.op, cell.layout, cell.dtype, 10**cell.power).result()
        record["rows"][cell.row][cell.power - 1] = min(again, (cell.seconds, cell.moved))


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
            shown = [f"{moved / t / 1e9:.3g}" if moved else f"{t * 1e9:.0f}" for t, moved in cells]
            print(line(row, [f"{cells[0][0] * 1e9:.0f}", *shown]), flush=True)
        for turn in range(RETRIES):
            process.submit(move_to_core, turn).result()
            retry(process, record | {"rows": measured})
    store.save("sweep", record | {"rows": record["rows"] | measured})
    return record | {"rows": measured}
