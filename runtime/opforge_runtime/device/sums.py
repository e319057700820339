"""Deterministic sums of segments, without atomics.

The entries are cut into fixed blocks, those into larger blocks, and so on. A block that lies within
one segment is summed ahead, so a long segment is shared among threads and does not stall.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from opforge_runtime.backends.interface import Device, DeviceArray
from opforge_runtime.device import folding, layout
from opforge_runtime.device.indices import Index
from opforge_runtime.device.launch import HUGE, LARGE, Buffers, Words, launch, temporary, walk
from opforge_runtime.device.layout import Axis
from opforge_runtime.device.maps import contiguous, copy

#: A thread's loads wait on memory TERMS at a time, and its group on the thread with the most. So
#: blocks are short: a segment of any length leaves each thread under two blocks' terms a level.
BLOCK_BITS, TERMS = 5, 4
#: The most pieces for a thread, in rows of at least WIDE.
PIECES, WIDE = 4, 128
#: With fewer lanes in a vector, finding its segment is most of a thread's work.
NARROW = 4
#: Where segments have up to SPACING entries on average, those without a whole block of so many go
#: to a kernel of their own. Its threads each take SHORT of them, and add SHORT_TERMS at a time.
SPACING, SHORT, SHORT_TERMS = 4, 4, 2
#: The rows whose ends a thread looks for.
SEARCHES = 4


class Lanes(NamedTuple):
    """How a dtype is added up: its C types, and expressions with `{}` for their operand."""

    stored: str
    size: int
    compute: str
    compute_size: int
    read: str
    round: str
    plus: str


class Segments(NamedTuple):
    """Entry `j` is position `order[j]`, which adds row `rows[position]`. None is the identity."""

    entries: int
    number: int
    #: Where each segment ends. Without them, each has `longest` entries.
    ends: DeviceArray | None
    longest: int
    order: DeviceArray | None = None
    rows: DeviceArray | None = None
    #: A factor for each position, contiguous.
    weights: DeviceArray | None = None
    #: What to divide each term by, by its row; or each sum, by its segment.
    row_divisors: DeviceArray | None = None
    divisors: DeviceArray | None = None
    #: Each entry's key, if segments are runs of equal ones. Those from `hole` on are in none.
    keys: DeviceArray | None = None
    hole: int = 0
    #: How many of the segments there really are, if only the device knows.
    present: DeviceArray | None = None


def _list(
    device: Device, kind: str, n: int, buffers: Buffers, words: Words, index_type: str = ""
) -> DeviceArray:
    """A new list of `n` integers, from the template `lists`."""
    out = temporary(device, (n,), np.int64)
    launch(
        device,
        "lists",
        {"out": out, **buffers},
        {"n": n, **words},
        kind=kind,
        index_type=index_type,
    )
    return out


def ends_of_rows(keys: DeviceArray, count: int, hole: int) -> DeviceArray:
    """Where the run of each row ends in the sorted `keys`."""
    ends = temporary(keys.device, (count,), np.int64)
    words = {"n": count, "entries": keys.shape[0], "hole": hole}
    each = SEARCHES if count >= folding.MANY // SEARCHES else 1
    launch(keys.device, "ends", {"keys": keys, "ends": ends}, words, each=each)
    return ends


def ends_of_bags(offsets: Index, entries: int, failed: DeviceArray) -> DeviceArray:
    """Flags offsets that are not valid, and keeps the ends within the entries all the same."""
    buffers = {"index": offsets.array, "failed": failed}
    words = {"entries": entries, "step": offsets.array.strides[0], **offsets.bounds}
    return _list(failed.device, "ends_of_bags", offsets.size, buffers, words, offsets.type)


def _bag_words(bags: Segments) -> dict[str, int]:
    return {"count": bags.number, "longest": bags.longest}


def bag_of_positions(device: Device, bags: Segments) -> DeviceArray:
    return _list(device, "bag_of", bags.entries, {"ends": bags.ends}, _bag_words(bags))


def members_of_bags(
    device: Device, bags: Segments, rows: DeviceArray | None, height: int
) -> DeviceArray:
    """How many of each bag's rows are not holes. Without `rows`, none is."""
    if rows is None:
        return _list(device, "lengths", bags.number, {"ends": bags.ends}, _bag_words(bags))
    # As bags of a table of ones, so that a long bag is shared among threads.
    members, one = (temporary(device, shape, np.int64) for shape in ((bags.number,), ()))
    copy(one, np.int64(1).tobytes())
    counting = Lanes("int64_t", 8, "int64_t", 8, "{}", "{}", "+")
    ones = one.view((height,), (0,))
    sum_segments(members, ones, 0, bags._replace(rows=rows), counting, counting)
    return members


def _walk_in_pieces(axes: list[Axis], most: int) -> Words:
    """In wide rows a thread takes several pieces, which share the cost of finding their segment."""
    (size, strides), *outer = axes
    many = math.prod(axis.size for axis in axes) >= folding.MANY
    pieces = math.gcd(size, most) if many and size >= WIDE and not strides[3] else 1
    size //= pieces
    apart = [size * stride for stride in strides[:3]]
    return {**walk([Axis(size, strides), *outer]), "pieces": pieces, "apart": apart}


def sum_segments(
    out: DeviceArray,
    source: DeviceArray,
    axis: int,
    segments: Segments,
    lanes: Lanes,
    rounded: Lanes,
) -> None:
    """Fills `out` along `axis`. A row is a flat position in the axes of `source` that stand for it.

    `source` is read by `lanes`, and `out` written by `rounded`.
    """
    if 0 in out.shape:
        return
    stop = axis + len(source.shape) - len(out.shape) + 1
    if len(layout.merge(source.shape[axis:stop], [source.strides[axis:stop]])) > 1:
        source = contiguous(source)
    (row_step,) = layout.merge(source.shape[axis:stop], [source.strides[axis:stop]])[0].strides
    height = math.prod(source.shape[axis:stop])
    parts = out.dtype.itemsize // rounded.size

    def around(
        middle: int, values: tuple[int, ...], last: int, end: int = axis + 1
    ) -> tuple[int, ...]:
        return (*values[:axis], middle, *values[end:], last)

    # The last axis is the parts of a complex number.
    batch = around(1, out.shape, parts)
    width, columns = math.prod(batch), layout.dense_strides(batch, 1)
    strides = [
        (*out.strides, rounded.size),
        around(0, source.strides, lanes.size, stop),
        around(0, columns[:-1], 1),
        around(1, (0,) * len(out.shape), 0),
    ]
    (inner, *outer) = layout.merge(around(2, out.shape, parts), strides)
    vector = 1
    if inner.strides == (rounded.size, lanes.size, 1, 0):
        steps = (axis.strides[1] for axis in outer)
        aligned = layout.alignment(inner.size * lanes.size, source.offset, row_step, *steps)
        if aligned == layout.VECTOR or width * segments.entries >= LARGE:
            vector = aligned // lanes.size
    out_steps = (inner.size * rounded.size, out.offset, *(axis.strides[0] for axis in outer))
    out_alignment = layout.alignment(vector * rounded.size, *out_steps)

    # A level is another launch, which only pays for segments of several blocks.
    levels = max(0, ((segments.longest // 4).bit_length() - 1) // BLOCK_BITS)
    blocks = [segments.entries >> BLOCK_BITS * level for level in range(1, levels + 1)]
    partial = temporary(out.device, (sum(blocks), width * lanes.compute_size), np.uint8)
    buffers = {name: x for name, x in segments._asdict().items() if not isinstance(x, int)}
    buffers |= {"out": out, "source": source, "partial": partial}
    words = {"row_step": row_step, "height": height, "width": width, "entries": segments.entries}
    words |= {"hole": segments.hole, **_bag_words(segments)}
    words |= {"out_step": out.strides[axis]}
    static: dict[str, Any] = {
        "lanes": lanes,
        "rounded": rounded,
        "entry_type": "uint32_t" if segments.entries < HUGE else "int64_t",
        "weighted": segments.weights is not None,
        "divides_rows": segments.row_divisors is not None,
    }

    def over(count: int) -> list[Axis]:
        return layout.merge(around(count, out.shape, parts), strides)

    def add_up(count: int, level: int = 0, spacing: int = 0) -> None:
        fold = folding.fold(over(count), 3, lanes.size) if vector < NARROW else None
        lines, axes, apart = fold or (1, layout.coarsen(over(count), vector), {})
        launch(
            out.device,
            "sum",
            buffers,
            {**_walk_in_pieces(axes, 1 if fold else PIECES), **apart, **words}
            | {"level": level, "levels": level - 1 if level else levels, "spacing": spacing},
            lines=lines,
            vector=1 if fold else vector,
            out_alignment=rounded.size if fold else out_alignment,
            bits=BLOCK_BITS,
            terms=TERMS,
            divides=segments.divisors is not None,
            **static,
        )

    for level, count in enumerate(blocks, 1):
        add_up(count, level)
    if not (
        segments.keys
        and 0 < segments.entries <= SPACING * segments.number
        and width * segments.number >= folding.MANY * vector
        and (vector >= NARROW or not folding.fold(over(segments.number), 3, lanes.size))
    ):
        add_up(segments.number)
        return
    if segments.entries >= SPACING:
        add_up(segments.entries // SPACING, spacing=SPACING)
    launch(
        out.device,
        "short_sums",
        buffers,
        {**walk(layout.coarsen(over(segments.number), vector)), **words, "spacing": SPACING},
        each=SHORT,
        lines=1,
        vector=vector,
        out_alignment=out_alignment,
        terms=SHORT_TERMS,
        **static,
    )
