"""Sorts out a lookup's ids: those that a rank holds, and the rows that it must ask for."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from opforge_runtime.collective.buffers cimport count_below, data
from opforge_runtime.core.memory cimport borrow, give_back

import numpy as np

cdef extern from *:
    int ones "__builtin_popcountll"(uint64_t)

cdef enum:
    # With up to so many of the table's rows for each id, a bit for each row beats a hash table.
    DENSE = 64

# 64 neighbouring rows: which of them are wanted, and how many earlier rows are.
cdef struct Marks:
    uint64_t bits
    int64_t before

# 2**64 over the golden ratio.
cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15


def locate(ids, starts, Py_ssize_t rank, padding):
    """The distinct rows to ask for, by owner, and each id's place in the own rows and then those.

    `starts` has each shard's first row, and the table's height. `ids` are contiguous int64s below
    that. The place of `padding` is -1.
    """
    cdef Py_ssize_t i, n = ids.size, size = len(starts) - 1, count = 0
    cdef const int64_t* given = <const int64_t*>data(ids)
    cdef const int64_t* first = <const int64_t*>data(starts)
    cdef int64_t row, start = first[rank], held = first[rank + 1] - start
    cdef int64_t hole = -1 if padding is None else padding
    places, wanted = np.empty(n, np.int64), np.empty(n, np.int64)
    cdef int64_t* place = <int64_t*>data(places)
    # Until the rows take their place, it has the positions of the ids that others hold.
    cdef int64_t* foreign = <int64_t*>data(wanted)
    for i in range(n):
        row = given[i]
        place[i] = -1 if row == hole else row - start
        foreign[count] = i
        count += (<uint64_t>(row - start) >= <uint64_t>held) & (row != hole)
    if first[size] // DENSE < count:
        return wanted[: number_in_order(foreign, count, given, place, held, first[size])], places
    if size > 2:
        order_by_owner(foreign, count, given, first, size)
    return wanted[: number(foreign, count, given, place, held)], places


cdef Py_ssize_t number_in_order(
    int64_t* rows, Py_ssize_t count, const int64_t* ids, int64_t* places, int64_t first,
    int64_t height,
) except -1:
    """Like `number`, but in ascending order, and so by owner."""
    cdef Py_ssize_t k, words = (height >> 6) + 1, distinct = 0
    cdef Marks* marks = <Marks*>borrow(words + count // 2 + 1, sizeof(Marks))
    cdef int64_t* ordered = <int64_t*>(marks + words)
    cdef Marks word
    cdef int64_t row, index
    memset(marks, 0, words * sizeof(Marks))
    for k in range(count):
        row = ids[rows[k]]
        marks[row >> 6].bits |= <uint64_t>1 << (row & 63)
    for k in range(words):
        marks[k].before = distinct
        distinct += ones(marks[k].bits)
    for k in range(count):
        row = ids[rows[k]]
        word = marks[row >> 6]
        index = word.before + ones(word.bits & (<uint64_t>1 << (row & 63)) - 1)
        ordered[index], places[rows[k]] = row, first + index
    memcpy(rows, ordered, distinct * sizeof(int64_t))
    give_back(marks)
    return distinct


cdef int order_by_owner(
    int64_t* positions, Py_ssize_t count, const int64_t* ids, const int64_t* starts, Py_ssize_t size
) except -1:
    cdef int64_t* next = <int64_t*>borrow(size + 1 + 2 * count, sizeof(int64_t))
    cdef int64_t* owners = next + size + 1
    cdef int64_t* unordered = owners + count
    cdef Py_ssize_t k
    memset(next, 0, (size + 1) * sizeof(int64_t))
    memcpy(unordered, positions, count * sizeof(int64_t))
    for k in range(count):
        owners[k] = count_below(starts + 1, size - 1, ids[positions[k]] + 1)
        next[owners[k] + 1] += 1
    for k in range(size):
        next[k + 1] += next[k]
    for k in range(count):
        positions[next[owners[k]]] = unordered[k]
        next[owners[k]] += 1
    give_back(next)
    return 0


cdef Py_ssize_t number(
    int64_t* rows, Py_ssize_t count, const int64_t* ids, int64_t* places, int64_t first
) except -1:
    """Replaces the positions in `rows` with the distinct ids there, and returns how many they are.

    Their `places` count from `first`, in the order in which they first occur.
    """
    cdef int bits = 1
    while <Py_ssize_t>1 << bits < 3 * count:
        bits += 1
    cdef uint64_t slot, mask = (<uint64_t>1 << bits) - 1
    # A hash table of indices into `rows`, where -1 marks a free slot.
    cdef int64_t* table = <int64_t*>borrow(mask + 1, sizeof(int64_t))
    memset(table, -1, (mask + 1) * sizeof(int64_t))
    cdef int64_t position, row, index, distinct = 0
    cdef Py_ssize_t k
    for k in range(count):
        position = rows[k]
        # A free slot leads here, so only a collision takes a branch.
        rows[distinct] = row = ids[position]
        slot = mixed(row) >> (64 - bits)
        while True:
            index = <int64_t>min(<uint64_t>table[slot], <uint64_t>distinct)
            if rows[index] == row:
                break
            slot = (slot + 1) & mask
        table[slot], places[position] = index, first + index
        distinct += index == distinct
    give_back(table)
    return distinct


cdef inline uint64_t mixed(uint64_t row) noexcept:
    """With one product, ids at some strides would crowd into a few slots."""
    row *= GOLDEN
    return (row ^ row >> 32) * GOLDEN
