"""Elementwise kernels over any layout, and with them copies and fills."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opforge_runtime.backends.interface import SHARED, Device, DeviceArray, Shape
from opforge_runtime.device import layout
from opforge_runtime.device.launch import LARGE, Element, batch, launch, temporary, walk
from opforge_runtime.device.layout import VECTOR, Axis

#: A thread takes at most this many elements, since each is another copy of the function's code.
ELEMENTS = 16
#: Rows that divide into items of this many elements take fewer instructions so than ragged.
WITHIN_ROWS = 4
#: The sides of tiles. The larger one reads longer runs, and starts fewer threads.
TILES = 64, 32


class Function(NamedTuple):
    """A generated device function, which takes a pointer to each operand's parts."""

    name: str
    source: str


class Operand(NamedTuple):
    """An array of the result's shape, or the bytes of a scalar. An unwanted output has neither."""

    data: DeviceArray | bytes | None
    stored: Element
    #: What the function takes, and the cast to it, if that is not as stored.
    taken: Element
    cast: Function | None = None


class Port(NamedTuple):
    """What the template knows of an operand."""

    access: str
    stored: Element
    taken: Element
    cast: Function | None
    #: Of each element, and of a thread's neighbouring ones if they move as a vector.
    alignment: int
    vector_alignment: int
    #: Whether its elements in one item may lie in two places.
    breaks: bool


def run_map(
    device: Device,
    function: Function | None,
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    attributes: Sequence[int] = (),
    failed: DeviceArray | None = None,
) -> None:
    """With `failed`, it sets that where its one result is false.

    Without a function it copies: the inputs' parts, one after another, are the outputs' parts.
    """
    if 0 in shape:
        return
    operands = [*inputs, *outputs]
    arrays = [x.data if isinstance(x.data, DeviceArray) else None for x in operands]
    axes = layout.merge(shape, [x.strides if x else (0,) * len(shape) for x in arrays])
    leader = max(k for k, x in enumerate(arrays) if x) if any(arrays) else 0
    axes.sort(key=lambda axis: abs(axis.strides[leader]) or math.inf)
    words = {"attributes": [*attributes, 0]}
    for k, operand in enumerate(inputs):
        if isinstance(operand.data, bytes):
            words[f"scalar{k}"] = np.frombuffer(operand.data.ljust(16, b"\0"), np.int64).tolist()

    def queue(access: Sequence[str], vector: int = 1, ragged: bool = False, tile: int = 0) -> None:
        ports = tuple(
            Port(
                how if array else "scalar" if operand.data else "none",
                *operand[1:],
                _element_alignment(array) if array else 0,
                layout.alignment(vector * array.dtype.itemsize) if array and how == "vector" else 0,
                ragged and not _runs_on(axes, k),
            )
            for k, (how, operand, array) in enumerate(zip(access, operands, arrays, strict=True))
        )
        extra: dict[str, int | Sequence[int]] = {
            "steps": [stride for axis in axes[: 2 if tile else 1] for stride in axis.strides]
        }
        if tile:
            items, extra["sides"] = _tiles(axes, tile), [axis.size for axis in axes[:2]]
        elif ragged:
            items = [Axis(size, (*strides, int(not k))) for k, (size, strides) in enumerate(axes)]
            extra["n"], extra["tail"] = divmod(math.prod(shape), vector)
        else:
            items = layout.coarsen(axes, vector)
        each = batch([Axis(math.prod(shape) // vector, ())], _most_items(vector, sizes))
        launch(
            device,
            "tiled_map" if tile else "map",
            {f"data{k}": array for k, array in enumerate(arrays)} | {"failed": failed},
            walk(items) | words | extra,
            groups=math.prod(axis.size for axis in items) if tile else None,
            each=tile * tile // device.group_size if tile else each,
            function=function,
            ports=ports,
            inputs=len(inputs),
            vector=vector,
            ragged=ragged,
            in_words=tuple(
                k for k, x in enumerate(arrays) if x and x.dtype.itemsize == 1 and vector >= 4
            ),
            reduces=failed is not None,
            tile=tile,
        )

    sizes = [x.dtype.itemsize for x in arrays if x] or [1]
    crossing, tile = _crossing(device, axes, arrays[: len(inputs)])
    if math.prod(shape) < LARGE:
        queue(["strided"] * len(operands))
    elif crossing:
        axes.insert(1, axes.pop(crossing))
        crossed = [k < len(inputs) and _crosses(axes, 1, k) for k in range(len(operands))]
        queue(["crossed" if each else "strided" for each in crossed], tile=tile)
    else:
        vector, ragged = _neighbours(axes, max(sizes), range(len(inputs), len(operands)))
        queue([_access(axes, k, x, vector, ragged) for k, x in enumerate(arrays)], vector, ragged)


def _neighbours(axes: list[Axis], widest: int, outputs: range) -> tuple[int, bool]:
    """How many elements make an item, and whether items may cross the ends of rows."""
    # No more than fills the widest operand's accesses, so that neighbours' accesses adjoin.
    vector = VECTOR // layout.alignment(widest)
    if len(axes) == 1:
        return vector, vector > 1
    row, across = axes[0].size, vector
    # An item lies in two rows at most.
    while across > row + math.gcd(across, row):
        across //= 2
    within = math.gcd(vector, row)
    if within < min(across, WITHIN_ROWS) and all(_runs_on(axes, k) for k in outputs):
        return across, True
    return within, False


def _runs_on(axes: list[Axis], k: int) -> bool:
    """Whether an operand takes the same step from a row's end to the next row as within one."""
    return all(b.strides[k] == a.strides[k] * a.size for a, b in itertools.pairwise(axes))


def _most_items(vector: int, sizes: Sequence[int]) -> int:
    """Enough to move four full accesses of the widest operand."""
    return max(1, min(ELEMENTS // vector, 4 * VECTOR // (vector * max(sizes)), 8))


def _element_alignment(array: DeviceArray) -> int:
    return layout.alignment(array.dtype.itemsize, array.offset, *array.strides)


def _access(axes: list[Axis], k: int, array: DeviceArray | None, vector: int, ragged: bool) -> str:
    if not array or not axes[0].strides[k]:
        return "uniform"
    size = array.dtype.itemsize
    if axes[0].strides[k] != size:
        return "strided"
    starts = [axis.strides[k] for axis in axes[1:] if not ragged]
    aligned = layout.alignment(array.offset, *starts) >= layout.alignment(vector * size)
    return "vector" if aligned and (not ragged or _runs_on(axes, k)) else "adjoining"


def _crosses(axes: list[Axis], position: int, k: int) -> bool:
    return 0 < abs(axes[position].strides[k]) < abs(axes[0].strides[k])


def _crossing(
    device: Device, axes: list[Axis], inputs: Sequence[DeviceArray | None]
) -> tuple[int, int]:
    """An outer axis along which an input is contiguous, and a tile's side, if tiles would pay."""
    size = sum(array.dtype.itemsize for array in inputs if array)
    # A tile of all inputs waits in registers, and then that of the crossed ones in shared memory.
    tiles = [x for x in TILES if x <= device.group_size and x * x * size <= SHARED]
    for position, axis in enumerate(axes):
        crossed = [
            (x, axis.strides[k]) for k, x in enumerate(inputs) if x and _crosses(axes, position, k)
        ]
        if not any(abs(step) == array.dtype.itemsize for array, step in crossed):
            continue
        turned = sum(array.dtype.itemsize for array, _ in crossed)
        for tile in tiles:
            if 2 * min(axis.size, axes[0].size) >= tile and tile * (tile + 4) * turned < SHARED:
                return position, tile
    return 0, 0


def _tiles(axes: list[Axis], tile: int) -> list[Axis]:
    """A walk over tiles of the first two axes. Two more operands are a tile's corner."""
    corners = [(tile, 0), (0, tile)]
    return [
        Axis(-(-size // tile), (*(stride * tile for stride in strides), *corners[position]))
        if position < 2
        else Axis(size, (*strides, 0, 0))
        for position, (size, strides) in enumerate(axes)
    ]


def raw(data: DeviceArray | bytes) -> Operand:
    element = Element.raw(len(data) if isinstance(data, bytes) else data.dtype.itemsize)
    return Operand(data, element, element)


def copy(out: DeviceArray, source: DeviceArray | bytes) -> None:
    """Copies an array of the same shape and dtype, or fills with the bytes of one element."""
    run_map(out.device, None, out.shape, [raw(source)], [raw(out)])


def contiguous(array: DeviceArray) -> DeviceArray:
    if layout.is_contiguous(array):
        return array
    packed = temporary(array.device, array.shape, array.dtype)
    copy(packed, array)
    return packed
