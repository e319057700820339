"""Joins arrays along a new axis, and splits them off again.

The joined array is `outer` rows of one run from each strand. Long runs are copied in the joined
array's order. Short ones are interleaved, a block of rows and a band of strands at a time. The
processor fetches ahead in only a few strands by itself, so in a large call we ask for them.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from opforge_runtime.core.dtypes cimport cast
from opforge_runtime.core.pool cimport SCRATCH, run
from opforge_runtime.core.view cimport dense_strides, divide_up, elements, product, start_view
from opforge_runtime.cpu.copy cimport copy, read_flat, swap_bytes
from opforge_runtime.cpu.kernels cimport *
from opforge_runtime.cpu.map cimport convert
from opforge_runtime.shims cimport prefetch_lines

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")
cdef const TileLoops* tile_loops = <const TileLoops*>load_loops("tiles")

cdef enum:
    LONG_RUN = 256
    # What counts as long in a large call.
    LINE = 64
    # From here on, it matters little whether a streamed run ends on a cache line.
    VERY_LONG_RUN = 1024
    PIECE = 16 << 10
    AHEAD = 4096
    FEW_STRANDS = 4
    BAND = 64
    # The scratch has four areas: staged strands, a strand before its cast, and joined rows.
    AREA = SCRATCH // 4

cdef struct Job:
    const View* joined
    const Strand* strands
    Py_ssize_t count
    # A strand's shape.
    View shape
    Py_ssize_t outer
    # The elements and bytes in a run.
    Py_ssize_t inner
    Py_ssize_t width
    Py_ssize_t block
    bint joining
    bint long_runs
    bint stream
    # How far on in a strand to prefetch, in bytes, or 0.
    Py_ssize_t ahead


cdef inline bint is_plain(const Job* job, const Strand* strand) noexcept nogil:
    return not strand.strides and not strand.swapped and strand.dtype == job.joined.dtype


cdef void copy_runs(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t n, at = start * PIECE
    cdef Py_ssize_t end = min(stop * PIECE, job.outer * job.count * job.width)
    cdef Py_ssize_t byte = 0, k = 0, row = 0
    cdef char* place
    cdef char* coming
    if at:
        byte, k, row = at % job.width, at // job.width % job.count, at // job.width // job.count
    while at < end:
        n = min(job.width - byte, end - at)
        place = job.strands[k].data + row * job.width + byte
        coming = place + job.ahead if job.ahead else NULL
        if not job.joining:
            row_loops.copy(place, job.joined.data + at, n, job.stream, coming)
        elif is_plain(job, &job.strands[k]):
            row_loops.copy(job.joined.data + at, place, n, job.stream, coming)
        at, byte, k = at + n, 0, k + 1
        if k == job.count:
            k, row = 0, row + 1


cdef char* staged(
    const Job* job, const Strand* strand, Py_ssize_t start, Py_ssize_t n, char* buffer, char* spare
) noexcept nogil:
    """Where `n` elements of a strand lie in a run, in the joined dtype: in `buffer` if need be."""
    cdef const DType* dtype = strand.dtype
    cdef bint casts = dtype != job.joined.dtype
    cdef char* source = strand.data + start * dtype.size
    cdef char* raw = spare if casts else buffer
    if strand.strides:
        read_flat(
            raw, strand.data, strand.strides, job.shape.shape, job.shape.ndim, dtype.size, start, n
        )
    elif strand.swapped:
        memcpy(raw, source, n * dtype.size)
    else:
        raw = source
    if strand.swapped:
        swap_bytes(raw, n, dtype)
    if not casts:
        return raw
    cast(dtype.casts[job.joined.dtype.code], raw, buffer, n)
    return buffer


cdef void weave_band(const Job* job, Weave* band) noexcept nogil:
    cdef Py_ssize_t k
    cdef char* woven
    cdef char* line
    cdef Fetch fetch
    cdef int64_t offsets[BAND]
    if is_element_size(job.width):
        (tile_loops.interleave if job.joining else tile_loops.deinterleave)(band)
        return
    if job.joining and (band.count > FEW_STRANDS or job.width > 2 * LINE):
        # Row by row, so that it writes in order.
        for k in range(band.count):
            offsets[k] = band.lines[k] - band.lines[0]
        fetch = plain_fetch(band.woven, job.width, band.lines[0], 1, band.count, job.width)
        fetch.rows, fetch.repeats = offsets, band.length
        fetch.out_step, fetch.table_step = band.stride, job.width
        row_loops.fetch(&fetch)
        return
    for k in range(band.count):
        woven, line = band.woven + k * job.width, band.lines[k]
        if job.joining:
            fetch = plain_fetch(woven, band.stride, line, job.width, band.length, job.width)
        else:
            fetch = plain_fetch(line, job.width, woven, band.stride, band.length, job.width)
        row_loops.fetch(&fetch)


cdef void weave_blocks(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const View* joined = job.joined
    cdef Py_ssize_t n, item, row, first, k, bands = divide_up(job.count, BAND)
    cdef Py_ssize_t row_length = job.count * job.inner
    cdef char* lines[BAND]
    cdef char* place
    cdef Weave band = Weave(NULL, job.count * job.width, &lines[0], 0, 0, job.width)
    cdef bint streams = job.stream and job.joining and bands == 1
    for item in range(start, stop):
        row, first = item // bands * job.block, item % bands * BAND
        band.count, band.length = min(BAND, job.count - first), min(job.block, job.outer - row)
        place = joined.data + row * band.stride + first * job.width
        band.woven = (
            scratch + 2 * AREA if streams or not joined.contiguous or joined.swapped else place
        )
        if not job.joining and band.woven != place:
            read_flat(
                band.woven, joined.data, joined.strides, joined.shape, joined.ndim,
                joined.dtype.size, row * row_length, band.length * row_length,
            )
            if joined.swapped:
                swap_bytes(band.woven, band.length * row_length, joined.dtype)
        n = band.length * job.width
        for k in range(band.count):
            lines[k] = staged(
                job, &job.strands[first + k], row * job.inner, band.length * job.inner,
                scratch + k * n, scratch + AREA,
            )
            if job.ahead and not streams:
                prefetch_lines(lines[k] + job.ahead, n)
        weave_band(job, &band)
        for k in range(band.count if streams else 0):
            row_loops.copy(
                place + k * n, band.woven + k * n, n, True,
                lines[k] + job.ahead if job.ahead else NULL,
            )


cdef void plan(
    Job* job, const View* joined, int axis, const Strand* strands, bint joining
) noexcept:
    cdef int other
    job.joined, job.strands, job.joining, job.count = joined, strands, joining, joined.shape[axis]
    job.outer = product(joined.shape, axis)
    job.inner = product(joined.shape + axis + 1, joined.ndim - axis - 1)
    job.width = job.inner * joined.dtype.size
    job.stream = 2 * elements(joined) * joined.dtype.size >= STREAM
    job.long_runs, job.ahead = job.width >= LONG_RUN or job.outer == 1, 0
    start_view(&job.shape, joined.dtype, NULL)
    job.shape.ndim = joined.ndim - 1
    for other in range(job.shape.ndim):
        job.shape.shape[other] = joined.shape[other + (other >= axis)]


cdef bint all_plain(const Job* job) noexcept:
    cdef Py_ssize_t k
    for k in range(job.count):
        if not is_plain(job, &job.strands[k]):
            return False
    return job.joined.contiguous and not job.joined.swapped


cdef bint suits_runs(const Job* job, bint large) noexcept:
    """In the cache, a call for each run is felt up to far longer ones."""
    if large:
        return job.long_runs or job.width >= LINE
    if job.joining and job.outer > 1 and job.width < VERY_LONG_RUN and all_plain(job):
        return False
    return job.long_runs


cdef int run_job(Job* job) except -1:
    cdef Py_ssize_t nbytes = job.outer * job.count * job.width
    cdef Py_ssize_t least = STREAM // (8 if job.count > FEW_STRANDS and job.width < PIECE else 4)
    cdef bint large = nbytes >= least and all_plain(job)
    if suits_runs(job, large):
        if job.width < VERY_LONG_RUN and job.width & (15 if job.joining else LINE - 1):
            job.stream = False
        if large and (job.joining or not job.stream):
            job.ahead = AHEAD if job.outer == 1 else min(
                AHEAD, divide_up(PIECE, job.count * job.width) * job.width
            )
        return run(copy_runs, job, divide_up(nbytes, PIECE), 2.0 * nbytes)
    # Each strand gives a block some cache lines at least.
    job.block = max(PIECE // (min(job.count, BAND) * job.width), divide_up(1024, job.width))
    if job.block > 64:
        job.block &= ~63
    if large and job.joining and job.count > FEW_STRANDS:
        job.ahead = job.block * job.width
    return run(
        weave_blocks, job, divide_up(job.outer, job.block) * divide_up(job.count, BAND),
        2.0 * nbytes,
    )


cdef int copy_strand(const Job* job, int axis, Py_ssize_t k) except -1:
    """Moves one whole strand, in any layout."""
    cdef const Strand* strand = &job.strands[k]
    cdef View own, share
    cdef int other
    start_view(&own, strand.dtype, strand.data)
    start_view(&share, job.joined.dtype, job.joined.data + k * job.joined.strides[axis])
    own.swapped, own.contiguous = strand.swapped, not strand.strides
    share.swapped, share.contiguous = job.joined.swapped, False
    own.ndim = share.ndim = job.shape.ndim
    dense_strides(own.strides, job.shape.shape, own.ndim, own.dtype.size)
    for other in range(own.ndim):
        own.shape[other] = share.shape[other] = job.shape.shape[other]
        share.strides[other] = job.joined.strides[other + (other >= axis)]
        if strand.strides:
            own.strides[other] = strand.strides[other]
    return convert(&share, &own) if job.joining else copy(&own, &share)


cdef int join(const View* joined, int axis, const Strand* strands) except -1:
    cdef Job job
    cdef Py_ssize_t k
    if not elements(joined):
        return 0
    plan(&job, joined, axis, strands, True)
    if joined.contiguous:
        run_job(&job)
    for k in range(job.count):
        if not joined.contiguous or (job.long_runs and not is_plain(&job, &strands[k])):
            copy_strand(&job, axis, k)
    return 0


cdef int split(const View* joined, int axis, const Strand* strands) except -1:
    """The strands are contiguous, and of the joined dtype."""
    cdef Job job
    cdef Py_ssize_t k
    if not elements(joined):
        return 0
    plan(&job, joined, axis, strands, False)
    if (joined.contiguous and not joined.swapped) or (not job.long_runs and job.count <= BAND):
        return run_job(&job)
    for k in range(job.count):
        copy_strand(&job, axis, k)
    return 0
