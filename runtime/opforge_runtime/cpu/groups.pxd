from libc.stdint cimport int64_t
from libc.string cimport memset

from opforge_runtime.core.memory cimport give_back
from opforge_runtime.cpu.index cimport Index

# Entries in segments, as `Segments` in abi.pxd has them. It owns its borrowed lists.
cdef struct Groups:
    int64_t* rows
    # Without `rows`, the index that gives them. It has no holes, and `found` is left to be looked at.
    Index* index
    double* weights
    # The caller's own, not borrowed.
    const char* stored_weights
    Py_ssize_t entries
    int64_t* ends
    int64_t* targets
    Py_ssize_t count


cdef inline void start_groups(Groups* groups) noexcept:
    memset(groups, 0, sizeof(Groups))


cdef inline void free_groups(Groups* groups) noexcept:
    give_back(groups.rows)
    give_back(groups.weights)
    give_back(groups.ends)
    give_back(groups.targets)
