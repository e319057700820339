from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.bags cimport Bags

cdef bint sum_in_buckets(
    const View* out, const View* source, int axis, const int64_t* rows, Py_ssize_t n, const Bags* bags
) except -1
