"""The `bag` family: sums of groups of a table's rows."""

from opforge_runtime.core.memory cimport FILLS
from opforge_runtime.core.output cimport deliver, has_out, result
from opforge_runtime.core.sizes cimport Call, append
from opforge_runtime.core.view cimport View, elements, start_view
from opforge_runtime.cpu.bags cimport Bags, free_bags, group_by_bag, start_bags
from opforge_runtime.cpu.groups cimport Groups, free_groups, start_groups
from opforge_runtime.cpu.index cimport Index, first_invalid, resolve_all
from opforge_runtime.cpu.kernels cimport FOUND_INVALID
from opforge_runtime.cpu.segments cimport sum_segments
from opforge_runtime.cpu.take cimport take
from opforge_runtime.families.indexed cimport Indexed


cdef class Family(Indexed):
    cdef object call(self, Call* call):
        cdef View table, positions, weights, out
        cdef Index index
        cdef Bags bags
        cdef bint zeroed
        keep_table = self.array(call, self.table_role, &table)
        keep_index = self.index_array(call, self.index, &positions)
        self.require_rank(call, self.table_role, &table, 2)
        index.view = &positions
        self.read_bounds(call, &index, table.shape[0])
        start_bags(&bags)
        try:
            keep_weights = self.read_bags(
                call, &bags, &positions, &weights, self.table_role, &table
            )
            start_view(&out, table.dtype, NULL)
            append(call, &out, bags.count)
            append(call, &out, table.shape[1])
            array = result(self, call, &out, &table, FILLS, &zeroed)
            looks_up = bags.length == 1 and not bags.weights
            if call.symbols:
                self.check_index(call, &index)
                return array
            if bags.length == 1 and not bags.weights:
                take(&out, &table, 0, &index, has_out(self, call))
            else:
                sum_bags(&out, &table, &index, &bags, has_out(self, call))
            self.check_index(call, &index)
            return deliver(self, call, array, &out)
        finally:
            free_bags(&bags)


cdef int sum_bags(
    const View* out, const View* table, Index* index, Bags* bags, bint is_callers
) except -1:
    """Leaves `index.found` to be looked at. An invalid index writes nothing to a caller's `out`."""
    cdef Groups groups
    if not elements(out):
        first_invalid(index)
        return 0
    start_groups(&groups)
    try:
        if is_callers or index.bounds.padding >= 0 or table.swapped or not table.contiguous:
            groups.rows = resolve_all(index)
        else:
            groups.index = index
        if not index.found & FOUND_INVALID:
            group_by_bag(&groups, elements(index.view), index.found, bags, is_callers)
            sum_segments(out, table, 0, &groups, bags.mean, False)
    finally:
        free_groups(&groups)
    return 0
