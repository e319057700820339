"""A stable radix sort of 64-bit words. Its time depends little on how the keys are spread."""

from libc.string cimport memset

from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport run, threads_for

cdef enum:
    # More buckets than 2^11 no longer keep a cache line each in the nearer caches.
    MOST_DIGIT_BITS = 11
    FEW = 24

# One pass. Each part of the words is counted and moved by one thread.
cdef struct Pass:
    const uint64_t* words
    uint64_t* out
    Py_ssize_t n
    Py_ssize_t parts
    int shift
    Py_ssize_t buckets
    # For each part and digit: how many there are, and then where the next one goes.
    Py_ssize_t* places


cdef void count_digits(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Pass job = (<Pass*>context)[0]
    cdef Py_ssize_t part, i
    cdef Py_ssize_t* counts
    for part in range(start, stop):
        counts = job.places + part * job.buckets
        memset(counts, 0, job.buckets * sizeof(Py_ssize_t))
        for i in range(job.n * part // job.parts, job.n * (part + 1) // job.parts):
            counts[job.words[i] >> job.shift & (job.buckets - 1)] += 1


cdef void move_words(void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil:
    cdef Pass job = (<Pass*>context)[0]
    cdef Py_ssize_t part, i, place
    cdef Py_ssize_t* next_place
    cdef uint64_t word
    for part in range(start, stop):
        for i in range(job.n * part // job.parts, job.n * (part + 1) // job.parts):
            word = job.words[i]
            next_place = job.places + part * job.buckets + (word >> job.shift & (job.buckets - 1))
            place = next_place[0]
            next_place[0] = place + 1
            job.out[place] = word


cdef void insertion_sort(uint64_t* words, Py_ssize_t n, int low) noexcept:
    cdef Py_ssize_t i, place
    cdef uint64_t word
    for i in range(1, n):
        word, place = words[i], i
        while place and words[place - 1] >> low > word >> low:
            words[place] = words[place - 1]
            place -= 1
        words[place] = word


cdef int sort_words(uint64_t** words, uint64_t** spare, Py_ssize_t n, int low, int bits) except -1:
    """Sorts by the `bits` bits from bit `low`, above which words are zero. The lists may trade places."""
    if n <= FEW or not bits:
        insertion_sort(words[0], n, low)
        return 0
    cdef int widest = min(MOST_DIGIT_BITS, bit_length(n) + 1)
    cdef int turn, passes = (bits + widest - 1) // widest
    cdef int digit_bits = (bits + passes - 1) // passes
    cdef double cost = 16.0 * n
    cdef Py_ssize_t digit, part, total, count
    cdef Pass job = Pass(NULL, NULL, n, threads_for(cost), low, 1 << digit_bits, NULL)
    job.places = <Py_ssize_t*>borrow(job.parts * job.buckets, sizeof(Py_ssize_t))
    try:
        for turn in range(passes):
            job.words, job.out, job.shift = words[0], spare[0], low + turn * digit_bits
            run(count_digits, &job, job.parts, cost)
            total = 0
            for digit in range(job.buckets):
                for part in range(job.parts):
                    count = job.places[part * job.buckets + digit]
                    job.places[part * job.buckets + digit] = total
                    total += count
            run(move_words, &job, job.parts, 2 * cost)
            words[0], spare[0] = spare[0], words[0]
    finally:
        give_back(job.places)
    return 0
