"""Sorts positions by their row: into buckets, then each by radix within one core's cache."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.pool cimport SCRATCH, run
from opforge_runtime.cpu.bags cimport find_bags, relabel
from opforge_runtime.cpu.index cimport ROWS_PADDING
from opforge_runtime.cpu.partition cimport (
    Partition, bit_length, free_partition, partition, starts_of,
)

cdef enum:
    # A bucket has about 2^12 positions.
    BUCKET_BITS = 12
    MOST_BUCKET_BITS = 10
    MOST_DIGIT_BITS = 11
    FEW = 24

# Where a bucket's entries and segments start.
cdef struct Share:
    Py_ssize_t entry
    Py_ssize_t segment

cdef struct Job:
    Partition dealt
    Groups groups
    const Bags* bags
    const int64_t* keys
    Py_ssize_t n
    Share* shares
    int64_t* bag_of


cdef void insertion_sort(uint64_t* words, Py_ssize_t n, int low) noexcept nogil:
    cdef Py_ssize_t i, place
    cdef uint64_t word
    for i in range(1, n):
        word, place = words[i], i
        while place and words[place - 1] >> low > word >> low:
            words[place] = words[place - 1]
            place -= 1
        words[place] = word


cdef void sort_words(
    uint64_t* words, uint64_t* spare, Py_ssize_t n, int low, Py_ssize_t* places
) noexcept nogil:
    """A stable sort by the bits from `low` up."""
    cdef Py_ssize_t i, place
    cdef uint64_t word, digit, differences = 0
    cdef uint64_t* home = words
    if n <= FEW:
        insertion_sort(words, n, low)
        return
    for i in range(n):
        differences |= words[i] ^ words[0]
    cdef int bits = bit_length(differences >> low), widest = min(MOST_DIGIT_BITS, bit_length(n) + 1)
    if not bits:
        return
    cdef int passes = (bits + widest - 1) // widest
    cdef int digit_bits = (bits + passes - 1) // passes
    cdef uint64_t mask = (1ULL << digit_bits) - 1
    for _ in range(passes):
        memset(places, 0, (mask + 1) * sizeof(Py_ssize_t))
        for i in range(n):
            places[words[i] >> low & mask] += 1
        place = 0
        for digit in range(mask + 1):
            places[digit], place = place, place + places[digit]
        for i in range(n):
            word = words[i]
            place = places[word >> low & mask]
            places[word >> low & mask] = place + 1
            spare[place] = word
        words, spare, low = spare, words, low + digit_bits
    if words != home:
        memcpy(home, words, n * sizeof(uint64_t))


cdef inline int64_t key_of(const Job* job, Py_ssize_t bucket, uint64_t word) noexcept nogil:
    if job.dealt.shift + job.dealt.position_bits > 64:
        return job.keys[word & ((1ULL << job.dealt.position_bits) - 1)]
    return bucket << job.dealt.shift | word >> job.dealt.position_bits


cdef void sort_buckets(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    """Leaves each bucket's words sorted in `groups.rows`, and counts its segments."""
    cdef Job job = (<Job*>context)[0]
    cdef const Py_ssize_t* starts
    cdef Py_ssize_t bucket, part, first, n, i, segments
    cdef int done, bits = job.dealt.position_bits
    cdef uint64_t* words
    cdef uint64_t* spare
    cdef uint64_t position
    for bucket in range(start, stop):
        first = n = 0
        for part in range(job.dealt.parts):
            starts = starts_of(&job.dealt, part)
            first += starts[bucket] - starts[0]
        words = <uint64_t*>job.groups.rows + first
        for part in range(job.dealt.parts):
            starts = starts_of(&job.dealt, part) + bucket
            memcpy(
                words + n, job.dealt.words + starts[0], (starts[1] - starts[0]) * sizeof(uint64_t)
            )
            n += starts[1] - starts[0]
        spare = <uint64_t*>scratch + (1 << MOST_DIGIT_BITS)
        if <char*>(spare + n) > scratch + SCRATCH:
            spare = <uint64_t*>job.groups.ends + first
        # Rows too large to share a word with a position take more than one round.
        done = 0
        while done < job.dealt.shift:
            for i in range(n if done else 0):
                position = words[i] & ((1ULL << bits) - 1)
                words[i] = <uint64_t>job.keys[position] >> done << bits | position
            sort_words(words, spare, n, bits, <Py_ssize_t*>scratch)
            done += 64 - bits
        segments = n > 0
        for i in range(1, n):
            segments += key_of(&job, bucket, words[i]) != key_of(&job, bucket, words[i - 1])
        job.shares[bucket + 1] = Share(first + n, segments)


cdef void find_segments(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    """Splits the sorted words into positions, and the ends and targets of their runs."""
    cdef Job job = (<Job*>context)[0]
    cdef Groups* groups = &job.groups
    cdef Py_ssize_t bucket, entry, segment, first, last
    cdef int64_t key, previous = -1
    for bucket in range(start, stop):
        first, last = job.shares[bucket].entry, job.shares[bucket + 1].entry
        segment = job.shares[bucket].segment - 1
        for entry in range(first, last):
            key = key_of(&job, bucket, groups.rows[entry])
            segment += key != previous
            previous = key
            groups.rows[entry] &= (1ULL << job.dealt.position_bits) - 1
            groups.ends[segment], groups.targets[segment] = entry + 1, key
        if job.bags:
            relabel(job.bags, job.bag_of, groups.rows + first, groups.weights + first, last - first)


cdef void label_positions(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    find_bags(job.bags, job.bag_of, 0, job.n)


cdef int group_by_row(Groups* groups, Py_ssize_t n, Py_ssize_t height, const Bags* bags) except -1:
    """Makes each row that occurs a segment of its positions, or of their `bags`, in their order.

    `groups.rows` comes with the rows of `n` positions.
    """
    cdef Job job
    cdef Py_ssize_t bucket
    cdef int bucket_bits = min(max(bit_length(n) - BUCKET_BITS, 0), MOST_BUCKET_BITS)
    memset(&job, 0, sizeof(job))
    job.bags, job.keys, job.n, groups.rows = bags, groups.rows, n, NULL
    try:
        partition(
            &job.dealt, job.keys, n, height, max(bit_length(max(height - 1, 0)) - bucket_bits, 0)
        )
        job.shares = <Share*>borrow(job.dealt.buckets + 1, sizeof(Share))
        groups.rows = <int64_t*>borrow(n + ROWS_PADDING, sizeof(int64_t))
        groups.ends = <int64_t*>borrow(n, sizeof(int64_t))
        groups.targets = <int64_t*>borrow(min(n, height), sizeof(int64_t))
        if bags and bags.factors:
            groups.weights = <double*>borrow(n, sizeof(double))
        if bags and bags.ends:
            job.bag_of = <int64_t*>borrow(n + ROWS_PADDING, sizeof(int64_t))
            run(label_positions, &job, 1 if n else 0, 8.0 * n)
        job.groups, job.shares[0] = groups[0], Share(0, 0)
        run(sort_buckets, &job, job.dealt.buckets, 64.0 * n)
        for bucket in range(job.dealt.buckets):
            job.shares[bucket + 1].segment += job.shares[bucket].segment
        groups.entries = job.shares[job.dealt.buckets].entry
        groups.count = job.shares[job.dealt.buckets].segment
        run(find_segments, &job, job.dealt.buckets, 64.0 * n)
        memset(groups.rows + groups.entries, 0, ROWS_PADDING * sizeof(int64_t))
    finally:
        free_partition(&job.dealt)
        give_back(job.shares)
        give_back(job.bag_of)
        give_back(<void*>job.keys)
    return 0
