# Axes that two arrays share, with as many merged as their strides allow.

from opforge_runtime.core.view cimport MAX_DIMS

cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t out
    Py_ssize_t source

cdef struct Axes:
    int ndim
    Axis at[MAX_DIMS]


cdef inline void push(Axes* axes, Axis axis) noexcept nogil:
    """Adds an axis inside the others."""
    cdef Axis* last
    if axis.size == 1:
        return
    if axes.ndim:
        last = &axes.at[axes.ndim - 1]
        if last.out == axis.out * axis.size and last.source == axis.source * axis.size:
            last[0] = Axis(last.size * axis.size, axis.out, axis.source)
            return
    axes.at[axes.ndim] = axis
    axes.ndim += 1


cdef inline Axis take_out(Axes* axes, int position) noexcept nogil:
    """Removes an axis and returns it. Position -1 gives an axis of one element."""
    if position < 0:
        return Axis(1, 0, 0)
    cdef Axis axis = axes.at[position]
    axes.ndim -= 1
    for position in range(position, axes.ndim):
        axes.at[position] = axes.at[position + 1]
    return axis


cdef inline Axis pop(Axes* axes) noexcept nogil:
    return take_out(axes, axes.ndim - 1)


cdef inline Py_ssize_t count(const Axes* axes) noexcept nogil:
    cdef Py_ssize_t total = 1
    cdef int position
    for position in range(axes.ndim):
        total *= axes.at[position].size
    return total


cdef inline Axis locate(const Axes* axes, Py_ssize_t flat) noexcept nogil:
    """An element's offsets in both arrays, and in `size`, what is left of its innermost run."""
    cdef Axis found = Axis(1, 0, 0)
    cdef Py_ssize_t index
    cdef int position
    for position in range(axes.ndim - 1, -1, -1):
        index = flat
        if position:
            index, flat = flat % axes.at[position].size, flat // axes.at[position].size
        if position == axes.ndim - 1:
            found.size = axes.at[position].size - index
        found.out += index * axes.at[position].out
        found.source += index * axes.at[position].source
    return found


cdef inline Axis innermost(const Axes* axes) noexcept nogil:
    return axes.at[axes.ndim - 1] if axes.ndim else Axis(1, 0, 0)
