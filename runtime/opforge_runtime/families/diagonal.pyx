"""The `diagonal` family: a vector, or ones, put on a matrix's diagonal; or a diagonal read."""

from cpython.long cimport PyLong_CheckExact
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from opforge_runtime.core.driver cimport ABSENT, Driver, argument, given
from opforge_runtime.core.dtypes cimport DType, describe, store_number
from opforge_runtime.core.loan cimport Loan
from opforge_runtime.core.memory cimport FILLS, ZEROS_HELP
from opforge_runtime.core.output cimport deliver, result
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.sizes cimport *
from opforge_runtime.core.view cimport View, magnitude, start_view
from opforge_runtime.cpu.copy cimport copy, fill

import numpy as np

from opforge_runtime import scalars
from opforge_runtime.core.dtypes import KINDS
from opforge_runtime.errors import ScalarRangeError
from opforge_runtime.results import Spec


cdef class Family(Driver):
    cdef int source, offset, fill, shape_role, rows, columns, dtype_role, like

    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.source = self.slot("source")
        self.offset = self.slot("offset")
        self.fill = self.slot("fill")
        self.shape_role = self.slot("shape")
        self.rows = self.slot("rows")
        self.columns = self.slot("columns")
        self.dtype_role, self.like = self.slot("dtype"), self.slot("like")

    cdef object call(self, Call* call):
        cdef View source, out, line
        cdef int64_t[2] one
        cdef int64_t[2] padding = [0, 0]
        cdef bint zeroed
        cdef Py_ssize_t offset = self.integer(call, self.offset, 0)
        if self.source == ABSENT:
            start_view(&source, self.dtype(call, self.dtype_role), one)
            store_number(source.dtype, 1, source.data)
        else:
            keep = self.array(call, self.source, &source)
        start_view(&out, source.dtype, NULL)
        if self.source == ABSENT:
            self.identity_shape(call, &out)
        elif self.shape_role == ABSENT:
            counterpart(self, call, &out, &source, offset, self.source)
        else:
            self.given_shape(call, &out, &source, offset)
        if self.fill != ABSENT:
            self.read_padding(call, source.dtype, <char*>padding)
        cdef bint zeros = out.ndim == 2 and not (padding[0] or padding[1])
        array = result(self, call, &out, &source, ZEROS_HELP if zeros else FILLS, &zeroed)
        if call.plan:
            note(call, "offset", offset)
            note(call, "length", diagonal_length(call, &out if out.ndim == 2 else &source, offset))
            (<dict>call.plan)["padding"] = (<char*>padding)[:source.dtype.size]
        if call.symbols:
            return array
        if out.ndim == 1:
            diagonal_of(call, &line, &source, offset)
            copy(&out, &line)
        else:
            diagonal_of(call, &line, &out, offset)
            if zeroed:
                run(touch_pages, &line, line.shape[0], <double>line.shape[0] * line.strides[0])
            else:
                fill(&out, <char*>padding)
            if not source.ndim:
                source.ndim, source.shape[0], source.strides[0] = 1, line.shape[0], 0
            copy(&line, &source)
        return deliver(self, call, array, &out)

    cdef int identity_shape(self, Call* call, View* out) except -1:
        if given(self, call, self.like) and not isinstance(
            argument(call, self.like), (Loan, np.ndarray, Spec)
        ):
            raise TypeError(f"{self.name}: {self.show(call, self.like)}, but must be an array")
        append(call, out, self.size(call, self.rows, argument(call, self.rows)))
        if given(self, call, self.columns):
            return append(call, out, self.size(call, self.columns, argument(call, self.columns)))
        return append(call, out, out.shape[0])

    cdef int given_shape(
        self, Call* call, View* out, const View* source, Py_ssize_t offset
    ) except -1:
        cdef View expected
        self.shape(call, self.shape_role, out)
        start_view(&expected, NULL, NULL)
        counterpart(self, call, &expected, out, offset, self.shape_role)
        if not shapes_agree(call, &expected, source):
            raise ValueError(
                f"{self.name}: {self.show_shape(call, self.source, source)}, but must have shape "
                f"{shape_of(call, &expected)}, as {self.show(call, self.shape_role)}"
                + ("" if self.offset == ABSENT else f" and {self.show(call, self.offset)}")
            )
        return 0

    cdef int read_padding(self, Call* call, const DType* dtype, char* item) except -1:
        value = argument(call, self.fill)
        if PyLong_CheckExact(value) and not value:
            return 0
        if isinstance(value, np.generic) and value.dtype == describe(dtype):
            raw = np.asarray(value).tobytes()
            memcpy(item, <const char*><bytes>raw, dtype.size)
            return 0
        try:
            return store_number(
                dtype, scalars.exact(value, KINDS[dtype.kind], dtype.part.size), item
            )
        except OverflowError:
            error = ScalarRangeError("is out of range")
        except (TypeError, ValueError) as loss:
            error = loss
        raise type(error)(
            f"{self.name}: {self.show(call, self.fill)}, which as {describe(dtype)} {error}"
        )


cdef void touch_pages(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    """The system clears a new page when it is first written, so that is the work to share."""
    cdef const View* line = <const View*>context
    cdef Py_ssize_t i
    for i in range(start, stop):
        line.data[i * line.strides[0]] = 0


cdef Py_ssize_t diagonal_length(Call* call, const View* matrix, Py_ssize_t offset) except? -1:
    return minimum(
        call, reduce(call, matrix.shape[0], max(-offset, 0)),
        reduce(call, matrix.shape[1], max(offset, 0)),
    )


cdef int counterpart(
    Driver driver, Call* call, View* other, const View* view, Py_ssize_t offset, int slot
) except -1:
    """The shape rule: a vector's square, or a matrix's diagonal."""
    if view.ndim == 2:
        return append(call, other, diagonal_length(call, view, offset))
    if view.ndim != 1:
        raise ValueError(
            f"{driver.name}: {driver.show_shape(call, slot, view)}, but must be 1-d or 2-d"
        )
    append(call, other, add(call, view.shape[0], magnitude(offset)))
    return append(call, other, other.shape[0])


cdef int diagonal_of(Call* call, View* line, const View* matrix, Py_ssize_t offset) except -1:
    start_view(line, matrix.dtype, matrix.data)
    line.ndim, line.swapped, line.contiguous = 1, matrix.swapped, False
    line.shape[0] = diagonal_length(call, matrix, offset)
    line.strides[0] = matrix.strides[0] + matrix.strides[1]
    if line.shape[0]:
        line.data += magnitude(offset) * matrix.strides[offset > 0]
    return 0
