"""Brings each core of some arrays to a loop, contiguous and in the dtype that it computes in."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from opforge_runtime.abi cimport MAX_OPERANDS
from opforge_runtime.core.atomics cimport load, store
from opforge_runtime.core.dtypes cimport cast
from opforge_runtime.core.pool cimport SCRATCH, run
from opforge_runtime.core.sizes cimport product_overflows
from opforge_runtime.core.view cimport MAX_DIMS, dense_strides, elements, product
from opforge_runtime.cpu.copy cimport copy_block, swap_bytes
from opforge_runtime.cpu.grid cimport Grid, add_operand, arrange, start_grid

cdef enum:
    REFUSED = 1
    NO_MEMORY = 2
    # What a call of the loop costs beside its data, in bytes moved.
    CALL_COST = 64

cdef struct Job:
    const Cores* cores
    Grid grid
    Py_ssize_t counts[MAX_OPERANDS]
    # Whether an operand's core must be gathered, and where its buffer starts, or -1.
    bint scattered[MAX_OPERANDS]
    Py_ssize_t buffers[MAX_OPERANDS]
    # The bytes of all buffers. They follow one in which a core waits to be widened.
    Py_ssize_t room
    int64_t failure


cdef void stage(const Job* job, int k, const char* source, char* room) noexcept nogil:
    cdef const Operand* operand = &job.cores.operands[k]
    cdef const View* view = &operand.view
    cdef int rank = job.cores.ranks[k], first = view.ndim - rank
    cdef char* buffer = room + job.buffers[k]
    cdef char* raw = buffer if operand.dtype == view.dtype else room
    cdef Py_ssize_t dense[MAX_DIMS]
    if job.scattered[k]:
        dense_strides(dense, view.shape + first, rank, view.dtype.size)
        copy_block(
            raw, dense, source, view.strides + first, view.shape + first, rank, view.dtype.size
        )
        if view.swapped:
            swap_bytes(raw, job.counts[k], view.dtype)
        source = raw
    if operand.dtype != view.dtype:
        cast(view.dtype.casts[operand.dtype.code], source, buffer, job.counts[k])


cdef bint run_core(const Job* job, char** places, const char** held, char* room) noexcept nogil:
    cdef const Cores* cores = job.cores
    cdef const Operand* operand
    cdef char* data[MAX_OPERANDS]
    cdef int k
    for k in range(job.grid.operands):
        data[k] = places[k] if job.buffers[k] < 0 else room + job.buffers[k]
        if k >= cores.inputs:
            memset(data[k], 0, job.counts[k] * cores.operands[k].dtype.size)
        elif job.buffers[k] >= 0 and held[k] != places[k]:
            stage(job, k, places[k], room)
            held[k] = places[k]
    if not cores.loop(data, cores.attributes, 1, -1):
        return False
    for k in range(cores.inputs, job.grid.operands):
        operand = &cores.operands[k]
        if job.buffers[k] >= 0:
            cast(operand.dtype.casts[operand.view.dtype.code], data[k], places[k], job.counts[k])
    return True


cdef void run_items(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Grid* grid = &job.grid
    cdef char* room = scratch if job.room <= SCRATCH else <char*>malloc(job.room)
    cdef char* places[MAX_OPERANDS]
    cdef const char* held[MAX_OPERANDS]
    cdef Py_ssize_t rest, run_length
    cdef int k, axis, last = grid.ndim - 1
    if not room:
        store(&job.failure, NO_MEMORY)
    memset(held, 0, sizeof(held))
    while start < stop and not load(&job.failure):
        run_length = min(stop - start, grid.shape[last] - start % grid.shape[last])
        for k in range(grid.operands):
            places[k], rest = grid.data[k], start
            for axis in range(last, -1, -1):
                places[k] += rest % grid.shape[axis] * grid.strides[k][axis]
                rest //= grid.shape[axis]
        start += run_length
        for _ in range(run_length):
            if not run_core(job, places, held, room):
                store(&job.failure, REFUSED)
                break
            for k in range(grid.operands):
                places[k] += grid.strides[k][last]
    if room != scratch:
        free(room)


cdef bint is_dense(const View* view, int rank) noexcept:
    cdef Py_ssize_t step = view.dtype.size
    cdef int axis
    for axis in range(view.ndim - 1, view.ndim - rank - 1, -1):
        if view.shape[axis] > 1 and view.strides[axis] != step:
            return False
        step *= view.shape[axis]
    return True


cdef bint run_cores(const Cores* cores) except -1:
    """Fills the outputs. Returns False if the loop refused a core."""
    cdef Job job
    cdef View outer
    cdef const Operand* operand
    cdef Py_ssize_t nbytes, largest = 0
    cdef double cost = CALL_COST
    cdef int k, operands = cores.inputs + cores.outputs
    job.cores, job.failure, job.room = cores, 0, 0
    start_grid(&job.grid, cores.shape)
    for k in range(operands):
        operand = &cores.operands[k]
        outer = operand.view
        outer.ndim -= cores.ranks[k]
        add_operand(&job.grid, &outer, cores.shape.ndim - outer.ndim)
        job.counts[k] = product(outer.shape + outer.ndim, cores.ranks[k])
        job.scattered[k] = outer.swapped or not is_dense(&operand.view, cores.ranks[k])
        # A broadcast core may stand for more bytes than there are addresses.
        if product_overflows(job.counts[k], 2 * MAX_OPERANDS * operand.dtype.size, &nbytes):
            raise MemoryError
        nbytes = job.counts[k] * operand.dtype.size + 63 & ~63
        cost += nbytes
        job.buffers[k] = -1
        if nbytes and (job.scattered[k] or operand.dtype != outer.dtype):
            job.buffers[k], job.room = job.room, job.room + nbytes
            largest = max(largest, nbytes if job.scattered[k] else 0)
    for k in range(operands):
        job.buffers[k] += largest if job.buffers[k] >= 0 else 0
    job.room += largest
    cdef Py_ssize_t items = elements(cores.shape)
    if items:
        arrange(&job.grid)
        run(run_items, &job, items, cost * items)
    if job.failure == NO_MEMORY:
        raise MemoryError
    return not job.failure
