"""The devices that are present, and calls that run on them but are judged on the host."""

import functools
import os
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from opforge_runtime import backends
from opforge_runtime.device.call import to_host
from support.call import Call

#: The bytes after an array in the memory that `wrap` is given.
SPARE = 64


class Mover:
    """Has `put`, which makes a NumPy array one of a library's, and `to_numpy` for the way back."""

    def get(self, result):
        """A whole result, of however many parts, in NumPy's arrays."""
        if isinstance(result, tuple):
            members = [self.get(x) for x in result]
            return type(result)(*members) if hasattr(result, "_fields") else tuple(members)
        return result if isinstance(result, int) else self.to_numpy(result)


class Host(Mover):
    """Moves arrays to a device in their own layout, where its library has that, and back."""

    backend = "cuda"

    def put(self, x):
        low, high = byte_bounds(x) if x.size else (x.ctypes.data, x.ctypes.data)
        skew = low % 64
        raw = np.zeros(skew + high - low + SPARE, np.uint8)
        offset = skew + x.ctypes.data - low
        if x.size:
            np.ndarray(x.shape, f"V{x.itemsize}", raw, offset, x.strides)[...] = x.view(
                f"V{x.itemsize}"
            )
        return self.wrap(raw, offset, x)

    def to_numpy(self, x):
        array = backends.adopt(x)
        assert array.device.backend.name == self.backend
        return to_host(array)


class OpenCL(Host):
    backend = "opencl"

    def __init__(self):
        self.cl, self.arrays = import_module("pyopencl"), import_module("pyopencl.array")
        self.queue = self.cl.CommandQueue(self.cl.create_some_context(interactive=False))

    def wrap(self, raw, offset, x):
        place = {"data": self.arrays.to_device(self.queue, raw).data, "offset": offset}
        return self.arrays.Array(self.queue, x.shape, x.dtype, strides=x.strides, **place)


class Torch(Host):
    place = "cuda"

    def wrap(self, raw, offset, x):
        torch = import_module("torch")
        if min(x.strides, default=0) < 0 or offset % x.itemsize:
            return self.put(x.copy())
        # It ends with the array, so that a sanitizer sees any access past that.
        size = max(1, -(-(raw.size - SPARE) // x.itemsize)) * x.itemsize
        flat = torch.from_numpy(raw[:size]).to(self.place, copy=True)
        strides = [stride // x.itemsize for stride in x.strides]
        return flat.view(getattr(torch, x.dtype.name)).as_strided(
            x.shape, strides, offset // x.itemsize
        )

    def capture(self, function):
        """The function's result, and what launches the graph that fills it."""
        cuda = import_module("torch").cuda
        with cuda.graph(graph := cuda.CUDAGraph()):
            result = function()
        return result, graph.replay


class CuPy(Host):
    def wrap(self, raw, offset, x):
        cupy = import_module("cupy")
        return cupy.ndarray(x.shape, x.dtype, cupy.asarray(raw).data + offset, x.strides)

    def capture(self, function):
        with import_module("cupy").cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = function()
            graph = stream.end_capture()
        return result, graph.launch


class Jax(Host):
    """Its arrays are contiguous and read-only, so it is not among NAMES."""

    def put(self, x):
        return import_module("jax").numpy.array(x)


class Simulated(Torch):
    """The CUDA backend with no GPU: see simulated_cuda.py."""

    place = "cpu"

    def __init__(self):
        self.driver = import_module("support.simulated_cuda").install(require("opencl").queue)

    def capture(self, function):
        return self.driver.capture(function)


_HOSTS = {
    "opencl": (OpenCL, ["pyopencl"]),
    "simulated-cuda": (Simulated, ["pyopencl", "torch", "jax", "cuda", "cuda.bindings"]),
    "torch": (Torch, ["torch", "cuda", "cuda.bindings"]),
    "cupy": (CuPy, ["cupy", "cuda", "cuda.bindings"]),
    "jax": (Jax, ["jax", "cuda", "cuda.bindings"]),
}
NAMES = ("opencl", "simulated-cuda", "torch", "cupy")


def require(name):
    host = _open(name)
    if isinstance(host, Simulated):
        import_module("support.simulated_cuda").take_cpu_arrays_for_a_gpus()
    return host


@functools.cache
def _open(name):
    kind, modules = _HOSTS[name]
    has_gpu = os.path.exists("/dev/nvidiactl")
    if name == "simulated-cuda" and has_gpu:
        pytest.skip("there is a real GPU, whose backend the simulation would replace")
    if name in ("torch", "cupy", "jax") and not has_gpu:
        pytest.skip("no NVIDIA GPU: CUDA kernels are compiled, but not run")
    if not all(map(find_spec, modules)):
        needed = os.environ.get("OPFORGE_TESTS_NEED_DEVICES") and name != "cupy"
        (pytest.fail if needed else pytest.skip)(f"{name} needs {', '.join(modules)}")
    if name == "opencl":
        cl = import_module("pyopencl")
        try:
            cl.get_platforms()
        except cl.Error:
            assert not os.environ.get("OPFORGE_TESTS_NEED_DEVICES")
            pytest.skip("no OpenCL driver")
    if name == "jax" and import_module("jax").default_backend() != "gpu":
        pytest.skip("JAX was not built for CUDA")
    return kind()


class OnDevice(Call):
    """`call`, with its NumPy arrays put on a device for the run."""

    def __init__(self, host, call):
        super().__init__(call.name, **call.arguments)
        self.host = host

    def moved(self):
        call = self.map(self.host.put)
        return call.replace(like=self.host.put(np.zeros(1))) if self.name == "eye" else call

    def run(self, **extra):
        return self.host.get(self.moved().run(**extra))
