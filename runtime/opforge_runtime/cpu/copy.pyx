"""Strided copies: of one block on this thread, and of whole arrays on the pool."""

from libc.string cimport memcpy

from opforge_runtime.core.pool cimport TINY, run
from opforge_runtime.core.view cimport (
    MAX_DIMS, dense_strides, divide_up, elements, magnitude, product,
)
from opforge_runtime.cpu.axes cimport Axes, Axis, count, innermost, locate, pop, push, take_out
from opforge_runtime.cpu.grid cimport *
from opforge_runtime.cpu.kernels cimport *

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")
cdef const TileLoops* tile_loops = <const TileLoops*>load_loops("tiles")

cdef char[80] ZEROS

cdef enum:
    # The bytes of a tile that is turned. With its source it stays in the second-level cache.
    CROSSED_TILE = 64 << 10
    SHORT_RUN = 256
    SMALL_PLANE = 32


cdef void in_memory_order(
    Axes* axes, const Py_ssize_t* out_strides, const Py_ssize_t* source_strides,
    const Py_ssize_t* shape, int ndim,
) noexcept nogil:
    cdef Axis ordered[MAX_DIMS]
    cdef int axis, place, kept = 0
    for axis in range(ndim):
        if shape[axis] != 1:
            place = kept
            kept += 1
            while place and magnitude(ordered[place - 1].out) < magnitude(out_strides[axis]):
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = Axis(shape[axis], out_strides[axis], source_strides[axis])
    axes.ndim = 0
    for axis in range(kept):
        push(axes, ordered[axis])


cdef int partner(const Axes* axes, Axis inner) noexcept nogil:
    """The axis to loop over with `inner`: the source's finest, or else a long one."""
    cdef int axis, finest = -1, longest = axes.ndim - 1
    cdef Py_ssize_t step = magnitude(inner.source)
    for axis in range(axes.ndim):
        if 0 < magnitude(axes.at[axis].source) < step:
            finest, step = axis, magnitude(axes.at[axis].source)
        if inner.size < 16 and axes.at[axis].size > axes.at[longest].size:
            longest = axis
    if finest < 0:
        return longest
    # A plane of a few elements costs more to start than to turn.
    cdef Py_ssize_t side = axes.at[finest].size
    if inner.size * side < SMALL_PLANE and axes.at[longest].size > 2 * side:
        return longest
    return finest


cdef void copy_axes(
    char* out, const char* source, Axes* axes, Py_ssize_t size, bint stream
) noexcept nogil:
    """Copies pieces of `size` bytes, two axes at a time."""
    cdef Axis outer, place, inner
    cdef Py_ssize_t flat
    cdef Fetch fetch
    cdef Plane plane
    if not axes.ndim:
        copy_bytes(out, source, size, stream)
        return
    inner = pop(axes)
    outer = take_out(axes, partner(axes, inner))
    for flat in range(count(axes)):
        place = locate(axes, flat)
        if is_element_size(size):
            plane = Plane(
                out + place.out, outer.out, inner.out,
                source + place.source, outer.source, inner.source,
                outer.size, inner.size, size,
            )
            tile_loops.plane(&plane)
        else:
            fetch = plain_fetch(
                out + place.out, inner.out, source + place.source, inner.source, inner.size, size
            )
            fetch.repeats, fetch.out_step, fetch.table_step = outer.size, outer.out, outer.source
            fetch.stream = stream and size >= 256
            row_loops.fetch(&fetch)


cdef bint repeats_a_run(const Axes* axes, Py_ssize_t size) noexcept nogil:
    """Whether the outermost axis copies one short, contiguous stretch of the result many times."""
    cdef int axis
    if not axes.ndim or axes.at[0].source or axes.at[0].size < 8 or axes.at[0].out > SHORT_RUN:
        return False
    for axis in range(axes.ndim - 1, -1, -1):
        if axes.at[axis].out != size:
            return False
        size *= axes.at[axis].size
    return not is_element_size(axes.at[0].out) or axes.ndim > 1


cdef void copy_block(
    char* out, const Py_ssize_t* out_strides, const char* source, const Py_ssize_t* source_strides,
    const Py_ssize_t* shape, int ndim, Py_ssize_t size, bint stream=False,
) noexcept nogil:
    """Copies a block that is not empty, and is best small enough for the cache."""
    cdef Axes axes
    in_memory_order(&axes, out_strides, source_strides, shape, ndim)
    if innermost(&axes).out == innermost(&axes).source == size:
        size *= pop(&axes).size
    if not repeats_a_run(&axes, size):
        copy_axes(out, source, &axes, size, stream)
        return
    cdef Axis repeats = take_out(&axes, 0)
    cdef Py_ssize_t done = repeats.out, total = repeats.out * repeats.size
    copy_axes(out, source, &axes, size, False)
    while done < total:
        memcpy(out + done, out, min(done, total - done))
        done *= 2


cdef void copy_bytes(char* out, const char* source, Py_ssize_t nbytes, bint stream) noexcept nogil:
    row_loops.copy(out, source, nbytes, stream, NULL)


cdef void zero_bytes(char* out, Py_ssize_t nbytes, bint stream) noexcept nogil:
    row_loops.fill(out, nbytes, ZEROS, stream)


cdef void swap_bytes(char* data, Py_ssize_t n, const DType* dtype) noexcept nogil:
    row_loops.swap(data, n * dtype.size, dtype.part.size)


cdef void read_flat(
    char* out, const char* source, const Py_ssize_t* strides, const Py_ssize_t* shape, int ndim,
    Py_ssize_t size, Py_ssize_t start, Py_ssize_t n,
) noexcept nogil:
    """Copies `n` elements of an array, from its `start`th in C order, into one run."""
    cdef Py_ssize_t extent[MAX_DIMS]
    cdef Py_ssize_t out_strides[MAX_DIMS]
    if not ndim:
        memcpy(out, source, size)
        return
    cdef Py_ssize_t inner = product(shape + 1, ndim - 1)
    cdef Py_ssize_t step
    while n:
        if start % inner or n < inner:
            step = min(n, inner - start % inner)
            read_flat(
                out, source + start // inner * strides[0], strides + 1, shape + 1, ndim - 1,
                size, start % inner, step,
            )
        else:
            memcpy(extent, shape, ndim * sizeof(Py_ssize_t))
            extent[0] = n // inner
            step = extent[0] * inner
            dense_strides(out_strides, extent, ndim, size)
            copy_block(
                out, out_strides, source + start // inner * strides[0], strides, extent, ndim, size
            )
        out, start, n = out + step * size, start + step, n - step


cdef struct Copy:
    # The source, then the result.
    Grid grid
    const DType* dtype
    bint swapped
    bint staged
    bint stream


cdef void copy_tiles(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Copy* job = <const Copy*>context
    cdef const Grid* grid = &job.grid
    cdef Py_ssize_t size = job.dtype.size
    cdef Py_ssize_t dense[MAX_DIMS]
    cdef const Py_ssize_t* strides = grid.strides[0]
    cdef char* source
    cdef Cursor tile
    seek(grid, &tile, start)
    for _ in range(start, stop):
        source = tile.data[0]
        if job.staged:
            source, strides = scratch, dense
            dense_strides(dense, tile.extent, grid.ndim, size)
            copy_block(scratch, dense, tile.data[0], grid.strides[0], tile.extent, grid.ndim, size)
        if job.swapped:
            swap_bytes(scratch, tile.elements, job.dtype)
        copy_block(
            tile.data[1], grid.strides[1], source, strides, tile.extent, grid.ndim, size, job.stream
        )
        advance(grid, &tile)


cdef int copy(const View* out, const View* source) except -1:
    """Copies `source`, of the same dtype and 0-d or of the same shape, in native byte order.

    They may be the same memory only if `source` is byte-swapped.
    """
    cdef Py_ssize_t size = out.dtype.size
    cdef Py_ssize_t nbytes = elements(out) * size
    cdef Copy job
    if not nbytes:
        return 0
    if nbytes < TINY and not source.swapped and source.ndim == out.ndim:
        copy_block(out.data, out.strides, source.data, source.strides, out.shape, out.ndim, size)
        return 0
    start_grid(&job.grid, out)
    add_operand(&job.grid, source, 0)
    add_operand(&job.grid, out, 0)
    arrange(&job.grid)
    cut(&job.grid, TILE // size, CROSSED_TILE // size)
    job.dtype, job.swapped = out.dtype, source.swapped
    job.stream = 2 * nbytes >= STREAM and out.contiguous
    job.staged = source.swapped or (job.stream and job.grid.strides[0][job.grid.ndim - 1] != size)
    return run(copy_tiles, &job, job.grid.tiles, 2.0 * nbytes)


cdef struct Fill:
    char* out
    Py_ssize_t nbytes
    char pattern[80]


cdef void fill_tiles(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Fill* job = <const Fill*>context
    cdef Py_ssize_t nbytes = min(stop * TILE, job.nbytes) - start * TILE
    row_loops.fill(job.out + start * TILE, nbytes, job.pattern, job.nbytes >= STREAM)


cdef int fill(const View* out, const char* item) except -1:
    """Sets every element to `item`, or to zero if that is NULL."""
    cdef Fill job
    cdef View source
    cdef Py_ssize_t byte, size = out.dtype.size
    job.out, job.nbytes = out.data, elements(out) * size
    for byte in range(80):
        job.pattern[byte] = item[byte & (size - 1)] if item else 0
    if out.contiguous:
        return run(fill_tiles, &job, divide_up(job.nbytes, TILE), job.nbytes)
    source.data, source.dtype, source.swapped, source.ndim = job.pattern, out.dtype, False, 0
    return copy(out, &source)
