"""The array libraries that the CUDA backend takes: how each describes, allocates and orders."""

import functools
import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from opforge_runtime.backends.interface import Shape
from opforge_runtime.device.layout import dense_strides
from opforge_runtime.errors import DTypeError


class Layout(NamedTuple):
    #: What keeps the memory alive: the array, or a resolved copy of it.
    native: Any
    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    writable: bool = True


class Library(ABC):
    """A `place` is the library's own object for a GPU, as an array's `device` gives it."""

    module: str
    #: Whether it orders work by a stream that we can use. If not, a call waits for its own work.
    has_stream = True
    #: Whether it gives out again memory that was freed in a graph's capture, which a replay writes.
    reuses_captured = False

    @property
    def api(self) -> Any:
        return sys.modules[self.module]

    @abstractmethod
    def ordinal(self, value: Any) -> int | None:
        """The GPU that `value` lies on, or None if it is no CUDA array of this library."""

    @abstractmethod
    def describe(self, array: Any) -> Layout: ...

    @abstractmethod
    def empty(self, place: Any, shape: Shape, dtype: np.dtype[Any]) -> Any: ...

    def reshape(self, array: Any, shape: Shape) -> Any:
        """A view, which the strides are known to allow."""
        return array.reshape(shape)

    def stream(self, place: Any) -> int:
        return 0

    def note_write(self, array: Any) -> None:  # noqa: B027
        pass


@functools.cache
def _from_torch(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise DTypeError(f"NumPy has no dtype for {dtype}") from None


@functools.cache
def _to_torch(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class Torch(Library):
    module = "torch"

    def ordinal(self, value: Any) -> int | None:
        torch = self.api
        if not isinstance(value, torch.Tensor) or (gpu := self.gpu_of(value)) is None:
            return None
        if value.is_nested or value.layout is not torch.strided:
            raise TypeError("it is not a dense array")
        # The dispatcher unwraps what `torch.func` has wrapped, as it would even our results.
        is_wrapped = (
            torch._C._are_functorch_transforms_active()
            or torch._C._functorch.is_functorch_wrapped_tensor(value)
            or not torch._C._has_storage(value)
        )
        return None if is_wrapped else gpu

    def gpu_of(self, tensor: Any) -> int | None:
        return tensor.get_device() if tensor.is_cuda else None

    def describe(self, array: Any) -> Layout:
        plain = array.resolve_conj().resolve_neg() if array.is_conj() or array.is_neg() else array
        if plain._is_zerotensor():
            # It has no memory, so a kernel would read from address zero.
            plain = self.api.zeros(plain.shape, dtype=plain.dtype, device=plain.device)
        dtype = _from_torch(plain.dtype)
        strides = tuple([stride * dtype.itemsize for stride in plain.stride()])
        return Layout(plain, plain.data_ptr(), tuple(plain.shape), strides, dtype, plain is array)

    def empty(self, place: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
        try:
            return self.api.empty(shape, dtype=_to_torch(dtype), device=place)
        except self.api.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def stream(self, place: Any) -> int:
        return int(self.api.cuda.current_stream(place).cuda_stream)

    def note_write(self, array: Any) -> None:
        if not array.is_inference():
            self.api.autograd.graph.increment_version(array)


class CuPy(Library):
    module = "cupy"
    reuses_captured = True

    def ordinal(self, value: Any) -> int | None:
        return value.device.id if isinstance(value, self.api.ndarray) else None

    def describe(self, array: Any) -> Layout:
        return Layout(array, array.data.ptr, array.shape, array.strides, array.dtype)

    def empty(self, place: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
        with place:
            return self.api.empty(shape, dtype)

    def stream(self, place: Any) -> int:
        return int(self.api.cuda.get_current_stream(place.id).ptr)


class Jax(Library):
    module = "jax"
    has_stream = False

    def ordinal(self, value: Any) -> int | None:
        if not isinstance(value, self.api.Array) or isinstance(value, self.api.core.Tracer):
            return None
        devices = [device for device in value.devices() if device.platform == "gpu"]
        if len(devices) > 1:
            raise ValueError(
                f"a JAX array is spread over {len(devices)} devices, but must be on one"
            )
        return devices[0].local_hardware_id if devices else None

    def describe(self, array: Any) -> Layout:
        address = array.block_until_ready().unsafe_buffer_pointer()
        strides = dense_strides(array.shape, array.dtype.itemsize)
        return Layout(array, address, array.shape, strides, array.dtype, writable=False)

    def empty(self, place: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
        if self.api.dtypes.canonicalize_dtype(dtype) != dtype:
            raise DTypeError(f"JAX holds {dtype} only when jax_enable_x64 is set")
        try:
            # Inside `jax.jit` it would otherwise be a tracer, which has no memory.
            with self.api.ensure_compile_time_eval():
                return self.api.numpy.empty(shape, dtype, device=place).block_until_ready()
        except self.api.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise MemoryError(str(error)) from None
            raise


LIBRARIES = (Torch(), CuPy(), Jax())
