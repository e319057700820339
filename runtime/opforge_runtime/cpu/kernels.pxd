# What the modules in _loops offer. Each has its table's address in `LOOPS`.

from libc.stdint cimport int64_t, uint64_t

cdef enum:
    # A call that touches this many bytes empties the cache anyway, so it writes past it.
    STREAM = 40 << 20
    # A table of this many bytes is likely outside a core's own caches, so its rows are prefetched.
    FAR = 512 << 10

# Which indices are valid, and which row each one means.
cdef struct Bounds:
    # Added to a negative index.
    int64_t wrap
    # An index lies below `height`, if it is `bounded`.
    uint64_t height
    bint bounded
    # The rows at hand. Any other index, and the row `padding`, is a hole: row -1.
    uint64_t start
    uint64_t rows
    int64_t padding

cdef enum:
    FOUND_HOLE = 1
    FOUND_INVALID = 2

# Copies `count` rows of `nbytes`, and does that `repeats` times, `out_step` and `table_step` apart.
cdef struct Fetch:
    char* out
    Py_ssize_t out_stride
    Py_ssize_t out_step
    const char* table
    Py_ssize_t table_stride
    Py_ssize_t table_step
    # The table's row for each, or NULL for its rows in order.
    const int64_t* rows
    Py_ssize_t count
    Py_ssize_t repeats
    Py_ssize_t nbytes
    # Whether row -1 occurs, which means zeros.
    bint holes
    # Whether the table, and the result, are too large for the cache.
    bint far
    bint stream
    # The bytes of the table that a repeat reads most of, or 0.
    Py_ssize_t span

# Copies `rows` by `columns` elements, whose `size` is a power of two up to 16.
cdef struct Plane:
    char* out
    Py_ssize_t out_row
    Py_ssize_t out_column
    const char* source
    Py_ssize_t source_row
    Py_ssize_t source_column
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t size

# Moves between `count` contiguous `lines` of `length` elements, and the rows of `woven`: element
# `i` of line `j` is element `j` of row `i`. Sizes are as in a Plane.
cdef struct Weave:
    char* woven
    Py_ssize_t stride
    char** lines
    Py_ssize_t count
    Py_ssize_t length
    Py_ssize_t size

cdef struct Range:
    int64_t least
    int64_t most

cdef struct IndexLoops:
    # Turns indices of `size` bytes into rows. Returns the FOUND flags.
    int (*resolve)(
        int64_t* rows, const char* index, Py_ssize_t n, Py_ssize_t size, bint has_sign,
        const Bounds* bounds,
    ) noexcept nogil
    # Lists the positions, of up to 2048 from `first`, whose rows' stripes of `1 << shift` are in
    # the mask, modulo 64, and keeps only those rows. Returns their number.
    Py_ssize_t (*select)(
        int64_t* positions, int64_t* rows, Py_ssize_t first, Py_ssize_t n, uint64_t stripes,
        int shift,
    ) noexcept nogil
    # Writes `first`, `first + step` and so on.
    void (*count_up)(int64_t* out, Py_ssize_t n, int64_t first, int64_t step) noexcept nogil
    # Divides numbers from 0 to 2^50, in place.
    void (*divide)(int64_t* numbers, Py_ssize_t n, int64_t divisor) noexcept nogil
    # The least and the greatest step from one of `n + 1` numbers to the next.
    Range (*steps)(const int64_t* numbers, Py_ssize_t n) noexcept nogil
    # Writes the bags of `n` positions from `first`, which lies in `bag`, and up to 15 entries more.
    void (*label)(
        int64_t* bag_of, const int64_t* ends, Py_ssize_t bag, Py_ssize_t first, Py_ssize_t n
    ) noexcept nogil

cdef struct RowLoops:
    void (*fetch)(const Fetch* job) noexcept nogil
    # Resolves and fetches in one pass: `n` elements, a multiple of 8, of up to 8 bytes, at indices
    # of 8 bytes. It gives up, with False, at an index that is not a row below `height`.
    bint (*pick)(
        char* out, const char* table, uint64_t height, const char* index, Py_ssize_t n,
        Py_ssize_t size,
    ) noexcept nogil
    # With `stream` it writes past the cache, beside other such copies. Meanwhile it asks for as many
    # bytes at `coming`, unless that is NULL.
    void (*copy)(
        char* out, const char* source, Py_ssize_t nbytes, bint stream, const char* coming
    ) noexcept nogil
    # Repeats a pattern of 16 bytes, of which there are five copies at `pattern`.
    void (*fill)(char* out, Py_ssize_t nbytes, const char* pattern, bint stream) noexcept nogil
    # Reverses each run of `unit` bytes.
    void (*swap)(char* data, Py_ssize_t nbytes, Py_ssize_t unit) noexcept nogil
    # Sums out the middle axis of `outer` by `count` by `inner` values, in place.
    void (*fold)(
        double* values, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner
    ) noexcept nogil

cdef struct TileLoops:
    void (*plane)(const Plane* job) noexcept nogil
    void (*interleave)(const Weave* job) noexcept nogil
    void (*deinterleave)(const Weave* job) noexcept nogil


cdef inline size_t load_loops(str module) except 0:
    from opforge_runtime import isa
    return isa.load(f"opforge_runtime.cpu._loops.{module}").LOOPS


cdef inline Fetch plain_fetch(
    char* out, Py_ssize_t out_stride, const char* table, Py_ssize_t table_stride, Py_ssize_t count,
    Py_ssize_t nbytes,
) noexcept nogil:
    """A table's first `count` rows, once and through the cache."""
    return Fetch(
        out=out, out_stride=out_stride, out_step=0, table=table, table_stride=table_stride,
        table_step=0, rows=NULL, count=count, repeats=1, nbytes=nbytes, holes=False, far=False,
        stream=False, span=0,
    )


cdef inline bint is_element_size(Py_ssize_t nbytes) noexcept nogil:
    return nbytes <= 16 and nbytes & (nbytes - 1) == 0
