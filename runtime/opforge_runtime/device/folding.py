"""Gives a thread the same item of several lines, for which it looks an index up just once.

The lines lie a fixed share of their axis apart, so neighbouring threads' accesses still adjoin.
"""

import math
from typing import NamedTuple

from opforge_runtime.device.launch import Words
from opforge_runtime.device.layout import SECTOR, Axis

#: With this many items, threads that take several of them still leave no processor idle.
MANY = 1 << 20
#: The lines that a thread takes, unless its pieces of them would have more than BYTES.
LINES, BYTES = 8, 32


class Fold(NamedTuple):
    """A walk with one more operand, the line's number, and the words of the templates' `folds`."""

    lines: int
    axes: list[Axis]
    words: Words


def fold(axes: list[Axis], index: int, piece: int) -> Fold | None:
    """Folds the outermost axis along which operand `index` stays. An item has `piece` bytes."""
    lines = min(LINES, BYTES // piece)
    if lines < LINES // 2 or math.prod(axis.size for axis in axes) < MANY:
        return None
    for position, (size, strides) in reversed(list(enumerate(axes))):
        share = -(-size // lines)
        adjoining = piece * share * math.prod(axis.size for axis in axes[:position])
        if strides[index] or 2 * size < lines or adjoining < 2 * SECTOR:
            continue
        folded = [Axis(axis.size, (*axis.strides, 0)) for axis in axes]
        folded[position] = Axis(share, (*strides, 1))
        whole, longer = divmod(size, share)
        apart = [share * stride for stride in strides]
        return Fold(lines, folded, {"lines": whole, "longer": longer, "lines_apart": apart})
    return None
