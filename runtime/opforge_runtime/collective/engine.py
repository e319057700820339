"""What moves bytes between the ranks of a group."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from opforge_runtime.collective.tasks import Queue

if TYPE_CHECKING:
    from opforge_runtime.backends import DeviceArray

#: The most bytes in one message. Before MPI 4, a count is a C int.
LONGEST = 2**30

Bytes = bytes | bytearray | memoryview

_BYTE = np.dtype(np.uint8)


def as_bytes(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array. No engine takes all the dtypes, but each takes bytes."""
    return np.ndarray(array.nbytes, _BYTE, array).data


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy takes 3 microseconds to work it out."""
    return dtype.name


def cut(whole: Bytes, sizes: Sequence[int]) -> list[memoryview]:
    view = memoryview(whole)
    return [view[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


class Engine:
    """As it stands, the engine of a process that is alone. Others send and receive."""

    rank, size = 0, 1
    #: Whether another thread may use it while the caller's thread runs its own collectives.
    works_in_background = False
    takes_device_arrays = False

    def __init__(self) -> None:
        self.queue = Queue()

    def gather(self, piece: Bytes, whole: Bytes, sizes: Sequence[int]) -> None:
        """Fills `whole` with every rank's `piece`. Those have `sizes`."""
        self.exchange([memoryview(piece)] * self.size, cut(whole, sizes))

    def exchange(self, sent: Sequence[memoryview], received: Sequence[memoryview]) -> None:
        """Each rank k gets `sent[k]`, and fills `received[k]`. Both ends know each length."""
        # Each rank starts at its own neighbour, so that they do not all write to rank 0 first.
        peers = [(self.rank + step) % self.size for step in range(1, self.size)]
        requests = [
            post(parts[peer][start : start + LONGEST], peer)
            for post, parts in ((self._receive, received), (self._send, sent))
            for peer in peers
            for start in range(0, len(parts[peer]), LONGEST)
        ]
        np.copyto(np.asarray(received[self.rank]), sent[self.rank])
        for request in requests:
            self._wait(request)

    def gather_on_device(
        self, piece: "DeviceArray", whole: "DeviceArray", sizes: Sequence[int]
    ) -> None:
        """`gather` for contiguous arrays, if it `takes_device_arrays`."""
        raise NotImplementedError

    def _send(self, part: memoryview, peer: int) -> Any:
        raise NotImplementedError

    def _receive(self, part: memoryview, peer: int) -> Any:
        raise NotImplementedError

    def _wait(self, request: Any) -> None:
        raise NotImplementedError
