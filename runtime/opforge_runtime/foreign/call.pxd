from cpython.object cimport PyObject

from opforge_runtime.core.driver cimport Driver

cdef bint has_foreign(Driver driver, PyObject** arguments) noexcept
cdef object call_foreign(Driver driver, PyObject** arguments, bint direct)
