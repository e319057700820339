from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.bags cimport Bags
from opforge_runtime.cpu.index cimport Index

cdef bint suits_owners(const View* out, const View* source, int axis, Py_ssize_t n) noexcept
cdef int sum_by_owner(
    const View* out, const View* source, int axis, Index* index, const int64_t* rows,
    const Bags* bags, bint zeroed,
) except -1
