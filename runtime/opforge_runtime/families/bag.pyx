"""The `bag` family: sums of groups of a table's rows."""

from opforge_runtime.core.memory cimport FILLS
from opforge_runtime.core.output cimport deliver, has_out, result
from opforge_runtime.core.sizes cimport Call, append
from opforge_runtime.core.view cimport View, elements, start_view
from opforge_runtime.cpu.bags cimport Bags, free_bags, group_by_bag, start_bags
from opforge_runtime.cpu.groups cimport Groups, free_groups, start_groups
from opforge_runtime.cpu.index cimport Index, resolve_all
from opforge_runtime.cpu.segments cimport sum_segments
from opforge_runtime.families.indexed cimport Indexed


cdef class Family(Indexed):
    cdef object call(self, Call* call):
        cdef View table, positions, weights, out
        cdef Index index
        cdef Bags bags
        cdef Groups groups
        cdef bint zeroed
        keep_table = self.array(call, self.table_role, &table)
        keep_index = self.index_array(call, self.index, &positions)
        self.require_rank(call, self.table_role, &table, 2)
        index.view = &positions
        self.read_bounds(call, &index, table.shape[0])
        start_bags(&bags)
        start_groups(&groups)
        try:
            keep_weights = self.read_bags(
                call, &bags, &positions, &weights, self.table_role, &table
            )
            start_view(&out, table.dtype, NULL)
            append(call, &out, bags.count)
            append(call, &out, table.shape[1])
            array = result(self, call, &out, &table, FILLS, &zeroed)
            if not call.symbols:
                groups.rows = resolve_all(&index)
            self.check_index(call, &index)
            if call.symbols:
                return array
            if elements(&out):
                group_by_bag(&groups, elements(&positions), index.found, &bags, has_out(self, call))
                sum_segments(&out, &table, 0, &groups, bags.mean, False)
            return deliver(self, call, array, &out)
        finally:
            free_bags(&bags)
            free_groups(&groups)
