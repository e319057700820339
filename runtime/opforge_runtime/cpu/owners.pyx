"""Adds narrow rows into a table where they lie, which is quicker than sorting them.

Each thread owns some stripes of the table. It reads all the indices, and adds the rows that are its
own. Counting each row's terms gives it the blocks, and so the bits, of segments.pyx.
"""

from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset

from opforge_runtime.abi cimport SUM_BLOCK, Additions, SumLoops
from opforge_runtime.core.atomics cimport increase
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run, threads_for
from opforge_runtime.core.view cimport divide_up, elements
from opforge_runtime.cpu.axes cimport count, innermost
from opforge_runtime.cpu.bags cimport find_bags, relabel
from opforge_runtime.cpu.copy cimport zero_bytes
from opforge_runtime.cpu.index cimport ROWS_PADDING, resolve_range
from opforge_runtime.cpu.kernels cimport FAR, STREAM, IndexLoops, load_loops
from opforge_runtime.cpu.partition cimport bit_length
from opforge_runtime.cpu.slices cimport Slices, split
from opforge_runtime.shims cimport prefetch_lines

cdef const IndexLoops* index_loops = <const IndexLoops*>load_loops("indices")

cdef enum:
    # Wider rows, and tables with more rows than this for each index, are quicker sorted.
    WIDEST_ROW = 512
    SPARSEST = 32
    # Short stripes share popular neighbouring rows out, but prefetchers run across their ends.
    LEAST_STRIPE = 1 << 10
    STRIPE = 128 << 10
    ENTRIES = 2048
    COUNTS_GAP = 2048
    # Marks the count of a row that has totals.
    LONG = 0x8000

cdef struct Scratch:
    int64_t spare[ENTRIES + ROWS_PADDING]
    int64_t rows[ENTRIES]
    int64_t targets[ENTRIES]
    double weights[ENTRIES]

# A row with more than one block of terms. Its totals follow.
cdef struct LongRow:
    Py_ssize_t row
    LongRow* next

cdef struct Job:
    const SumLoops* loops
    Index* index
    # All rows, or NULL if each owner resolves them.
    const int64_t* rows
    Py_ssize_t n
    const Bags* bags
    # Its sums are the result itself, unless they need rounding.
    Additions additions
    char* out
    Py_ssize_t height
    bint zeroed
    # Stripe `s` of `1 << shift` rows belongs to owner `s % 64 % owners`.
    int shift
    int owners
    # For the rows that are marked LONG, their place in `long_rows`.
    int64_t* places
    char* long_rows
    int64_t long_count


cdef inline Py_ssize_t long_row_size(const Job* job) noexcept nogil:
    """In whole `LongRow`s, so that each in a list is aligned."""
    cdef Py_ssize_t head = sizeof(LongRow)
    return head + head * divide_up(job.additions.lanes * job.loops.total_size, head)


cdef Py_ssize_t pick(
    const Job* job, Scratch* scratch, uint64_t stripes, Py_ssize_t first
) noexcept nogil:
    """Lists the entries, of the next few positions, whose rows lie in `stripes`."""
    cdef Py_ssize_t n = min(ENTRIES, job.n - first)
    cdef Py_ssize_t kept = n
    cdef bint holes = True
    if job.rows:
        memcpy(scratch.targets, job.rows + first, n * sizeof(int64_t))
    else:
        holes = resolve_range(job.index, scratch.targets, first, n, <char*>scratch.spare)
    if holes or job.owners > 1:
        kept = index_loops.select(scratch.rows, scratch.targets, first, n, stripes, job.shift)
    else:
        index_loops.count_up(scratch.rows, n, first, 1)
    if job.bags:
        find_bags(job.bags, scratch.spare, first, n)
        relabel(job.bags, &scratch.spare[0] - first, scratch.rows, scratch.weights, kept)
    return kept


cdef LongRow* end_block(
    Job* job, uint16_t* counts, Py_ssize_t row, LongRow* long_rows
) noexcept nogil:
    """Moves a row's sums on to its totals. Returns the owner's list of long rows."""
    cdef Py_ssize_t lanes = job.additions.lanes, size = long_row_size(job)
    cdef char* sums = job.additions.sums + row * lanes * job.loops.compute_size
    cdef bint known = counts[row] & LONG
    if not known:
        job.places[row] = increase(&job.long_count, 1) - 1
    cdef LongRow* entry = <LongRow*>(job.long_rows + job.places[row] * size)
    if not known:
        memset(entry, 0, size)
        entry.row, entry.next, long_rows = row, long_rows, entry
    job.loops.accumulate(<char*>(entry + 1), sums, lanes)
    memset(sums, 0, lanes * job.loops.compute_size)
    counts[row] = LONG
    return long_rows


cdef void sum_owned(Job* job, int owner, Scratch* scratch) noexcept nogil:
    cdef const SumLoops* loops = job.loops
    cdef Additions additions = job.additions
    cdef Py_ssize_t stripe, row, rows, block, entry, n, lanes = additions.lanes
    cdef Py_ssize_t stripe_count = divide_up(job.height, 1 << job.shift)
    cdef Py_ssize_t size = lanes * loops.compute_size
    cdef uint64_t stripes = 0
    cdef LongRow* long_rows = NULL
    # Counts change with every entry, so each owner has its own, far from the others'.
    additions.counts += owner * (job.height + COUNTS_GAP)
    for stripe in range(64):
        stripes |= <uint64_t>(stripe % job.owners == owner) << stripe
    for stripe in range(stripe_count):
        if stripes >> (stripe & 63) & 1:
            row = stripe << job.shift
            rows = min(1 << job.shift, job.height - row)
            memset(additions.counts + row, 0, rows * sizeof(uint16_t))
            if not job.zeroed:
                zero_bytes(additions.sums + row * size, rows * size, job.height * size >= STREAM)
    additions.rows, additions.targets = scratch.rows, scratch.targets
    if job.bags and job.bags.factors:
        additions.weights = scratch.weights
    for block in range(divide_up(job.n, ENTRIES)):
        n = pick(job, scratch, stripes, block * ENTRIES)
        # The loop asks for all later entries.
        for entry in range(min(n, additions.ahead)):
            prefetch_lines(
                additions.source + scratch.rows[entry] * additions.stride, lanes * loops.lane_size
            )
            prefetch_lines(additions.sums + scratch.targets[entry] * size, size)
        entry = loops.add(&additions, 0, n)
        while entry < n:
            long_rows = end_block(job, additions.counts, scratch.targets[entry], long_rows)
            entry = loops.add(&additions, entry, n)
    for stripe in range(stripe_count if additions.sums != job.out else 0):
        if stripes >> (stripe & 63) & 1:
            row = stripe << job.shift
            rows = min(1 << job.shift, job.height - row)
            loops.narrow(
                job.out + row * lanes * loops.lane_size, additions.sums + row * size, rows * lanes
            )
    while long_rows:
        end_block(job, additions.counts, long_rows.row, NULL)
        loops.finish(
            job.out + long_rows.row * lanes * loops.lane_size, <char*>(long_rows + 1), lanes
        )
        long_rows = long_rows.next


cdef void sum_owners(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef Py_ssize_t owner
    for owner in range(start, stop):
        sum_owned(<Job*>context, owner, <Scratch*>scratch)


cdef bint suits_owners(const View* out, const View* source, int axis, Py_ssize_t n) noexcept:
    """Whether `n` slices go this way into `out`, which is not empty. The bits are the same."""
    cdef const SumLoops* loops = out.dtype.sums
    cdef Slices slices
    split(&slices, out, source, axis, False)
    if not out.contiguous or source.swapped or slices.columns.source != out.dtype.size:
        return False
    cdef Py_ssize_t size = (
        slices.columns.size * out.dtype.size // loops.lane_size * loops.compute_size
    )
    # Unrounded sums may take only a few times the memory that the indices do.
    if (
        loops.compute_size != loops.lane_size
        and <double>out.shape[axis] * size > FAR + 64.0 * n
    ):
        return False
    plain = count(&slices.batch) == 1 and slices.positions.ndim <= 1
    return plain and size <= WIDEST_ROW and out.shape[axis] <= SPARSEST * <double>n


cdef int sum_by_owner(
    const View* out, const View* source, int axis, Index* index, const int64_t* rows,
    const Bags* bags, bint zeroed,
) except -1:
    """Fills `out`. Without `rows`, it leaves `index.found` to be looked at."""
    cdef Slices slices
    cdef Job job
    memset(&job, 0, sizeof(job))
    split(&slices, out, source, axis, False)
    job.loops = out.dtype.sums
    job.index = index
    job.rows = rows
    job.n = elements(index.view)
    job.bags = bags
    job.out, job.height = out.data, out.shape[axis]
    job.additions.source, job.additions.stride = source.data, innermost(&slices.positions).source
    job.additions.lanes = slices.columns.size * out.dtype.size // job.loops.lane_size
    cdef Py_ssize_t size = job.additions.lanes * job.loops.compute_size
    cdef double cost = (<double>job.n + job.height) * size + 32.0 * job.n
    cdef int threads = threads_for(cost)
    cdef Py_ssize_t stripe_rows = min(STRIPE // size, job.height // (4 * threads))
    job.shift = bit_length(max(LEAST_STRIPE // size, stripe_rows)) - 1
    job.owners = min(threads, 64, divide_up(job.height, 1 << job.shift))
    if (job.n + job.height) * size >= 8 * FAR:
        job.additions.ahead = min(128, 1 + 4096 // size)
    cdef bint rounds = job.loops.compute_size != job.loops.lane_size
    job.zeroed = zeroed and not rounds
    try:
        job.additions.sums = <char*>borrow(job.height, size) if rounds else out.data
        job.additions.counts = <uint16_t*>borrow(
            job.height + COUNTS_GAP, job.owners * sizeof(uint16_t)
        )
        if job.n > SUM_BLOCK:
            job.places = <int64_t*>borrow(job.height, sizeof(int64_t))
            # If another thread changes the indices meanwhile, every owner may find them its own.
            job.long_rows = <char*>borrow(
                min(job.height, job.n // SUM_BLOCK * job.owners), long_row_size(&job)
            )
        return run(sum_owners, &job, job.owners, cost)
    finally:
        give_back(job.additions.sums if rounds else NULL)
        give_back(job.additions.counts)
        give_back(job.places)
        give_back(job.long_rows)
