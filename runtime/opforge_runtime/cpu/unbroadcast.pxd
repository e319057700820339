from opforge_runtime.cpu.map cimport Map

cdef int run_summed(const Map* map) except -1
