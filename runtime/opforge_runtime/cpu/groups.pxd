from libc.stdint cimport int64_t
from libc.string cimport memset

from opforge_runtime.core.memory cimport give_back

# Entries in segments, as `Segments` in abi.pxd has them. It owns its borrowed lists.
cdef struct Groups:
    int64_t* rows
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
