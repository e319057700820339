"""Copies the slices of a table that an index names."""

from opforge_runtime.core.memory cimport give_back
from opforge_runtime.core.pool cimport SCRATCH, run
from opforge_runtime.core.view cimport divide_up, elements, magnitude
from opforge_runtime.cpu.axes cimport Axis, count, innermost, locate, pop
from opforge_runtime.cpu.copy cimport copy, copy_2d
from opforge_runtime.cpu.index cimport first_invalid, resolve_all, resolve_range
from opforge_runtime.cpu.kernels cimport *
from opforge_runtime.cpu.slices cimport Slices, split
from opforge_runtime.cpu.strips cimport in_strips

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")

cdef enum:
    # The bytes of the result in one piece of work.
    PIECE = 64 << 10
    MOST_POSITIONS = 2048
    # The bytes of a row of a turned strip.
    TURNED = 16
    FEW = 4096

# A piece of work is some positions, some repeats and some of a row's bytes, in one batch.
cdef struct Job:
    Slices slices
    char* out
    const char* table
    Index* index
    # All rows, or NULL if each piece resolves its own.
    const int64_t* rows
    Py_ssize_t height
    Py_ssize_t positions
    Py_ssize_t position_step
    Axis repeats
    Py_ssize_t repeat_step
    Py_ssize_t nbytes
    bint far
    bint stream
    Py_ssize_t span
    bint picks


cdef void take_pieces(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t blocks = divide_up(job.positions, job.position_step)
    cdef Py_ssize_t strips = divide_up(job.repeats.size, job.repeat_step)
    cdef Py_ssize_t spans = divide_up(job.nbytes, PIECE)
    cdef Py_ssize_t piece, position = 0, end, repeat = 0, byte = 0, batch = 0
    cdef Axis base, place
    cdef Fetch fetch
    fetch.out_stride, fetch.out_step = innermost(&job.slices.positions).out, job.repeats.out
    fetch.table_stride, fetch.table_step = job.slices.table_row, job.repeats.source
    fetch.far, fetch.stream, fetch.span = job.far, job.stream, job.span
    for piece in range(start, stop):
        if piece:
            byte, batch = piece % spans * PIECE, piece // spans
            position, batch = batch % blocks * job.position_step, batch // blocks
            repeat, batch = batch % strips * job.repeat_step, batch // strips
        end = min(job.positions, position + job.position_step)
        if job.picks and row_loops.pick(
            job.out + position * job.nbytes, job.table, job.index.bounds.rows,
            job.index.view.data + 8 * position, (end - position) & ~7, job.nbytes,
        ):
            position += (end - position) & ~7
        if job.rows:
            fetch.rows, fetch.holes = job.rows + position, job.index and job.index.found
        else:
            fetch.rows = <int64_t*>scratch
            fetch.holes = resolve_range(
                job.index, <int64_t*>scratch, position, end - position, scratch + 8 * MOST_POSITIONS
            )
        base = locate(&job.slices.batch, batch)
        fetch.table = job.table + base.source + repeat * job.repeats.source + byte
        fetch.repeats = min(job.repeat_step, job.repeats.size - repeat)
        fetch.nbytes = min(PIECE, job.nbytes - byte)
        while position < end:
            place = locate(&job.slices.positions, position)
            fetch.out = job.out + base.out + place.out + repeat * job.repeats.out + byte
            fetch.count = min(place.size, end - position)
            row_loops.fetch(&fetch)
            fetch.rows += fetch.count
            position += fetch.count


cdef void take_turned(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    """Narrow elements of a last axis. A strip of repeats is turned, so that they move together."""
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t size = job.nbytes, step = TURNED // size
    cdef Py_ssize_t piece, repeat, position, n, strips = divide_up(job.repeats.size, step)
    cdef char* turned = scratch + TURNED * MOST_POSITIONS
    cdef Axis base
    cdef Fetch fetch = plain_fetch(scratch, TURNED, turned, TURNED, 0, TURNED)
    fetch.holes = job.index and job.index.found
    for piece in range(start, stop):
        base, repeat = locate(&job.slices.batch, piece // strips), piece % strips * step
        n = min(step, job.repeats.size - repeat)
        copy_2d(
            turned, TURNED, size, job.table + base.source + repeat * job.repeats.source, size,
            job.repeats.source, job.height, n, size,
        )
        position = 0
        while position < job.positions:
            fetch.rows = job.rows + position
            fetch.count = min(MOST_POSITIONS, job.positions - position)
            row_loops.fetch(&fetch)
            copy_2d(
                job.out + base.out + repeat * job.repeats.out + position * size, job.repeats.out,
                size, scratch, size, TURNED, n, fetch.count, size,
            )
            position += fetch.count


cdef bint suits_turning(const Job* job) noexcept:
    """Turning costs by the byte, so the wider the elements, the more often each must be taken."""
    cdef Py_ssize_t size = job.nbytes
    return (
        size <= 2 and job.rows and job.repeats.size * job.positions >= FEW
        and job.repeats.size >= TURNED // size and job.slices.positions.ndim == 1
        and job.slices.positions.at[0].out == job.slices.table_row == size
        and TURNED <= job.height <= SCRATCH // TURNED - MOST_POSITIONS
        and job.height * size * size <= 4 * job.positions
    )


cdef bint suits_picking(const Job* job, const View* out) noexcept:
    """Whether single elements of a near table go to one run, at plain 64-bit indices."""
    if job.rows or job.far or job.nbytes > 8 or not is_element_size(job.nbytes):
        return False
    cdef const View* index = job.index.view
    return (
        out.contiguous and elements(out) * out.dtype.size == job.positions * job.nbytes
        and index.contiguous and index.dtype.size == 8 and not index.swapped
        and job.index.bounds.start == 0 and job.index.bounds.padding < 0
        and job.slices.table_row == job.nbytes
    )


cdef int take_rows(
    const View* out, const View* table, int axis, Index* index, const int64_t* rows
) except -1:
    """Takes `rows`, which came from `index` unless that is NULL; or, without them, `index`."""
    cdef Py_ssize_t size = out.dtype.size
    cdef Py_ssize_t nbytes = elements(out) * size
    cdef Job job
    cdef View swapped
    if not nbytes:
        return 0
    split(&job.slices, table, out, axis, True)
    cdef Axis columns = job.slices.columns
    job.out, job.table, job.index, job.rows = out.data, table.data, index, rows
    job.height, job.positions = table.shape[axis], count(&job.slices.positions)
    if columns.out == columns.source == size:
        job.nbytes, job.repeats = columns.size * size, pop(&job.slices.batch)
        job.position_step = min(job.positions, PIECE if rows else MOST_POSITIONS)
        if job.position_step * job.nbytes > PIECE:
            job.position_step = max(1, PIECE // job.nbytes)
        job.repeat_step = 1 if job.repeats.size == 1 else max(
            1, PIECE // (job.position_step * job.nbytes)
        )
    else:
        # Strided rows are copied one column at a time, in blocks that stay in the cache.
        job.nbytes, job.repeats = size, columns
        job.position_step, job.repeat_step = 128, max(16, 128 // size)
    cdef double span = <double>table.shape[axis] * magnitude(job.slices.table_row)
    # The loop over tiny rows is so short that the processor runs far ahead in it by itself.
    job.far = span >= (8 * FAR if magnitude(job.slices.table_row) <= 16 else FAR)
    job.span = (
        <Py_ssize_t>span if span <= 64 * job.position_step and span * job.repeats.size >= FAR else 0
    )
    job.stream = nbytes + min(nbytes, elements(table) * <double>size) >= STREAM
    job.picks = suits_picking(&job, out)
    cdef Py_ssize_t pieces = count(&job.slices.batch)
    cdef double cost = nbytes * (2.0 + 16.0 / job.nbytes)
    if suits_turning(&job):
        run(take_turned, &job, pieces * divide_up(job.repeats.size, TURNED // job.nbytes), cost)
    else:
        pieces *= divide_up(job.repeats.size, job.repeat_step) * divide_up(job.nbytes, PIECE)
        run(take_pieces, &job, pieces * divide_up(job.positions, job.position_step), cost)
    if table.swapped:
        swapped = out[0]
        swapped.swapped = True
        copy(out, &swapped)
    return 0


cdef struct Resolved:
    int axis
    Index* index
    int64_t* rows


cdef int take_resolved(const View* out, const View* table, void* context) except -1:
    cdef Resolved* resolved = <Resolved*>context
    return take_rows(out, table, resolved.axis, resolved.index, resolved.rows)


cdef int take(
    const View* out, const View* table, int axis, Index* index, bint check_first
) except -1:
    """Leaves `index.found` to be looked at. With `check_first`, an invalid index writes nothing."""
    cdef Resolved resolved
    cdef int outer
    if not elements(out):
        first_invalid(index)
        return 0
    # Rows that are used many times are resolved once.
    for outer in range(axis):
        check_first |= table.shape[outer] > 1
    if not check_first and table.contiguous:
        return take_rows(out, table, axis, index, NULL)
    resolved.axis, resolved.index, resolved.rows = axis, index, resolve_all(index)
    try:
        if not index.found & FOUND_INVALID:
            in_strips(take_resolved, &resolved, out, table, axis, elements(index.view))
    finally:
        give_back(resolved.rows)
    return 0
