"""Brings any layout and dtype to an elementwise loop, one tile at a time.

An operand that the loop cannot read where it lies goes through a buffer in the cache.
"""

from libc.stdint cimport int64_t

from opforge_runtime.abi cimport BLOCK, MAX_OPERANDS
from opforge_runtime.core.atomics cimport load, store
from opforge_runtime.core.dtypes cimport cast
from opforge_runtime.core.pool cimport SCRATCH, TINY, run
from opforge_runtime.core.view cimport MAX_DIMS, dense_strides, divide_up, elements, product
from opforge_runtime.cpu.copy cimport copy, copy_block, copy_bytes, swap_bytes
from opforge_runtime.cpu.grid cimport *
from opforge_runtime.cpu.kernels cimport FAR, STREAM
from opforge_runtime.shims cimport prefetch_bytes, touch

cdef enum:
    # Calling the loop for each row of this many elements beats copying the rows together.
    LONG_ROW = 128
    ROWS_AHEAD = 6
    CROSSED_TILE = 64 << 10
    UNBUFFERED_TILE = 128 << 10
    # The blocks between two looks at whether a reduction has already failed.
    RUN_BLOCKS = 256
    FAR_STEP = 1024
    # Room for a Kept, in whole cache lines.
    KEPT = 64 + 16 * MAX_OPERANDS


cdef Py_ssize_t lay_out(Walk* walk, const Map* map) noexcept nogil:
    """Puts the operands in the grid. Returns the largest element size that a buffer may hold."""
    cdef int k
    cdef Py_ssize_t widest = 1
    walk.map = map
    start_grid(&walk.grid, map.shape)
    for k in range(map.inputs + map.outputs):
        add_operand(&walk.grid, &map.operands[k].view, map.operands[k].first_axis)
        widest = max(widest, map.operands[k].dtype.size, map.operands[k].view.dtype.size)
    return widest


cdef inline bint is_raw(const Map* map, int k) noexcept nogil:
    """Whether the loop may work on an operand's own memory."""
    cdef const Operand* operand = &map.operands[k]
    if k >= map.inputs and (map.buffers_outputs or not operand.view.data):
        return False
    return operand.dtype == operand.view.dtype and not operand.view.swapped


cdef inline void size_buffers(Walk* walk, Py_ssize_t width) noexcept nogil:
    # The extra line keeps the buffers out of each other's cache sets.
    walk.buffer_size = (product(walk.grid.tile, walk.grid.ndim) * width + 127) & ~63


cdef void choose_access(Walk* walk, Py_ssize_t widest) noexcept nogil:
    """Decides how the loop reaches each operand, once the grid is cut."""
    cdef const Grid* grid = &walk.grid
    cdef const Map* map = walk.map
    cdef int k, axis, row_axis = -1, tiled = 0, last = grid.ndim - 1
    cdef bint steps
    for axis in range(last):
        if grid.tile[axis] > 1:
            row_axis, tiled = axis, tiled + 1
    cdef bint long_rows = tiled <= 1 and grid.tile[last] >= LONG_ROW
    walk.row_axis = walk.uniform = -1
    # The processor does not get ahead of rows that end within a page.
    cdef double nbytes = product(grid.shape, grid.ndim) * <double>widest
    if grid.tile[last] < grid.shape[last]:
        walk.prefetches = grid.tile[last] * widest <= 4096 and nbytes >= 4 * FAR
    else:
        walk.prefetches = grid.tile[last] * widest <= 1024 and nbytes >= 16 * FAR
    size_buffers(walk, widest)
    for k in range(grid.operands):
        walk.dense[k] = is_dense(grid, k)
        walk.access[k] = DENSE if walk.dense[k] and is_raw(map, k) else BUFFERED
        if walk.dense[k] or not long_rows or not is_raw(map, k):
            continue
        steps = tiled and grid.strides[k][row_axis]
        if not grid.strides[k][last] and k < map.inputs == 2 and map.outputs and walk.uniform < 0:
            walk.uniform = k
        elif grid.strides[k][last] != grid.sizes[k] or not (
            steps or grid.tile[last] >= 4 * LONG_ROW
        ):
            # A row that repeats is copied only once, so it must be longer to be worth a call.
            continue
        walk.access[k] = ROWS
        if steps or k != walk.uniform:
            walk.row_axis = row_axis


cdef char* pack(
    const Walk* walk, int k, const Cursor* tile, Held* held, char* scratch
) noexcept nogil:
    """Brings an input's share of a tile into its buffer, in the loop's dtype."""
    cdef const Grid* grid = &walk.grid
    cdef const Operand* operand = &walk.map.operands[k]
    cdef char* buffer = scratch + k * walk.buffer_size
    cdef char* raw = buffer
    cdef Py_ssize_t dense[MAX_DIMS]
    cdef Py_ssize_t outline = 0
    cdef int axis
    for axis in range(grid.ndim):
        outline = outline << 1 | (tile.extent[axis] == grid.tile[axis])
    if held.source[k] == tile.data[k] and held.outline[k] == outline:
        return buffer
    held.source[k], held.outline[k] = tile.data[k], outline
    cdef bint casts = operand.dtype != operand.view.dtype
    if casts and walk.dense[k] and not operand.view.swapped:
        raw = tile.data[k]
    else:
        if casts:
            raw = scratch + grid.operands * walk.buffer_size
        dense_strides(dense, tile.extent, grid.ndim, grid.sizes[k])
        copy_block(raw, dense, tile.data[k], grid.strides[k], tile.extent, grid.ndim, grid.sizes[k])
        if operand.view.swapped:
            swap_bytes(raw, tile.elements, operand.view.dtype)
    if casts:
        cast(operand.view.dtype.casts[operand.dtype.code], raw, buffer, tile.elements)
    return buffer


cdef bint run_tile(const Walk* walk, const Cursor* tile, Held* held, char* scratch) noexcept nogil:
    """Runs the loop on one tile. Buffered outputs stay in their buffers."""
    cdef const Map* map = walk.map
    cdef const Grid* grid = &walk.grid
    cdef char* data[MAX_OPERANDS]
    cdef Py_ssize_t steps[MAX_OPERANDS]
    cdef Py_ssize_t row, rows = 1 if walk.row_axis < 0 else tile.extent[walk.row_axis]
    cdef Py_ssize_t columns = tile.elements if walk.row_axis < 0 else tile.extent[grid.ndim - 1]
    cdef int k, uniform = walk.uniform if columns >= BLOCK else -1
    for k in range(grid.operands):
        data[k], steps[k] = tile.data[k], columns * map.operands[k].dtype.size
        if walk.access[k] == BUFFERED or (k == walk.uniform != uniform):
            data[k] = (
                pack(walk, k, tile, held, scratch)
                if k < map.inputs else scratch + k * walk.buffer_size
            )
        elif walk.access[k] == ROWS and rows > 1:
            steps[k] = grid.strides[k][walk.row_axis]
    for row in range(rows):
        for k in range(grid.operands if walk.prefetches and row + ROWS_AHEAD < rows else 0):
            if walk.access[k] == ROWS and k != uniform:
                prefetch_bytes(data[k] + ROWS_AHEAD * steps[k], columns * grid.sizes[k])
        if not map.loop(data, map.attributes, columns, uniform):
            return False
        for k in range(grid.operands):
            data[k] += steps[k]
    return True


cdef struct Job:
    Walk walk
    bint stream
    int64_t failed

# What a thread keeps from task to task, ahead of its buffers.
cdef struct Kept:
    char started
    Held held


cdef void map_tiles(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Walk* walk = &job.walk
    cdef const Grid* grid = &walk.grid
    cdef Py_ssize_t dense[MAX_DIMS]
    cdef Cursor tile
    cdef Kept* kept = <Kept*>scratch
    cdef char* buffer
    cdef int k
    for k in range(0 if kept.started else grid.operands):
        kept.held.source[k] = NULL
    kept.started, scratch = True, scratch + KEPT
    seek(grid, &tile, start)
    while not load(&job.failed):
        if not run_tile(walk, &tile, &kept.held, scratch):
            store(&job.failed, 1)
        for k in range(walk.map.inputs, grid.operands):
            buffer = scratch + k * walk.buffer_size
            if walk.access[k] != BUFFERED or not grid.data[k]:
                continue
            dense_strides(dense, tile.extent, grid.ndim, grid.sizes[k])
            copy_block(
                tile.data[k], grid.strides[k], buffer, dense, tile.extent, grid.ndim, grid.sizes[k],
                job.stream,
            )
        start += 1
        if start == stop:
            return
        advance(grid, &tile)


cdef double cost_of(const Map* map) noexcept nogil:
    cdef Py_ssize_t width = 0
    cdef int k
    for k in range(map.inputs + map.outputs):
        width += map.operands[k].dtype.size
    return <double>elements(map.shape) * width


# Operands that are each one run, or one element. It is small, so that workers get it quickly.
cdef struct Flat:
    MapLoop loop
    const Attribute* attributes
    Py_ssize_t n
    int inputs
    int operands
    int uniform
    int64_t failed
    unsigned char steps[MAX_OPERANDS]
    char* data[MAX_OPERANDS]


cdef inline Py_ssize_t point(
    const Flat* job, char** data, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Points at some blocks, and returns their elements. The last block has the remainder too."""
    cdef int k
    for k in range(job.operands):
        data[k] = job.data[k] + start * BLOCK * job.steps[k]
    return (job.n if stop == job.n // BLOCK else stop * BLOCK) - start * BLOCK


cdef void map_runs(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Flat* job = <Flat*>context
    cdef char* data[MAX_OPERANDS]
    cdef Py_ssize_t n
    while start < stop and not load(&job.failed):
        n = point(job, data, start, min(stop, start + RUN_BLOCKS))
        if not job.loop(data, job.attributes, n, job.uniform):
            store(&job.failed, 1)
        start += RUN_BLOCKS


cdef void map_far_runs(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    """For operands in main memory, which gives a fifth more when it is read in more places at once.

    So two halves take turns, in steps short enough that reading never pauses for the writing.
    A loop that writes little reads long blocks, in an order that leads the prefetchers astray. Its
    lines are first touched in order, which gives a fifth more again.
    """
    cdef Flat* job = <Flat*>context
    cdef char* data[MAX_OPERANDS]
    cdef char* outputs[MAX_OPERANDS]
    cdef int k, widest = 1, width = 0, written = 0
    for k in range(job.operands):
        widest, width = max(widest, job.steps[k]), width + job.steps[k]
        written += job.steps[k] if k >= job.inputs else 0
    # Streaming a small share of the bytes costs more in calls than it saves.
    cdef int streamed = job.operands if 12 * written > width else 0
    cdef Py_ssize_t step = max(1, (FAR_STEP if streamed else FAR_STEP // 2) // (BLOCK * widest))
    cdef Py_ssize_t turn, first, n, i, half = divide_up(stop - start, 2 * step)
    cdef Py_ssize_t per_line = 64 // widest
    for turn in range(2 * half):
        first = start + (turn // 2 + (turn & 1) * half) * step
        if first >= stop or load(&job.failed):
            return
        n = point(job, data, first, min(stop, first + step))
        i = n if streamed else 0
        while i < n:
            for k in range(job.inputs):
                touch(data[k] + i * job.steps[k])
            i += per_line
        for k in range(job.inputs, streamed):
            outputs[k], data[k] = data[k], scratch + 2 * FAR_STEP * k
        if not job.loop(data, job.attributes, n, job.uniform):
            store(&job.failed, 1)
        for k in range(job.inputs, streamed):
            copy_bytes(outputs[k], data[k], n * job.steps[k], True)


cdef bint is_flat(Flat* job, const Map* map) noexcept:
    """Whether the loop can take the operands as they are. If so, `job` has them."""
    cdef const View* view
    cdef int k
    job.loop, job.attributes, job.operands = map.loop, map.attributes, map.inputs + map.outputs
    job.inputs, job.uniform, job.failed = map.inputs, -1, 0
    for k in range(job.operands):
        view = &map.operands[k].view
        job.data[k], job.steps[k] = view.data, view.dtype.size
        if not is_raw(map, k) or not view.contiguous:
            return False
        if elements(view) != job.n:
            if (
                elements(view) != 1 or job.n < BLOCK or map.inputs != 2 or not map.outputs
                or job.uniform >= 0
            ):
                return False
            job.uniform, job.steps[k] = k, 0
    return True


cdef bint run_map(const Map* map) except -1:
    """Fills the outputs. Returns False if a reducing loop found an element that fails."""
    cdef double cost = cost_of(map)
    cdef Flat flat
    flat.n = elements(map.shape)
    if not flat.n:
        return True
    cdef bint far = cost >= STREAM and footprint(map, 0) >= STREAM
    if not is_flat(&flat, map):
        # Streaming a whole tile pauses the reading, which only a large result makes up for.
        return run_tiled(map, cost, far and 3 * footprint(map, map.inputs) >= footprint(map, 0))
    if cost < TINY:
        return map.loop(flat.data, map.attributes, flat.n, flat.uniform)
    run(map_far_runs if far else map_runs, &flat, flat.n // BLOCK, cost)
    return not flat.failed


cdef double footprint(const Map* map, int first) noexcept:
    """The bytes of the operands from the `first` on."""
    cdef double total = 0
    cdef int k
    for k in range(first, map.inputs + map.outputs):
        total += <double>elements(&map.operands[k].view) * map.operands[k].view.dtype.size
    return total


cdef bint is_unbuffered(const Walk* walk) noexcept:
    """Whether the loop takes whole rows where they lie, so that a tile may have any number."""
    cdef int k, last = walk.grid.ndim - 1
    for k in range(walk.grid.operands):
        if walk.access[k] == BUFFERED:
            return False
    return walk.grid.ndim == 2 and walk.grid.tile[last] == walk.grid.shape[last] >= LONG_ROW


cdef bint buffers_only(const Walk* walk, Py_ssize_t width) noexcept:
    """Whether buffers of `width` bytes an element will do. An output may yet need one."""
    cdef const Grid* grid = &walk.grid
    cdef Py_ssize_t size
    cdef int k
    for k in range(grid.operands):
        size = max(grid.sizes[k], walk.map.operands[k].dtype.size)
        if k == walk.uniform:
            # It is buffered for rows of less than a block.
            size = divide_up(BLOCK * size, grid.tile[grid.ndim - 1])
        elif walk.access[k] != BUFFERED and k < walk.map.inputs:
            continue
        if size > width:
            return False
    return True


cdef void cut_tiles(Walk* walk, Py_ssize_t widest) noexcept:
    """If only bytes must be turned, as a comparison's result is, the inputs get longer runs."""
    cdef Grid* grid = &walk.grid
    cdef Py_ssize_t room = (SCRATCH - KEPT) // (grid.operands + 1) - 128
    if grid.sizes[grid.operands - 1] == 1 < widest:
        cut(grid, TILE // widest, room)
        choose_access(walk, widest)
        if product(grid.tile, grid.ndim) * widest <= TILE:
            return
        if buffers_only(walk, 1):
            size_buffers(walk, 1)
            return
    cut(grid, TILE // widest, min(room, CROSSED_TILE) // widest)
    choose_access(walk, widest)


cdef bint run_tiled(const Map* map, double cost, bint stream) except -1:
    cdef Job job
    cdef int k
    cdef Py_ssize_t widest = lay_out(&job.walk, map)
    arrange(&job.walk.grid)
    cut_tiles(&job.walk, widest)
    if not stream and is_unbuffered(&job.walk):
        cut(&job.walk.grid, UNBUFFERED_TILE // widest, 0)
        choose_access(&job.walk, widest)
    job.failed, job.stream = 0, stream
    for k in range(map.inputs, map.inputs + map.outputs if stream else 0):
        if job.walk.access[k] == DENSE:
            job.walk.access[k] = BUFFERED
    run(map_tiles, &job, job.walk.grid.tiles, cost)
    return not job.failed


cdef int convert(const View* out, const View* source) except -1:
    """Copies `source` to `out` of the same shape, through the cast between their dtypes."""
    if out.dtype == source.dtype:
        return copy(out, source)
    cdef Operand operands[2]
    operands[0], operands[1] = Operand(source[0], source.dtype, 0), Operand(out[0], out.dtype, 0)
    cdef Map map = Map(source.dtype.casts[out.dtype.code], NULL, out, &operands[0], 1, 1, False)
    run_map(&map)
    return 0
