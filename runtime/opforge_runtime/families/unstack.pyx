"""The `unstack` family: one new array for each slice along an axis."""

from opforge_runtime.core.driver cimport Driver
from opforge_runtime.core.memory cimport borrow, give_back
from opforge_runtime.core.output cimport fresh
from opforge_runtime.core.sizes cimport Call, extend, note
from opforge_runtime.core.view cimport View, start_view
from opforge_runtime.cpu.weave cimport Strand, split


cdef class Family(Driver):
    cdef int source, axis_role

    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.source, self.axis_role = self.slot("source"), self.slot("axis")

    cdef object call(self, Call* call):
        cdef View source, part
        keep = self.array(call, self.source, &source)
        cdef int axis = self.axis(call, self.axis_role, source.ndim)
        cdef Py_ssize_t k, count = source.shape[axis]
        if count < 0:
            raise ValueError(
                f"{self.name}: {self.show_shape(call, self.source, &source)}, but axis {axis} must "
                "be known, since it is the number of results"
            )
        note(call, "axis", axis)
        start_view(&part, source.dtype, NULL)
        extend(call, &part, source.shape, axis)
        extend(call, &part, source.shape + axis + 1, source.ndim - axis - 1)
        cdef Strand* strands
        try:
            strands = <Strand*>borrow(count, sizeof(Strand))
        except MemoryError:
            raise MemoryError(f"{self.name}: no memory for {count} results") from None
        try:
            arrays = []
            for k in range(count):
                arrays.append(fresh(self, call, &part))
                strands[k] = Strand(part.data, part.dtype, False, NULL)
            if not call.symbols:
                split(&source, axis, strands)
            return tuple(arrays)
        finally:
            give_back(strands)
