"""How each library lends its arrays and takes results. None is imported before the user has."""

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject

from opforge_runtime.core.loan cimport Loan, in_numpy
from opforge_runtime.foreign.dlpack cimport *

import sys
from functools import lru_cache

import numpy as np

from opforge_runtime.errors import DTypeError
from opforge_runtime.foreign.dlpack import Offer

# The settings of JAX's transfer guard under which it lets any transfer pass in silence.
cdef frozenset UNGUARDED = frozenset({None, "allow"})

cdef enum:
    WARY = 1000

cdef extern from *:
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t count, PyObject* names)


cdef inline bint ask(function, PyObject* argument=NULL) except -1:
    """A call of a predicate, in half the time of Cython's own."""
    return PyObject_Vectorcall(function, &argument, argument != NULL, NULL)


cdef class Library:
    """Any library with DLPack."""

    def __init__(self, name, cls, from_dlpack):
        self.name, self.from_dlpack, self.exchange = name, from_dlpack, exchange_of(cls)

    cpdef lend(self, value):
        """A loan or an ndarray with the values of `value`; None if the host's memory has none.

        It is writable only if it is the same memory, and that may be written.
        """
        return view_exported(value)

    cpdef lend_layout(self, value):
        """A contiguous loan that is only to be reshaped, or None.

        `reshape` then sees to gradients, and to whatever else `value` carries beside its memory.
        """
        return None

    cpdef borrow(self, value):
        """`lend`, as an ndarray."""
        return in_numpy(self.lend(value))

    cpdef wrap(self, array, like=None):
        """A new loan or ndarray as one of the library's own. A dtype that it lacks is a DTypeError.

        `like` is an array of the library's, whose place the result shares.
        """
        if self.exchange:
            return hand_over(self.exchange, array)
        return self.from_dlpack(Offer(in_numpy(array)))

    cpdef bint intercepts(self) except -1:
        """Whether the library is now tracing or transforming calls, so must see this one."""
        return False

    cdef bint transforms(self) except -1:
        """Whether it must see a call on arrays that it tracks, even if they are plain."""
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
        """Whether `value` is no subclass or tracer that has a say in what ops do."""
        return True

    cdef bint is_abstract(self, value) except -1:
        """Whether `value`, which `lend` has just declined, has no memory on any device."""
        return False

    cdef object op(self, driver):
        """What takes a call that the library must see."""
        raise NotImplementedError

    cpdef reshape(self, value, view):
        """`value` as `view`, which views what was lent of it."""
        return self.wrap(view)

    cpdef written(self, value):
        """Tells the library that `value` has changed."""


cdef class Torch(Library):
    cdef object tensor, parameter, is_neg, is_conj, ravel, in_shape, increment_versions
    cdef object modes, is_tracing, is_transforming, is_grad_enabled, is_inferring
    cdef object is_wrapper
    cdef dict forward_mode
    # For how many more tensors `is_abstract` looks.
    cdef int wary

    def __init__(self, torch):
        super().__init__("torch", torch.Tensor, torch.from_dlpack)
        self.tensor, self.parameter = torch.Tensor, torch.nn.Parameter
        self.is_neg, self.is_conj = torch.Tensor.is_neg, torch.Tensor.is_conj
        self.modes, self.is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
        # The quickest ways to a view. `Tensor.view` takes 0.8 us longer, given a tuple.
        self.ravel, self.in_shape = torch.Tensor.ravel, torch.reshape
        self.increment_versions = torch._C._increment_version
        self.is_transforming = torch._C._are_functorch_transforms_active
        self.is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
        self.is_grad_enabled = torch.is_grad_enabled
        self.is_inferring = torch.is_inference_mode_enabled
        self.forward_mode = vars(torch.autograd.forward_ad)

    cpdef lend(self, value):
        """DLPack knows nothing of lazy conjugates and negations, so they are carried out first."""
        cdef Tensor tensor
        cdef Loan loan
        if not self.exchange:
            plain = value.resolve_conj().resolve_neg()
            loan = view_exported(plain.detach())
            if loan is not None and plain is not value:
                loan.writable = False
            return loan
        if not self.describe(value, &tensor):
            return None
        if ask(self.is_neg, <PyObject*>value) or (tensor.code == COMPLEX and self.is_conj(value)):
            value = value.resolve_conj().resolve_neg()
            self.exchange.describe(<PyObject*>value, &tensor)
            return view_tensor(&tensor, value, False)
        return view_tensor(&tensor, value, True)

    cpdef lend_layout(self, value):
        cdef Tensor tensor
        if not self.exchange or not self.describe(value, &tensor):
            return None
        loan = view_tensor(&tensor, value, True)
        return loan if loan is not None and loan.contiguous else None

    cdef bint describe(self, value, Tensor* tensor) except -1:
        """Returns whether `value` is a dense tensor on the host."""
        if self.is_abstract(value):
            return False
        try:
            self.exchange.describe(<PyObject*>value, tensor)
        except (RuntimeError, BufferError):
            # It is sparse, nested, on the meta device, or a transform's wrapper.
            self.wary = WARY
            return False
        return on_host(tensor)

    cdef bint is_abstract(self, value) except -1:
        """Describing such a tensor takes 1 ms to fail, so for a while after that we look first."""
        if not self.wary:
            return False
        self.wary = WARY if value.is_meta or self.is_wrapper(value) else self.wary - 1
        return self.wary == WARY

    cpdef bint intercepts(self) except -1:
        return ask(self.modes) or ask(self.is_tracing) or self.forward_mode["_current_level"] != -1

    cdef bint transforms(self) except -1:
        return self.is_transforming()

    cpdef bint tracks(self, value) except -1:
        return value.requires_grad and self.is_grad_enabled() and not self.is_inferring()

    def follows(self, value):
        from opforge_runtime.pytorch.levels import expects_gradient
        return expects_gradient(value)

    def number(self, value):
        if self.is_wrapper(value) and not value.ndim:
            return value.item()
        return Library.number(self, value)

    cdef bint is_plain(self, value) noexcept:
        return type(value) is self.tensor or type(value) is self.parameter

    cdef object op(self, driver):
        return driver.suite.torch_ops[driver.name]

    cpdef reshape(self, value, view):
        # What was lent may be a copy in another layout, if it is not writable.
        cdef Loan loan = view
        if loan.ndim == 1 and loan.contiguous and loan.writable:
            return self.ravel(value)
        return self.in_shape(value, loan.shape)

    cpdef written(self, value):
        self.increment_versions((value,))


cdef class Paddle(Library):
    cdef object paddle, tensor
    cdef frozenset lacks

    def __init__(self, paddle):
        super().__init__("paddle", paddle.Tensor, paddle.from_dlpack)
        self.paddle, self.tensor = paddle, paddle.Tensor
        # It would take uint16 for bfloat16.
        self.lacks = frozenset(map(np.dtype, "HILQ"))

    cpdef lend(self, value):
        cdef Tensor tensor
        if not isinstance(value, self.tensor):
            raise TypeError("it has no values in a static graph; give to_static full_graph=False")
        if not value.is_dense():
            return None
        if not self.exchange:
            return view_exported(value.detach())
        self.exchange.describe(<PyObject*>value, &tensor)
        return view_tensor(&tensor, value, True)

    cpdef wrap(self, array, like=None):
        if array.dtype in self.lacks:
            raise DTypeError(f"the result has dtype {array.dtype}, which Paddle cannot hold")
        return Library.wrap(self, array)

    cpdef bint tracks(self, value) except -1:
        return not value.stop_gradient and self.paddle.is_grad_enabled()

    cpdef reshape(self, value, view):
        return value.reshape(view.shape)

    cpdef written(self, value):
        value._bump_inplace_version()


cdef class Jax(Library):
    cdef object jax, tracer, form
    cdef dict ops

    def __init__(self, jax):
        super().__init__("jax", None, None)
        self.jax, self.tracer, self.ops = jax, jax.core.Tracer, {}
        on = getattr(jax.sharding, "make_single_device_sharding", None)
        on = on or jax.sharding.SingleDeviceSharding
        self.form = lru_cache(1024)(
            lambda shape, dtype, device: (jax.core.ShapedArray(shape, dtype), on(device))
        )

    cpdef lend(self, value):
        if not self.is_plain(value):
            raise TypeError("JAX is tracing it, so it has no values; call this outside transforms")
        on_cpu = next(iter(value.sharding.device_set)).platform == "cpu"
        return np.asarray(value) if on_cpu else None

    cdef bint is_plain(self, value) noexcept:
        return not PyObject_TypeCheck(value, <PyTypeObject*>self.tracer)

    cdef object op(self, driver):
        if driver not in self.ops:
            from opforge_runtime.transforms.jax import Op
            self.ops[driver] = Op(driver)
        return self.ops[driver]

    cpdef wrap(self, array, like=None):
        jax, dtype = self.jax, array.dtype
        if dtype.itemsize >= 8 and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise DTypeError(
                f"the result has dtype {dtype}, which JAX holds only with jax_enable_x64"
            )
        devices = [] if like is None else [*like.sharding.device_set]
        if len(devices) != 1:
            return jax.device_put(array, may_alias=True)
        if jax.config.jax_transfer_guard_host_to_device in UNGUARDED:
            # `device_put` ends in this, after 15 times as long in Python. It is not public.
            try:
                aval, sharding = self.form(array.shape, dtype, devices[0])
                put = sys.modules["jaxlib.xla_client"].batched_device_put
                return put(aval, sharding, [array], devices, like.committed)
            except (AttributeError, KeyError, TypeError):
                pass
        # An array that is not committed to a device can meet any other.
        return jax.device_put(array, devices[0] if like.committed else None, may_alias=True)

    cpdef reshape(self, value, view):
        if len(value.sharding.device_set) == 1:
            return self.wrap(view, value)
        return value.reshape(view.shape)


cdef dict by_class = {}, by_name = {}
BY_CLASS = by_class


cpdef Library library_of(value):
    """None for what `np.asarray` or a device's backend must take."""
    cdef PyObject* known = PyDict_GetItem(by_class, type(value))
    if known:
        return <Library>known
    found = find(value)
    library = by_class[type(value)] = found and by_name.setdefault(found.name, found)
    return library


cdef Library find(value):
    for name, kind in (("torch", Torch), ("paddle", Paddle), ("jax", Jax)):
        cls = getattr(sys.modules.get(name), "Array" if kind is Jax else "Tensor", ())
        if isinstance(value, cls):
            return kind(sys.modules[name])
    if isinstance(value, getattr(sys.modules.get("paddle.pir"), "Value", ())):
        return Paddle(sys.modules["paddle"])
    if not hasattr(type(value), "__dlpack__") or isinstance(value, (np.ndarray, np.generic)):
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
        return in_numpy(array)
