"""Sums an elementwise loop's result back to the shape of an input that was broadcast.

Tiles follow from the shapes alone, so the bits depend on neither layouts nor threads.
"""

from libc.string cimport memcpy, memset

from opforge_runtime.core.dtypes cimport MAX_ITEM, DType, cast
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport SCRATCH, run
from opforge_runtime.core.view cimport MAX_DIMS, dense_strides, divide_up, elements, product
from opforge_runtime.cpu.copy cimport copy_block, fill
from opforge_runtime.cpu.grid cimport *
from opforge_runtime.cpu.kernels cimport RowLoops, load_loops
from opforge_runtime.cpu.map cimport Held, Walk, choose_access, cost_of, lay_out, run_tile

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")

cdef enum:
    TILE_ELEMENTS = 1024
    TOTALS_SIZE = TILE_ELEMENTS * MAX_ITEM
    # A small result is summed in about this many independent parts, for the threads to share.
    PARTS = 32

cdef struct Job:
    Walk walk
    const DType* dtype
    int lanes
    # The tiles that add up to one tile of the result, and the parts that they are summed in.
    Py_ssize_t terms
    Py_ssize_t parts
    # Each part's totals, if there are several.
    char* partial


cdef inline bint is_summed(const Job* job, int axis) noexcept nogil:
    return job.walk.grid.strides[job.walk.map.inputs][axis] == 0


cdef Py_ssize_t fold_tile(const Job* job, const Cursor* tile, double* values) noexcept nogil:
    """Sums a tile's values over the summed axes. Returns how many are left."""
    cdef Py_ssize_t inner = job.lanes, run = 1
    cdef int axis
    for axis in range(job.walk.grid.ndim - 1, -1, -1):
        if not is_summed(job, axis):
            inner *= tile.extent[axis]
            continue
        run *= tile.extent[axis]
        if run > 1 and (axis == 0 or not is_summed(job, axis - 1)):
            row_loops.fold(values, product(tile.extent, axis), run, inner)
            run = 1
    return inner


cdef void store_totals(
    const Job* job, Py_ssize_t target, const double* totals, char* spare
) noexcept nogil:
    cdef const Grid* grid = &job.walk.grid
    cdef int axis, out = job.walk.map.inputs
    cdef Py_ssize_t dense[MAX_DIMS]
    cdef Cursor tile
    seek(grid, &tile, target * job.terms)
    for axis in range(grid.ndim):
        if is_summed(job, axis):
            tile.extent[axis] = 1
    cast(job.dtype.part.from_double, totals, spare, product(tile.extent, grid.ndim) * job.lanes)
    dense_strides(dense, tile.extent, grid.ndim, job.dtype.size)
    copy_block(
        tile.data[out], grid.strides[out], spare, dense, tile.extent, grid.ndim, job.dtype.size
    )


cdef void sum_parts(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef double* values = <double*>(scratch + job.walk.map.inputs * job.walk.buffer_size)
    cdef double* totals = <double*>(scratch + SCRATCH - TOTALS_SIZE)
    cdef Py_ssize_t item, target, part, first, term, i, n = 0
    cdef Cursor tile
    cdef Held held
    memset(&held, 0, sizeof(held))
    for item in range(start, stop):
        target, part = item // job.parts, item % job.parts
        first = job.terms * part // job.parts
        if job.parts > 1:
            totals = <double*>(job.partial + item * TOTALS_SIZE)
            memset(totals, 0, TOTALS_SIZE)
        seek(&job.walk.grid, &tile, target * job.terms + first)
        for term in range(first, job.terms * (part + 1) // job.parts):
            run_tile(&job.walk, &tile, &held, scratch)
            n = fold_tile(job, &tile, values)
            if term == first:
                memcpy(totals, values, n * sizeof(double))
            else:
                for i in range(n):
                    totals[i] += values[i]
            advance(&job.walk.grid, &tile)
        if job.parts == 1:
            store_totals(job, target, totals, <char*>values)


cdef void merge_parts(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t target
    cdef double* totals
    for target in range(start, stop):
        totals = <double*>(job.partial + target * job.parts * TOTALS_SIZE)
        row_loops.fold(totals, 1, job.parts, TOTALS_SIZE // sizeof(double))
        store_totals(job, target, totals, scratch)


cdef int run_summed(const Map* map) except -1:
    """Fills the one output of a map whose loop gives float64 lanes. The output is contiguous."""
    cdef Job job
    cdef Grid* grid = &job.walk.grid
    cdef int axis, place = 0
    cdef bint summed
    if not elements(map.shape):
        return fill(&map.operands[map.inputs].view, NULL)
    job.dtype = map.operands[map.inputs].view.dtype
    job.lanes = 1 if job.dtype.part == job.dtype else 2
    cdef Py_ssize_t widest = lay_out(&job.walk, map)
    drop_ones(grid)
    cut(grid, TILE_ELEMENTS, 0)
    choose_access(&job.walk, widest)
    job.terms = 1
    for summed in range(2):
        for axis in range(grid.ndim):
            if is_summed(&job, axis) == summed:
                grid.order[place] = axis
                place += 1
                if summed:
                    job.terms *= divide_up(grid.shape[axis], grid.tile[axis])
    cdef Py_ssize_t targets = grid.tiles // job.terms
    job.parts = max(1, min(PARTS // targets, job.terms // 8))
    if job.parts == 1:
        return run(sum_parts, &job, targets, cost_of(map))
    job.partial = <char*>borrow(targets * job.parts, TOTALS_SIZE)
    try:
        run(sum_parts, &job, targets * job.parts, cost_of(map))
        return run(merge_parts, &job, targets, targets * job.parts * TOTALS_SIZE)
    finally:
        give_back(job.partial)
