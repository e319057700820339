"""Orders, merges and tiles the axes of arrays that are walked together."""

from opforge_runtime.core.view cimport divide_up, magnitude, product

cdef enum:
    # The bytes that a tile reads in one run of a crossing operand. A line is best while that is
    # smaller than CACHED, since the others' runs are then the longest; main memory needs four.
    NEAR_RUN = 64
    FAR_RUN = 256
    CACHED = 2 << 20
    # The most elements in a run of a crossing result. More would leave wider inputs short runs.
    RESULT_SIDE = 128


cdef void start_grid(Grid* grid, const View* shape) noexcept nogil:
    cdef int axis
    grid.ndim, grid.operands = shape.ndim, 0
    for axis in range(shape.ndim):
        grid.shape[axis] = shape.shape[axis]


cdef void add_operand(Grid* grid, const View* view, int first_axis) noexcept nogil:
    """Adds an array whose axes line up with the grid's from `first_axis`."""
    cdef int axis, own, operand = grid.operands
    grid.operands += 1
    grid.data[operand], grid.sizes[operand] = view.data, view.dtype.size
    for axis in range(grid.ndim):
        own = axis - first_axis
        grid.strides[operand][axis] = (
            view.strides[own] if 0 <= own < view.ndim and view.shape[own] != 1 else 0
        )


cdef inline void exchange(Grid* grid, int a, int b) noexcept nogil:
    cdef int operand
    cdef Py_ssize_t* strides
    grid.shape[a], grid.shape[b] = grid.shape[b], grid.shape[a]
    for operand in range(grid.operands):
        strides = grid.strides[operand]
        strides[a], strides[b] = strides[b], strides[a]


cdef void drop_ones(Grid* grid) noexcept nogil:
    """Removes the axes of size one, but leaves a grid one axis."""
    cdef int axis, operand, kept = 0
    for axis in range(grid.ndim):
        if grid.shape[axis] != 1:
            if kept != axis:
                exchange(grid, kept, axis)
            kept += 1
    if not kept:
        kept = grid.shape[0] = 1
        for operand in range(grid.operands):
            grid.strides[operand][0] = grid.sizes[operand]
    grid.ndim = kept


cdef int finest(const Grid* grid, int operand, Py_ssize_t above) noexcept nogil:
    """The axis on which an operand takes its smallest step of more than `above` bytes, or -1."""
    cdef int axis, best = -1
    cdef const Py_ssize_t* strides = grid.strides[operand]
    for axis in range(grid.ndim):
        if above < magnitude(strides[axis]) and (
            best < 0 or magnitude(strides[axis]) <= magnitude(strides[best])
        ):
            best = axis
    return best


cdef int leader(const Grid* grid) noexcept nogil:
    """The operand whose order suits the most bytes. In a tie it is the last: the result."""
    cdef int operand, other, axis, best = grid.operands - 1
    cdef int finest_axes[MAX_OPERANDS]
    cdef Py_ssize_t votes, most = 0
    for operand in range(grid.operands):
        finest_axes[operand] = finest(grid, operand, 0)
        for axis in range(grid.ndim):
            if not grid.strides[operand][axis]:
                finest_axes[operand] = -1
    for operand in range(grid.operands):
        votes = 0
        for other in range(grid.operands):
            if finest_axes[other] == finest_axes[operand] >= 0:
                votes += grid.sizes[other]
        if votes and votes >= most:
            best, most = operand, votes
    return best


cdef void arrange(Grid* grid) noexcept nogil:
    """Puts the axes in memory order, and merges those that every operand allows."""
    cdef int axis, operand, place
    drop_ones(grid)
    if grid.ndim == 1:
        return
    cdef const Py_ssize_t* strides = grid.strides[leader(grid)]
    for axis in range(1, grid.ndim):
        place = axis
        while place and 0 < magnitude(strides[place - 1]) < magnitude(strides[place]):
            exchange(grid, place - 1, place)
            place -= 1
    for axis in range(1, grid.ndim):
        for operand in range(grid.operands):
            if grid.strides[operand][axis - 1] != grid.strides[operand][axis] * grid.shape[axis]:
                break
        else:
            grid.shape[axis] *= grid.shape[axis - 1]
            grid.shape[axis - 1] = 1
    drop_ones(grid)


cdef void grow(Grid* grid, Py_ssize_t elements) noexcept nogil:
    """Widens the tile from the last axis outwards, up to `elements`."""
    cdef int axis
    cdef Py_ssize_t others, room
    for axis in range(grid.ndim - 1, -1, -1):
        others = product(grid.tile, grid.ndim) // grid.tile[axis]
        room = elements // others
        if room < grid.shape[axis]:
            # Whole vectors, and whole cache lines where there is room.
            grid.tile[axis] = max(
                grid.tile[axis], room & ~63 if room >= 64 else room & ~15 if room >= 16 else room
            )
            return
        grid.tile[axis] = grid.shape[axis]


cdef void cut(Grid* grid, Py_ssize_t elements, Py_ssize_t crossed_elements) noexcept nogil:
    """Chooses tiles of up to `elements`.

    If an operand runs across the grid's order, and `crossed_elements` is not 0, they have up to
    that many instead, and reach along its order too.
    """
    cdef int axis, operand, last = grid.ndim - 1
    cdef Py_ssize_t run, side, size
    grid.tiles = 1
    for axis in range(grid.ndim):
        grid.tile[axis], grid.order[axis] = grid.shape[axis], axis
    if product(grid.shape, grid.ndim) <= elements:
        return
    for axis in range(grid.ndim):
        grid.tile[axis] = 1
    for operand in range(grid.operands if crossed_elements and last else 0):
        axis = finest(grid, operand, 0)
        if axis == last or not grid.strides[operand][last]:
            continue
        size = grid.sizes[operand]
        side = (NEAR_RUN if product(grid.shape, grid.ndim) < CACHED // size else FAR_RUN) // size
        side = min(side, crossed_elements // 16)
        if operand == grid.operands - 1:
            side = min(side, RESULT_SIDE)
        grow(grid, crossed_elements // side)
        run = 1
        while axis >= 0 and 2 * run <= side:
            grid.tile[axis] = max(grid.tile[axis], min(grid.shape[axis], side // run))
            run *= grid.tile[axis]
            axis = finest(grid, operand, magnitude(grid.strides[operand][axis]))
        elements = crossed_elements
        break
    grow(grid, elements)
    for axis in range(grid.ndim):
        grid.tiles *= divide_up(grid.shape[axis], grid.tile[axis])


cdef bint is_dense(const Grid* grid, int operand) noexcept nogil:
    """Whether an operand's share of every tile is one run of memory, in the tile's order."""
    cdef int axis
    cdef bint partial = False
    cdef Py_ssize_t step = grid.sizes[operand]
    for axis in range(grid.ndim - 1, -1, -1):
        if grid.tile[axis] > 1 and (partial or grid.strides[operand][axis] != step):
            return False
        partial |= grid.tile[axis] < grid.shape[axis]
        step *= grid.tile[axis]
    return True


cdef inline void settle(const Grid* grid, Cursor* cursor) noexcept nogil:
    cdef int axis, operand
    cdef char* data
    cursor.elements = 1
    for axis in range(grid.ndim):
        cursor.extent[axis] = min(grid.tile[axis], grid.shape[axis] - cursor.corner[axis])
        cursor.elements *= cursor.extent[axis]
    for operand in range(grid.operands):
        data = grid.data[operand]
        for axis in range(grid.ndim):
            data += cursor.corner[axis] * grid.strides[operand][axis]
        cursor.data[operand] = data


cdef void seek(const Grid* grid, Cursor* cursor, Py_ssize_t tile) noexcept nogil:
    cdef int place, axis
    cdef Py_ssize_t along
    for place in range(grid.ndim - 1, -1, -1):
        axis = grid.order[place]
        cursor.corner[axis] = 0
        if tile:
            along = divide_up(grid.shape[axis], grid.tile[axis])
            cursor.corner[axis], tile = tile % along * grid.tile[axis], tile // along
    settle(grid, cursor)


cdef void advance(const Grid* grid, Cursor* cursor) noexcept nogil:
    """Goes to the next tile; after the last, to the first."""
    cdef int place, axis
    for place in range(grid.ndim - 1, -1, -1):
        axis = grid.order[place]
        cursor.corner[axis] += grid.tile[axis]
        if cursor.corner[axis] < grid.shape[axis]:
            break
        cursor.corner[axis] = 0
    settle(grid, cursor)
