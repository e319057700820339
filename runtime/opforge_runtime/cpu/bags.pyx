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


cdef void start_bags(Bags* bags) noexcept:
    memset(bags, 0, sizeof(Bags))


cdef void free_bags(Bags* bags) noexcept:
    give_back(bags.ends)
    give_back(bags.factors)


cdef int read_weights(double* out, const View* weights) except -1:
    cdef DType wide = weights.dtype[0]
    cdef Operand operands[2]
    wide.size = sizeof(double)
    operands[0] = Operand(weights[0], weights.dtype, 0)
    operands[1].dtype = &wide
    operands[1].first_axis = 0
    dense_view(&operands[1].view, weights, out)
    operands[1].view.dtype = &wide
    dense_strides(operands[1].view.strides, weights.shape, weights.ndim, sizeof(double))
    cdef Map map = Map(weights.dtype.to_double, NULL, weights, &operands[0], 1, 1, False)
    run_map(&map)
    return 0


cdef inline Py_ssize_t bag_end(const Bags* bags, Py_ssize_t bag) noexcept nogil:
    return bags.ends[bag] if bags.ends else (bag + 1) * bags.length


cdef void list_ends(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Bags bags = job.bags[0]
    cdef int64_t* ends = job.groups.ends
    cdef Py_ssize_t bag
    for bag in range(start, stop):
        ends[bag] = bag_end(&bags, bag)


cdef void close_holes(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Bags bags = job.bags[0]
    cdef Groups groups = job.groups[0]
    cdef Py_ssize_t bag, position, first, last = 0, kept = 0
    cdef int64_t row
    for bag in range(bags.count):
        first, last = last, bag_end(&bags, bag)
        for position in range(first, last):
            row = groups.rows[kept] = groups.rows[position]
            if groups.weights:
                groups.weights[kept] = groups.weights[position]
            kept += row >= 0
        groups.ends[bag] = kept


cdef int group_by_bag(
    Groups* groups, Py_ssize_t n, bint holes, const Bags* bags, bint may_overlap
) except -1:
    """Makes each bag, of at least one, a segment. `groups.rows` has the rows of `n` positions."""
    cdef Job job = Job(bags, groups, NULL)
    groups.count = bags.count
    groups.ends = <int64_t*>borrow(bags.count, sizeof(int64_t))
    if bags.weights and bags.weights.contiguous and not (
        bags.weights.swapped or holes or may_overlap
    ):
        groups.stored_weights = bags.weights.data
    elif bags.weights:
        groups.weights = <double*>borrow(n, sizeof(double))
        read_weights(groups.weights, bags.weights)
    if holes:
        run(close_holes, &job, 1, 16.0 * n)
    else:
        run(list_ends, &job, bags.count, 8.0 * bags.count)
    groups.entries = groups.ends[bags.count - 1]
    return 0


cdef void find_bags(
    const Bags* bags, int64_t* bag_of, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    """Writes the bags of `n` positions from `first`, and up to ROWS_PADDING entries more."""
    cdef Py_ssize_t middle, i, lane, end, done = 0, bag = 0, high = bags.count - 1
    while bag < high:
        middle = (bag + high) // 2
        if bag_end(bags, middle) <= first:
            bag = middle + 1
        else:
            high = middle
    while done < n:
        end = min(n, bag_end(bags, bag) - first)
        # Whole steps, which the next bag overwrites, save most mispredicted branches.
        for i in range(done, end, 16):
            for lane in range(16):
                bag_of[i + lane] = bag
        done, bag = end, bag + 1


cdef void count_members(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Bags bags = job.bags[0]
    cdef Py_ssize_t bag, first, last, position, members
    for bag in range(start, stop):
        first, last = bag_end(&bags, bag - 1) if bag else 0, bag_end(&bags, bag)
        members = last - first
        for position in range(first, last if job.rows else first):
            members -= job.rows[position] < 0
        bags.factors[bag] = 1.0 / max(members, 1)


cdef int find_factors(Bags* bags, const int64_t* rows, Py_ssize_t n) except -1:
    """Prepares a gradient over `n` positions. It needs their `rows` only if there are holes."""
    cdef Job job = Job(bags, NULL, rows)
    if bags.weights:
        bags.factors = <double*>borrow(n, sizeof(double))
        read_weights(bags.factors, bags.weights)
    elif bags.mean:
        bags.factors = <double*>borrow(bags.count, sizeof(double))
        run(count_members, &job, bags.count, 16.0 * (n if rows else bags.count))
    return 0
