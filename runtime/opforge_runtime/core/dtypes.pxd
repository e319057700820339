from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from opforge_runtime.abi cimport MapLoop, SumLoops

cdef enum:
    MAX_DTYPES = 32
    MAX_TYPE_NUMBER = 512
    MAX_ITEM = 16

cdef enum Kind:
    BOOL
    SIGNED
    UNSIGNED
    FLOATING
    COMPLEX

cdef struct DType:
    # Its place in the order of promotion. A set of dtypes is a mask of `1 << code`.
    int code
    Kind kind
    Py_ssize_t size
    # One half of a pair, or else the dtype itself.
    const DType* part
    # What arithmetic on it uses.
    const DType* compute
    uint32_t promotes_to
    # NumPy's descriptor; None for the wide integer.
    PyObject* descriptor
    MapLoop casts[MAX_DTYPES]
    MapLoop to_double
    MapLoop from_double
    const SumLoops* sums

cdef class DTypes:
    cdef DType table[MAX_DTYPES]
    cdef const DType* by_number[MAX_TYPE_NUMBER]
    cdef dict codes
    cdef list descriptors
    cdef const DType* bool
    cdef const DType* int64
    cdef const DType* float64
    cdef const DType* complex128
    cdef const DType* wide
    # Sets of dtypes. `integers` has bool too.
    cdef uint32_t integers
    cdef uint32_t complexes

    cdef const DType* named(self, str name) except NULL
    cdef uint32_t mask(self, names) except? 0
    cdef const DType* first(self, uint32_t mask) noexcept

cdef bint holds_integer(const DType* dtype, number) except -1
cdef int store_number(const DType* dtype, number, char* item) except -1


cdef inline uint32_t bit(const DType* dtype) noexcept nogil:
    return 1U << dtype.code


cdef inline void cast(MapLoop loop, const void* source, void* out, Py_ssize_t n) noexcept nogil:
    cdef char* data[2]
    data[0], data[1] = <char*>source, <char*>out
    loop(data, NULL, n, -1)


cdef inline object describe(const DType* dtype):
    return <object>dtype.descriptor
