"""Backends: the interface, and those that are installed."""

import functools
from collections.abc import Mapping
from typing import Any

from opforge_runtime.backends.interface import Backend, Device, DeviceArray, Flag

__all__ = ["Backend", "Device", "DeviceArray", "Flag", "adopt", "installed"]


@functools.cache
def installed() -> Mapping[str, Backend]:
    """Every backend with an entry point. None imports its libraries before it meets an array."""
    from importlib.metadata import entry_points

    found = (entry.load()() for entry in entry_points(group="opforge.backends"))
    return {backend.name: backend for backend in found}


def adopt(value: Any) -> DeviceArray | None:
    """`value` as a device array, if it is one."""
    for backend in installed().values():
        if (array := backend.adopt(value)) is not None:
            return array
    return None
