cdef enum:
    # The working memory that a task gets, aligned to a cache line.
    SCRATCH = 512 << 10
    # Work on fewer bytes than this keeps the GIL, which costs more to give up.
    TINY = 32 << 10

# Does the items from `start` up to `stop`. Its result must not depend on how items are grouped.
# A thread keeps its `scratch` throughout a job, and finds the first byte zero at its first task.
ctypedef void (*Task)(void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil

cdef int run(Task task, void* job, Py_ssize_t items, double cost) except -1
cdef int threads_for(double cost) noexcept
