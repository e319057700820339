"""Finds and calls the NumPy implementation that an op's `reference` names."""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_codegen.model import Op
from opforge_codegen.testing.estimate import Estimate, is_inexact, widened
from opforge_codegen.testing.families import Arguments, defaults
from opforge_codegen.testing.picker import Array
from opforge_codegen.testing.report import Failure, show_call

#: What a reference may lose in float64, since it may be worse conditioned than the body.
_OWN_ERROR = 1e-9


class Overflow(Failure):
    """A reference raised OverflowError, as NumPy does for an int that an array cannot hold."""


def find(op: Op) -> Callable[..., Any] | None:
    """None if the op has none. A generated gradient need not have one where its op does."""
    if op.reference is None:
        return None
    try:
        reference: Callable[..., Any] = pkgutil.resolve_name(op.reference)
    except Exception as error:
        if op.differentiates:
            return None  # If more is wrong than a missing name, the op itself reports it.
        raise Failure(
            f"cannot import {op.reference} from the project's folder or its tests/: {error!r}"
        ) from None
    return reference


def call(op: Op, function: Callable[..., Any], arguments: Arguments) -> list[Any]:
    """The results. Arguments go by position where they can, as NumPy's own functions need."""
    given = defaults(op) | arguments
    positional = [given.pop(p.name) for p in op.signature.parameters if not p.keyword_only]
    result = function(*positional, **given)
    return list(result) if isinstance(result, tuple | list) else [result]


def results(op: Op, reference: Callable[..., Any], arguments: Arguments) -> list[Array]:
    """A reference may write to its inputs, so it gets copies."""
    copies = {n: x.copy() if isinstance(x, np.ndarray) else x for n, x in arguments.items()}
    try:
        arrays = [np.asarray(result) for result in call(op, reference, copies)]
    except Exception as error:
        kind = Overflow if isinstance(error, OverflowError) else Failure
        raise kind(f"{op.reference} raised {error!r}\n{show_call(arguments)}") from None
    if strange := [x for x in arrays if not np.can_cast(x.dtype, np.clongdouble)]:
        raise Failure(f"{op.reference} returned {strange[0]!r}, which is no array of numbers")
    return arrays


def estimate(result: Array, slack: Array | float) -> Estimate:
    """`result`, with `slack` for the kernel and a little more for the reference."""
    value = widened(result)
    if is_inexact(value.dtype):
        sizes = np.where(np.isfinite(value), abs(value), 0)
        slack = slack + _OWN_ERROR * (sizes + (np.median(sizes) if sizes.size else 0))
    return Estimate(value, np.broadcast_to(slack, value.shape))
