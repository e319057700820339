from opforge_runtime.cpu.bags cimport Bags
from opforge_runtime.cpu.groups cimport Groups

cdef int group_by_row(Groups* groups, Py_ssize_t n, Py_ssize_t height, const Bags* bags) except -1
