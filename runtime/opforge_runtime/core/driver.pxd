from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint32_t

from opforge_runtime.core.dtypes cimport DType, DTypes
from opforge_runtime.core.sizes cimport Call
from opforge_runtime.core.view cimport View

cdef enum:
    MAX_PARAMETERS = 40
    # The slot of a role that no parameter plays.
    ABSENT = -1

# A slot is a parameter's position.
cdef class Driver:
    cdef readonly str name
    cdef readonly object info
    cdef object suite
    cdef DTypes dtypes
    cdef tuple names
    cdef int out
    # For each slot, the dtypes that the table has for it, and whether it may be None.
    cdef uint32_t accepted[MAX_PARAMETERS]
    cdef bint optional[MAX_PARAMETERS]

    cdef object call(self, Call* call)
    cdef int slot(self, str role) except -2
    cdef str show(self, Call* call, int slot)
    cdef str show_shape(self, Call* call, int slot, const View* view)
    cdef int refuse(self, dict dtypes) except -1
    cdef object convert(self, Call* call, int slot, value, View* view, Py_ssize_t position)
    cdef object index_array(self, Call* call, int slot, View* view)
    cdef const DType* dtype(self, Call* call, int slot) except NULL
    cdef object whole_number(self, int slot, value)
    cdef int refuse_axis(self, int slot, Py_ssize_t axis, int ndim) except -1
    cdef Py_ssize_t size(self, Call* call, int slot, value) except -1
    cdef int shape(self, Call* call, int slot, View* view) except -1
    cdef int require_rank(self, Call* call, int slot, const View* view, int ndim) except -1

    cdef inline object array(self, Call* call, int slot, View* view):
        """Describes an array argument. `view` is good while the caller keeps the result."""
        return self.convert(call, slot, <object>call.arguments[slot], view, -1)

    cdef inline Py_ssize_t integer(self, Call* call, int slot, Py_ssize_t default) except? -1:
        """An integer argument. One past 64 bits becomes the nearest that can be negated."""
        cdef int overflow
        if not given(self, call, slot):
            return default
        number = <object>call.arguments[slot]
        if not PyLong_CheckExact(number):
            number = self.whole_number(slot, number)
        cdef Py_ssize_t value = PyLong_AsLongLongAndOverflow(number, &overflow)
        return overflow * PY_SSIZE_T_MAX if overflow else max(value, -PY_SSIZE_T_MAX)

    cdef inline int axis(self, Call* call, int slot, int ndim) except -1:
        """One of `ndim` axes, counted from the start. The first, if no parameter says."""
        cdef Py_ssize_t axis = self.integer(call, slot, 0)
        if not -ndim <= axis < ndim:
            self.refuse_axis(slot, axis, ndim)
        return axis + ndim if axis < 0 else axis

cdef void read_layout(View* view, array) noexcept


cdef inline object argument(Call* call, int slot):
    return <object>call.arguments[slot]


cdef inline bint given(Driver driver, Call* call, int slot) noexcept:
    """Whether the role is played, by an argument other than an allowed None."""
    return slot != ABSENT and not (call.arguments[slot] == <PyObject*>None and driver.optional[slot])
