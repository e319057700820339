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
    # For a gradient, each position's bag, and its factor if there are any.
    int64_t* bag_of
    double* weight_of

cdef void start_bags(Bags* bags) noexcept
cdef void free_bags(Bags* bags) noexcept
cdef int group_by_bag(Groups* groups, Py_ssize_t n, bint holes, const Bags* bags) except -1
cdef int label_positions(Bags* bags, const int64_t* rows, Py_ssize_t n) except -1


cdef inline void relabel(const Bags* bags, int64_t* rows, double* weights, Py_ssize_t n) noexcept nogil:
    """Turns `n` positions into their bags, and fills in their factors if there are any."""
    cdef Py_ssize_t entry
    for entry in range(n if bags.weight_of else 0):
        weights[entry] = bags.weight_of[rows[entry]]
    for entry in range(n):
        rows[entry] = bags.bag_of[rows[entry]]
