"""The `stack` family: arrays of one shape, joined along a new axis."""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from opforge_runtime.core.driver cimport Driver, argument
from opforge_runtime.core.dtypes cimport DType, bit, describe
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.output cimport accept_out, deliver, fresh, has_out, overlaps
from opforge_runtime.core.sizes cimport Call, append, extend, note, shape_of, shapes_agree
from opforge_runtime.core.view cimport View, start_view
from opforge_runtime.cpu.weave cimport Strand, join

from collections.abc import Mapping

import numpy as np


cdef class Family(Driver):
    cdef int sources, axis_role
    cdef bint promotes

    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.sources = self.slot("sources")
        self.axis_role = self.slot("axis")
        self.promotes = "promote" in info.options

    cdef object call(self, Call* call):
        cdef list arrays = self.listed(call)
        cdef Py_ssize_t k, count = len(arrays)
        cdef View shape, source, out
        cdef int axis
        arrays[0] = self.convert(call, self.sources, arrays[0], &shape, 0)
        # The strands are followed by room for the strides of each.
        cdef Strand* strands = <Strand*>borrow(
            count, sizeof(Strand) + shape.ndim * sizeof(Py_ssize_t)
        )
        try:
            start_view(&out, self.read_strands(call, arrays, &shape, strands), NULL)
            axis = self.axis(call, self.axis_role, shape.ndim + 1)
            note(call, "axis", axis)
            extend(call, &out, shape.shape, axis)
            append(call, &out, count)
            extend(call, &out, shape.shape + axis, shape.ndim - axis)
            array = accept_out(self, call, &out) if has_out(self, call) else fresh(self, call, &out)
            if call.symbols:
                return array
            for k in range(count if has_out(self, call) else 0):
                self.convert(call, self.sources, arrays[k], &source, k)
                if overlaps(&out, &source):
                    array = fresh(self, call, &out)
                    break
            join(&out, axis, strands)
            return deliver(self, call, array, &out)
        finally:
            give_back(strands)

    cdef list listed(self, Call* call):
        """The arrays in a list of our own, which nobody else can change."""
        cdef View whole
        sources = argument(call, self.sources)
        if type(sources) is not list and type(sources) is not tuple:
            if isinstance(sources, np.ndarray):
                self.array(call, self.sources, &whole)
            if (
                not hasattr(sources, "__getitem__") or isinstance(sources, Mapping)
                or getattr(sources, "ndim", 1) == 0
            ):
                raise TypeError(
                    f"{self.name}: {self.show(call, self.sources)}, "
                    "but must be a sequence of arrays"
                )
        arrays = list(sources)
        if not arrays:
            raise ValueError(
                f"{self.name}: {self.names[self.sources]} is empty, but needs at least one array"
            )
        return arrays

    cdef const DType* read_strands(
        self, Call* call, list arrays, View* shape, Strand* strands
    ) except NULL:
        """Checks each array against `shape`, and returns the result's dtype."""
        cdef Py_ssize_t k, count = len(arrays)
        cdef Py_ssize_t* strides = <Py_ssize_t*>(strands + count)
        cdef uint32_t common = ~0U
        cdef View source
        name = self.names[self.sources]
        for k in range(count):
            arrays[k] = self.convert(call, self.sources, arrays[k], &source, k)
            if source.dtype != shape.dtype and not self.promotes:
                self.refuse(
                    {f"{name}[0]": describe(shape.dtype), f"{name}[{k}]": describe(source.dtype)}
                )
            if not shapes_agree(call, shape, &source):
                raise ValueError(
                    f"{self.name}: {name}[{k}] has shape {shape_of(call, &source)}, "
                    f"but those before it have shape {shape_of(call, shape)}"
                )
            common &= source.dtype.promotes_to
            strands[k] = Strand(source.data, source.dtype, source.swapped, NULL)
            if not source.contiguous:
                strands[k].strides = <Py_ssize_t*>memcpy(
                    strides + k * shape.ndim, source.strides, shape.ndim * sizeof(Py_ssize_t)
                )
        cdef const DType* dtype = self.dtypes.first(common)
        if not self.accepted[self.sources] & bit(dtype):
            self.refuse({f"{name} together": describe(dtype)})
        return dtype
