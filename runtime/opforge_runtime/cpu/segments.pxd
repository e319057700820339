from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.groups cimport Groups

cdef int sum_segments(
    const View* out, const View* source, int axis, Groups* groups, bint mean, bint zeroed
) except -1
