"""Memory that is lent by another library, or to one. An ndarray costs several times as much."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport Py_INCREF
from libc.stdlib cimport free, malloc

from opforge_runtime.core.ndarray cimport *
from opforge_runtime.core.view cimport dense_view

import_numpy()


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Loan:
    def __dealloc__(self):
        if self.sizes != self.room:
            PyMem_Free(self.sizes)
        if self.owner is None:
            free(self.data)

    @property
    def shape(self):
        return tuple([self.sizes[axis] for axis in range(self.ndim)])

    @property
    def dtype(self):
        return <object>self.descriptor

    def __array__(self, dtype=None, copy=None):
        return in_numpy(self).__array__(dtype, copy=copy)

    def __repr__(self):
        return repr(in_numpy(self))


cdef Loan new_loan(owner, const View* view, PyObject* descriptor, bint writable):
    """A loan with the layout of `view`."""
    cdef Loan loan = Loan.__new__(Loan)
    cdef int axis, ndim = view.ndim
    cdef size_t size = 2 * ndim * sizeof(Py_ssize_t)
    loan.owner, loan.data, loan.descriptor = owner, view.data, descriptor
    loan.contiguous, loan.writable, loan.ndim = view.contiguous, writable, ndim
    loan.sizes = &loan.room[0] if size <= sizeof(loan.room) else <Py_ssize_t*>PyMem_Malloc(size)
    if not loan.sizes:
        raise MemoryError
    for axis in range(ndim):
        loan.sizes[axis], loan.sizes[ndim + axis] = view.shape[axis], view.strides[axis]
    return loan


cdef Loan own_loan(View* view, Py_ssize_t nbytes):
    """New, contiguous memory with the shape and dtype of `view`, which then describes it."""
    dense_view(view, view, malloc(max(nbytes, 1)))
    if not view.data:
        raise MemoryError
    cdef Loan loan = new_loan(None, view, view.dtype.descriptor, True)
    view.array = <PyObject*>loan
    return loan


cdef object in_numpy(value):
    """A loan as an ndarray of the same memory; anything else as it is."""
    if type(value) is not Loan:
        return value
    cdef Loan loan = <Loan>value
    Py_INCREF(<object>loan.descriptor)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <PyArray_Descr*>loan.descriptor, loan.ndim, loan.sizes,
        loan.sizes + loan.ndim, loan.data, NPY_ARRAY_WRITEABLE if loan.writable else 0, NULL,
    )
    Py_INCREF(loan)
    PyArray_SetBaseObject(<PyArrayObject*>array, <PyObject*>loan)
    return array
