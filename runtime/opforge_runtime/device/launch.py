"""Renders a kernel from its template at first use, and launches it."""

import functools
import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from opforge_runtime.backends.interface import Device, DeviceArray, Shape
from opforge_runtime.device import tape
from opforge_runtime.device.layout import Axis, dense_strides
from opforge_runtime.errors import DTypeError

#: Smaller calls share one general kernel, since compiling a special one would never pay.
LARGE = 1 << 14
#: From this many items on, their numbers take 64 bits. So do places this many bytes away.
HUGE = 1 << 31
#: A general kernel has room for this many axes, so that few ranks need one of their own.
RANK = 4
#: Threads go round a loop when there are more than this many groups' worth of items.
MOST_GROUPS = 1 << 20

Buffers = Mapping[str, DeviceArray | None]
Words = Mapping[str, int | Sequence[int]]


class Element(NamedTuple):
    """How a kernel holds one element: `parts` values of a C type."""

    type: str
    parts: int

    @classmethod
    def raw(cls, size: int) -> "Element":
        return cls(f"uint{8 * min(size, 8)}_t", max(1, size // 8))


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("opforge_runtime.device"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **context: Any) -> str:
    return _templates().get_template(f"{template}.j2").render(context)


def walk(axes: Sequence[Axis]) -> dict[str, int | Sequence[int]]:
    """The words with which the templates' `locate` finds an item in each operand.

    `far` tells `launch` that an operand reaches further than 32 bits count.
    """
    n = math.prod(axis.size for axis in axes)
    if n < LARGE:
        axes = [*axes, *[Axis(1, (0,) * len(axes[0].strides))] * (-len(axes) % RANK)]
    # The divisions give how many steps lie before an item along each axis, all turns counted. With
    # what a step adds beyond a whole turn of the axis inside it, no remainders are needed.
    turns = [[0] * len(axes[0].strides), *([x * size for x in strides] for size, strides in axes)]
    return {
        "n": n,
        "shape": [axis.size for axis in axes],
        "inverses": [_inverse(axis.size or 1) for axis in axes],
        "far": any(sum(map(abs, operand)) >= HUGE for operand in zip(*turns, strict=True)),
        "jumps": [
            stride - turn
            for axis, inside in zip(axes, turns, strict=False)
            for stride, turn in zip(axis.strides, inside, strict=True)
        ],
    }


def _inverse(divisor: int) -> int:
    """A shift above a 32-bit factor, which together divide any number below HUGE exactly."""
    shift = (divisor - 1).bit_length()
    return shift << 32 | -(-(1 << 31 + shift) // divisor)


def batch(axes: Sequence[Axis], most: int) -> int:
    """How many items of a walk a thread takes.

    Memory is only kept busy if a thread has several loads under way, and starting a thread costs
    about as many instructions as an item does.
    """
    return most if math.prod(axis.size for axis in axes) >= LARGE else 1


def launch(
    device: Device,
    template: str,
    buffers: Buffers,
    words: Words,
    groups: int | None = None,
    each: int = 1,
    **static: Any,
) -> None:
    """Queues a kernel: on `groups` groups, or else with a thread to `each` of `words["n"]` items.

    In the kernel a buffer is a pointer to bytes, or NULL, and a word is a member of `w`. Each new
    value of `static`, which the template sees, compiles another kernel.
    """
    items = words["n"]
    assert isinstance(items, int)
    if not items:
        return
    lengths = tuple((k, None if isinstance(v, int) else len(v)) for k, v in words.items())
    needed = 0 if groups else -(-items // (each * device.group_size))
    shape = words.get("shape", ())
    assert not isinstance(shape, int)
    huge = max(items, math.prod(shape)) >= HUGE
    static |= {"each": each, "huge": huge, "far": huge or words.get("far", False)}
    static["loops"] = needed > MOST_GROUPS
    key = (template, tuple(buffers), lengths, *static.items())
    if key not in device.kernels:
        names = {"buffers": tuple(buffers), "words": dict(lengths)}
        text = render(template, **static, **names, group_size=device.group_size)
        if device.lacks_float64 and re.search(r"\bdouble(\b|_of_bits)", text):
            raise DTypeError(f"this needs float64 arithmetic, but {device.lacks_float64}")
        device.kernels[key] = device.compile(device.backend.primitives + text)
    values: list[int] = []
    for value in words.values():
        values += [value] if isinstance(value, int) else value
    packed = struct.pack(f"{len(values)}Q", *(value % 2**64 for value in values))
    kernel, groups = device.kernels[key], groups or min(MOST_GROUPS, needed)
    tape.queue(device, kernel, groups, [(x, 0) if x else None for x in buffers.values()], packed)
    if recording := tape.recording.get():
        recording.add_launch(kernel, groups, list(buffers.values()), packed)


def temporary(device: Device, shape: Shape, dtype: Any) -> DeviceArray:
    """A contiguous array in working memory, of a dtype that the caller's library need not have."""
    dtype = np.dtype(dtype)
    nbytes = max(1, math.prod(shape)) * dtype.itemsize
    raw = device.scratch(nbytes)
    tape.note(tape.Scratch(nbytes), raw)
    return raw.view(shape, dense_strides(shape, dtype.itemsize), dtype=dtype)
