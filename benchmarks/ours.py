"""Calls opforge. It is imported late, in the process whose settings it should see."""

from importlib import import_module
from typing import Any

from .timing import Call, as_call

KEYWORDS = {"dtype", "like", "mode", "out", "padding_idx", "per_sample_weights"}


def expression(op: str, values: dict[str, Any]) -> str:
    arguments = (f"{name}={name}" if name in KEYWORDS else name for name in values)
    return f"ops.{op}({', '.join(arguments)})"


def bind(op: str, values: dict[str, Any]) -> Call:
    return as_call(expression(op, values), values | {"ops": import_module("opforge")})


def active_isa() -> str:
    import_module("opforge")
    return import_module("opforge_runtime.isa").ACTIVE
