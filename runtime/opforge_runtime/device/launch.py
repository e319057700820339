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

#: A kernel has room for this many axes, so that few ranks need a kernel of their own.
RANK = 4
#: Each thread takes several items when there are more than this many groups' worth.
MOST_GROUPS = 1 << 20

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
    """The words with which the templates' `locate` finds an item in each operand."""
    padded = [*axes, *[Axis(1, (0,) * len(axes[0].strides))] * (-len(axes) % RANK)]
    return {
        "n": math.prod(axis.size for axis in axes),
        "ndim": len(axes),
        "shape": [axis.size for axis in padded],
        "strides": [stride for axis in padded for stride in axis.strides],
    }


def launch(
    device: Device,
    template: str,
    buffers: Mapping[str, DeviceArray | None],
    words: Words,
    groups: int | None = None,
    **static: Any,
) -> None:
    """Queues a kernel: on `groups` groups, or else with a thread for each of `words["n"]` items.

    In the kernel a buffer is a pointer to bytes, or NULL, and a word is a member of `w`. Each new
    value of `static`, which the template sees, compiles another kernel.
    """
    items = words["n"]
    assert isinstance(items, int)
    if not items:
        return
    lengths = tuple((k, None if isinstance(v, int) else len(v)) for k, v in words.items())
    key = (template, tuple(buffers), lengths, items >= 2**31, *static.items())
    if key not in device.kernels:
        names = {"buffers": tuple(buffers), "words": dict(lengths), "huge": items >= 2**31}
        text = render(template, **static, **names, group_size=device.group_size)
        if device.lacks_float64 and re.search(r"\bdouble(\b|_of_bits)", text):
            raise DTypeError(f"this needs float64 arithmetic, but {device.lacks_float64}")
        device.kernels[key] = device.compile(device.backend.primitives + text)
    values: list[int] = []
    for value in words.values():
        values += [value] if isinstance(value, int) else value
    packed = struct.pack(f"{len(values)}Q", *(value % 2**64 for value in values))
    kernel, groups = device.kernels[key], groups or min(MOST_GROUPS, -(-items // device.group_size))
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
