"""DLPack to NumPy and back. NumPy's own functions lack bfloat16, and take several times as long."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdlib cimport free, malloc

from opforge_runtime.core.dtypes cimport MAX_TYPE_NUMBER
from opforge_runtime.core.ndarray cimport *
from opforge_runtime.core.view cimport MAX_DIMS

import ml_dtypes
import numpy as np

from opforge_runtime.errors import DTypeError

cdef extern from * nogil:
    bint Py_IsInitialized()

import_numpy()

cdef enum:
    CPU = 1
    PINNED = 3
    READ_ONLY = 1
    COPIED = 2
    LAST_CODE = 6

# Before version 1.0.
cdef struct Unversioned:
    Tensor tensor
    void* context
    void (*deleter)(Unversioned* self) noexcept nogil

cdef struct Export:
    Managed managed
    Unversioned unversioned
    PyObject* array
    int64_t sizes[1]

# DLPack's type codes, by the start of NumPy's names.
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
# NumPy's dtypes by code and size, which it keeps alive, and the codes by its type numbers.
cdef PyObject* dtypes[LAST_CODE + 1][32]
cdef uint8_t codes[MAX_TYPE_NUMBER]
for dtype in map(np.dtype, [*"?efdFDbBhHiIlLqQ", ml_dtypes.bfloat16]):
    codes[dtype.num] = _CODES[dtype.name.rstrip("0123456789")]
    dtype = np.dtype(dtype.name)
    dtypes[codes[dtype.num]][dtype.itemsize] = <PyObject*>dtype


cdef const Exchange* exchange_of(cls) except? NULL:
    """The class's table of C functions, or NULL."""
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    table = <const Exchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    return table if table.major == 1 and table.describe else NULL


cdef object view_tensor(const Tensor* tensor, owner, bint writable):
    """An ndarray of the same memory, which keeps `owner`; None if the host has no such memory."""
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef Py_ssize_t size = tensor.bits >> 3
    cdef bint empty = False
    cdef int axis
    if tensor.device_type != CPU and tensor.device_type != PINNED:
        return None
    if tensor.lanes != 1 or tensor.code > LAST_CODE or not dtypes[tensor.code][size]:
        raise DTypeError(f"no op takes its dtype, {getattr(owner, 'dtype', 'which NumPy lacks')}")
    if tensor.ndim > MAX_DIMS:
        raise ValueError(f"it has {tensor.ndim} axes, but {<int>MAX_DIMS} are allowed")
    for axis in range(tensor.ndim):
        empty |= tensor.shape[axis] == 0
        strides[axis] = tensor.strides[axis] * size if tensor.strides else 0
    if not tensor.data and not empty:
        return None
    dtype = <object>dtypes[tensor.code][size]
    Py_INCREF(dtype)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <PyArray_Descr*>dtype, tensor.ndim, <Py_ssize_t*>tensor.shape,
        &strides[0] if tensor.strides else NULL,
        <void*>owner if empty else tensor.data + tensor.byte_offset,
        NPY_ARRAY_WRITEABLE if writable else 0, NULL,
    )
    Py_INCREF(owner)
    PyArray_SetBaseObject(<PyArrayObject*>array, <PyObject*>owner)
    return array


cdef object view_exported(value):
    """`view_tensor` through `__dlpack__`. The capsule stays unclaimed, so it frees its tensor."""
    cdef const Managed* managed
    if value.__dlpack_device__()[0] not in (<int>CPU, <int>PINNED):
        return None
    try:
        capsule = value.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__()
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return view_tensor(<const Tensor*>PyCapsule_GetPointer(capsule, "dltensor"), capsule, True)
    managed = <const Managed*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    return view_tensor(&managed.tensor, capsule, not managed.flags & (READ_ONLY | COPIED))


cdef void release(Export* export) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>export.array)
    free(export)


cdef void delete_managed(Managed* managed) noexcept nogil:
    release(<Export*>managed.context)


cdef void delete_unversioned(Unversioned* unversioned) noexcept nogil:
    release(<Export*>unversioned.context)


cdef Export* export(array) except NULL:
    """Describes an array in both of DLPack's forms. One of their deleters must be called."""
    cdef PyArrayObject* source = <PyArrayObject*>array
    cdef int axis, ndim = PyArray_NDIM(source)
    cdef Py_ssize_t size = PyArray_ITEMSIZE(source)
    cdef int number = PyArray_DESCR(source).type_num
    cdef uint8_t code = codes[number] if 0 <= number < MAX_TYPE_NUMBER else 0
    if size >= 32 or not dtypes[code][size] or not (
        <PyObject*>PyArray_DESCR(source) == dtypes[code][size]
        or array.dtype == <object>dtypes[code][size]
    ):
        raise DTypeError(f"no other library takes the dtype {array.dtype}")
    cdef Export* made = <Export*>malloc(sizeof(Export) + 2 * ndim * sizeof(int64_t))
    if not made:
        raise MemoryError
    cdef int64_t* shape = made.sizes
    for axis in range(ndim):
        shape[axis] = PyArray_DIMS(source)[axis]
        shape[ndim + axis] = PyArray_STRIDES(source)[axis] // size
    made.managed.tensor = made.unversioned.tensor = Tensor(
        PyArray_BYTES(source), CPU, 0, ndim, code, 8 * size, 1, shape, shape + ndim, 0
    )
    made.managed.major, made.managed.minor = 1, 0
    made.managed.flags = 0 if PyArray_FLAGS(source) & NPY_ARRAY_WRITEABLE else READ_ONLY
    made.managed.context = made.unversioned.context = made
    made.managed.deleter, made.unversioned.deleter = delete_managed, delete_unversioned
    Py_INCREF(array)
    made.array = <PyObject*>array
    return made


cdef object hand_over(const Exchange* exchange, array):
    """The library's own array of the same memory."""
    cdef PyObject* made
    exchange.to_object(&export(array).managed, &made)
    result = <object>made
    Py_DECREF(result)
    return result


cdef void drop_unclaimed(capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_unversioned(<Unversioned*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_managed(<Managed*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))


cdef class Offer:
    """An ndarray for a library's `from_dlpack`."""

    cdef object array

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return <int>CPU, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        array = self.array.copy() if copy else self.array
        if max_version is not None and max_version[0] >= 1:
            return PyCapsule_New(&export(array).managed, "dltensor_versioned", drop_unclaimed)
        return PyCapsule_New(&export(array).unversioned, "dltensor", drop_unclaimed)
