from libc.stdint cimport int64_t, uint32_t

from opforge_runtime.abi cimport MAX_OPERANDS, Attribute, MapLoop
from opforge_runtime.core.driver cimport Driver
from opforge_runtime.core.dtypes cimport MAX_DTYPES, DType, Kind
from opforge_runtime.core.sizes cimport Call
from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.map cimport Operand

# A kernel, and the dtypes of its inputs and outputs.
cdef struct Cell:
    MapLoop loop
    MapLoop summands[MAX_OPERANDS]
    const DType* dtypes[MAX_OPERANDS]

cdef struct Variable:
    uint32_t dtypes
    # Each dtype's share of the cell's number.
    int offsets[MAX_DTYPES]

# A call's operands. A Python number is 0-d, and lies in `items`.
cdef struct Operands:
    Operand at[MAX_OPERANDS]
    # The kind of each input that is a Python number; -1 for an array.
    int kinds[MAX_OPERANDS]
    int64_t items[MAX_OPERANDS][2]
    Attribute attributes[MAX_OPERANDS]
    View shape

cdef class Elementwise(Driver):
    cdef int inputs, variable_count, attribute_count, align
    cdef bint promotes, exact
    # For each input: its slot, and its variable; `~variable` if its dtype only follows from that.
    cdef int slots[MAX_OPERANDS]
    cdef int variable_of[MAX_OPERANDS]
    cdef int attribute_slots[MAX_OPERANDS]
    cdef Kind attribute_kinds[MAX_OPERANDS]
    cdef Variable variables[MAX_OPERANDS]
    cdef Cell* cells

    cdef int load_cells(self, info, list names) except -1
    cdef object read_inputs(self, Call* call, Operands* operands)
    cdef const Cell* find_cell(self, Call* call, Operands* operands) except NULL
    cdef const DType* choose(self, Call* call, const Operands* operands, int v) except NULL
    cdef const DType* implied(self, const Operands* operands, int v) noexcept
    cdef const DType* with_number(self, const DType* dtype, int number) noexcept
    cdef const DType* exact_integer(
        self, Call* call, const Operands* operands, int v, uint32_t common
    ) except NULL
    cdef dict array_dtypes(self, const Operands* operands, int v)
    cdef int store_scalar(self, Call* call, Operands* operands, int k) except -1
    cdef int write_plan(self, Call* call, const Operands* operands) except -1
    cdef int read_attributes(self, Call* call, Attribute* attributes) except -1
