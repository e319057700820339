from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.kernels cimport Bounds

cdef enum:
    # Zeroed entries after a list of rows, for loops that prefetch.
    ROWS_PADDING = 32

# An index array and its meaning.
cdef struct Index:
    const View* view
    Bounds bounds
    # The FOUND flags of all that was resolved.
    int64_t found

cdef int resolve_range(
    Index* index, int64_t* rows, Py_ssize_t start, Py_ssize_t n, char* spare
) noexcept nogil
cdef int64_t* resolve_all(Index* index) except NULL
cdef Py_ssize_t first_invalid(Index* index) except -2
