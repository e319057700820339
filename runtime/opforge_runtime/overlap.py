"""Exact answers about overlap, for when a look at bounds and strides does not settle it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def may_share(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """False only if the arrays share no byte. It gives up on a hard case."""
    try:
        return bool(np.shares_memory(a, b, max_work=1000))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Two elements that meet differ first on some axis, and still meet when moved to its start."""
    array = np.asarray(array)
    while array.ndim and array.size:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
