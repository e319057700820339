"""The slow half of sizes.pxd: symbols, and sizes that overflow."""

from opforge_runtime import dims
from opforge_runtime.errors import brief


cdef Py_ssize_t encode(Call* call, size) except? -1:
    """A size from an int, a `Dim`, or None for one that is unknown."""
    if isinstance(size, int):
        if size > PY_SSIZE_T_MAX:
            name = (<object>call.driver).name
            raise ValueError(
                f"{name}: a size of {brief(size)} is too big; the limit is {PY_SSIZE_T_MAX}"
            )
        return size
    (<list>call.symbols).append(dims.Dim() if size is None else size)
    return MISMATCH - len(<list>call.symbols)


cdef object decode(Call* call, Py_ssize_t size):
    return size if size >= 0 else (<list>call.symbols)[MISMATCH - size - 1]


cdef Py_ssize_t symbolic(Call* call, str operation, Py_ssize_t a, Py_ssize_t b) except? -1:
    result = dims.apply(operation, decode(call, a), decode(call, b))
    return MISMATCH if result is None else encode(call, result)


cdef Py_ssize_t symbol_limit(Call* call, Py_ssize_t size) except -1:
    limit = decode(call, size).max
    return PY_SSIZE_T_MAX if limit is None else min(limit, PY_SSIZE_T_MAX)


cdef tuple shape_of(Call* call, const View* view):
    return tuple([dims.public(decode(call, view.shape[axis])) for axis in range(view.ndim)])


cdef int too_many_axes(Call* call) except -1:
    name = (<object>call.driver).name
    raise ValueError(
        f"{name}: an array would have more than the {<int>MAX_DIMS} axes that are allowed"
    )
