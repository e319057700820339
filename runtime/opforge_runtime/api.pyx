"""The one capsule through which generated entry points reach the runtime."""

from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport PyObject

from opforge_runtime.abi cimport ABI_VERSION, Api
from opforge_runtime.core.driver cimport Driver
from opforge_runtime.core.ndarray cimport PyArray_Check, PyArray_CheckExact, import_numpy
from opforge_runtime.core.sizes cimport Call

import numpy as np

import_numpy()

cdef tuple ON_THE_HOST = (int, float, list, tuple, complex, np.generic)


cdef inline bint is_foreign(value) noexcept:
    if PyArray_CheckExact(value) or value is None or type(value) is float or type(value) is int:
        return False
    return not (PyArray_Check(value) or isinstance(value, ON_THE_HOST))


cdef bint may_be_on_a_device(Driver driver, PyObject** arguments) noexcept:
    cdef int slot = 0
    while driver.array_slots >> slot:
        if PyArray_CheckExact(<object>arguments[slot]):
            slot += 1
            continue
        value = <object>arguments[slot]
        if driver.list_slots >> slot & 1 and isinstance(value, (list, tuple)):
            for item in value:
                if is_foreign(item):
                    return True
        elif driver.array_slots >> slot & 1 and is_foreign(value):
            return True
        slot += 1
    return False


cdef object call(object driver, PyObject** arguments):
    cdef Call real = Call(<PyObject*>driver, arguments, NULL, NULL)
    if may_be_on_a_device(<Driver>driver, arguments):
        from opforge_runtime.device.dispatch import dispatch
        values = [<object>arguments[slot] for slot in range(len((<Driver>driver).names))]
        result = dispatch((<Driver>driver).suite, driver.info, values)
        if result is not NotImplemented:
            return result
    return (<Driver>driver).call(&real)


cdef Api api
api.call = call


def connect(str package, int version):
    """The capsule for a package that was generated for ABI `version`."""
    if version != ABI_VERSION:
        raise ImportError(
            f"{package} was built for opforge's ABI {version}, but the installed opforge has ABI "
            f"{<int>ABI_VERSION}; run 'opforge generate' in its project and install it again"
        )
    return PyCapsule_New(&api, NULL, NULL)
