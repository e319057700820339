"""A stand-in for NVIDIA's driver, so that the CUDA backend's own code runs without a GPU.

PyTorch's and JAX's CPU arrays play device memory. NVRTC compiles each kernel as it would for an
H100, and PoCL then runs the same source on the arguments that the backend packed. Two things
that a CPU forgives give wrong results here: a misaligned access, and reading new memory.
"""

import ctypes
import re
import sys
from contextlib import suppress

import numpy as np
import pyopencl as cl
from cuda.bindings import driver

from opforge_runtime import backends
from opforge_runtime.backends import cuda, cuda_arrays, nvrtc
from opforge_runtime.foreign import libraries

CONTEXT = 99
#: An H100's shared memory for a group: what a kernel gets unasked, and the most.
SHARED, MOST_SHARED = 48 << 10, 227 << 10
#: The kernels' way to memory, and one that drops the bits which a GPU would fault on.
AT = "(*(GLOBAL type*)(place))"
STRICT_AT = "(*(GLOBAL type*)((size_t)(place) & -__alignof__(type)))"


class UsedMemory:
    """PyTorch, with memory that has been in use. Each float in it is NaN."""

    def __getattr__(self, name):
        return getattr(sys.modules["torch"], name)

    def empty(self, *sizes, **options):
        array = sys.modules["torch"].empty(*sizes, **options)
        ctypes.memset(array.data_ptr(), 0xFF, array.nbytes)
        return array


class CpuTorch(cuda_arrays.Torch):
    @property
    def api(self):
        return UsedMemory()

    def gpu_of(self, tensor):
        return 0 if tensor.is_cpu and is_taking_cpu_arrays() else None

    def stream(self, place):
        return 7

    def empty(self, place, shape, dtype):
        """As in PyTorch, a graph keeps what was allocated during its capture."""
        array = super().empty(place, shape, dtype)
        if (graph := cuda._driver().graph) is not None:
            graph.append(lambda: array)
        return array


class CpuJax(cuda_arrays.Jax):
    def ordinal(self, value):
        return 0 if isinstance(value, self.api.Array) and is_taking_cpu_arrays() else None


def is_taking_cpu_arrays():
    """Otherwise a later test would get here with any array that the CPU's path declines."""
    return type(libraries.BY_CLASS.get(sys.modules["torch"].Tensor)).__name__ == "Hidden"


def take_cpu_arrays_for_a_gpus():
    """Until the table of classes is next cleared, as it is after each test."""
    import jax
    import torch

    def hidden(kind, module):
        methods = dict.fromkeys(("lend", "lend_layout"), lambda self, value: None)
        return type("Hidden", (kind,), methods)(module)

    tensors = hidden(libraries.Torch, torch)
    libraries.BY_CLASS.update(dict.fromkeys((torch.Tensor, torch.nn.Parameter), tensors))
    libraries.BY_CLASS[type(jax.numpy.zeros(1))] = hidden(libraries.Jax, jax)


class Driver:
    def __init__(self, queue):
        self.queue, self.streams, self.pinned, self.calls = queue, set(), [], []
        #: The calls that came from C, and each kernel and its words by handle.
        self.natives, self.functions, self.context = [], [], CONTEXT
        self.modules, self.limits = [], {}
        #: The launches so far, during a capture.
        self.graph = None
        #: The forms of call that the real bindings have taken. One function is called only from C.
        self.judged = {("cuCtxGetCurrent", int)}

    def __getattr__(self, name):
        """Constants are the real ones. A function by default does nothing."""
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real

        def function(*arguments):
            self.calls.append(name)
            assert self.graph is None or not re.search("Synchronize|Memcpy", name)
            # The real one judges the arguments, and only then finds that there is no driver.
            if (form := (name, *map(type, arguments))) not in self.judged:
                with suppress(RuntimeError):
                    real(*arguments)
                self.judged.add(form)
            return 0, getattr(type(self), name[2:], lambda *_: None)(self, *arguments)

        return function

    def __getitem__(self, name):
        """As the driver's library: a function for callers in C."""
        word, number = ctypes.c_size_t, ctypes.c_uint
        arguments = {
            "cuLaunchKernel": [word, *[number] * 7, *[word] * 3],
            "cuEventRecord": [word] * 2,
        }
        function = ctypes.CFUNCTYPE(ctypes.c_int, *arguments.get(name, [word]))(
            lambda *values: self.natives.append(name) or getattr(self, name)(*values)[0]
        )
        self.pinned.append(function)
        return function

    def capture(self, function):
        self.graph = graph = []
        try:
            return function(), lambda: [launch() for launch in graph]
        finally:
            self.graph = None

    def DeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def DevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(CONTEXT)

    def CtxGetCurrent(self, place):
        ctypes.c_size_t.from_address(place).value = self.context

    def ThreadExchangeStreamCaptureMode(self, mode):
        return mode

    def StreamIsCapturing(self, stream):
        return driver.CUstreamCaptureStatus(self.graph is not None)

    def EventCreate(self, flags):
        return driver.CUevent(5)

    def DeviceGetAttribute(self, attribute, device):
        return {"MAJOR": 9, "MINOR": 0, "OPTIN": MOST_SHARED}[attribute.name.split("_")[-1]]

    def FuncSetAttribute(self, function, attribute, value):
        assert attribute.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and value <= MOST_SHARED
        self.limits[int(function)] = value

    def MemHostAlloc(self, size, flags):
        self.pinned.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self.pinned[-1])

    def MemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(target, source, size)

    MemcpyDtoHAsync = MemcpyHtoDAsync

    def ModuleLoadData(self, image):
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        ours, theirs = (backends.installed()[name].primitives for name in ("cuda", "opencl"))
        assert AT in self.last_source
        self.modules.append(theirs + self.last_source.removeprefix(ours).replace(AT, STRICT_AT))
        return driver.CUmodule(len(self.modules))

    def ModuleGetFunction(self, module, name):
        source = self.modules[int(module) - 1]
        fields = re.search(r"typedef struct \{([^}]*)\} Words", source)[1]
        words = sum(int(length or 1) for length in re.findall(r"(?:\[(\d+)\])?;", fields))
        kernel = backends.installed()["opencl"].device(self.queue).compile(source)
        room = re.search(r"#define ROOM_BYTES (\d+)", source)
        self.functions.append((kernel, words, int(room[1]) if room else 0))
        return driver.CUfunction(len(self.functions))

    def LaunchKernel(
        self, function, groups, y, z, threads, ty, tz, shared, stream, pointers, extra
    ):
        kernel, words, room = self.functions[int(function) - 1]
        assert (y, z, ty, tz, shared, extra) == (1, 1, 1, 1, room, 0)
        assert shared <= self.limits.get(int(function), SHARED)
        self.streams.add(int(stream))
        *buffers, by_value = (ctypes.c_uint64 * kernel.num_args).from_address(pointers)
        addresses = [ctypes.c_uint64.from_address(place).value for place in buffers]
        values = ctypes.string_at(by_value, 8 * words)

        def launch():
            for position, address in enumerate(addresses):
                memory = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address or 1))
                kernel.set_arg(position, cl.SVM(memory) if address else None)
            kernel.set_arg(len(addresses), values)
            cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * threads,), (threads,)).wait()

        if self.graph is None:
            launch()
        else:
            self.graph.append(launch)


def install(queue):
    """From here on, this process's CUDA backend runs on the stand-in."""
    stand_in, real_require, real_cubin = Driver(queue), nvrtc.require, nvrtc.cubin

    def cubin(source, architecture):
        stand_in.last_source = source
        return real_cubin(source, architecture)

    nvrtc.cubin = cubin
    nvrtc.require = lambda name: stand_in if name == driver.__name__ else real_require(name)
    cuda._driver = lambda: stand_in
    cuda.LIBRARIES = (CpuTorch(), CpuJax())
    return stand_in
