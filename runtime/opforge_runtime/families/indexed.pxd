from opforge_runtime.core.driver cimport Driver
from opforge_runtime.core.sizes cimport Call
from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.bags cimport Bags
from opforge_runtime.cpu.index cimport Index

cdef class Indexed(Driver):
    cdef int table_role, index, axis_role, padding, start, height, mode, offsets, weights
    cdef bint wraps
    cdef tuple choices

    cdef int read_bounds(self, Call* call, Index* index, Py_ssize_t rows) except -1
    cdef int check_index(self, Call* call, Index* index) except -1
    cdef object read_bags(
        self, Call* call, Bags* bags, const View* index, View* weights, int data, const View* view
    )
