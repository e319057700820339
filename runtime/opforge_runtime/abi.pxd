# What generated code and the runtime agree on.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint16_t

# Raise this with any change here, or to what a generated package passes to `registry.Suite`.
cdef enum:
    ABI_VERSION = 2

cdef struct Api:
    object (*call)(object driver, PyObject** arguments)

cdef union Attribute:
    double real
    int64_t integer

# Runs over `n` contiguous elements of each input, then each output. Outputs overlap nothing.
# A reducing loop has no output, and returns whether its body held throughout.
#
# In a loop with two inputs and an output, the input `uniform` is one element that stands for all,
# if `n` is at least BLOCK. Otherwise `uniform` is -1.
ctypedef bint (*MapLoop)(
    char** data, const Attribute* attributes, Py_ssize_t n, int uniform
) noexcept nogil

cdef enum:
    # The elements that a map loop takes at a time: a whole number of the widest vectors of bytes.
    BLOCK = 64
    # The arrays in and out of one loop. The generator allows as many.
    MAX_OPERANDS = 16

# Segment `s` is the entries up to `ends[s]`, from where the one before it ends, or from `first`.
# An entry adds the row at `source + rows[entry] * stride`, times `weights[entry]` if there are any.
cdef struct Segments:
    const char* source
    Py_ssize_t stride
    Py_ssize_t lanes
    const int64_t* rows
    const double* weights
    # The same, still in the dtype. If there are any, they take the place of `weights`.
    const char* stored_weights
    # How many entries ahead to prefetch, or 0. `rows` is readable that far past the last entry.
    Py_ssize_t ahead
    Py_ssize_t first
    const int64_t* ends
    Py_ssize_t count
    # The sum goes to row `targets[s]` of `out`, or to row `s` if there are no targets.
    const int64_t* targets
    char* out
    Py_ssize_t out_stride
    bint mean
    # Leaves the sums in the compute type, for `accumulate`.
    bint unrounded

# The terms that are added in the compute type before their sum moves on to the totals.
cdef enum:
    SUM_BLOCK = 256

# Entries as in Segments, each of which is added to the row `targets[entry]` of unrounded `sums`.
cdef struct Additions:
    const char* source
    Py_ssize_t stride
    Py_ssize_t lanes
    const int64_t* rows
    const double* weights
    # How many entries ahead to prefetch, or 0.
    Py_ssize_t ahead
    const int64_t* targets
    char* sums
    # The terms in each row's block. The bits above SUM_BLOCK's are the caller's.
    uint16_t* counts

# Adds row `i` of `source` to row `rows[i]` of `table`, which has a row -1 for holes.
ctypedef void (*ScatterLoop)(
    char* table, const char* source, Py_ssize_t stride, const int64_t* rows, Py_ssize_t n,
    Py_ssize_t lanes,
) noexcept nogil

ctypedef void (*LaneLoop)(char* out, const char* source, Py_ssize_t n) noexcept nogil

# A lane is a real number: an element, or one part of a complex one. Totals are float64 for floats.
cdef struct SumLoops:
    Py_ssize_t lane_size
    Py_ssize_t compute_size
    Py_ssize_t total_size
    void (*segments)(const Segments* job) noexcept nogil
    # Stops at `last`, or at the first entry whose row has a full block, and returns where.
    Py_ssize_t (*add)(const Additions* job, Py_ssize_t first, Py_ssize_t last) noexcept nogil
    # Into a table of totals, and one of unrounded sums.
    ScatterLoop scatter_totals
    ScatterLoop scatter_sums
    # Adds unrounded sums to totals.
    LaneLoop accumulate
    # Adds totals to totals.
    LaneLoop merge
    # Rounds totals to the dtype. This and `narrow` may change the NaNs in their source.
    LaneLoop finish
    # Rounds unrounded sums to the dtype.
    LaneLoop narrow
