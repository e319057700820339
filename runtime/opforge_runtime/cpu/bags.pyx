"""Bags of positions: as segments going forward, and as labels for the gradient."""

from libc.string cimport memmove, memset

from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.view cimport dense_strides, dense_view
from opforge_runtime.cpu.kernels cimport IndexLoops, Range, load_loops
from opforge_runtime.cpu.map cimport Map, Operand, run_map

cdef const IndexLoops* index_loops = <const IndexLoops*>load_loops("indices")

cdef struct Job:
    const Bags* bags
    Groups* groups
    const int64_t* rows


cdef void start_bags(Bags* bags) noexcept:
    memset(bags, 0, sizeof(Bags))


cdef void free_bags(Bags* bags) noexcept:
    give_back(bags.ends)
    give_back(bags.factors)


cdef Py_ssize_t end_bags(Bags* bags, Py_ssize_t n) noexcept:
    """Turns the starts in `bags.ends` into ends, or into one length if that will do.

    Returns the first start that is out of order, or -1.
    """
    cdef int64_t* starts = bags.ends
    cdef Py_ssize_t bag = 1
    starts[bags.count] = n
    cdef Range lengths = index_loops.steps(starts, bags.count)
    if bags.count and starts[0]:
        return 0
    if lengths.least < 0:
        while starts[bag] >= starts[bag - 1]:
            bag += 1
        return bag
    if lengths.least == lengths.most:
        bags.length, bags.ends = lengths.most, NULL
        give_back(starts)
    else:
        memmove(starts, starts + 1, bags.count * sizeof(int64_t))
    return -1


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
    cdef Py_ssize_t length = job.bags.length
    index_loops.count_up(job.groups.ends + start, stop - start, (start + 1) * length, length)


cdef void close_holes(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Groups groups = job.groups[0]
    cdef Py_ssize_t bag, position, first, last = 0, kept = 0
    cdef int64_t row
    for bag in range(groups.count):
        first, last = last, groups.ends[bag]
        for position in range(first, last):
            row = groups.rows[kept] = groups.rows[position]
            if groups.weights:
                groups.weights[kept] = groups.weights[position]
            kept += row >= 0
        groups.ends[bag] = kept


cdef int group_by_bag(
    Groups* groups, Py_ssize_t n, bint holes, Bags* bags, bint may_overlap
) except -1:
    """Makes each bag, of at least one, a segment. `groups.rows` has the rows of `n` positions.

    The groups take the bags' ends over.
    """
    cdef Job job = Job(bags, groups, NULL)
    groups.count = bags.count
    groups.ends, bags.ends = bags.ends, NULL
    if not groups.ends:
        groups.ends = <int64_t*>borrow(bags.count, sizeof(int64_t))
        run(list_ends, &job, bags.count, 2.0 * bags.count)
    if bags.weights and bags.weights.contiguous and not (
        bags.weights.swapped or holes or may_overlap
    ):
        groups.stored_weights = bags.weights.data
    elif bags.weights:
        groups.weights = <double*>borrow(n, sizeof(double))
        read_weights(groups.weights, bags.weights)
    if holes:
        run(close_holes, &job, 1, 16.0 * n)
    groups.entries = groups.ends[bags.count - 1]
    return 0


cdef void find_bags(
    const Bags* bags, int64_t* bag_of, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    """Writes the bags of `n` positions from `first`, and up to ROWS_PADDING entries more.

    Bags of one length need no such list.
    """
    cdef Py_ssize_t middle, bag = 0, high = bags.count - 1
    if not bags.ends:
        return
    while bag < high:
        middle = (bag + high) // 2
        if bags.ends[middle] <= first:
            bag = middle + 1
        else:
            high = middle
    index_loops.label(bag_of, bags.ends, bag, first, n)


cdef void relabel(
    const Bags* bags, const int64_t* bag_of, int64_t* rows, double* weights, Py_ssize_t n
) noexcept nogil:
    """Turns `n` positions into their bags, and fills in their factors if there are any."""
    cdef const double* factors = bags.factors
    cdef Py_ssize_t entry
    for entry in range(n if bags.weights else 0):
        weights[entry] = factors[rows[entry]]
    for entry in range(n if bags.ends else 0):
        rows[entry] = bag_of[rows[entry]]
    if not bags.ends and bags.length > 1:
        index_loops.divide(rows, n, bags.length)
    for entry in range(n if bags.mean else 0):
        weights[entry] = factors[rows[entry]]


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
