from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.view cimport View

# One of the arrays that are joined or split off. All have the joined array's shape, less one axis.
cdef struct Strand:
    char* data
    const DType* dtype
    bint swapped
    # NULL if it is contiguous.
    const Py_ssize_t* strides

cdef int join(const View* joined, int axis, const Strand* strands) except -1
cdef int split(const View* joined, int axis, const Strand* strands) except -1
