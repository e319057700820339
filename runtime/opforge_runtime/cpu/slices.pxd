# A table and a list of its slices, which have the same axes but for the indexed one.
#
# `take` reads the table and writes the list; `scatter_add` does the reverse. An Axis names its
# strides `source` and `out` accordingly.

from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.axes cimport Axes, Axis, pop, push

cdef struct Slices:
    # The innermost axes of a slice, merged, if they come after the indexed axis.
    Axis columns
    # The other axes that both have.
    Axes batch
    # The list's axes that stand for the indexed one, with its strides on both sides.
    Axes positions
    # The table's stride along the indexed axis.
    Py_ssize_t table_row


cdef inline void split(
    Slices* slices, const View* table, const View* listed, int axis, bint reads_table
) noexcept nogil:
    cdef int own, other, rank = listed.ndim - table.ndim + 1
    cdef Axis shared
    cdef Axes inner
    slices.batch.ndim = slices.positions.ndim = inner.ndim = 0
    slices.table_row = table.strides[axis]
    for own in range(table.ndim):
        if own == axis:
            continue
        other = own if own < axis else own + rank - 1
        shared = Axis(table.shape[own], listed.strides[other], table.strides[own])
        if not reads_table:
            shared.out, shared.source = shared.source, shared.out
        # The columns never reach across the indexed axis, so a slice's size bounds them.
        push(&slices.batch if own < axis else &inner, shared)
    slices.columns = pop(&inner) if inner.ndim else Axis(1, table.dtype.size, table.dtype.size)
    for own in range(inner.ndim):
        push(&slices.batch, inner.at[own])
    for other in range(axis, axis + rank):
        push(
            &slices.positions,
            Axis(listed.shape[other], listed.strides[other], listed.strides[other]),
        )
