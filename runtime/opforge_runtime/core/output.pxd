from cpython.object cimport PyObject

from opforge_runtime.core.driver cimport ABSENT, Driver
from opforge_runtime.core.memory cimport FILLS, Use
from opforge_runtime.core.sizes cimport Call
from opforge_runtime.core.view cimport View

cdef object allocate(Driver driver, Call* call, View* view, Use use, bint* zeroed)
cdef object accept_out(Driver driver, Call* call, View* view)
cdef bint overlaps(const View* out, const View* source) except -1
cdef int copy_to_out(Driver driver, Call* call, const View* view) except -1


cdef inline bint has_out(Driver driver, Call* call) noexcept:
    return driver.out != ABSENT and call.arguments[driver.out] != <PyObject*>None


cdef inline object fresh(Driver driver, Call* call, View* view):
    cdef bint zeroed
    return allocate(driver, call, view, FILLS, &zeroed)


cdef inline object result(
    Driver driver, Call* call, View* view, const View* source, Use use, bint* zeroed
):
    """Where a kernel that reads `source` should write: `out` if that is safe, else a new array.

    `view` has the result's shape and dtype, and then describes it. When inferring it is a Spec.
    """
    zeroed[0] = False
    if has_out(driver, call):
        out = accept_out(driver, call, view)
        if call.symbols or not (source and overlaps(view, source)):
            return out
    return allocate(driver, call, view, use, zeroed)


cdef inline object deliver(Driver driver, Call* call, array, const View* view):
    """What the call returns, once `array` from `result` is filled."""
    if not has_out(driver, call) or call.arguments[driver.out] == <PyObject*>array:
        return array
    copy_to_out(driver, call, view)
    return <object>call.arguments[driver.out]
