from libc.stdint cimport int64_t

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.groups cimport Groups

# How positions fall into bags: at `ends`, or else `length` to each. It owns its borrowed lists.
cdef struct Bags:
    Py_ssize_t count
    Py_ssize_t length
    int64_t* ends
    # One for each position, or NULL.
    const View* weights
    bint mean
    # For a gradient: `weights` as numbers, or with `mean`, each bag's factor.
    double* factors

cdef void start_bags(Bags* bags) noexcept
cdef void free_bags(Bags* bags) noexcept
cdef Py_ssize_t end_bags(Bags* bags, Py_ssize_t n) noexcept
cdef int group_by_bag(
    Groups* groups, Py_ssize_t n, bint holes, Bags* bags, bint may_overlap
) except -1
cdef int find_factors(Bags* bags, const int64_t* rows, Py_ssize_t n) except -1
cdef void find_bags(
    const Bags* bags, int64_t* bag_of, Py_ssize_t first, Py_ssize_t n
) noexcept nogil
cdef void relabel(
    const Bags* bags, const int64_t* bag_of, int64_t* rows, double* weights, Py_ssize_t n
) noexcept nogil
