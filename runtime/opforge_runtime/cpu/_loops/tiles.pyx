"""Loops that rearrange single elements. `TileLoops` in kernels.pxd says what each one does.

`size` and `ways` are constants wherever an inline function takes them.
"""

from libc.string cimport memcpy

from opforge_runtime.cpu._loops.vectors cimport *
from opforge_runtime.cpu.kernels cimport Plane, TileLoops, Weave
from opforge_runtime.shims cimport prefetch

cdef extern from * nogil:
    int log2 "__builtin_ctz"(unsigned int)

cdef enum:
    # As many lines as a cache set has ways, since a large power of two may lie between them.
    BAND = 8
    # The bytes between a prefetch and its use.
    AHEAD = 4096

ctypedef fused Register:
    Vector
    Pair


cdef inline void shuffle(Register* vectors, int ways, int rounds, int size) noexcept nogil:
    """Riffles the elements of `ways` vectors.

    A round rotates the bits of each element's position by one. So log2(ways) rounds interleave the
    vectors, and log2(elements in a vector) rounds undo that.
    """
    cdef Register riffled[16]
    cdef Register a, b
    cdef int turn, i
    for turn in range(rounds):
        for i in range(ways // 2):
            a, b = vectors[i], vectors[i + ways // 2]
            if Register is Pair:
                riffled[2 * i] = zip_pairs_low(a, b, size)
                riffled[2 * i + 1] = zip_pairs_high(a, b, size)
            else:
                riffled[2 * i], riffled[2 * i + 1] = zip_low(a, b, size), zip_high(a, b, size)
        for i in range(ways):
            vectors[i] = riffled[i]


cdef inline void trade(char* woven, char* line, int size, bint weaving) noexcept nogil:
    if weaving:
        memcpy(woven, line, size)
    else:
        memcpy(line, woven, size)


cdef inline void weave_singly(Weave job, Py_ssize_t start, int size, bint weaving) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef char* line
    for j in range(job.count):
        line = job.lines[j]
        for i in range(start, job.length):
            trade(job.woven + i * job.stride + j * size, line + i * size, size, weaving)


cdef inline char* row_of(
    const Weave* job, Py_ssize_t i, Py_ssize_t j, int k, int size, bint in_lines
) noexcept nogil:
    """Vector `k` of the square whose corner is element `i` of line `j`."""
    return job.lines[j + k] + i * size if in_lines else job.woven + (i + k) * job.stride + j * size


cdef inline void weave_square(
    const Weave* job, Py_ssize_t i, Py_ssize_t j, int size, bint weaving, bint paired
) noexcept nogil:
    """Transposes a square of one vector's side. If `paired`, also the next along the result."""
    cdef int k, side = 16 // size
    cdef Vector vectors[16]
    cdef Pair pairs[16]
    if paired:
        for k in range(side):
            pairs[k] = load_pair(
                row_of(job, i, j, k, size, weaving), row_of(job, i, j, side + k, size, weaving)
            )
        shuffle(&pairs[0], side, log2(side), size)
        for k in range(side):
            store_pair(row_of(job, i, j, k, size, not weaving), pairs[k])
    else:
        for k in range(side):
            vectors[k] = load(row_of(job, i, j, k, size, weaving))
        shuffle(&vectors[0], side, log2(side), size)
        for k in range(side):
            store(row_of(job, i, j, k, size, not weaving), vectors[k])


cdef inline void weave_squares(Weave job, int size, bint weaving, bint paired) noexcept nogil:
    """The last squares reach back over their neighbours.

    It runs along a band of lines at a time, and meanwhile asks for a later band.
    """
    cdef int across = 16 // size << (paired and weaving)
    cdef int along = 16 // size << (paired and not weaving)
    cdef int k, squares = max(1, BAND // across), width = squares * across
    cdef int turns = 64 // (along * size), asked = width // turns
    cdef Py_ssize_t band, i, row, square, first, lead = 1 + AHEAD // (width * job.length * size)
    for band in range((job.count + width - 1) // width):
        for row in range((job.length + along - 1) // along):
            i = min(row * along, job.length - along)
            first = min((band + lead) * width + (row & turns - 1) * asked, job.count - asked)
            for k in range(asked):
                prefetch(job.lines[max(0, first + k)] + i * size)
            for square in range(squares):
                if square and band * width + square * across >= job.count:
                    break
                weave_square(
                    &job, i, min(band * width + square * across, job.count - across), size,
                    weaving, paired,
                )


cdef inline Py_ssize_t weave_few(Weave job, int ways, int size, bint weaving) noexcept nogil:
    """For dense rows of up to `ways` elements. Returns the rows done.

    Shorter rows are moved as if they had `ways`: each is written before the one that it runs into.
    """
    cdef int k, side = 16 // size
    cdef bint exact = job.count == ways
    cdef Py_ssize_t i = 0
    cdef Vector vectors[16]
    cdef char* lines[16]
    for k in range(ways):
        lines[k] = job.lines[min(k, job.count - 1)]
    while i + side + (not exact) <= job.length:
        if weaving:
            for k in range(ways):
                vectors[k] = load(lines[k] + i * size)
            shuffle(&vectors[0], ways, log2(ways), size)
        if exact:
            for k in range(ways):
                trade(job.woven + i * job.stride + 16 * k, <char*>&vectors[k], 16, weaving)
        else:
            for k in range(side):
                trade(
                    job.woven + (i + k) * job.stride, <char*>vectors + k * ways * size, ways * size,
                    weaving,
                )
        if not weaving:
            shuffle(&vectors[0], ways, log2(side), size)
            for k in range(ways - 1, -1, -1):
                store(lines[k] + i * size, vectors[k])
        i += side
    return i


cdef inline void weave_three(
    Out woven, Out a, Out b, Out c, Py_ssize_t n, int size, bint weaving
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        trade(woven + 3 * i * size, a + i * size, size, weaving)
        trade(woven + (3 * i + 1) * size, b + i * size, size, weaving)
        trade(woven + (3 * i + 2) * size, c + i * size, size, weaving)


cdef inline void weave_sized(Weave job, int size, bint weaving) noexcept nogil:
    cdef int side = 16 // size
    cdef Py_ssize_t done = 0
    cdef bint dense = job.stride == job.count * size
    if dense and job.count == 3:
        weave_three(job.woven, job.lines[0], job.lines[1], job.lines[2], job.length, size, weaving)
        return
    if dense and job.count == 2 and side >= 2:
        done = weave_few(job, 2, size, weaving)
    elif dense and job.count == 4 and side >= 2:
        done = weave_few(job, 4, size, weaving)
    elif job.count >= side and job.length >= side and (side > 1 or job.count > BAND):
        if PAIRS and side > 1 and (job.count if weaving else job.length) >= 2 * side:
            weave_squares(job, size, weaving, True)
        else:
            weave_squares(job, size, weaving, False)
        return
    elif dense and 4 < job.count <= 8 and side >= 8:
        done = weave_few(job, 8, size, weaving)
    elif dense and 8 < job.count < side:
        done = weave_few(job, 16, size, weaving)
    weave_singly(job, done, size, weaving)


cdef inline void weave(const Weave* job, bint weaving) noexcept nogil:
    if job.size == 1:
        weave_sized(job[0], 1, weaving)
    elif job.size == 2:
        weave_sized(job[0], 2, weaving)
    elif job.size == 4:
        weave_sized(job[0], 4, weaving)
    elif job.size == 8:
        weave_sized(job[0], 8, weaving)
    else:
        weave_sized(job[0], 16, weaving)


cdef void interleave(const Weave* job) noexcept nogil:
    weave(job, True)


cdef void deinterleave(const Weave* job) noexcept nogil:
    weave(job, False)


cdef void transpose(Plane job, bint weaving) noexcept nogil:
    """A plane whose lines are the source's columns if `weaving`, else the result's rows."""
    cdef char* lines[256]
    cdef Py_ssize_t first, j, count = job.columns if weaving else job.rows
    cdef Weave band = Weave(NULL, job.out_row, &lines[0], 0, job.rows, job.size)
    if not weaving:
        band.stride, band.length = job.source_column, job.columns
    for first in range(0, count, 256):
        # A last band that is too narrow for a square reaches back.
        band.count = min(count, max(16, min(count - first, 256)))
        first = min(first, count - band.count)
        for j in range(band.count):
            lines[j] = (
                <char*>job.source + (first + j) * job.source_column if weaving
                else job.out + (first + j) * job.out_row
            )
        band.woven = (job.out if weaving else <char*>job.source) + first * job.size
        if weaving:
            interleave(&band)
        else:
            deinterleave(&band)


cdef inline void line(
    Out out, Py_ssize_t out_step, const char* source, Py_ssize_t step, Py_ssize_t n, int size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        memcpy(out + i * out_step, source + i * step, size)


cdef inline void lines(Plane job, Py_ssize_t out_step, Py_ssize_t step, int size) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(job.rows):
        line(
            job.out + row * job.out_row, out_step, job.source + row * job.source_row, step,
            job.columns, size,
        )


cdef inline void spread(Plane job, int size) noexcept nogil:
    """Fills each row, of a vector or more, with one element."""
    cdef Py_ssize_t row, done, nbytes = job.columns * size
    cdef char pattern[32]
    cdef char* out
    for row in range(job.rows):
        out = job.out + row * job.out_row
        line(pattern, size, job.source + row * job.source_row, 0, 32 // size, size)
        if nbytes < 32:
            memcpy(out, pattern, 16)
        for done in range(nbytes // 32):
            memcpy(out + 32 * done, pattern, 32)
        if nbytes & 16:
            memcpy(out + (nbytes & ~31), pattern, 16)
        memcpy(out + nbytes - 16, pattern, 16)


cdef inline void plane_sized(Plane job, int size) noexcept nogil:
    cdef bint long_rows = job.columns * size >= 16
    if job.out_column == size and job.source_column == 0 and long_rows:
        spread(job, size)
    elif job.out_column == size and job.source_row == size and job.rows > 1:
        transpose(
            job, job.rows * size >= 16 and job.rows > 4 or job.source_column != job.rows * size
        )
    elif job.columns < min(job.rows, 8):
        job.rows, job.out_row, job.source_row, job.columns, job.out_column, job.source_column = (
            job.columns, job.out_column, job.source_column, job.rows, job.out_row, job.source_row
        )
        lines(job, job.out_column, job.source_column, size)
    elif job.out_column != size:
        lines(job, job.out_column, job.source_column, size)
    elif job.source_column == -size:
        lines(job, size, -size, size)
    elif job.source_column == 2 * size:
        lines(job, size, 2 * size, size)
    elif job.source_column == 3 * size:
        lines(job, size, 3 * size, size)
    elif job.source_column == 4 * size:
        lines(job, size, 4 * size, size)
    else:
        lines(job, size, job.source_column, size)


cdef void plane(const Plane* job) noexcept nogil:
    if job.size == 1:
        plane_sized(job[0], 1)
    elif job.size == 2:
        plane_sized(job[0], 2)
    elif job.size == 4:
        plane_sized(job[0], 4)
    elif job.size == 8:
        plane_sized(job[0], 8)
    else:
        plane_sized(job[0], 16)


cdef TileLoops loops
loops.plane, loops.interleave, loops.deinterleave = plane, interleave, deinterleave
LOOPS = <size_t>&loops
