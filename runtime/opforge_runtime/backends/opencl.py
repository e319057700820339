"""The OpenCL backend, on pyopencl's arrays."""

import functools
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opforge_runtime.backends.interface import SHARED, Backend, Device, DeviceArray, Shape


class OpenCL(Backend):
    name = "opencl"
    primitives = Path(__file__).with_name("opencl.h").read_text(encoding="utf-8")

    def __init__(self) -> None:
        self._kernels: dict[tuple[Any, Any], dict[object, Any]] = {}

    def adopt(self, value: Any) -> DeviceArray | None:
        arrays = sys.modules.get("pyopencl.array")
        if arrays is None or not isinstance(value, arrays.Array):
            return None
        if value.queue is None:
            raise ValueError("a pyopencl array needs a queue; pass its .with_queue(queue)")
        return self.device(value.queue, value.allocator).describe(value)

    def device(self, queue: Any, allocator: Any = None) -> "OpenCLDevice":
        kernels = self._kernels.setdefault((queue.context, queue.device), {})
        return OpenCLDevice(self, queue, allocator, kernels)

    @functools.cache  # noqa: B019  A backend lives as long as the process.
    def default_device(self) -> Device | None:
        try:
            cl = import_module("pyopencl")
        except ImportError:
            return None
        try:
            return self.device(cl.CommandQueue(cl.create_some_context(interactive=False)))
        except cl.Error:
            return None


class OpenCLDevice(Device):
    """Work goes to the queue of a call's first array, after each array's own pending events."""

    # A kernel object holds its arguments until it is queued.
    _launching = threading.Lock()

    def __init__(
        self, backend: Backend, queue: Any, allocator: Any, kernels: dict[object, Any]
    ) -> None:
        self.backend, self.queue, self.allocator, self.kernels = backend, queue, allocator, kernels
        self.cl = sys.modules["pyopencl"]
        #: What the next command waits for. That orders them in an out-of-order queue too.
        self.events: list[Any] = []

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        context = self.queue.context.int_ptr
        return f"{self.backend.name} ({self.queue.device.name}, context {context:#x})"

    @property
    def lane(self) -> object:
        return self.queue

    @functools.cached_property
    def group_size(self) -> int:  # type: ignore[override]
        return 1 << min(256, int(self.queue.device.max_work_group_size)).bit_length() - 1

    @functools.cached_property
    def shared_bytes(self) -> int:  # type: ignore[override]
        # A driver may keep some for a kernel's arguments.
        return max(SHARED, (int(self.queue.device.local_mem_size) // 1024 - 1) * 1024)

    @functools.cached_property
    def lacks_float64(self) -> str | None:  # type: ignore[override]
        device = self.queue.device
        return None if "cl_khr_fp64" in device.extensions else f"{device.name} has no cl_khr_fp64"

    def describe(self, array: Any) -> DeviceArray:
        return DeviceArray(
            self, array, array.base_data, array.offset, array.shape, array.strides, array.dtype
        )

    def position(self, array: DeviceArray) -> tuple[object, int]:
        """Sub-buffers count as their parent."""
        if not isinstance(array.buffer, self.cl.MemoryObjectHolder):
            return None, getattr(array.buffer, "svm_ptr", 0) + array.offset
        parent = array.buffer.associated_memobject or array.buffer
        return parent.int_ptr, array.buffer.offset + array.offset

    def begin(self, arrays: Sequence[DeviceArray]) -> None:
        self.events += [event for array in arrays for event in array.native.events]

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return self._allocate(shape, dtype, self.allocator)

    def _allocate(self, shape: Shape, dtype: np.dtype[Any], allocator: Any) -> DeviceArray:
        arrays = import_module("pyopencl.array")
        try:
            return self.describe(arrays.Array(self.queue, shape, dtype, allocator=allocator))
        except self.cl.Error as error:
            raise MemoryError(str(error)) from None

    def scratch(self, nbytes: int) -> DeviceArray:
        # Not from the caller's pool, which could hand it to another queue while it is in use.
        return self._allocate((nbytes,), np.dtype(np.uint8), None)

    def reshape(self, array: DeviceArray, shape: Shape, strides: Shape) -> Any:
        native = array.native
        return type(native)(
            *(native.queue, shape, native.dtype),
            **{"data": native.base_data, "offset": native.offset, "strides": strides},
            **{"allocator": native.allocator, "events": native.events},
        )

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        copy = self._allocate(array.shape, array.dtype, None)
        if array.size:
            self.cl.enqueue_copy(self.queue, copy.buffer, array.reshape(-1).view(np.uint8))
        return copy

    def download(self, array: DeviceArray) -> NDArray[Any]:
        copy = np.empty(array.shape, array.dtype)
        if copy.size:
            raw = copy.reshape(-1).view(np.uint8)
            self.cl.enqueue_copy(
                self.queue, raw, array.buffer, src_offset=array.offset, wait_for=self.events
            )
        return copy

    def flag(self) -> "OpenCLFlag":
        return OpenCLFlag(self)

    def compile(self, source: str) -> Any:
        exact = self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        rounds = self.queue.device.single_fp_config & exact
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(rounds)]
        program = self.cl.Program(self.queue.context, source).build(options, [self.queue.device])
        return self.cl.Kernel(program, "run")

    def launch(self, kernel: Any, groups: int, buffers: Sequence[Any], words: bytes) -> None:
        size = self.group_size
        with self._launching:
            for position, argument in enumerate((*buffers, words)):
                kernel.set_arg(position, argument)
            done = self.cl.enqueue_nd_range_kernel(
                self.queue, kernel, (groups * size,), (size,), wait_for=self.events
            )
        self.events = [done]

    def finish(self, written: Sequence[DeviceArray]) -> None:
        for array in written:
            for event in self.events:
                array.native.add_event(event)


class OpenCLFlag:
    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        flags, zero = device.cl.mem_flags, np.zeros((), np.int64)
        buffer = device.cl.Buffer(device.queue.context, flags.COPY_HOST_PTR, hostbuf=zero)
        self.array = DeviceArray(device, None, buffer, 0, (), (), zero.dtype)
        self._word = np.zeros(1, np.int64)
        self._read: Any = None

    def mark(self) -> None:
        device = self.device
        self._read = device.cl.enqueue_copy(
            device.queue, self._word, self.array.buffer, wait_for=device.events, is_blocking=False
        )

    def take(self) -> int:
        if self._read is None:
            queue, buffer = self.device.queue, self.array.buffer
            queue.finish()
            self.device.cl.enqueue_copy(queue, self._word, buffer)
            self.device.cl.enqueue_copy(queue, buffer, np.zeros_like(self._word))
        else:
            self._read.wait()
        return int(self._word[0])
