"""Takes a collective's arrays from the libraries that they belong to."""

import sys
from typing import Any

import numpy as np

from opforge_runtime.device.dispatch import adopt_argument
from opforge_runtime.errors import DTypeError
from opforge_runtime.foreign.libraries import Library, library_of


def lend(op: str, label: str, value: Any) -> Any:
    """`value` as an ndarray or a DeviceArray, or as it is, if it is for `np.asarray`."""
    if isinstance(value, (np.ndarray, np.generic, list, tuple, int, float)):
        return value
    library: Any = library_of(value)
    if library:
        if library.tracks(value):
            raise TypeError(
                f"{op}: {label} expects a gradient, which would be dropped; pass its .detach()"
            )
        try:
            if not _is_tracing(library) and (view := library.borrow(value)) is not None:
                return view
        except (TypeError, ValueError, BufferError) as error:
            kind = DTypeError if isinstance(error, DTypeError) else TypeError
            raise kind(f"{op}: {label}: {error}") from None
        if is_watched(library):
            raise TypeError(
                f"{op}: {library.name} is tracing or transforming {label}, and would miss this call"
            )
    adopted = adopt_argument(op, label, value, {})
    if library and adopted is value:
        raise TypeError(
            f"{op}: {label} is not a dense array in the host's memory, and no installed backend "
            "takes it"
        )
    return adopted


def _is_tracing(library: Any) -> bool:
    """Forward mode counts too. Only PyTorch ever intercepts."""
    if not library.intercepts():
        return False
    from opforge_runtime.pytorch.tracing import is_tracing

    return is_tracing() or sys.modules["torch"].autograd.forward_ad._current_level >= 0


def is_watched(library: Any) -> bool:
    """Whether the library is tracing, or inside a transform such as `vmap`."""
    return _is_tracing(library) or (
        library.name == "torch" and sys.modules["torch"]._C._are_functorch_transforms_active()
    )


def require_room(op: str, library: Library, dtype: np.dtype[Any]) -> None:
    """Raises now, while the other ranks can be told, if `library` could not take the result."""
    try:
        library.wrap(np.empty(1, dtype.newbyteorder("=")))
    except DTypeError as error:
        raise DTypeError(f"{op}: {error}") from None
