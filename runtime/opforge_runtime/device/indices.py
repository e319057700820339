"""Indices on a device: checking them, and taking the slices that they name."""

import math
from typing import NamedTuple

import numpy as np

from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import folding, layout
from opforge_runtime.device.launch import LARGE, Element, batch, launch, walk

#: The indices, or the pieces of slices, that a thread takes.
BATCH = 4
#: Fewer lines leave a GPU's processors idle, and a shorter one is a few cache lines anyway.
FEWEST_LINES, SHORTEST_LINE = 128, 2048
#: The most vectors of a line that a thread loads at once. One group alone then keeps memory busy.
VECTORS = 8


class Index(NamedTuple):
    """An index array, and the fields of the CPU's `Bounds`."""

    array: DeviceArray
    bounds: dict[str, int]
    #: Whether it holds what `resolve` writes.
    resolved: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.array.shape)

    @property
    def type(self) -> str:
        return f"{self.array.dtype.name}_t"


def below(height: int) -> dict[str, int]:
    """The bounds of plain indices in `[0, height)`."""
    return {"wrap": 0, "height": height, "bounded": 1, "start": 0, "rows": height, "padding": -1}


def resolve(
    index: Index, rows: DeviceArray | None, failed: DeviceArray | None, width: int = 1
) -> None:
    """Writes each index's row, which for a hole is one past the last, and flags invalid ones.

    With a `width`, each row stands for that many neighbouring ones, which are all written.
    """
    array = index.array
    axes = layout.merge((*array.shape, width), [(*array.strides, 0), (*[0] * len(array.shape), 1)])
    launch(
        array.device,
        "resolve",
        {"index": array, "rows": rows, "failed": failed},
        {**walk(axes), **index.bounds, "width": width},
        each=batch(axes, BATCH),
        index_type=index.type,
        row_type=f"{rows.dtype.name if rows else 'int64'}_t",
    )


def take(
    listed: DeviceArray, table: DeviceArray, axis: int, index: Index, put: bool = False
) -> None:
    """Fills `listed` with slices of `table`. With `put` it writes them into `table` instead."""
    rank, after = len(index.array.shape), len(table.shape) - axis - 1
    strides = [
        listed.strides,
        (*table.strides[:axis], *[0] * rank, *table.strides[axis + 1 :]),
        (*[0] * axis, *index.array.strides, *[0] * after),
    ]
    axes = layout.merge(listed.shape, strides)
    step = table.strides[axis]
    length = layout.run_length(axes, [listed, table])
    length = math.gcd(length, max(1, layout.alignment(step) // table.dtype.itemsize))
    axes = layout.coarsen(axes, length)
    piece = length * table.dtype.itemsize
    lines, axes, words = folding.fold(axes, 2, piece) or (1, axes, {})
    launch(
        listed.device,
        "take",
        {"listed": listed, "table": table, "index": index.array},
        {**walk(axes), **words, **index.bounds, "row_step": step},
        each=1 if lines > 1 else batch(axes, BATCH if piece > 2 else 2 * BATCH),
        lines=lines,
        resolved=index.resolved,
        index_type=index.type,
        element=Element.raw(piece),
        put=put,
        whole=length > 1,
    )


def suits_resolving(table: DeviceArray, axis: int, index: Index) -> bool:
    """Whether slices move in so many small pieces that each should not work out its row again."""
    nbytes = math.prod(table.shape[axis + 1 :]) * table.dtype.itemsize
    return index.size >= LARGE and nbytes % layout.VECTOR > 0 and index.bounds["rows"] < 2**32


class Lines(NamedTuple):
    """A table's contiguous runs from the indexed axis on, each of which is read whole."""

    #: The bytes that move as one, and how many such pieces a slice and a line have.
    piece: int
    width: int
    length: int
    #: The bytes of shared memory for one.
    room: int

    @property
    def row_dtype(self) -> type:
        return np.uint16 if self.length < 2**16 else np.uint32

    def can_fill(self, listed: DeviceArray) -> bool:
        return layout.is_contiguous(listed) and not listed.offset % min(self.piece, 8)


def as_lines(table: DeviceArray, axis: int, index: Index) -> Lines | None:
    """If reading many lines whole moves fewer sectors than reading their narrow slices does."""
    line = table.view(table.shape[axis:], table.strides[axis:])
    nbytes = math.prod(line.shape[1:]) * table.dtype.itemsize
    size = max(table.dtype.itemsize, layout.alignment(nbytes, table.offset, *table.strides[:axis]))
    width, length = nbytes // size, nbytes // size * line.shape[0]
    # With its skew, and a hole's zeros.
    needed, most = length * size + 2 * layout.VECTOR, table.device.shared_bytes
    if not (
        nbytes < layout.SECTOR
        and layout.is_contiguous(line)
        and math.prod(table.shape[:axis]) >= FEWEST_LINES
        and SHORTEST_LINE <= length * size <= index.size * layout.SECTOR
        and needed <= most
        and index.size * width < 2**30
    ):
        return None
    # Each size is another kernel, while what is spare may keep another group off the processor.
    grain = 1 << needed.bit_length() - 3
    return Lines(size, width, length, min(-(-needed // grain) * grain, most))


def take_from_lines(
    listed: DeviceArray, table: DeviceArray, axis: int, lines: Lines, rows: DeviceArray
) -> None:
    """`take` to a list that the lines `can_fill`, by `rows` resolved with their width."""
    axes = layout.merge(table.shape[:axis], [listed.strides[:axis], table.strides[:axis]])
    device, size = listed.device, lines.piece
    launch(
        device,
        "take_lines",
        {"listed": listed, "table": table, "rows": rows},
        {**walk(axes), "nbytes": lines.length * size, "count": rows.shape[0]},
        groups=math.prod(table.shape[:axis]),
        each=min(16, 64 // size),
        element=Element.raw(size),
        row_type=f"{rows.dtype.name}_t",
        room=lines.room,
        vectors=min(VECTORS, -(-lines.room // (layout.VECTOR * device.group_size))),
    )
