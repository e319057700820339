from opforge_runtime.abi cimport MAX_OPERANDS, Attribute, MapLoop
from opforge_runtime.core.dtypes cimport DType
from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.grid cimport Cursor, Grid

# An array as an elementwise loop meets it.
cdef struct Operand:
    # An output's `data` is NULL if it is not wanted.
    View view
    # The dtype that the loop takes it in.
    const DType* dtype
    # The axis of the broadcast shape that its own first axis lines up with.
    int first_axis

# An elementwise call. Its operands are the inputs, then the outputs.
cdef struct Map:
    MapLoop loop
    const Attribute* attributes
    const View* shape
    Operand* operands
    int inputs
    int outputs
    # Keeps the loop from writing to the outputs itself, as when one of them is also an input.
    bint buffers_outputs

cdef enum Access:
    # The loop works on the array: on a whole tile at once, or row by row.
    DENSE
    ROWS
    # It works on a buffer, which is copied from or to the array.
    BUFFERED

cdef struct Walk:
    const Map* map
    Grid grid
    Access access[MAX_OPERANDS]
    bint dense[MAX_OPERANDS]
    # The axis along which the loop is called once for each row, or -1.
    int row_axis
    # The input that the loop reads one element of in each call, or -1.
    int uniform
    bint prefetches
    # The scratch that each operand has. One more such serves casts.
    Py_ssize_t buffer_size

# What a thread's buffers hold, so that a broadcast operand is copied once.
cdef struct Held:
    const char* source[MAX_OPERANDS]
    # One bit for each axis: whether the tile is whole along it.
    Py_ssize_t outline[MAX_OPERANDS]

cdef Py_ssize_t lay_out(Walk* walk, const Map* map) noexcept nogil
cdef void choose_access(Walk* walk, Py_ssize_t widest) noexcept nogil
cdef bint run_tile(const Walk* walk, const Cursor* tile, Held* held, char* scratch) noexcept nogil
cdef double cost_of(const Map* map) noexcept nogil
cdef bint run_map(const Map* map) except -1
cdef int convert(const View* out, const View* source) except -1
