"""What a backend provides. docs/backends.md says how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opforge_runtime.results import Spec

Shape = tuple[int, ...]
#: The bytes of shared memory that OpenCL promises a group, and that any backend must give.
SHARED = 32 << 10


class DeviceArray(Spec):
    """An array in a device's memory: `offset` bytes into `buffer`, with strides in bytes."""

    __slots__ = ("base", "buffer", "device", "native", "offset", "strides", "writable")

    shape: Shape

    def __init__(
        self,
        device: "Device",
        native: Any,
        buffer: Any,
        offset: int,
        shape: Shape,
        strides: Shape,
        dtype: np.dtype[Any],
        writable: bool = True,
    ) -> None:
        self.shape, self.dtype, self.value = shape, dtype, None
        self.device, self.buffer, self.offset, self.strides = device, buffer, offset, strides
        #: The array as its own library has it. It keeps the memory alive.
        self.native = native
        self.writable = writable
        self.base: DeviceArray | None = None

    @property
    def root(self) -> "DeviceArray":
        """The array that this is a view of, or else itself."""
        return self.base or self

    def view(
        self, shape: Shape, strides: Shape, shift: int = 0, dtype: np.dtype[Any] | None = None
    ) -> "DeviceArray":
        """The same memory in another layout, for kernels only: `native` stays as it is."""
        place = self.device, self.native, self.buffer, self.offset + shift
        view = DeviceArray(*place, shape, strides, self.dtype if dtype is None else dtype)
        view.base = self.root
        return view


class Flag(Protocol):
    """One 64-bit word, zero at first, that kernels may set and the host can read."""

    @property
    def array(self) -> DeviceArray: ...

    def mark(self) -> None:
        """Says that it is taken just once, and after only the work that is queued so far."""

    def take(self) -> int:
        """Waits for the mark, or without one for the device. Returns the word, and clears it."""


class Device(ABC):
    """One accelerator, and the queue and array library of the call in progress."""

    backend: "Backend"
    #: Equal for arrays that may meet in one call, and shown when they may not.
    name: str
    #: The threads in a group: a power of two from 32 to 256.
    group_size = 256
    #: The most shared memory that a kernel may take as its one `ROOM`: a multiple of 16 bytes.
    shared_bytes = SHARED
    #: Why it cannot compute in float64, if it cannot.
    lacks_float64: str | None = None
    #: Where the drivers keep compiled kernels. Objects for the same accelerator share it.
    kernels: dict[object, Any]

    @property
    def lane(self) -> object:
        """Equal for devices whose work one unmarked flag can wait for."""
        return self.name

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        """A new contiguous array of the caller's library, aligned to 16 bytes."""

    def scratch(self, nbytes: int) -> DeviceArray:
        """Working memory, which may be dropped while work that uses it is still queued."""
        return self.empty((nbytes,), np.dtype(np.uint8))

    @abstractmethod
    def reshape(self, array: DeviceArray, shape: Shape, strides: Shape) -> Any:
        """A native view of `array`."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> DeviceArray:
        """A copy of a contiguous host array."""

    @abstractmethod
    def download(self, array: DeviceArray) -> NDArray[Any]:
        """A host copy of a contiguous array, once the queued work is done."""

    @abstractmethod
    def flag(self) -> Flag: ...

    @abstractmethod
    def compile(self, source: str) -> Any:
        """The kernel `run` in `source`, which starts with the backend's primitives."""

    @abstractmethod
    def launch(self, kernel: Any, groups: int, buffers: Sequence[Any], words: bytes) -> None:
        """Queues a kernel. It takes the buffers, some of them None, then `words` by value."""

    def replay(self, tape: Any) -> object:
        """For the CUDA backend, which plays a call's launches again without Python."""
        return None

    def position(self, array: DeviceArray) -> tuple[object, int]:
        """An allocation and a place in it. Arrays in unequal allocations do not overlap."""
        return array.buffer, array.offset

    def begin(self, arrays: Sequence[DeviceArray]) -> None:  # noqa: B027
        """Called before a call's work is queued, with the caller's arrays. `finish` follows."""

    def finish(self, written: Sequence[DeviceArray]) -> None:  # noqa: B027
        """Called when all of a call's work is queued, with the arrays that it writes."""

    @contextmanager
    def working(
        self, arrays: Sequence[DeviceArray], written: Sequence[DeviceArray]
    ) -> Iterator[None]:
        """`begin`, and then `finish` with what `written` holds by that time."""
        self.begin(arrays)
        try:
            yield
        finally:
            self.finish(written)


class Backend(ABC):
    """A kind of accelerator. An entry point in `opforge.backends` names its class."""

    name: str
    #: Source that spells the kernels' primitives in the backend's dialect of C.
    primitives: str
    #: For a backend that no spec names: the dtypes of each op that it runs, by package and op.
    tables: Mapping[str, Mapping[str, Sequence[str]]] = {}

    @abstractmethod
    def adopt(self, value: Any) -> DeviceArray | None:
        """Describes `value` without a copy, or returns None if it is not this backend's."""

    def default_device(self) -> Device | None:
        """The device whose limits `supports` reports, if devices differ and there is one."""
        return None
