"""Finds out whether a call's arrays are on a device, and on which."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge_runtime import backends
from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.foreign.libraries import library_of

if TYPE_CHECKING:
    from opforge_runtime.registry import OpInfo, Suite


def adopt_argument(op: str, label: str, value: Any, found: dict[str, Any]) -> Any:
    """`value`, or its DeviceArray. Arrays that lie somewhere are noted in `found`.

    None there is a library's array that no backend can read, such as a wrapper of `torch.vmap`.
    """
    if isinstance(value, np.ndarray):
        if value.ndim or label == "out":
            found[label] = value
        return value
    try:
        array = backends.adopt(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{op}: {label}: {error}") from None
    if array is None:
        if library_of(value):
            found[label] = None
        return value
    # Kernels move an element in words of up to 8 bytes, so a complex64 as one.
    part = min(array.dtype.itemsize, 8)
    if not array.dtype.isnative or math.gcd(part, array.offset, *array.strides) != part:
        raise ValueError(
            f"{op}: {label} is unaligned or byte-swapped, which a device array may not be"
        )
    found[label] = array
    return array


def dispatch(suite: "Suite", info: "OpInfo", values: Sequence[Any]) -> tuple[Any, object]:
    """A call's result, or NotImplemented if no device can make it; and perhaps its replay."""
    arguments, found = {}, dict[str, Any]()
    for (name, form, *_), value in zip(info.parameters, values, strict=True):
        if form == "arrays" and isinstance(value, list | tuple):
            value = [
                adopt_argument(info.name, f"{name}[{k}]", x, found) for k, x in enumerate(value)
            ]
        elif value is not None and form in ("array", "arrays", "like"):
            value = adopt_argument(info.name, name, value, found)
            if form == "arrays" and isinstance(value, DeviceArray) and value.shape:
                # Its slices stand for the arrays.
                (count, *shape), (step, *strides) = value.shape, value.strides
                value = [value.view((*shape,), (*strides,), k * step) for k in range(count)]
        arguments[name] = value
    arrays = [array for array in found.values() if isinstance(array, DeviceArray)]
    if not arrays or any(array is None for array in found.values()):
        return NotImplemented, None
    device = arrays[0].device
    places = {x.device.name if isinstance(x, DeviceArray) else "cpu": k for k, x in found.items()}
    if len(places) > 1:
        listed = " and ".join(f"{label} is on {place}" for place, label in places.items())
        raise ValueError(f"{info.name}: {listed}, but they must be on one device")
    for array in arrays:
        array.device = device
    calls, families = _drivers()
    call = calls.Call(suite, info, device, arguments)
    # The call's checks come first, and refuse a family that has no driver.
    return call.run(lambda checked: families.DRIVERS[info.family](checked), arrays), call.replay


@functools.cache
def _drivers() -> tuple[Any, Any]:
    """They load Jinja, which a call on another library's CPU arrays does not need."""
    from opforge_runtime.device import call, families

    return call, families
