from libc.stdint cimport int64_t, uint64_t

cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(unsigned long long)

# Positions, dealt into buckets of `1 << shift` rows. Holes are left out.
#
# Each part of the positions is dealt within its own stretch of `words`. So no two threads write to
# one cache line, and a bucket is one run from each part, with its positions in order.
cdef struct Partition:
    # As many of the row's low bits as fit, then the position.
    uint64_t* words
    int position_bits
    int shift
    Py_ssize_t buckets
    Py_ssize_t parts
    # For each part: where each bucket's run starts, and where the last one ends.
    Py_ssize_t* starts

cdef int partition(
    Partition* dealt, const int64_t* rows, Py_ssize_t n, Py_ssize_t height, int shift
) except -1
cdef void free_partition(Partition* dealt) noexcept


cdef inline const Py_ssize_t* starts_of(const Partition* dealt, Py_ssize_t part) noexcept nogil:
    return dealt.starts + part * (dealt.buckets + 1)


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0
