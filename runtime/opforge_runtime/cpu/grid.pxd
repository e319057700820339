from opforge_runtime.abi cimport MAX_OPERANDS
from opforge_runtime.core.view cimport MAX_DIMS, View

cdef enum:
    # The bytes of one operand in a tile. A few such stay in the first-level cache.
    TILE = 16 << 10

# Arrays that are broadcast to one shape, and cut into tiles.
cdef struct Grid:
    int ndim
    int operands
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t tile[MAX_DIMS]
    Py_ssize_t tiles
    # The axes as tiles are counted, the fastest last.
    int order[MAX_DIMS]
    char* data[MAX_OPERANDS]
    Py_ssize_t sizes[MAX_OPERANDS]
    Py_ssize_t strides[MAX_OPERANDS][MAX_DIMS]

# One tile of a grid.
cdef struct Cursor:
    Py_ssize_t corner[MAX_DIMS]
    Py_ssize_t extent[MAX_DIMS]
    Py_ssize_t elements
    char* data[MAX_OPERANDS]

cdef void start_grid(Grid* grid, const View* shape) noexcept nogil
cdef void add_operand(Grid* grid, const View* view, int first_axis) noexcept nogil
cdef void drop_ones(Grid* grid) noexcept nogil
cdef void arrange(Grid* grid) noexcept nogil
cdef void cut(Grid* grid, Py_ssize_t elements, Py_ssize_t crossed_elements) noexcept nogil
cdef bint is_dense(const Grid* grid, int operand) noexcept nogil
cdef void seek(const Grid* grid, Cursor* cursor, Py_ssize_t tile) noexcept nogil
cdef void advance(const Grid* grid, Cursor* cursor) noexcept nogil
