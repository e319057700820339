"""The CUDA backend, on NVIDIA's driver API."""

import array as packing
import ctypes
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from opforge_runtime.backends import nvrtc
from opforge_runtime.backends.cuda_arrays import LIBRARIES, Library
from opforge_runtime.backends.cuda_replay import Replay
from opforge_runtime.backends.interface import Backend, Device, DeviceArray, Shape

#: A buffer is the address of this many bytes' boundary, and an offset the rest.
_ALIGNMENT = 256

#: What a user can do about an error of the driver's, by a part of its name.
_ADVICE = {
    "CAPTURE": "a call that is captured in a graph cannot wait, so it needs "
    "deferred_index_checks(), no lists or NumPy scalars as data, and a result that the host does "
    "not read",
    **dict.fromkeys(
        ("INVALID_IMAGE", "NO_BINARY_FOR_GPU", "INSUFFICIENT_DRIVER"),
        "NVIDIA's driver may be older than the installed NVRTC",
    ),
}


class Cuda(Backend):
    name = "cuda"
    primitives = Path(__file__).with_name("cuda.h").read_text(encoding="utf-8")

    def adopt(self, value: Any) -> DeviceArray | None:
        for library in LIBRARIES:
            if library.module in sys.modules and (ordinal := library.ordinal(value)) is not None:
                return CudaDevice(self, gpu(ordinal), library, value.device).describe(value)
        return None


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


class Gpu:
    """What all calls on one GPU share: its primary context, kernels, and spare flags."""

    def __init__(self, ordinal: int) -> None:
        self.api = nvrtc.require("cuda.bindings.driver")
        self.name = f"cuda:{ordinal}"
        self.kernels: dict[object, Any] = {}
        self.spare_flags: list[tuple[int, Any]] = []
        #: Arrays that a graph may still write. Nothing tells us when it is destroyed.
        self.captured: list[Any] = []
        self.call("cuInit", 0)
        handle = self.call("cuDeviceGet", ordinal)
        self.context = self.call("cuDevicePrimaryCtxRetain", handle)

        def attribute(name: str) -> int:
            number = getattr(self.api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self.call("cuDeviceGetAttribute", number, handle))

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, function)(*arguments)
        if status:
            self.fail(function, status)
        return results[0] if results else None

    def fail(self, function: str, status: int) -> NoReturn:
        error = self.api.CUresult(status).name
        advice = "".join(f"; {text}" for part, text in _ADVICE.items() if part in error)
        raise RuntimeError(f"{function} failed on {self.name}: {error}{advice}")

    def address(self, function: str) -> int:
        """Of one of the driver's functions, for callers in C."""
        return ctypes.cast(_driver()[function], ctypes.c_void_p).value or 0

    def take_flag(self) -> tuple[int, Any]:
        """Two words of pinned memory, and an event. They go to `spare_flags` afterwards."""
        with suppress(IndexError):
            return self.spare_flags.pop()
        with self.setting_up():
            address = self.do("cuMemHostAlloc", 16, self.api.CU_MEMHOSTALLOC_DEVICEMAP)
            return address, self.do("cuEventCreate", self.api.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def do(self, function: str, *arguments: Any) -> Any:
        """`call`, with this GPU's context current."""
        self.call("cuCtxPushCurrent", self.context)
        try:
            return self.call(function, *arguments)
        finally:
            self.call("cuCtxPopCurrent")

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Allows loading and allocating while a graph is being captured."""
        relaxed = self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        before = self.call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            self.call("cuThreadExchangeStreamCaptureMode", before)


gpu = functools.cache(Gpu)


class Kernel(NamedTuple):
    function: Any
    #: The bytes of shared memory that each launch must ask for.
    room: int


class CudaDevice(Device):
    """Work goes to the current stream of the library that a call's first array belongs to."""

    def __init__(self, backend: Backend, gpu: Gpu, library: Library, place: Any) -> None:
        self.backend, self.gpu, self.library, self.place = backend, gpu, library, place
        self.name, self.kernels = f"{gpu.name} ({library.module})", gpu.kernels
        self.shared_bytes = gpu.shared_bytes
        # Without a stream, a library could reuse working memory before our kernels are done.
        self._held: list[DeviceArray] = []

    @functools.cached_property
    def stream(self) -> Any:
        return self.gpu.api.CUstream(self.library.stream(self.place))

    def describe(self, native: Any) -> DeviceArray:
        native, address, shape, strides, dtype, writable = self.library.describe(native)
        offset = address % _ALIGNMENT
        return DeviceArray(self, native, address - offset, offset, shape, strides, dtype, writable)

    def position(self, array: DeviceArray) -> tuple[object, int]:
        return None, array.buffer + array.offset

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        array = self.describe(self.library.empty(self.place, shape, dtype))
        if not self.library.has_stream:
            self._held.append(array)
        elif self.library.reuses_captured and self.gpu.do("cuStreamIsCapturing", self.stream):
            self.gpu.captured.append(array.native)
        return array

    def reshape(self, array: DeviceArray, shape: Shape, strides: Shape) -> Any:
        return self.library.reshape(array.native, shape)

    def upload(self, array: NDArray[Any]) -> DeviceArray:
        copy = self.scratch(array.nbytes)
        if array.size:
            # A graph would keep the copy, and read the host's memory when that is long freed.
            if self.gpu.do("cuStreamIsCapturing", self.stream):
                raise RuntimeError(_ADVICE["CAPTURE"])
            target = copy.buffer + copy.offset
            self.gpu.do("cuMemcpyHtoDAsync", target, array.ctypes.data, array.nbytes, self.stream)
        return copy.view(array.shape, array.strides, dtype=array.dtype)

    def download(self, array: DeviceArray) -> NDArray[Any]:
        copy = np.empty(array.shape, array.dtype)
        if copy.size:
            source = array.buffer + array.offset
            self.gpu.do("cuMemcpyDtoHAsync", copy.ctypes.data, source, copy.nbytes, self.stream)
            self.gpu.do("cuStreamSynchronize", self.stream)
        return copy

    def flag(self) -> "CudaFlag":
        return CudaFlag(self)

    def compile(self, source: str) -> Kernel:
        image = np.frombuffer(nvrtc.cubin(source, self.gpu.architecture), np.uint8)
        asked = re.search(r"^#define ROOM_BYTES (\d+)$", source, re.MULTILINE)
        room = int(asked[1]) if asked else 0
        with self.gpu.setting_up():
            module = self.gpu.do("cuModuleLoadData", image.ctypes.data)
            function = self.gpu.do("cuModuleGetFunction", module, b"run")
            if room:
                names = self.gpu.api.CUfunction_attribute
                limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self.gpu.do("cuFuncSetAttribute", function, limit, room)
        return Kernel(function, room)

    def replay(self, tape: Any) -> object:
        with suppress(OverflowError):
            return Replay(self, tape) if self.library.module == "torch" else None
        return None

    def begin(self, arrays: Sequence[DeviceArray]) -> None:
        self.gpu.call("cuCtxPushCurrent", self.gpu.context)

    def launch(self, kernel: Kernel, groups: int, buffers: Sequence[Any], words: bytes) -> None:
        values = packing.array("Q", [buffer or 0 for buffer in buffers])
        values.frombytes(words)
        start = values.buffer_info()[0]
        pointers = packing.array("Q", range(start, start + 8 * len(buffers) + 1, 8))
        shape, parameters = (groups, 1, 1, self.group_size, 1, 1), pointers.buffer_info()[0]
        function, room = kernel
        self.gpu.call("cuLaunchKernel", function, *shape, room, self.stream, parameters, 0)

    def finish(self, written: Sequence[DeviceArray]) -> None:
        self.gpu.call("cuCtxPopCurrent")
        for array in written:
            self.library.note_write(array.native)
        if not self.library.has_stream:
            self.gpu.do("cuStreamSynchronize", self.stream)
            self._held.clear()


class CudaFlag:
    """A word of pinned host memory, which kernels write to directly. So reading needs no copy."""

    def __init__(self, device: CudaDevice) -> None:
        self.gpu, self.stream, self.marked = device.gpu, device.stream, False
        self.address, self.event = self.gpu.take_flag()
        self.word = ctypes.c_int64.from_address(self.address)
        self.word.value = 0
        self.array = DeviceArray(device, None, self.address, 0, (), (), np.dtype(np.int64))

    def mark(self) -> None:
        self.gpu.do("cuEventRecord", self.event, self.stream)
        self.marked = True

    def take(self) -> int:
        if self.marked:
            self.gpu.do("cuEventSynchronize", self.event)
        else:
            self.gpu.do("cuCtxSynchronize")
        value, self.word.value = self.word.value, 0
        if self.marked:
            self.gpu.spare_flags.append((self.address, self.event))
        return value
