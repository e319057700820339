from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.view cimport View

cdef void copy_block(
    char* out, const Py_ssize_t* out_strides, const char* source, const Py_ssize_t* source_strides,
    const Py_ssize_t* shape, int ndim, Py_ssize_t size, bint stream=*,
) noexcept nogil
cdef void copy_bytes(char* out, const char* source, Py_ssize_t nbytes, bint stream) noexcept nogil
cdef void zero_bytes(char* out, Py_ssize_t nbytes, bint stream) noexcept nogil
cdef void swap_bytes(char* data, Py_ssize_t n, const DType* dtype) noexcept nogil
cdef void read_flat(
    char* out, const char* source, const Py_ssize_t* strides, const Py_ssize_t* shape, int ndim,
    Py_ssize_t size, Py_ssize_t start, Py_ssize_t n,
) noexcept nogil
cdef int copy(const View* out, const View* source) except -1
cdef int fill(const View* out, const char* item) except -1


cdef inline void copy_2d(
    char* out, Py_ssize_t out_row, Py_ssize_t out_column,
    const char* source, Py_ssize_t source_row, Py_ssize_t source_column,
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t size,
) noexcept nogil:
    cdef Py_ssize_t[2] out_strides = [out_row, out_column]
    cdef Py_ssize_t[2] source_strides = [source_row, source_column]
    cdef Py_ssize_t[2] shape = [rows, columns]
    copy_block(out, out_strides, source, source_strides, shape, 2, size)
