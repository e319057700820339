from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View

# Entries in segments, as `Segments` in abi.pxd has them. It owns its borrowed lists.
cdef struct Groups:
    int64_t* rows
    double* weights
    Py_ssize_t entries
    int64_t* ends
    int64_t* targets
    Py_ssize_t count

# How positions fall into bags: at `ends`, or else `length` to each.
cdef struct Bags:
    Py_ssize_t count
    Py_ssize_t length
    int64_t* ends
    # One for each position, or NULL.
    const View* weights
    bint mean

cdef void start_groups(Groups* groups) noexcept
cdef void free_groups(Groups* groups) noexcept
cdef int group_by_bag(Groups* groups, Py_ssize_t n, bint holes, const Bags* bags) except -1
cdef int group_by_row(Groups* groups, Py_ssize_t n, bint holes, Py_ssize_t height, const Bags* bags) except -1
