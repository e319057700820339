"""A call's memory traffic and nothing else: one byte read from each line, and the result written.

It writes no zeros, since some processors take those twice as fast as any other bytes.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from opforge_runtime.core.pool cimport run
from opforge_runtime.cpu.kernels cimport RowLoops, load_loops

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")
cdef char[80] PATTERN
memset(PATTERN, 0xA5, 80)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    # The bytes of all arrays together between two turns of each.
    STEP = 8192
    LINES_AHEAD = 64

cdef struct Job:
    const char* read[4]
    Py_ssize_t sizes[4]
    int count
    const char* table
    const int64_t* rows
    Py_ssize_t row_count
    Py_ssize_t row_size
    char* out
    Py_ssize_t out_size
    bint stream
    Py_ssize_t steps


cdef inline char touch(const char* start, Py_ssize_t size) noexcept nogil:
    cdef char seen = 0
    cdef Py_ssize_t line
    for line in range((size + 63) >> 6):
        seen |= start[64 * line]
    return seen


cdef void move(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t step, i, line, first, last
    cdef Py_ssize_t ahead = 1 + 64 * LINES_AHEAD // max(64, job.row_size)
    cdef const char* row
    cdef char seen = 0
    for step in range(start, stop):
        for i in range(job.count):
            first, last = job.sizes[i] * step // job.steps, job.sizes[i] * (step + 1) // job.steps
            seen |= touch(job.read[i] + first, last - first)
        for i in range(job.row_count * step // job.steps, job.row_count * (step + 1) // job.steps):
            row = job.table + job.rows[min(i + ahead, job.row_count - 1)] * job.row_size
            for line in range((min(job.row_size, 1024) + 63) >> 6):
                prefetch(row + 64 * line)
            prefetch(row + job.row_size - 1)
            row = job.table + job.rows[i] * job.row_size
            seen |= touch(row, job.row_size) | row[job.row_size - 1]
        first = job.out_size // 64 * step // job.steps
        last = job.out_size // 64 * (step + 1) // job.steps
        row_loops.fill(job.out + 64 * first, 64 * (last - first), PATTERN, job.stream)
    scratch[0] = seen


cdef class Traffic:
    """Reads `arrays` in order and the `rows` of `table`, and writes `out`, on all cores."""

    cdef Job job
    cdef object keep
    cdef double cost

    def __init__(self, arrays, table, rows, out, bint stream):
        self.keep = arrays, table, rows, out
        self.job.count = len(arrays)
        for i, array in enumerate(arrays):
            self.job.read[i], self.job.sizes[i] = <char*><size_t>array.ctypes.data, array.nbytes
        self.job.table, self.job.row_size = <char*><size_t>table.ctypes.data, table.strides[0]
        self.job.rows, self.job.row_count = <int64_t*><size_t>rows.ctypes.data, rows.size
        self.job.out, self.job.out_size = <char*><size_t>out.ctypes.data, out.nbytes
        self.cost = sum([x.nbytes for x in (*arrays, out)]) + rows.size * self.job.row_size
        self.job.stream, self.job.steps = stream, 1 + <Py_ssize_t>self.cost // STEP

    def __call__(self):
        run(move, &self.job, self.job.steps, self.cost)
