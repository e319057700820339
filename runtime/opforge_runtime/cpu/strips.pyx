"""Turns a transposed source a strip of columns at a time, when most of its rows will be read.

Read where it lies, each element of such a row costs a cache line.
"""

from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.view cimport dense_view, elements, magnitude
from opforge_runtime.cpu.copy cimport copy

cdef enum:
    # The bytes of a strip for each row that is read, which keeps it of the order of the indices.
    ALLOWANCE = 64
    NARROWEST = 16
    # Fewer elements are quicker read where they lie.
    FEW = 512


cdef int in_strips(
    ByColumns work, void* context, const View* out, const View* source, int axis, Py_ssize_t reads
) except -1:
    """Runs `work`, which reads `reads` slices along `axis`, on the whole or strip by strip."""
    cdef int last = source.ndim - 1
    cdef Py_ssize_t size = source.dtype.size
    if source.contiguous or axis != 0 or out.ndim < 2 or last < 1 or not elements(source):
        return work(out, source, context)
    cdef Py_ssize_t first = 0, columns = source.shape[last], rows = elements(source) // columns
    cdef Py_ssize_t width = <Py_ssize_t>min(ALLOWANCE * <double>reads / rows, 4 * ALLOWANCE)
    cdef bint transposed = 0 < magnitude(source.strides[0]) < magnitude(source.strides[last])
    if not transposed or width < NARROWEST or <double>rows * columns < FEW:
        return work(out, source, context)
    cdef View target = out[0], part = source[0], turned
    width = min(columns, (width & -NARROWEST) // size)
    target.contiguous = False
    cdef char* memory = <char*>borrow(rows, width * size)
    try:
        while first < columns:
            part.shape[last] = target.shape[out.ndim - 1] = min(width, columns - first)
            part.data = source.data + first * source.strides[last]
            target.data = out.data + first * out.strides[out.ndim - 1]
            dense_view(&turned, &part, memory)
            copy(&turned, &part)
            work(&target, &turned, context)
            first += width
    finally:
        give_back(memory)
    return 0
