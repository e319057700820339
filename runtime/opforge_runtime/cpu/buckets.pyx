"""Adds narrow rows into a table one cache-sized bucket at a time, which saves sorting them.

It counts each row's terms, and so has the blocks, and the bits, of segments.pyx.
"""

from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memset

from opforge_runtime.abi cimport Additions, SumLoops
from opforge_runtime.core.pool cimport run, threads_for
from opforge_runtime.cpu.axes cimport count, innermost
from opforge_runtime.cpu.bags cimport relabel
from opforge_runtime.cpu.copy cimport copy_bytes
from opforge_runtime.cpu.index cimport ROWS_PADDING
from opforge_runtime.cpu.kernels cimport STREAM
from opforge_runtime.cpu.partition cimport Partition, bit_length, free_partition, partition, starts_of
from opforge_runtime.cpu.slices cimport Slices, split

cdef enum:
    # Wider rows, and tables with more rows than this for each position, are quicker sorted.
    WIDEST_ROW = 512
    SPARSEST = 16
    MOST_BUCKETS = 8192
    TILE = 128 << 10
    MOST_ROW_BITS = 15
    ENTRIES = 1024
    ROUNDED = 16 << 10
    # Marks the count of a row that has totals.
    LONG = 0x8000

cdef struct Scratch:
    char sums[TILE]
    char totals[2 * TILE]
    char rounded[ROUNDED]
    uint16_t counts[1 << MOST_ROW_BITS]
    int64_t rows[ENTRIES + ROWS_PADDING]
    int64_t targets[ENTRIES]
    double weights[ENTRIES]

cdef struct Job:
    Partition dealt
    const SumLoops* loops
    const Bags* bags
    const char* source
    Py_ssize_t stride
    Py_ssize_t lanes
    char* out
    Py_ssize_t height
    bint stream


cdef bint add_entries(const Job* job, Scratch* scratch, char* sums, Py_ssize_t n) noexcept nogil:
    """Adds the words in `scratch.rows`. Returns whether a row has grown long."""
    cdef Py_ssize_t entry, target, lanes = job.lanes, size = lanes * job.loops.compute_size
    cdef int bits = job.dealt.position_bits
    cdef uint64_t row_mask = (1ULL << job.dealt.shift) - 1
    cdef bint any_long = False
    cdef char* totals
    for entry in range(n):
        scratch.targets[entry] = <uint64_t>scratch.rows[entry] >> bits & row_mask
        scratch.rows[entry] &= (1ULL << bits) - 1
    if job.bags:
        relabel(job.bags, scratch.rows, scratch.weights, n)
    memset(scratch.rows + n, 0, ROWS_PADDING * sizeof(int64_t))
    cdef Additions additions = Additions(
        job.source, job.stride, lanes, &scratch.rows[0], NULL,
        min(ROWS_PADDING, 1 + 4096 // size), &scratch.targets[0], sums, &scratch.counts[0],
    )
    if job.bags and job.bags.weight_of:
        additions.weights = scratch.weights
    entry = job.loops.add(&additions, 0, n)
    while entry < n:
        target = scratch.targets[entry]
        totals = scratch.totals + target * lanes * job.loops.total_size
        if not scratch.counts[target] & LONG:
            memset(totals, 0, lanes * job.loops.total_size)
        job.loops.accumulate(totals, sums + target * size, lanes)
        memset(sums + target * size, 0, size)
        scratch.counts[target], any_long = LONG, True
        entry = job.loops.add(&additions, entry, n)
    return any_long


cdef bint add_bucket(const Job* job, Scratch* scratch, char* sums, Py_ssize_t bucket) noexcept nogil:
    cdef Py_ssize_t part, first, last, i, step, n = 0
    cdef bint any_long = False
    for part in range(job.dealt.parts):
        first, last = starts_of(&job.dealt, part)[bucket], starts_of(&job.dealt, part)[bucket + 1]
        while first < last:
            step = min(last - first, ENTRIES - n)
            for i in range(step):
                scratch.rows[n + i] = job.dealt.words[first + i]
            first, n = first + step, n + step
            if n == ENTRIES:
                any_long |= add_entries(job, scratch, sums, n)
                n = 0
    return add_entries(job, scratch, sums, n) or any_long


cdef void sum_buckets(void* context, Py_ssize_t start, Py_ssize_t stop, char* memory) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const SumLoops* loops = job.loops
    cdef Scratch* scratch = <Scratch*>memory
    cdef bint any_long, rounds = loops.compute_size != loops.lane_size
    cdef Py_ssize_t bucket, rows, row, done, step, lanes = job.lanes
    cdef char* out
    cdef char* sums
    cdef char* totals
    for bucket in range(start, stop):
        rows = min(1 << job.dealt.shift, job.height - (bucket << job.dealt.shift))
        out = job.out + (bucket << job.dealt.shift) * lanes * loops.lane_size
        sums = &scratch.sums[0] if rounds or job.stream else out
        memset(sums, 0, rows * lanes * loops.compute_size)
        memset(scratch.counts, 0, rows * sizeof(uint16_t))
        any_long = add_bucket(job, scratch, sums, bucket)
        for row in range(rows if any_long else 0):
            if scratch.counts[row] & LONG:
                totals = scratch.totals + row * lanes * loops.total_size
                loops.accumulate(totals, sums + row * lanes * loops.compute_size, lanes)
        done = 0
        while sums != out and done < rows * lanes:
            step = min(rows * lanes - done, ROUNDED // loops.lane_size)
            if not rounds:
                copy_bytes(out + done * loops.lane_size, sums + done * loops.lane_size, step * loops.lane_size, True)
            elif job.stream:
                loops.narrow(scratch.rounded, sums + done * loops.compute_size, step)
                copy_bytes(out + done * loops.lane_size, scratch.rounded, step * loops.lane_size, True)
            else:
                loops.narrow(out + done * loops.lane_size, sums + done * loops.compute_size, step)
            done += step
        for row in range(rows if any_long else 0):
            if scratch.counts[row] & LONG:
                loops.finish(out + row * lanes * loops.lane_size, scratch.totals + row * lanes * loops.total_size, lanes)


cdef bint sum_in_buckets(
    const View* out, const View* source, int axis, const int64_t* rows, Py_ssize_t n, const Bags* bags
) except -1:
    """Fills `out`, which is not empty, if its shape and the layouts suit. Returns whether they did."""
    cdef Slices slices
    cdef Job job
    cdef Py_ssize_t size = out.dtype.size
    split(&slices, out, source, axis, False)
    job.loops, job.height = out.dtype.sums, out.shape[axis]
    job.lanes = slices.columns.size * size // job.loops.lane_size
    cdef Py_ssize_t row_size = job.lanes * job.loops.compute_size
    if row_size > WIDEST_ROW or job.height > SPARSEST * <double>n or count(&slices.batch) > 1:
        return False
    if not out.contiguous or source.swapped or slices.columns.source != size or slices.positions.ndim > 1:
        return False
    cdef double nbytes = (<double>n + job.height) * slices.columns.size * size
    cdef double cost = nbytes + 64.0 * n
    cdef int threads = threads_for(cost)
    cdef Py_ssize_t tile_rows = min(TILE // row_size, 1 << MOST_ROW_BITS)
    tile_rows = min(tile_rows, 2 * job.height if threads == 1 else max(1, job.height // (4 * threads)))
    cdef int shift = bit_length(tile_rows) - 1
    if job.height >> shift > MOST_BUCKETS:
        return False
    job.bags, job.source, job.out = bags, source.data, out.data
    job.stride, job.stream = innermost(&slices.positions).source, nbytes >= STREAM
    memset(&job.dealt, 0, sizeof(Partition))
    try:
        partition(&job.dealt, rows, n, job.height, shift)
        run(sum_buckets, &job, job.dealt.buckets, cost)
    finally:
        free_partition(&job.dealt)
    return True
