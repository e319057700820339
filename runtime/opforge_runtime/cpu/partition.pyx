"""Deals positions into buckets of neighbouring rows, which threads can then own."""

from libc.string cimport memcpy, memset

from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.view cimport divide_up

cdef enum:
    # A part stays in the second-level cache, unless its runs would be shorter than this.
    PART = 8192
    RUN = 64

cdef struct Job:
    Partition dealt
    const int64_t* rows
    Py_ssize_t n
    Py_ssize_t part_size


cdef void deal(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t* places = <Py_ssize_t*>scratch
    cdef uint64_t bucket, holes = job.dealt.buckets
    cdef Py_ssize_t part, first, last, position, place
    cdef uint64_t row
    for part in range(start, stop):
        first = part * job.part_size
        last = min(job.n, first + job.part_size)
        memset(places, 0, (holes + 1) * sizeof(Py_ssize_t))
        for position in range(first, last):
            places[min(<uint64_t>job.rows[position] >> job.dealt.shift, holes)] += 1
        place = first
        for bucket in range(holes + 1):
            places[bucket], place = place, place + places[bucket]
        memcpy(<void*>starts_of(&job.dealt, part), places, (holes + 1) * sizeof(Py_ssize_t))
        for position in range(first, last):
            row = job.rows[position]
            bucket = min(row >> job.dealt.shift, holes)
            place = places[bucket]
            places[bucket] = place + 1
            job.dealt.words[place] = row << job.dealt.position_bits | position


cdef int partition(
    Partition* dealt, const int64_t* rows, Py_ssize_t n, Py_ssize_t height, int shift
) except -1:
    """Deals `n` positions, whose `rows` lie below `height`. The scratch must fit the counts."""
    cdef Job job
    dealt.position_bits, dealt.shift = bit_length(n), shift
    dealt.buckets = (max(height - 1, 0) >> shift) + 1
    dealt.parts = divide_up(n, max(PART, RUN * dealt.buckets))
    dealt.words = <uint64_t*>borrow(n, sizeof(uint64_t))
    dealt.starts = <Py_ssize_t*>borrow(dealt.parts, (dealt.buckets + 1) * sizeof(Py_ssize_t))
    job.dealt, job.rows, job.n, job.part_size = dealt[0], rows, n, divide_up(n, max(dealt.parts, 1))
    return run(deal, &job, dealt.parts, 64.0 * n)


cdef void free_partition(Partition* dealt) noexcept:
    give_back(dealt.words)
    give_back(dealt.starts)
