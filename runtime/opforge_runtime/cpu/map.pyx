"""Brings any layout and dtype to an elementwise loop, one tile at a time.

An operand that the loop cannot read where it lies goes through a buffer in the cache.
"""

from libc.stdint cimport int64_t

from opforge_runtime.core.atomics cimport load, store
from opforge_runtime.core.dtypes cimport cast
from opforge_runtime.core.pool cimport SCRATCH, TINY, run
from opforge_runtime.core.view cimport MAX_DIMS, dense_strides, elements, product
from opforge_runtime.cpu.copy cimport copy, copy_block, copy_bytes, swap_bytes
from opforge_runtime.cpu.grid cimport *
from opforge_runtime.cpu.kernels cimport STREAM

cdef enum:
    # Calling the loop for each row of this many elements beats copying the rows together.
    LONG_ROW = 128
    CROSSED_TILE = 64 << 10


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


cdef void choose_access(Walk* walk, Py_ssize_t widest) noexcept nogil:
    """Decides how the loop reaches each operand, once the grid is cut."""
    cdef const Grid* grid = &walk.grid
    cdef const Operand* operand
    cdef int k, axis, row_axis = -1, tiled = 0, last = grid.ndim - 1
    for axis in range(last):
        if grid.tile[axis] > 1:
            row_axis, tiled = axis, tiled + 1
    walk.row_axis = -1
    # The extra line keeps the buffers out of each other's cache sets.
    walk.buffer_size = (product(grid.tile, grid.ndim) * widest + 127) & ~63
    for k in range(grid.operands):
        operand = &walk.map.operands[k]
        walk.dense[k] = is_dense(grid, k)
        walk.access[k] = BUFFERED
        if operand.view.swapped or operand.dtype != operand.view.dtype or not operand.view.data:
            continue
        if k >= walk.map.inputs and walk.map.in_place:
            continue
        if walk.dense[k]:
            walk.access[k] = DENSE
        elif tiled == 1 and grid.tile[last] >= LONG_ROW and grid.strides[k][last] == grid.sizes[k]:
            if grid.strides[k][row_axis]:
                walk.access[k], walk.row_axis = ROWS, row_axis


cdef char* pack(const Walk* walk, int k, const Cursor* tile, Held* held, char* scratch) noexcept nogil:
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
    cdef char* data[MAX_OPERANDS]
    cdef int k
    for k in range(walk.grid.operands):
        if walk.access[k] != BUFFERED:
            data[k] = tile.data[k]
        else:
            data[k] = pack(walk, k, tile, held, scratch) if k < map.inputs else scratch + k * walk.buffer_size
    if walk.row_axis < 0:
        return map.loop(data, map.attributes, tile.elements)
    cdef Py_ssize_t columns = tile.extent[walk.grid.ndim - 1]
    for _ in range(tile.extent[walk.row_axis]):
        if not map.loop(data, map.attributes, columns):
            return False
        for k in range(walk.grid.operands):
            if walk.access[k] == ROWS:
                data[k] += walk.grid.strides[k][walk.row_axis]
            else:
                data[k] += columns * map.operands[k].dtype.size
    return True


cdef struct Job:
    Walk walk
    bint stream
    int64_t failed


cdef void map_tiles(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Walk* walk = &job.walk
    cdef const Grid* grid = &walk.grid
    cdef Py_ssize_t dense[MAX_DIMS]
    cdef Cursor tile
    cdef Held held
    cdef char* buffer
    cdef int k
    for k in range(grid.operands):
        held.source[k] = NULL
    seek(grid, &tile, start)
    while not load(&job.failed):
        if not run_tile(walk, &tile, &held, scratch):
            store(&job.failed, 1)
        for k in range(walk.map.inputs, grid.operands):
            buffer = scratch + k * walk.buffer_size
            if walk.access[k] != BUFFERED or not grid.data[k]:
                continue
            if walk.dense[k]:
                copy_bytes(tile.data[k], buffer, tile.elements * grid.sizes[k], job.stream)
            else:
                dense_strides(dense, tile.extent, grid.ndim, grid.sizes[k])
                copy_block(tile.data[k], grid.strides[k], buffer, dense, tile.extent, grid.ndim, grid.sizes[k])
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


cdef bint is_flat(const Map* map, Py_ssize_t n, char** data) noexcept:
    """Whether the loop can take all operands whole, as they are. If so, `data` points to them."""
    cdef const Operand* operand
    cdef int k
    for k in range(map.inputs + map.outputs):
        operand = &map.operands[k]
        data[k] = operand.view.data
        if operand.view.swapped or operand.dtype != operand.view.dtype or not data[k]:
            return False
        if not operand.view.contiguous or elements(&operand.view) != n:
            return False
    return not map.in_place


cdef bint run_map(const Map* map) except -1:
    """Fills the outputs. Returns False if a reducing loop found an element that fails."""
    cdef Py_ssize_t n = elements(map.shape)
    cdef double cost = cost_of(map)
    cdef char* data[MAX_OPERANDS]
    cdef Job job
    cdef int k
    if not n:
        return True
    if cost < TINY and is_flat(map, n, data):
        return map.loop(data, map.attributes, n)
    cdef Py_ssize_t widest = lay_out(&job.walk, map)
    cdef Py_ssize_t room = SCRATCH // (job.walk.grid.operands + 1) - 128
    arrange(&job.walk.grid)
    cut(&job.walk.grid, TILE // widest, min(room, CROSSED_TILE) // widest)
    choose_access(&job.walk, widest)
    job.failed, job.stream = 0, False
    for k in range(map.inputs, map.inputs + map.outputs):
        if job.walk.access[k] == DENSE and n * job.walk.grid.sizes[k] >= STREAM:
            job.walk.access[k], job.stream = BUFFERED, True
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
