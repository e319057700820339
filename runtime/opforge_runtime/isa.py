"""Chooses the instruction set whose loops are loaded."""

import os
from importlib import import_module
from types import ModuleType

from opforge_runtime.core.processor import x86_level

NAMES = ("baseline", "x86-64-v3", "x86-64-v4")
AVAILABLE = NAMES[: max(1, x86_level() - 1)]


def _choose() -> str:
    cap = os.environ.get("OPFORGE_ISA", "").strip().lower() or NAMES[-1]
    for position, name in enumerate(NAMES):
        if cap in (name, name.removeprefix("x86-64-")):
            return AVAILABLE[: position + 1][-1]
    raise ValueError(f"OPFORGE_ISA is {cap!r}, but must be one of {', '.join(NAMES)}")


ACTIVE = _choose()


def load(module: str) -> ModuleType:
    """The build of a loop module for the active instruction set."""
    return import_module(f"{module}_{ACTIVE.replace('-', '_')}")
