from opforge_runtime.abi cimport Attribute, MapLoop
from opforge_runtime.core.view cimport View
from opforge_runtime.cpu.map cimport Operand

# A call of a loop that takes the last `ranks[k]` axes of each operand whole: its core.
cdef struct Cores:
    MapLoop loop
    const Attribute* attributes
    # What the other axes broadcast to.
    const View* shape
    # The inputs, then the outputs, which are contiguous.
    const Operand* operands
    const int* ranks
    int inputs
    int outputs

cdef bint run_cores(const Cores* cores) except -1
