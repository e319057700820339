"""Bags of positions: as segments going forward, and as labels for the gradient."""

from libc.string cimport memset

from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.view cimport dense_strides, dense_view
from opforge_runtime.cpu.map cimport Map, Operand, run_map

cdef struct Job:
    const Bags* bags
    Groups* groups
    const int64_t* rows
    bint holes


cdef void start_bags(Bags* bags) noexcept:
    memset(bags, 0, sizeof(Bags))


cdef void free_bags(Bags* bags) noexcept:
    give_back(bags.ends)
    give_back(bags.bag_of)
    give_back(bags.weight_of)


cdef int read_weights(double* out, const View* weights) except -1:
    cdef DType wide = weights.dtype[0]
    cdef Operand operands[2]
    wide.size = sizeof(double)
    operands[0], operands[1].dtype, operands[1].first_axis = Operand(weights[0], weights.dtype, 0), &wide, 0
    dense_view(&operands[1].view, weights, out)
    operands[1].view.dtype = &wide
    dense_strides(operands[1].view.strides, weights.shape, weights.ndim, sizeof(double))
    cdef Map map = Map(weights.dtype.to_double, NULL, weights, &operands[0], 1, 1, False)
    run_map(&map)
    return 0


cdef inline Py_ssize_t bag_end(const Bags* bags, Py_ssize_t bag) noexcept nogil:
    return bags.ends[bag] if bags.ends else (bag + 1) * bags.length


cdef void close_holes(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Groups* groups = job.groups
    cdef Py_ssize_t bag, position = 0, kept = 0
    cdef int64_t row
    for bag in range(job.bags.count):
        if not job.holes:
            kept = position = bag_end(job.bags, bag)
        while position < bag_end(job.bags, bag):
            row = groups.rows[kept] = groups.rows[position]
            if groups.weights:
                groups.weights[kept] = groups.weights[position]
            kept += row >= 0
            position += 1
        groups.ends[bag] = kept
    groups.entries = kept


cdef int group_by_bag(Groups* groups, Py_ssize_t n, bint holes, const Bags* bags) except -1:
    """Makes each bag a segment. `groups.rows` comes with the rows of `n` positions."""
    cdef Job job
    job.groups, job.bags, job.holes = groups, bags, holes
    groups.count = bags.count
    groups.ends = <int64_t*>borrow(bags.count, sizeof(int64_t))
    if bags.weights:
        groups.weights = <double*>borrow(n, sizeof(double))
        read_weights(groups.weights, bags.weights)
    return run(close_holes, &job, 1, 16.0 * (n if holes else bags.count))


cdef void label_bags(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Bags bags = job.bags[0]
    cdef Py_ssize_t bag, first, last, position, members
    for bag in range(start, stop):
        first, last = bag_end(&bags, bag - 1) if bag else 0, bag_end(&bags, bag)
        for position in range(first, last):
            bags.bag_of[position] = bag
        if bags.mean:
            members = 0
            for position in range(first, last):
                members += job.rows[position] >= 0
            for position in range(first, last):
                bags.weight_of[position] = 1.0 / max(members, 1)


cdef int label_positions(Bags* bags, const int64_t* rows, Py_ssize_t n) except -1:
    cdef Job job = Job(bags, NULL, rows, False)
    bags.bag_of = <int64_t*>borrow(n, sizeof(int64_t))
    if bags.mean or bags.weights:
        bags.weight_of = <double*>borrow(n, sizeof(double))
    if bags.weights:
        read_weights(bags.weight_of, bags.weights)
    return run(label_bags, &job, bags.count, 32.0 * n)
