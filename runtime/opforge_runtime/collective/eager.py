"""Keeps `torch.compile` out of a collective, where it would trace the NumPy calls on buffers."""

import sys
from collections.abc import Callable
from typing import Any

_hidden: dict[Callable[..., Any], Callable[..., Any]] = {}


def eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as a break in the graph if the compiler is loaded."""
    if "torch._dynamo" not in sys.modules:
        return function
    if function not in _hidden:
        _hidden[function] = sys.modules["torch"].compiler.disable(function)
    return _hidden[function]
