"""Sums segments of rows, so that each row of the result is written once, by one thread.

A column of a segment is added in order, in blocks of SUM_BLOCK entries. That alone decides the
bits, so the work may be cut by rows and by columns in any way.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from opforge_runtime.abi cimport SUM_BLOCK, Segments, SumLoops
from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.pool cimport SCRATCH, run, threads_for
from opforge_runtime.core.view cimport divide_up, elements
from opforge_runtime.cpu.axes cimport Axis, count, innermost, locate
from opforge_runtime.cpu.copy cimport copy_2d, copy_bytes, swap_bytes, zero_bytes
from opforge_runtime.cpu.index cimport ROWS_PADDING, resolve_range
from opforge_runtime.cpu.kernels cimport FAR, STREAM, Fetch, RowLoops, load_loops, plain_fetch
from opforge_runtime.cpu.slices cimport Slices, split
from opforge_runtime.cpu.strips cimport in_strips

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")

cdef enum:
    # The scratch has four areas: gathered rows, sums on their way out, a block's sums, and totals.
    AREA = SCRATCH // 4
    # The bytes of the result between two turns at zeroing.
    BATCH = 16 << 10
    # The bytes between a prefetch and its use. More would push rows out of the cache again.
    AHEAD = 4096
    MOST_AHEAD = 48 << 10
    WIDE_ROW = 256
    # The entries whose rows are resolved at a time, if they do not come as a list.
    RESOLVED = 2048

cdef int64_t in_order[SUM_BLOCK + ROWS_PADDING]
for position in range(SUM_BLOCK):
    in_order[position] = position
cdef char[16] ZEROS

cdef struct Job:
    Slices slices
    Groups groups
    const DType* dtype
    const char* source
    Py_ssize_t source_row
    char* out
    Py_ssize_t height
    bint swapped
    bint mean
    bint zeroed
    bint stream
    bint streams_sums
    bint far
    # Whether rows must be gathered on the way in, or scattered on the way out.
    bint staged_in
    bint staged_out
    # The entries that one call of the typed loop may take.
    Py_ssize_t most_entries
    # An item of work is one batch, one strip of columns and one piece of the rows.
    Py_ssize_t strip
    Py_ssize_t pieces

# One batch and strip of a job.
cdef struct Strip:
    const Job* job
    const char* source
    char* out
    Py_ssize_t columns
    Py_ssize_t nbytes
    char* scratch


cdef inline Py_ssize_t first_entry(const Groups* groups, Py_ssize_t segment) noexcept nogil:
    return groups.ends[segment - 1] if segment else 0


cdef inline Py_ssize_t target(const Groups* groups, Py_ssize_t segment) noexcept nogil:
    return groups.targets[segment] if groups.targets else segment


cdef (Py_ssize_t, Py_ssize_t) boundary(const Job* job, Py_ssize_t piece) noexcept nogil:
    """The segment and row at which a piece starts. Pieces read and write equally many rows."""
    cdef const Groups* groups = &job.groups
    if piece == 0:
        return 0, 0
    if piece == job.pieces:
        return groups.count, job.height
    cdef Py_ssize_t work = (groups.entries + job.height) // job.pieces * piece
    cdef Py_ssize_t middle, low = 0, high = groups.count
    while low < high:
        middle = (low + high) // 2
        if first_entry(groups, middle) + target(groups, middle) < work:
            low = middle + 1
        else:
            high = middle
    cdef Py_ssize_t row = max(
        work - first_entry(groups, low), target(groups, low - 1) + 1 if low else 0
    )
    return low, min(row, target(groups, low) if low < groups.count else job.height)


cdef void zero_rows(const Strip* strip, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = strip.job
    cdef Py_ssize_t stride = job.slices.table_row
    if start >= stop or job.zeroed:
        return
    if stride == strip.nbytes and not job.staged_out:
        zero_bytes(
            strip.out + start * stride, (stop - start) * stride,
            job.streams_sums or (job.stream and (stop - start) * stride >= BATCH),
        )
    else:
        copy_2d(
            strip.out + start * stride, stride, job.slices.columns.out, ZEROS, 0, 0,
            stop - start, strip.columns, job.dtype.size,
        )


cdef void store_row(const Strip* strip, Py_ssize_t row, const char* values) noexcept nogil:
    cdef const Job* job = strip.job
    if job.streams_sums:
        copy_bytes(strip.out + row * job.slices.table_row, values, strip.nbytes, True)
        return
    copy_2d(
        strip.out + row * job.slices.table_row, 0, job.slices.columns.out,
        values, 0, job.dtype.size, 1, strip.columns, job.dtype.size,
    )


cdef inline Py_ssize_t lead(const Strip* strip, Py_ssize_t entries, Py_ssize_t n) noexcept nogil:
    """How many entries ahead to prefetch in `n` segments.

    Wide rows are summed a few columns at a time, so only the next segment's are far ahead. That
    matters where widening keeps the processor from running ahead by itself.
    """
    cdef const SumLoops* loops = strip.job.dtype.sums
    cdef Py_ssize_t distance = AHEAD
    if strip.nbytes >= WIDE_ROW and loops.compute_size != loops.lane_size:
        distance = min(MOST_AHEAD, max(2 * AHEAD, entries // n * strip.nbytes))
    return min(ROWS_PADDING, 1 + distance // strip.nbytes)


cdef bint resolve_entries(const Strip* strip, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
    """Puts `n` rows in the first area, with zeros past the last. Returns whether all are valid."""
    cdef int64_t* rows = <int64_t*>strip.scratch
    cdef Py_ssize_t left = min(n, strip.job.groups.entries - first)
    memset(rows + left, 0, (n - left) * sizeof(int64_t))
    cdef char* spare = strip.scratch + AREA // 2
    return not left or not resolve_range(strip.job.groups.index, rows, first, left, spare)


cdef void add_up(
    const Strip* strip, Segments* segments, Py_ssize_t first, const int64_t* ends, Py_ssize_t n
) noexcept nogil:
    """Runs the typed loop on `n` segments from entry `first`. The caller says where sums go."""
    cdef const Job* job = strip.job
    cdef Py_ssize_t i, size = job.dtype.size, entries = ends[n - 1] - first
    cdef int64_t moved_ends[SUM_BLOCK]
    cdef Fetch fetch
    segments.lanes, segments.count = strip.nbytes // job.dtype.sums.lane_size, n
    segments.source, segments.stride = strip.source, job.source_row
    segments.rows, segments.weights = job.groups.rows, job.groups.weights
    segments.first, segments.ends, segments.stored_weights = first, ends, job.groups.stored_weights
    segments.ahead = lead(strip, entries, n) if job.far else 0
    if not job.groups.rows:
        if not resolve_entries(strip, first, entries + segments.ahead):
            return
        segments.rows = <int64_t*>strip.scratch - first
    if job.staged_in:
        fetch = plain_fetch(
            strip.scratch, strip.nbytes, strip.source, job.source_row, entries, size
        )
        fetch.rows, fetch.repeats = job.groups.rows + first, strip.columns
        fetch.out_step, fetch.table_step = size, job.slices.columns.source
        row_loops.fetch(&fetch)
        if job.swapped:
            swap_bytes(strip.scratch, fetch.count * strip.columns, job.dtype)
        for i in range(n):
            moved_ends[i] = ends[i] - first
        segments.source, segments.stride, segments.rows = strip.scratch, strip.nbytes, in_order
        segments.first, segments.ends = 0, moved_ends
        if segments.weights:
            segments.weights += first
        if segments.stored_weights:
            segments.stored_weights += first * size
    job.dtype.sums.segments(segments)


cdef void sum_short(const Strip* strip, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = strip.job
    cdef const Groups* groups = &job.groups
    cdef Py_ssize_t segment
    cdef Segments segments
    segments.mean, segments.unrounded = job.mean, False
    segments.targets, segments.out, segments.out_stride = NULL, strip.out, job.slices.table_row
    cdef bint staged = job.staged_out or job.streams_sums
    if staged:
        segments.out, segments.out_stride = strip.scratch + AREA, strip.nbytes
    elif groups.targets:
        segments.targets = groups.targets + start
    else:
        segments.out += start * segments.out_stride
    add_up(strip, &segments, first_entry(groups, start), groups.ends + start, stop - start)
    for segment in range(start, stop if staged else start):
        store_row(strip, target(groups, segment), segments.out + (segment - start) * strip.nbytes)


cdef void sum_long(const Strip* strip, Py_ssize_t segment) noexcept nogil:
    cdef const Job* job = strip.job
    cdef const SumLoops* loops = job.dtype.sums
    cdef Py_ssize_t lane, entry, lanes = strip.nbytes // loops.lane_size
    cdef Py_ssize_t first = first_entry(&job.groups, segment), last = job.groups.ends[segment]
    cdef char* totals = strip.scratch + 3 * AREA
    cdef int64_t end = first
    cdef Segments segments
    segments.mean, segments.unrounded = False, True
    segments.targets, segments.out, segments.out_stride = NULL, strip.scratch + 2 * AREA, 0
    memset(totals, 0, lanes * loops.total_size)
    while end < last:
        entry, end = end, min(end + SUM_BLOCK, last)
        add_up(strip, &segments, entry, &end, 1)
        loops.accumulate(totals, segments.out, lanes)
    for lane in range(lanes if job.mean else 0):
        (<double*>totals)[lane] /= last - first
    loops.finish(segments.out, totals, lanes)
    store_row(strip, target(&job.groups, segment), segments.out)


cdef void sum_piece(const Strip* strip, Py_ssize_t piece) noexcept nogil:
    cdef const Job* job = strip.job
    cdef const Groups* groups = &job.groups
    cdef Py_ssize_t start, stop, row, last_segment, last_row, segment, limit, furthest, most
    cdef Py_ssize_t batch = min(SUM_BLOCK, max(1, BATCH // strip.nbytes))
    cdef bint has_gaps
    start, row = boundary(job, piece)
    last_segment, last_row = boundary(job, piece + 1)
    while start < last_segment:
        stop, most = start, min(last_segment, start + batch)
        limit = first_entry(groups, start) + SUM_BLOCK
        furthest = first_entry(groups, start) + job.most_entries
        if groups.ends[most - 1] <= limit:
            stop = most
        while stop < most and groups.ends[stop] <= limit:
            limit = min(groups.ends[stop] + SUM_BLOCK, furthest)
            stop += 1
        most = max(stop, start + 1)
        has_gaps = target(groups, most - 1) + 1 - row != most - start
        # Zeroing between narrow rows costs more than zeroing them too.
        if has_gaps and strip.nbytes < WIDE_ROW and not job.streams_sums:
            zero_rows(strip, row, target(groups, most - 1) + 1)
        elif has_gaps:
            for segment in range(start, most):
                zero_rows(strip, row, target(groups, segment))
                row = target(groups, segment) + 1
        if stop > start:
            sum_short(strip, start, stop)
        else:
            sum_long(strip, start)
        start, row = most, target(groups, most - 1) + 1
    zero_rows(strip, row, last_row)


cdef void sum_items(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Axis base, columns = job.slices.columns
    cdef Py_ssize_t item, column, strips = divide_up(columns.size, job.strip)
    cdef Strip strip
    strip.job, strip.scratch = job, scratch
    for item in range(start, stop):
        column = item // job.pieces % strips * job.strip
        base = locate(&job.slices.batch, item // job.pieces // strips)
        strip.source = job.source + base.source + column * columns.source
        strip.out = job.out + base.out + column * columns.out
        strip.columns = min(job.strip, columns.size - column)
        strip.nbytes = strip.columns * job.dtype.size
        sum_piece(&strip, item % job.pieces)


cdef Py_ssize_t longest_segment(const Groups* groups) noexcept nogil:
    """An estimate from 64 evenly spaced entries, which finds any segment that matters."""
    cdef Py_ssize_t probe, low, high, middle, longest = 0
    for probe in range(64 if groups.entries else 0):
        low, high = 0, groups.count - 1
        while low < high:
            middle = (low + high) // 2
            if groups.ends[middle] <= groups.entries // 64 * probe:
                low = middle + 1
            else:
                high = middle
        longest = max(longest, groups.ends[low] - first_entry(groups, low))
    return longest


cdef struct Request:
    int axis
    Groups* groups
    bint mean
    bint zeroed


cdef int sum_segments(
    const View* out, const View* source, int axis, Groups* groups, bint mean, bint zeroed
) except -1:
    """Fills `out` along `axis` with sums of slices of `source`, and zeros where there is none.

    An entry is a flat position in the axes of `source` that stand for `axis`.
    """
    cdef Request request
    request.axis, request.groups, request.mean, request.zeroed = axis, groups, mean, zeroed
    return in_strips(sum_columns, &request, out, source, axis, groups.entries)


cdef int sum_columns(const View* out, const View* source, void* context) except -1:
    cdef const Request* request = <const Request*>context
    cdef Groups* groups = request.groups
    cdef int axis = request.axis
    cdef Job job
    cdef Py_ssize_t entry, size = out.dtype.size
    if not elements(out):
        return 0
    split(&job.slices, out, source, axis, False)
    cdef Axis columns = job.slices.columns
    job.groups, job.dtype, job.height = groups[0], out.dtype, out.shape[axis]
    job.source = source.data
    job.out = out.data
    job.swapped = source.swapped
    job.mean = request.mean
    job.zeroed = request.zeroed
    job.source_row = innermost(&job.slices.positions).source
    if job.slices.positions.ndim > 1:
        job.source_row = 1
        for entry in range(groups.entries):
            groups.rows[entry] = locate(&job.slices.positions, groups.rows[entry]).source
    job.staged_in, job.staged_out = source.swapped or columns.source != size, columns.out != size
    job.most_entries = SUM_BLOCK if job.staged_in else groups.entries if groups.rows else RESOLVED
    # The loop over tiny rows is so short that the processor runs far ahead in it by itself.
    job.far = elements(source) * <double>size > (32 if columns.size * size <= 16 else 2) * FAR
    job.stream = (elements(out) + min(elements(out), elements(source))) * <double>size >= STREAM
    job.streams_sums = job.stream and not job.staged_out and columns.size * size >= WIDE_ROW
    job.strip = (AREA // SUM_BLOCK if job.staged_in or job.staged_out else AREA // 4) // size
    cdef Py_ssize_t batches = count(&job.slices.batch)
    cdef double work = groups.entries + job.height
    cdef double cost = batches * (work * columns.size * size + 32.0 * groups.entries)
    cdef int threads = threads_for(cost)
    job.pieces = 1
    if threads > 1:
        job.pieces = max(1, <Py_ssize_t>min(work, cost / (64 << 10), 16 * threads) // batches)
        # Only its columns let threads share a segment that is most of the work.
        if batches < threads and longest_segment(groups) * threads > work:
            job.strip = min(
                job.strip, max(divide_up(columns.size, threads) + 63 & ~63, 256 // size)
            )
    return run(sum_items, &job, batches * divide_up(columns.size, job.strip) * job.pieces, cost)
