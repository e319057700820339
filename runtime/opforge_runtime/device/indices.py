"""Indices on a device: checking them, and taking the slices that they name."""

import math
from typing import NamedTuple

from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import layout
from opforge_runtime.device.launch import Element, Words, launch, walk


class Index(NamedTuple):
    """An index array, and the fields of the CPU's `Bounds`."""

    array: DeviceArray
    bounds: dict[str, int]

    @property
    def size(self) -> int:
        return math.prod(self.array.shape)

    @property
    def words(self) -> Words:
        dtype = self.array.dtype
        return self.bounds | {"index_size": dtype.itemsize, "has_sign": int(dtype.kind == "i")}


def below(height: int) -> dict[str, int]:
    """The bounds of plain indices in `[0, height)`."""
    return {"wrap": 0, "height": height, "bounded": 1, "start": 0, "rows": height, "padding": -1}


def resolve(index: Index, rows: DeviceArray | None, failed: DeviceArray | None) -> None:
    """Writes each index's row, which for a hole is one past the last, and flags invalid ones."""
    array = index.array
    axes = layout.merge(array.shape, [array.strides])
    buffers = {"index": array, "rows": rows, "failed": failed}
    launch(array.device, "resolve", buffers, {**walk(axes), **index.words})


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
    launch(
        listed.device,
        "take",
        {"listed": listed, "table": table, "index": index.array},
        {**walk(layout.coarsen(axes, length)), **index.words, "row_step": step},
        element=Element.raw(length * table.dtype.itemsize),
        put=put,
        whole=length > 1,
    )
