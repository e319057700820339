"""Indices on a device: checking them, taking the slices that they name, and sorting them."""

import math
from typing import NamedTuple

import numpy as np

from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import layout
from opforge_runtime.device.launch import Element, Words, launch, temporary, walk

#: A thread ranks this many keys in a row, by digits of this many bits.
KEYS, DIGIT_BITS = 8, 4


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


def _ranks(keys: DeviceArray, by: str, **words: int) -> tuple[DeviceArray, int, dict[str, int]]:
    """Where each tile's keys of each bin go in a stable partition, bin by bin; and the tiles."""
    device, n = keys.device, keys.shape[0]
    tiles = -(-n // (KEYS * device.group_size))
    places = temporary(device, (tiles << DIGIT_BITS,), np.int64)
    words = {"n": n, **words}
    _rank(keys, by, places, tiles, words, {})
    launch(device, "scan", {"values": places}, {"n": places.shape[0]}, groups=1)
    return places, tiles, words


def _rank(
    keys: DeviceArray,
    by: str,
    places: DeviceArray,
    tiles: int,
    words: Words,
    moved: dict[str, DeviceArray | None],
) -> None:
    unused = dict.fromkeys(("order", "new_keys", "new_order"))
    buffers = {"keys": keys, "places": places, **unused, **moved}
    launch(keys.device, "rank", buffers, words, tiles, by=by, each=KEYS, bins=1 << DIGIT_BITS)


def sort(keys: DeviceArray, highest: int) -> tuple[DeviceArray, DeviceArray | None]:
    """The keys in stable order, and where each came from. It may overwrite `keys`."""
    device, order = keys.device, None
    spare: list[DeviceArray | None] = [None, None]
    for shift in range(0, highest.bit_length(), DIGIT_BITS):
        new_keys, new_order = (x or temporary(device, keys.shape, np.int64) for x in spare)
        moved = {"order": order, "new_keys": new_keys, "new_order": new_order}
        _rank(keys, "digit", *_ranks(keys, "digit", shift=shift), moved)
        spare, keys, order = [keys, order], new_keys, new_order
    return keys, order


def distinct(keys: DeviceArray, height: int) -> DeviceArray:
    """Each of the sorted keys below `height` once, as a new array. It waits for their number."""
    device = keys.device
    places, tiles, words = _ranks(keys, "head", height=height)
    count = int(device.download(places.view((), (), 8 * tiles))) if tiles else 0
    rows = device.empty((count,), np.dtype(np.int64))
    if count:
        _rank(keys, "head", places, tiles, words, {"new_keys": rows})
    return rows
