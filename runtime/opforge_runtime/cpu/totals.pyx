"""Adds slices straight into a table of wide totals. For a small table that beats sorting.

The positions are added in order, in parts whose number follows from the shapes alone.
"""

from libc.string cimport memcpy, memset

from opforge_runtime.abi cimport SUM_BLOCK, LaneLoop, ScatterLoop, SumLoops
from opforge_runtime.core.dtypes cimport FLOATING, DType
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport SCRATCH, run, threads_for
from opforge_runtime.core.view cimport divide_up, elements, product
from opforge_runtime.cpu.axes cimport Axis, count, innermost, locate, pop
from opforge_runtime.cpu.copy cimport copy_2d, copy_block, swap_bytes
from opforge_runtime.cpu.index cimport resolve_range
from opforge_runtime.cpu.kernels cimport FAR
from opforge_runtime.cpu.slices cimport Slices, split
from opforge_runtime.shims cimport prefetch_bytes

cdef enum:
    # The scratch holds totals in its first half, and elements on their way in or out in the rest.
    # That has room for a row of HALF // 4 bytes, before the resolved indices.
    HALF = SCRATCH // 2
    # The bytes of totals that are finished at a time.
    BLOCK = 16 << 10
    NARROW_ROW = 16
    FEW_CELLS = 2048
    # More totals than this leave the cache.
    MOST_CELLS = 256 << 10
    # Too few for threads to own some each.
    FEW_ROWS = 256
    MOST_PARTS = 16
    POSITIONS = 2048
    BUCKETS = 2048
    # With more rows than this for each index, rounding them all costs more than sorting.
    SPARSEST = 48
    # The tables that make it worth going across them.
    MANY_TABLES = 12

cdef struct Job:
    Slices slices
    const DType* dtype
    const char* source
    char* out
    Index* index
    # All rows, or NULL if each part resolves its own.
    const int64_t* rows
    ScatterLoop scatter
    LaneLoop finish
    bint swapped
    Py_ssize_t positions
    Py_ssize_t height
    Py_ssize_t lanes
    # The bytes of one row of totals.
    Py_ssize_t row_size
    # For tables that fit the scratch: the innermost batch axis, and how much of it goes at once.
    Axis repeats
    Py_ssize_t repeat_step
    # Whether the result's own memory serves for the sums.
    bint in_place
    # For others: the totals of each part of each batch in flight, and the first such batch.
    char* totals
    Py_ssize_t parts
    Py_ssize_t first_batch


cdef bint suits_totals(Py_ssize_t height, Py_ssize_t width, Py_ssize_t size, Py_ssize_t n) noexcept:
    """Whether `n` slices of `width` elements go this way into a table of `height`.

    The totals must cost no more time than the indices do, and fit the cache.
    """
    cdef double cells = <double>height * width
    if cells <= FEW_CELLS and n * <double>width <= 4 * FEW_CELLS:
        return True
    if <double>width * size > HALF // 4:
        return False
    if height <= FEW_ROWS:
        return cells <= HALF // 16 and n >= max(cells, 64 * height) or width * size <= NARROW_ROW
    return (
        width * size <= NARROW_ROW and height <= 8.0 * n
        and cells <= min(MOST_CELLS, max(HALF // 16, 8.0 * n))
    )


cdef inline Py_ssize_t padded(Py_ssize_t nbytes) noexcept nogil:
    return nbytes + 63 & ~63


cdef inline Py_ssize_t part_size(const Job* job) noexcept nogil:
    """A row for holes, and a table, in whole cache lines."""
    return padded(job.row_size) + padded(job.height * job.row_size)


cdef inline bint is_staged(const Job* job) noexcept nogil:
    return job.swapped or job.slices.columns.source != job.dtype.size


cdef void add_range(
    const Job* job, char* totals, const char* source, Py_ssize_t start, Py_ssize_t stop, char* spare
) noexcept nogil:
    cdef Axis place, columns = job.slices.columns
    cdef Py_ssize_t n, size = job.dtype.size, stride = innermost(&job.slices.positions).source
    cdef Py_ssize_t nbytes = columns.size * size
    cdef int64_t* resolved = <int64_t*>(spare + HALF // 2)
    cdef const int64_t* rows = resolved
    cdef bint staged = is_staged(job)
    while start < stop:
        place = locate(&job.slices.positions, start)
        n = min(place.size, stop - start, POSITIONS)
        if staged:
            n = min(n, max(1, BLOCK // nbytes))
        if job.rows:
            rows = job.rows + start
        else:
            resolve_range(job.index, resolved, start, n, spare)
        if staged:
            copy_2d(
                spare, nbytes, size, source + place.source, stride, columns.source, n, columns.size,
                size,
            )
            if job.swapped:
                swap_bytes(spare, n * columns.size, job.dtype)
            job.scatter(totals, spare, nbytes, rows, n, job.lanes)
        else:
            job.scatter(totals, source + place.source, stride, rows, n, job.lanes)
        start += n


cdef void finish(
    const Job* job, char* out, const char* totals, Py_ssize_t repeats, Py_ssize_t rows, char* spare
) noexcept nogil:
    """Rounds `repeats` tables of `rows` rows into the result."""
    cdef Axis columns = job.slices.columns
    cdef Py_ssize_t size = job.dtype.size, nbytes = columns.size * size
    cdef Py_ssize_t[3] shape = [repeats, rows, columns.size]
    cdef Py_ssize_t[3] dense = [rows * nbytes, nbytes, size]
    cdef Py_ssize_t[3] strides = [job.repeats.out, job.slices.table_row, columns.out]
    if strides[2] == size and strides[1] == nbytes and (repeats == 1 or strides[0] == dense[0]):
        job.finish(out, totals, repeats * rows * job.lanes)
    else:
        job.finish(spare, totals, repeats * rows * job.lanes)
        copy_block(out, strides, spare, dense, shape, 3, size)


cdef void add_across(
    const Job* job, char* totals, const char* source, Py_ssize_t n, int64_t* first_rows
) noexcept nogil:
    """Adds to `n` tables one position at a time, for when there are too few to loop over."""
    cdef Py_ssize_t repeat, position, stride = innermost(&job.slices.positions).source
    # The processor does not see that these short runs add up to a long one.
    if 0 < n * job.repeats.source <= BLOCK:
        prefetch_bytes(source + n * job.repeats.source, n * job.repeats.source)
    memset(totals, 0, n * job.height * job.row_size)
    for repeat in range(n):
        first_rows[repeat] = repeat * job.height
    for position in range(job.positions):
        if job.rows[position] >= 0:
            job.scatter(
                totals + job.rows[position] * job.row_size, source + position * stride,
                job.repeats.source, first_rows, n, job.lanes,
            )


cdef void add_in_turn(
    const Job* job, char* totals, const char* source, Py_ssize_t n, char* spare
) noexcept nogil:
    """Adds to `n` tables one after another."""
    cdef Py_ssize_t turn, repeat, table_size = job.height * job.row_size
    # A table's holes go to the last row of the one before it, which is zeroed only afterwards.
    cdef bint backwards = not job.rows or job.index.found
    for turn in range(n):
        repeat = n - 1 - turn if backwards else turn
        memset(totals + repeat * table_size, 0, table_size)
        add_range(
            job, totals + repeat * table_size, source + repeat * job.repeats.source, 0,
            job.positions, spare,
        )


cdef inline void settle(const Job* job, char* tables, Py_ssize_t n, int size) noexcept nogil:
    """Does to the NaNs in `n` tables what `finish` would, looking only at rows that got terms."""
    cdef Py_ssize_t repeat, position, lane, row_size = job.row_size
    cdef const int64_t* rows = job.rows
    cdef char* cell
    cdef float single = 0
    cdef double double_ = 0
    for lane in range(job.lanes):
        for repeat in range(n):
            for position in range(job.positions):
                cell = tables + (repeat * job.height + rows[position]) * row_size + lane * size
                memcpy(<void*>&single if size == 4 else <void*>&double_, cell, size)
                if single != single or double_ != double_:
                    memset(cell, 0xFF, size)


cdef void sum_small_tables(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, first, n, steps = divide_up(job.repeats.size, job.repeat_step)
    cdef char* totals = scratch + padded(job.row_size)
    cdef const char* source
    cdef char* out
    cdef Axis base
    cdef bint may_cross = job.rows and job.slices.positions.ndim <= 1 and not is_staged(job)
    for item in range(start, stop):
        base, first = locate(&job.slices.batch, item // steps), item % steps * job.repeat_step
        n = min(job.repeat_step, job.repeats.size - first)
        source = job.source + base.source + first * job.repeats.source
        out = job.out + base.out + first * job.repeats.out
        if job.in_place:
            totals = out
        if may_cross and n > min(job.positions, MANY_TABLES):
            add_across(job, totals, source, n, <int64_t*>(scratch + HALF))
        else:
            add_in_turn(job, totals, source, n, scratch + HALF)
        if not job.in_place:
            finish(job, out, totals, n, job.height, scratch + HALF)
        elif job.dtype.part.kind == FLOATING and job.dtype.part.size == 4:
            settle(job, out, n, 4)
        elif job.dtype.part.kind == FLOATING:
            settle(job, out, n, 8)


cdef inline char* totals_of(const Job* job, Py_ssize_t item) noexcept nogil:
    return job.totals + item * part_size(job) + padded(job.row_size)


cdef void sum_parts(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, part
    for item in range(start, stop):
        part = item % job.parts
        memset(totals_of(job, item), 0, job.height * job.row_size)
        add_range(
            job, totals_of(job, item),
            job.source + locate(&job.slices.batch, job.first_batch + item // job.parts).source,
            job.positions * part // job.parts, job.positions * (part + 1) // job.parts, scratch,
        )


cdef void merge_parts(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t step = max(1, BLOCK // job.row_size)
    cdef Py_ssize_t item, batch, row, rows, part, blocks = divide_up(job.height, step)
    cdef char* totals
    cdef char* out
    for item in range(start, stop):
        batch, row = item // blocks, item % blocks * step
        rows = min(step, job.height - row)
        totals = totals_of(job, batch * job.parts) + row * job.row_size
        for part in range(1, job.parts):
            job.dtype.sums.merge(
                totals, totals_of(job, batch * job.parts + part) + row * job.row_size,
                rows * job.lanes,
            )
        out = job.out + locate(&job.slices.batch, job.first_batch + batch).out
        finish(job, out + row * job.slices.table_row, totals, 1, rows, scratch)


cdef bint fits_one_block(const Job* job, Py_ssize_t uses) except -1:
    """Whether no row gets so many terms as to need totals. It counts only if that pays off."""
    cdef Py_ssize_t position, most = 0
    if job.positions <= SUM_BLOCK or uses < 16:
        return job.positions <= SUM_BLOCK
    cdef Py_ssize_t* counts = <Py_ssize_t*>borrow(job.height + 1, sizeof(Py_ssize_t))
    memset(counts, 0, (job.height + 1) * sizeof(Py_ssize_t))
    for position in range(job.positions):
        counts[job.rows[position] + 1] += 1
        most = max(most, counts[job.rows[position] + 1])
    give_back(counts)
    return most <= SUM_BLOCK


cdef bint has_short_rows(const int64_t* rows, Py_ssize_t n) noexcept:
    """True only if no row gets more than a block of terms. It counts rows by their low bits."""
    cdef unsigned short[BUCKETS] counts
    cdef Py_ssize_t position
    memset(counts, 0, sizeof(counts))
    for position in range(n if n > SUM_BLOCK else 0):
        counts[rows[position] & BUCKETS - 1] += 1
        if counts[rows[position] & BUCKETS - 1] > SUM_BLOCK:
            return False
    return True


cdef void describe(
    Job* job, const View* out, const View* source, int axis, Index* index, const int64_t* rows
) noexcept:
    cdef const SumLoops* loops = out.dtype.sums
    split(&job.slices, out, source, axis, False)
    job.dtype = out.dtype
    job.source = source.data
    job.out = out.data
    job.rows = rows
    job.swapped = source.swapped
    job.index, job.positions, job.height = index, count(&job.slices.positions), out.shape[axis]
    job.lanes = job.slices.columns.size * out.dtype.size // loops.lane_size
    job.row_size, job.repeats = job.lanes * loops.total_size, Axis(1, 0, 0)
    job.scatter, job.finish = loops.scatter_totals, loops.finish
    job.parts, job.in_place = 1, False


cdef void do_without_totals(Job* job, const View* out) noexcept:
    """For rows of up to one block of terms."""
    cdef const SumLoops* loops = job.dtype.sums
    job.scatter, job.finish = loops.scatter_sums, loops.narrow
    job.row_size = job.lanes * loops.compute_size
    job.in_place = (
        loops.compute_size == loops.lane_size and job.rows and not job.index.found
        and out.contiguous and job.slices.table_row == job.row_size <= NARROW_ROW
        and (job.height > 12 * job.positions + 32 or part_size(job) > HALF)
    )


cdef inline double cost_of_table(const Job* job) noexcept:
    return job.positions * (24.0 + job.row_size) + <double>job.parts * job.height * job.row_size


cdef int run_small_tables(Job* job) except -1:
    cdef double cost = count(&job.slices.batch) * cost_of_table(job)
    job.repeats = pop(&job.slices.batch)
    job.repeat_step = max(1, BLOCK // ((job.positions + job.height) * job.row_size + 32))
    return run(
        sum_small_tables, job,
        count(&job.slices.batch) * divide_up(job.repeats.size, job.repeat_step), cost,
    )


cdef bint scatter_unsorted(
    const View* out, const View* source, int axis, Index* index, const int64_t* rows
) except -1:
    """Fills `out` with the bits of segments.pyx, if that is quicker. Returns whether it did."""
    cdef Job job
    cdef bint suits
    describe(&job, out, source, axis, index, rows)
    do_without_totals(&job, out)
    if job.slices.columns.size * out.dtype.size > NARROW_ROW:
        return False
    if job.in_place:
        suits = job.height * job.row_size <= 2 * FAR
    else:
        suits = part_size(&job) <= HALF and job.height <= SPARSEST * job.positions
    if not (suits and has_short_rows(rows, job.positions)):
        return False
    run_small_tables(&job)
    return True


cdef int scatter_to_totals(
    const View* out, const View* source, int axis, Index* index, const int64_t* rows
) except -1:
    """Fills `out` with zeros, plus each slice of `source` at its row along `axis`.

    Without `rows`, it leaves `index.found` to be looked at.
    """
    cdef Job job
    if not elements(out):
        return 0
    describe(&job, out, source, axis, index, rows)
    # Powers of two divide evenly among most thread counts.
    cdef Py_ssize_t tables = product(out.shape, axis)
    cdef Py_ssize_t shortest_part = max(4096, 4 * (elements(out) // tables))
    while 2 * job.parts <= min(MOST_PARTS // tables, job.positions // shortest_part):
        job.parts *= 2
    if job.parts == 1 and fits_one_block(&job, tables):
        do_without_totals(&job, out)
    if job.parts == 1 and (job.in_place or part_size(&job) <= HALF):
        return run_small_tables(&job)
    cdef Py_ssize_t batches = count(&job.slices.batch)
    cdef double cost = cost_of_table(&job), merge_cost = job.parts * job.height * job.row_size
    cdef Py_ssize_t n, flight = min(batches, threads_for(batches * cost))
    job.totals = <char*>borrow(flight * job.parts, part_size(&job))
    try:
        job.first_batch = 0
        while job.first_batch < batches:
            n = min(flight, batches - job.first_batch)
            run(sum_parts, &job, n * job.parts, n * cost)
            run(
                merge_parts, &job, n * divide_up(job.height, max(1, BLOCK // job.row_size)),
                n * merge_cost,
            )
            job.first_batch += n
    finally:
        give_back(job.totals)
    return 0
