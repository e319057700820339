"""The `take` family: the slices of a table that an index names."""

from opforge_runtime.core.driver cimport ABSENT
from opforge_runtime.core.memory cimport FILLS
from opforge_runtime.core.output cimport deliver, has_out, result
from opforge_runtime.core.sizes cimport Call, extend, note
from opforge_runtime.core.view cimport View, start_view
from opforge_runtime.cpu.index cimport Index
from opforge_runtime.cpu.take cimport take
from opforge_runtime.families.indexed cimport Indexed


cdef class Family(Indexed):
    cdef object call(self, Call* call):
        cdef View table, positions, out
        cdef Index index
        cdef bint zeroed
        keep_table = self.array(call, self.table_role, &table)
        keep_index = self.index_array(call, self.index, &positions)
        if self.axis_role == ABSENT:
            self.require_rank(call, self.table_role, &table, 2)
        cdef int axis = self.axis(call, self.axis_role, table.ndim)
        note(call, "axis", axis)
        index.view = &positions
        self.read_bounds(call, &index, table.shape[axis])

        start_view(&out, table.dtype, NULL)
        extend(call, &out, table.shape, axis)
        extend(call, &out, positions.shape, positions.ndim)
        extend(call, &out, table.shape + axis + 1, table.ndim - axis - 1)
        array = result(self, call, &out, &table, FILLS, &zeroed)
        if not call.symbols:
            take(&out, &table, axis, &index, has_out(self, call))
        self.check_index(call, &index)
        return array if call.symbols else deliver(self, call, array, &out)
