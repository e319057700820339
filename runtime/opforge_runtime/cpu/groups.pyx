"""Groups resolved indices into the segments that are summed: by bag, or by the table's row."""

from libc.stdint cimport uint64_t
from libc.string cimport memset

from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.view cimport dense_strides, dense_view
from opforge_runtime.cpu.index cimport ROWS_PADDING
from opforge_runtime.cpu.map cimport Map, Operand, run_map
from opforge_runtime.cpu.sort cimport bit_length, sort_words


cdef void start_groups(Groups* groups) noexcept:
    memset(groups, 0, sizeof(Groups))


cdef void free_groups(Groups* groups) noexcept:
    give_back(groups.rows)
    give_back(groups.weights)
    give_back(groups.ends)
    give_back(groups.targets)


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


cdef struct Job:
    Groups* groups
    const Bags* bags
    Py_ssize_t n
    bint holes
    # The rows of the positions, and the words that are sorted: some bits of a row, then a position.
    const int64_t* keys
    uint64_t* words
    int position_bits
    int shift
    # What stands in each position's place in a bag's gradient.
    int64_t* bag_of
    double* weight_of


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


cdef void make_words(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const int64_t* keys = job.keys
    cdef uint64_t* words = job.words
    cdef int bits = job.position_bits
    cdef Py_ssize_t position, kept = 0
    if job.shift:
        for kept in range(start, stop):
            position = words[kept] & ((1ULL << bits) - 1)
            words[kept] = <uint64_t>keys[position] >> job.shift << bits | position
    elif job.holes:
        for position in range(job.n):
            words[kept] = <uint64_t>keys[position] << bits | position
            kept += keys[position] >= 0
        job.groups.entries = kept
    else:
        for position in range(start, stop):
            words[position] = <uint64_t>keys[position] << bits | position


cdef void find_segments(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    """Splits sorted words into positions, and the ends and targets of their runs."""
    cdef const Job* job = <const Job*>context
    cdef Groups groups = job.groups[0]
    cdef int bits = job.position_bits
    cdef Py_ssize_t entry, segment = -1
    cdef int64_t position, key, previous = -1
    for entry in range(groups.entries):
        position = job.words[entry] & ((1ULL << bits) - 1)
        key = job.keys[position] if job.shift else job.words[entry] >> bits
        segment += key != previous
        previous = key
        groups.rows[entry], groups.ends[segment], groups.targets[segment] = position, entry + 1, key
    job.groups.count = segment + 1


cdef void label_positions(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t bag, first, last, position, members
    for bag in range(start, stop):
        first, last = bag_end(job.bags, bag - 1) if bag else 0, bag_end(job.bags, bag)
        members = 0
        for position in range(first, last):
            job.bag_of[position] = bag
            members += job.keys[position] >= 0
        for position in range(first, last if job.bags.mean and members else first):
            job.weight_of[position] = 1.0 / members


cdef void relabel_entries(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Groups groups = job.groups[0]
    cdef Py_ssize_t entry
    for entry in range(start, stop):
        if groups.weights:
            groups.weights[entry] = job.weight_of[groups.rows[entry]]
        groups.rows[entry] = job.bag_of[groups.rows[entry]]


cdef int group_by_row(Groups* groups, Py_ssize_t n, bint holes, Py_ssize_t height, const Bags* bags) except -1:
    """Makes each row that occurs a segment of its positions, or of their `bags`, in their order.

    `groups.rows` comes with the rows of `n` positions.
    """
    cdef Job job = Job(groups, bags, n, holes, groups.rows, NULL, bit_length(n), 0, NULL, NULL)
    cdef int key_bits = bit_length(max(height - 1, 0)), room = 64 - job.position_bits
    groups.rows, groups.entries = NULL, n
    try:
        groups.rows = <int64_t*>borrow(n + ROWS_PADDING, sizeof(int64_t))
        groups.ends = <int64_t*>borrow(n + ROWS_PADDING, sizeof(int64_t))
        groups.targets = <int64_t*>borrow(min(n, height), sizeof(int64_t))
        # Rows too large to share a word with a position are sorted in two rounds or more.
        while True:
            job.words = <uint64_t*>groups.rows
            run(make_words, &job, 1 if holes and not job.shift else groups.entries, 16.0 * n)
            sort_words(
                <uint64_t**>&groups.rows, <uint64_t**>&groups.ends, groups.entries,
                job.position_bits, min(room, key_bits - job.shift),
            )
            if job.shift + room >= key_bits:
                break
            job.shift += room
        job.words = <uint64_t*>groups.rows
        run(find_segments, &job, 1, 32.0 * n)
        memset(groups.rows + groups.entries, 0, ROWS_PADDING * sizeof(int64_t))
        if bags:
            job.bag_of = <int64_t*>borrow(n, sizeof(int64_t))
            if bags.mean or bags.weights:
                job.weight_of = <double*>borrow(n, sizeof(double))
                groups.weights = <double*>borrow(n, sizeof(double))
            if bags.weights:
                read_weights(job.weight_of, bags.weights)
            run(label_positions, &job, bags.count, 16.0 * n)
            run(relabel_entries, &job, groups.entries, 32.0 * n)
    finally:
        give_back(<void*>job.keys)
        give_back(job.bag_of)
        give_back(job.weight_of)
    return 0
