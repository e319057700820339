from libc.stdint cimport uint64_t

cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(unsigned long long)

cdef int sort_words(uint64_t** words, uint64_t** spare, Py_ssize_t n, int low, int bits) except -1


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0
