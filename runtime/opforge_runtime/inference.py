"""`infer`: runs an op's own checks and shape rule, and stops before the kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge_runtime.dims import Dim
from opforge_runtime.foreign.libraries import library_of
from opforge_runtime.results import SparseRows, Spec

if TYPE_CHECKING:
    from opforge_runtime.core.driver import Driver


def infer(
    driver: "Driver", function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Spec | tuple[Spec, ...]:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{driver.name}: {error}") from None
    bound.apply_defaults()
    arguments = {name: _fold(value) for name, value in bound.arguments.items()}
    inputs = {name: value for name, value in arguments.items() if name != "out"}
    # What the other ranks of a group hold is never known.
    unknown = any(
        p.form == "group" or _is_unknown(inputs[p.name], p.form == "shape")
        for p in driver.info.parameters
        if p.name in inputs
    )
    if unknown or arguments.get("out") is not None:
        result = driver.infer(tuple(map(_described, arguments.values())))
        if unknown:
            return result
    folded = function(**inputs)
    if isinstance(folded, SparseRows):
        folded = folded.rows, folded.values
    return tuple(map(_constant, folded)) if isinstance(folded, tuple) else _constant(folded)


def _described(value: Any) -> Any:
    """Puts a view or a Spec in place of each array that is not NumPy's."""
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if not hasattr(value, "shape") or isinstance(value, np.ndarray | np.generic | Spec):
        return value
    library = library_of(value)
    if library and (view := library.borrow(value)) is not None:
        return view
    return import_module("opforge_runtime.backends").adopt(value) or value


def _constant(value: Any) -> Spec:
    return Spec.constant(value, np.True_ if isinstance(value, bool) else _described(value))


def _fold(value: Any) -> Any:
    """Puts each constant's value in place of its Spec."""
    if isinstance(value, list | tuple) and any(isinstance(item, Spec) for item in value):
        return [_fold(item) for item in value]
    if not isinstance(value, Spec) or value.value is None:
        return value
    return np.asarray(value.value) if isinstance(value.value, bool) else value.value


def _is_unknown(value: Any, is_shape: bool) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, Spec | Dim) or (is_shape and item is None) for item in items)
