"""How each library lends its arrays and takes results. None is imported before the user has."""

from cpython.object cimport PyObject

from opforge_runtime.core.ndarray cimport *
from opforge_runtime.foreign.dlpack cimport *

import sys

import numpy as np

from opforge_runtime.errors import DTypeError
from opforge_runtime.foreign.dlpack import Offer


cdef class Library:
    """Any library with DLPack."""

    def __init__(self, name, cls, from_dlpack):
        self.name, self.from_dlpack, self.exchange = name, from_dlpack, exchange_of(cls)

    cpdef borrow(self, value):
        """An ndarray with the values of `value`, or None if they are not in the host's memory.

        It is writable only if it is the same memory, and that may be written.
        """
        return view_exported(value)

    cpdef wrap(self, array, like=None):
        """A new ndarray as one of the library's own. A dtype that it lacks is a DTypeError.

        `like` is an array of the library's, whose place the result shares.
        """
        return hand_over(self.exchange, array) if self.exchange else self.from_dlpack(Offer(array))

    cpdef bint intercepts(self) except -1:
        """Whether the library is now tracing or transforming calls, so must see this one."""
        return False

    cpdef bint tracks(self, value) except -1:
        """Whether the library expects a gradient for `value`."""
        return False

    def follows(self, value):
        """Like `tracks`, for a derivative of any kind. It is slower."""
        return self.tracks(value)

    def number(self, value):
        """`value`, which stands for a scalar, as NumPy can read it."""
        view = self.borrow(value)
        return value if view is None else view

    cdef bint is_plain(self, value) noexcept:
        """Whether `value` is no subclass that has a say in what ops do."""
        return True

    cpdef reshape(self, value, view):
        """`value` as `view`, an ndarray that views what was borrowed of it."""
        return self.wrap(view)

    cpdef written(self, value):
        """Tells the library that `value` has changed."""


cdef class Torch(Library):
    cdef object torch, tensor, parameter, is_neg, is_conj, view
    cdef object modes, is_tracing, is_grad_enabled
    cdef dict forward_mode

    def __init__(self, torch):
        super().__init__("torch", torch.Tensor, torch.from_dlpack)
        self.torch, self.tensor, self.parameter = torch, torch.Tensor, torch.nn.Parameter
        self.is_neg, self.is_conj = torch.Tensor.is_neg, torch.Tensor.is_conj
        self.modes, self.is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
        self.view, self.is_grad_enabled = torch.Tensor.view, torch.is_grad_enabled
        self.forward_mode = vars(torch.autograd.forward_ad)

    cpdef borrow(self, value):
        """DLPack knows nothing of lazy conjugates and negations, so they are carried out first."""
        cdef Tensor tensor
        if not self.exchange:
            plain = value.resolve_conj().resolve_neg()
            array = view_exported(plain.detach())
            if array is not None and plain is not value:
                array.flags.writeable = False
            return array
        try:
            self.exchange.describe(<PyObject*>value, &tensor)
        except (RuntimeError, BufferError):
            # It is sparse, nested, on the meta device, or a transform's wrapper.
            return None
        if self.is_neg(value) or (tensor.code == COMPLEX and self.is_conj(value)):
            value = value.resolve_conj().resolve_neg()
            self.exchange.describe(<PyObject*>value, &tensor)
            return view_tensor(&tensor, value, False)
        return view_tensor(&tensor, value, True)

    cpdef bint intercepts(self) except -1:
        return self.modes() or self.is_tracing() or self.forward_mode["_current_level"] != -1

    cpdef bint tracks(self, value) except -1:
        return value.requires_grad and self.is_grad_enabled()

    def follows(self, value):
        from opforge_runtime.pytorch.levels import expects_gradient
        return expects_gradient(value)

    def number(self, value):
        if self.torch._C._functorch.is_functorch_wrapped_tensor(value) and not value.ndim:
            return value.item()
        return Library.number(self, value)

    cdef bint is_plain(self, value) noexcept:
        return type(value) is self.tensor or type(value) is self.parameter

    cpdef reshape(self, value, view):
        # `view` is the quicker, but what was borrowed may be a copy in another layout.
        cdef PyArrayObject* array = <PyArrayObject*>view
        if PyArray_NDIM(array) and PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE:
            return self.view(value, *view.shape)
        return value.reshape(view.shape)

    cpdef written(self, value):
        if not value.is_inference():
            self.torch.autograd.graph.increment_version(value)


cdef class Paddle(Library):
    cdef object paddle

    def __init__(self, paddle):
        super().__init__("paddle", paddle.Tensor, paddle.from_dlpack)
        self.paddle = paddle

    cpdef borrow(self, value):
        cdef Tensor tensor
        if not value.is_dense():
            return None
        if not self.exchange:
            return view_exported(value.detach())
        self.exchange.describe(<PyObject*>value, &tensor)
        return view_tensor(&tensor, value, True)

    cpdef wrap(self, array, like=None):
        # It would take uint16 for bfloat16.
        if array.dtype.kind == "u" and array.itemsize > 1:
            raise DTypeError(f"the result has dtype {array.dtype}, which Paddle cannot hold")
        return Library.wrap(self, array)

    cpdef bint tracks(self, value) except -1:
        return not value.stop_gradient and self.paddle.is_grad_enabled()

    cpdef reshape(self, value, view):
        return value.reshape(view.shape)

    cpdef written(self, value):
        value._bump_inplace_version()


cdef class Jax(Library):
    cdef object jax

    def __init__(self, jax):
        super().__init__("jax", None, None)
        self.jax = jax

    cpdef borrow(self, value):
        if isinstance(value, self.jax.core.Tracer):
            raise TypeError(
                "JAX is tracing it, so it has no values; call the op outside jit, grad and vmap, "
                "or through jax.pure_callback"
            )
        return np.asarray(value) if next(iter(value.devices())).platform == "cpu" else None

    cpdef wrap(self, array, like=None):
        if self.jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            raise DTypeError(
                f"the result has dtype {array.dtype}, which JAX holds only with jax_enable_x64"
            )
        # An array that is not committed to a device can meet any other.
        devices = like.devices() if like is not None and like.committed else ()
        device = next(iter(devices)) if len(devices) == 1 else None
        return self.jax.device_put(array, device, may_alias=True)

    cpdef reshape(self, value, view):
        return value.reshape(view.shape)


cdef dict by_class = {}, by_name = {}
BY_CLASS = by_class


cpdef Library library_of(value):
    """None for what `np.asarray` or a device's backend must take."""
    try:
        return by_class[type(value)]
    except KeyError:
        found = find(value)
        library = by_class[type(value)] = found and by_name.setdefault(found.name, found)
        return library


cdef Library find(value):
    for name, kind in (("torch", Torch), ("paddle", Paddle), ("jax", Jax)):
        cls = getattr(sys.modules.get(name), "Array" if kind is Jax else "Tensor", ())
        if isinstance(value, cls):
            return kind(sys.modules[name])
    if not hasattr(type(value), "__dlpack__") or isinstance(value, np.ndarray):
        return None
    home = sys.modules.get(type(value).__module__.partition(".")[0])
    if hasattr(value, "__array_namespace__"):
        home = value.__array_namespace__()
    if hasattr(home, "from_dlpack"):
        return Library(home.__name__, type(value), home.from_dlpack)
    return None if hasattr(value, "__array__") else Lender("numpy", None, None)


cdef class Lender(Library):
    """A library that cannot take results, which then stay NumPy's."""

    cpdef wrap(self, array, like=None):
        return array
