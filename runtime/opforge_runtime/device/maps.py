"""Elementwise kernels over any layout, and with them copies and fills."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opforge_runtime.backends.interface import Device, DeviceArray, Shape
from opforge_runtime.device import layout
from opforge_runtime.device.launch import MOST_GROUPS, Element, launch, temporary, walk
from opforge_runtime.device.layout import VECTOR, Axis

#: Smaller calls share one general kernel, since compiling a special one would never pay.
LARGE = 1 << 14
TILE = 32
#: The bytes of shared memory that OpenCL promises a group. CUDA has more.
SHARED = 32 << 10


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
    alignment: int


def run_map(
    device: Device,
    function: Function | None,
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    attributes: Sequence[int] = (),
    failed: DeviceArray | None = None,
) -> None:
    """Without a function it copies. With `failed`, it sets that where its one result is false."""
    if 0 in shape:
        return
    operands = [*inputs, *outputs]
    arrays = [x.data if isinstance(x.data, DeviceArray) else None for x in operands]
    axes = layout.merge(shape, [x.strides if x else (0,) * len(shape) for x in arrays])
    leader = max(k for k, x in enumerate(arrays) if x) if any(arrays) else 0
    axes.sort(key=lambda axis: abs(axis.strides[leader]) or math.inf)
    scalars = b"".join(
        (x.data if isinstance(x.data, bytes) else b"").ljust(16, b"\0") for x in inputs
    )
    words = {"scalars": np.frombuffer(scalars, np.int64).tolist(), "attributes": [*attributes, 0]}

    def queue(axes: list[Axis], access: Sequence[str], start: int = 0, vector: int = 1) -> None:
        ports = tuple(
            Port(
                how if array else "scalar" if operand.data else "none",
                *operand[1:],
                min(VECTOR, vector * array.dtype.itemsize) if array and how == "vector" else 0,
            )
            for how, operand, array in zip(access, operands, arrays, strict=True)
        )
        buffers = {
            f"data{k}": array and array.view((), (), start * axes[0].strides[k])
            for k, array in enumerate(arrays)
        }
        tiled = "crossed" in access
        extra = {"sides": [axis.size for axis in axes[:2]]} if tiled else {}
        items = _tiles(axes) if tiled else layout.coarsen(axes, vector)
        launch(
            device,
            "tiled_map" if tiled else "map",
            buffers | {"failed": failed},
            walk(items)
            | words
            | extra
            | {"steps": [s for axis in axes[: 1 + tiled] for s in axis.strides]},
            groups=min(math.prod(axis.size for axis in items), MOST_GROUPS) if tiled else None,
            function=function,
            ports=ports,
            inputs=len(inputs),
            vector=vector,
            reduces=failed is not None,
            tile=TILE,
        )

    general = ["strided"] * len(operands)
    if math.prod(shape) < LARGE:
        queue(axes, general)
    elif crossing := _crossing(axes, arrays[: len(inputs)]):
        axes.insert(1, axes.pop(crossing))
        inner, across = axes[0].strides, axes[1].strides
        crossed = [
            k < len(inputs) and 0 < abs(across[k]) < abs(inner[k]) for k in range(len(inner))
        ]
        queue(axes, ["crossed" if each else "strided" for each in crossed])
    else:
        sizes = [array.dtype.itemsize for array in arrays if array]
        vector = min(VECTOR // min(sizes), 4 * VECTOR // max(sizes))
        if len(axes) > 1:
            vector = math.gcd(vector, axes[0].size)
        queue(axes, [_access(axes, k, x, vector) for k, x in enumerate(arrays)], vector=vector)
        if tail := axes[0].size % vector:
            queue([Axis(tail, axes[0].strides)], general, start=axes[0].size - tail)


def _access(axes: list[Axis], k: int, array: DeviceArray | None, vector: int) -> str:
    if not array or not axes[0].strides[k]:
        return "uniform"
    size = array.dtype.itemsize
    aligned = layout.alignment(array.offset, *(axis.strides[k] for axis in axes[1:]))
    return (
        "vector"
        if axes[0].strides[k] == size and aligned >= min(VECTOR, vector * size)
        else "strided"
    )


def _crossing(axes: list[Axis], inputs: Sequence[DeviceArray | None]) -> int:
    """An outer axis along which an input is contiguous, if tiles would pay; else 0."""
    if TILE * (TILE + 1) * sum(array.dtype.itemsize for array in inputs if array) > SHARED:
        return 0
    for position, axis in enumerate(axes):
        for k, array in enumerate(inputs):
            crosses = array and abs(axis.strides[k]) == array.dtype.itemsize < abs(
                axes[0].strides[k]
            )
            if crosses and min(axis.size, axes[0].size) >= TILE // 2:
                return position
    return 0


def _tiles(axes: list[Axis]) -> list[Axis]:
    """A walk over tiles of the first two axes. Two more operands are a tile's corner."""
    corners = [(TILE, 0), (0, TILE)]
    return [
        Axis(-(-size // TILE), (*(stride * TILE for stride in strides), *corners[position]))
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
