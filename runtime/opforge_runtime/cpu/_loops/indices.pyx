"""Loops over indices. `IndexLoops` in kernels.pxd says what each one does."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdint cimport INT64_MAX
from libc.string cimport memcpy

from opforge_runtime.cpu._loops.vectors cimport keep_odd
from opforge_runtime.cpu.kernels cimport FOUND_HOLE, FOUND_INVALID, Bounds, IndexLoops, Range

ctypedef fused Index:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline int resolve_typed(
    Index kind, int64_t* rows, const char* index, Py_ssize_t n, Bounds bounds
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Index value
    cdef int64_t wide, outside = 0, holes = 0, invalid = 0, bad, hole
    cdef uint64_t row
    # Most calls have nothing to translate, which the sign of one subtraction shows.
    if bounds.start == 0 and bounds.padding < 0 and bounds.rows:
        for i in range(n):
            memcpy(&value, index + i * sizeof(Index), sizeof(Index))
            rows[i] = value
            outside |= <int64_t>value | (<int64_t>bounds.rows - 1 - <int64_t>value)
        if outside >= 0:
            return 0
    for i in range(n):
        memcpy(&value, index + i * sizeof(Index), sizeof(Index))
        wide, bad = value, 0
        if Index is int8_t or Index is int16_t or Index is int32_t or Index is int64_t:
            wide += bounds.wrap & (wide >> 63)
            bad = wide < 0
        bad |= (<uint64_t>wide >= bounds.height) & bounds.bounded
        row = <uint64_t>wide - bounds.start
        hole = bad | (row >= bounds.rows) | (<int64_t>row == bounds.padding)
        rows[i] = <int64_t>row | -hole
        holes |= hole
        invalid |= bad
    return holes * FOUND_HOLE | invalid * FOUND_INVALID


cdef int resolve(
    int64_t* rows, const char* index, Py_ssize_t n, Py_ssize_t size, bint has_sign,
    const Bounds* bounds,
) noexcept nogil:
    if size == 8:
        if has_sign:
            return resolve_typed[int64_t](0, rows, index, n, bounds[0])
        return resolve_typed[uint64_t](0, rows, index, n, bounds[0])
    if size == 4:
        if has_sign:
            return resolve_typed[int32_t](0, rows, index, n, bounds[0])
        return resolve_typed[uint32_t](0, rows, index, n, bounds[0])
    if size == 2:
        if has_sign:
            return resolve_typed[int16_t](0, rows, index, n, bounds[0])
        return resolve_typed[uint16_t](0, rows, index, n, bounds[0])
    if has_sign:
        return resolve_typed[int8_t](0, rows, index, n, bounds[0])
    return resolve_typed[uint8_t](0, rows, index, n, bounds[0])


cdef Py_ssize_t select(
    int64_t* positions, int64_t* rows, Py_ssize_t first, Py_ssize_t n, uint64_t stripes, int shift
) noexcept nogil:
    """Only the middle loop cannot be vectorised, so it moves just one word: row, place, whether."""
    cdef Py_ssize_t i, kept = 0
    cdef uint64_t row
    for i in range(n):
        row = rows[i]
        rows[i] = row << 12 | i << 1 | (stripes >> (row >> shift & 63)) & (~row >> 63)
    for i in range(0, n - 7, 8):
        kept += keep_odd(positions + kept, rows + i)
    for i in range(n & ~7, n):
        row = positions[kept] = rows[i]
        kept += row & 1
    for i in range(kept):
        row = positions[i]
        rows[i], positions[i] = row >> 12, first + (row >> 1 & 2047)
    return kept


cdef void count_up(int64_t* out, Py_ssize_t n, int64_t first, int64_t step) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = first
        first += step


cdef void divide(int64_t* numbers, Py_ssize_t n, int64_t divisor) noexcept nogil:
    """The added half keeps a quotient further from a whole number than rounding can move it."""
    cdef double inverse = 1.0 / divisor
    cdef Py_ssize_t i
    for i in range(n):
        numbers[i] = <int64_t>((numbers[i] + 0.5) * inverse)


cdef Range steps(const int64_t* numbers, Py_ssize_t n) noexcept nogil:
    cdef int64_t step, least = INT64_MAX, most = 0
    cdef Py_ssize_t i
    for i in range(n):
        step = numbers[i + 1] - numbers[i]
        least, most = min(least, step), max(most, step)
    return Range(least, most)


cdef void label(
    int64_t* bag_of, const int64_t* ends, Py_ssize_t bag, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, lane, end, done = 0
    while done < n:
        end = min(n, ends[bag] - first)
        # Whole steps, which the next bag overwrites, save most mispredicted branches.
        for i in range(done, end, 16):
            for lane in range(16):
                bag_of[i + lane] = bag
        done, bag = end, bag + 1


cdef IndexLoops loops
loops.resolve, loops.select = resolve, select
loops.count_up, loops.divide, loops.steps, loops.label = count_up, divide, steps, label
LOOPS = <size_t>&loops
