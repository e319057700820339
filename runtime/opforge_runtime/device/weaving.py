"""Joins arrays along a new axis, and splits them again."""

import itertools
import math

import numpy as np

from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import layout, maps
from opforge_runtime.device.launch import HUGE, LARGE, Element, batch, launch, walk
from opforge_runtime.device.layout import SECTOR, VECTOR

#: The arrays that one launch joins or splits.
STRANDS = 16
#: Those of a launch in tiles, whose arguments fill most of the 1,024 bytes that OpenCL promises,
#: and the bytes of a tile, of which a processor should hold a few.
TILED_STRANDS, TILE_BYTES = 48, 56 << 10


def weave(joined: DeviceArray, axis: int, strands: dict[int, DeviceArray], joining: bool) -> None:
    """Moves contiguous strands of the joined array's dtype, each at its place along `axis`."""
    places = sorted(strands)
    run = math.prod(joined.shape[axis + 1 :]) * joined.dtype.itemsize
    short = 0 < run < SECTOR and math.prod(joined.shape[:axis]) >= LARGE
    if not (short and places and layout.is_contiguous(joined)):
        for first in range(0, len(places), STRANDS):
            band = {place: strands[place] for place in places[first : first + STRANDS]}
            _move_band(joined, axis, band, joining)
    elif (
        len(places) == joined.shape[axis] <= STRANDS
        # A thread holds whole vectors of the joined array, which must fit its registers.
        and math.lcm(run * len(places), VECTOR) <= STRANDS * VECTOR
    ):
        _interleave(joined, axis, [strands[place] for place in places], run, joining)
    else:
        for _, pairs in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
            band = {place: strands[place] for _, place in pairs}
            _move_in_tiles(joined, axis, band, run, joining)


def _interleave(
    joined: DeviceArray, axis: int, strands: list[DeviceArray], run: int, joining: bool
) -> None:
    """For runs of a few bytes: a thread has one of each strand, so that its accesses adjoin."""
    word, count = min(joined.dtype.itemsize, 8), math.prod(joined.shape[:axis])

    def in_runs(array: DeviceArray, size: int) -> maps.Operand:
        element = Element(Element.raw(word).type, size // word)
        view = array.view((count,), (size,), dtype=np.dtype(f"V{size}"))
        return maps.Operand(view, element, element)

    apart = [in_runs(strand, run) for strand in strands]
    together = [in_runs(joined, run * len(strands))]
    inputs, outputs = (apart, together) if joining else (together, apart)
    maps.run_map(joined.device, None, (count,), inputs, outputs)


def _move_in_tiles(
    joined: DeviceArray, axis: int, band: dict[int, DeviceArray], run: int, joining: bool
) -> None:
    """For more short runs than a thread can hold, at neighbouring places."""
    device, strands = joined.device, list(band.values())
    piece = layout.alignment(run, joined.offset, *(strand.offset for strand in strands))
    count, rows = math.prod(joined.shape[:axis]), device.group_size // (run // piece)
    bank = max(4, piece)
    most = min(TILED_STRANDS, (min(TILE_BYTES, device.shared_bytes) // rows - 2 * bank) // run)
    launches = -(-len(strands) // most)
    edges = [k * len(strands) // launches for k in range(launches + 1)]
    for start, stop in itertools.pairwise(edges):
        nbytes = (stop - start) * run
        gap = joined.shape[axis] * run - nbytes
        # An odd number of pieces, or of banks, in a row spreads a column over the banks.
        pitch = nbytes if nbytes // piece % 2 else (-(-nbytes // bank) | 1) * bank
        launch(
            device,
            "weave_tiles",
            {"joined": joined.view((), (), (min(band) + start) * run)}
            | {f"strand{k}": strand for k, strand in enumerate(strands[start:stop])},
            {"n": count, "gap": gap, "far": rows * gap >= HUGE},
            groups=-(-count // rows),
            each=stop - start,
            element=Element.raw(piece),
            run=run // piece,
            pitch=pitch // piece,
            gapped=gap > 0,
            room=rows * pitch,
            joining=joining,
        )


def _move_band(joined: DeviceArray, axis: int, band: dict[int, DeviceArray], joining: bool) -> None:
    size, strands = joined.dtype.itemsize, list(band.values())
    shape, own = strands[0].shape, (*joined.strides[:axis], *joined.strides[axis + 1 :])
    axes = layout.merge(shape, [own, layout.dense_strides(shape, size)])
    shifts = [place * joined.strides[axis] for place in band]
    aligned = layout.alignment(*shifts, *(strand.offset for strand in strands))
    length = math.gcd(layout.run_length(axes, [joined, strands[0]]), max(1, aligned // size))
    axes = layout.coarsen(axes, length)
    each = batch(axes, 4 if length * size == VECTOR else 8)
    groups = len(band) * -(-math.prod(shape) // (length * each * joined.device.group_size))
    # Choosing a strand takes some instructions for each that the kernel has room for.
    room = STRANDS if each == 1 else 1 << (len(band) - 1).bit_length()
    spare = room - len(band)
    buffers = {f"strand{k}": strand for k, strand in enumerate([*strands, *[None] * spare])}
    launch(
        joined.device,
        "weave",
        {"joined": joined, **buffers},
        {**walk(axes), "shifts": shifts + [0] * spare, "strands": len(band)},
        groups=groups,
        each=each,
        element=Element.raw(length * size),
        whole=length > 1,
        joining=joining,
    )
