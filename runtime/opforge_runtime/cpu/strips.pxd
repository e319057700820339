from opforge_runtime.core.view cimport View

# Fills `out` from `source`. The last axis of both is the same columns.
ctypedef int (*ByColumns)(const View* out, const View* source, void* context) except -1

cdef int in_strips(
    ByColumns work, void* context, const View* out, const View* source, int axis, Py_ssize_t reads
) except -1
