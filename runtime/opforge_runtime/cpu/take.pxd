from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.index cimport Index

cdef int take(
    const View* out, const View* table, int axis, Index* index, bint check_first
) except -1
cdef int take_rows(
    const View* out, const View* table, int axis, Index* index, const int64_t* rows
) except -1
