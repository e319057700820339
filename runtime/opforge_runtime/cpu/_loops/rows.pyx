"""Loops over whole rows. `RowLoops` in kernels.pxd says what each one does."""

from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from opforge_runtime.cpu._loops.vectors cimport *
from opforge_runtime.cpu.kernels cimport Fetch, RowLoops
from opforge_runtime.shims cimport prefetch, prefetch_bytes

cdef extern from * nogil:
    uint16_t swap16 "__builtin_bswap16"(uint16_t)
    uint32_t swap32 "__builtin_bswap32"(uint32_t)
    uint64_t swap64 "__builtin_bswap64"(uint64_t)

cdef enum:
    # How far ahead of the copy a far table is asked for, in bytes and in rows.
    AHEAD = 4096
    MOST_ROWS_AHEAD = 32
    ELEMENTS_AHEAD = 96
    # The start of a long row, after which the processor fetches ahead by itself.
    LEAD = 1024
    FEW_ROWS = 16
    BAND = 128

cdef char[128] ZEROS


cdef inline void stream_bytes(
    char* out, const char* source, Py_ssize_t nbytes, bint advances, bint adjoins,
    const char* coming,
) noexcept nogil:
    """Copies past the cache, and asks for as much of `coming`, unless that is NULL.

    Unless it `advances`, `source` repeats every 16 bytes.

    A line that is written both ways is very slow. So the ends go through the cache, unless this
    `adjoins` other such copies, and they can all be streamed.
    """
    cdef Py_ssize_t mask = -1 if advances else 15, done = 0, end = nbytes
    if not adjoins or (<size_t>out | nbytes) & 15:
        done = min(nbytes, <Py_ssize_t>(-<size_t>out & 63))
        end = done + (nbytes - done & ~63)
        memcpy(out, source, done)
        memcpy(out + end, source + (end & mask), nbytes - end)
    elif <size_t>out & 16:
        stream_16(out, source)
        done = 16
    if coming:
        prefetch(coming)
        prefetch(coming + nbytes - 1)
    while done + 64 <= end:
        if coming:
            prefetch(coming + done + 63)
        stream_32(out + done, source + (done & mask))
        stream_32(out + done + 32, source + (done + 32 & mask))
        done += 64
    if done + 32 <= end:
        stream_32(out + done, source + (done & mask))
        done += 32
    if done < end:
        stream_16(out + done, source + (done & mask))


cdef inline bint suits_memcpy(const char* out, const char* source) noexcept nogil:
    """On x86 it is `rep movsb`, which can be 14 times slower unless both are aligned alike."""
    return not PAIRS or not (out - source) & 63


cdef inline void move_long(
    char* out, const char* source, Py_ssize_t nbytes, const char* coming
) noexcept nogil:
    """Copies 64 bytes or more, and asks for as much of `coming`, unless that is NULL."""
    move_32(out, source)
    # After the first move, the stores are aligned.
    cdef Py_ssize_t done = 32 - (<size_t>out & 31)
    while done + 64 < nbytes:
        if coming:
            prefetch(coming + done - 32)
        move_piece(out + done, source + done, 64)
        done += 64
    if done + 32 < nbytes:
        move_32(out + done, source + done)
    if coming:
        prefetch(coming + nbytes - 64)
        prefetch(coming + nbytes - 1)
    move_32(out + nbytes - 32, source + nbytes - 32)


cdef void copy(
    char* out, const char* source, Py_ssize_t nbytes, bint past_cache, const char* coming
) noexcept nogil:
    if past_cache and nbytes >= 32:
        stream_bytes(out, source, nbytes, True, True, coming)
    elif nbytes < 64 or (nbytes > 2 * LEAD and suits_memcpy(out, source) and not coming):
        memcpy(out, source, nbytes)
    elif coming:
        move_long(out, source, nbytes, coming)
    else:
        move_long(out, source, nbytes, NULL)


cdef inline void fetch_across(Fetch job, Py_ssize_t nbytes, int piece) noexcept nogil:
    """Too few rows to loop over. Each goes through a band of repeats, which stays in the cache."""
    cdef Py_ssize_t band, first, i, repeat, row, step
    cdef const char* source
    cdef char* out
    for band in range((job.repeats + BAND - 1) // BAND):
        first = band * BAND
        for i in range(job.count):
            row = job.rows[i] if job.rows else i
            out, step = job.out + i * job.out_stride + first * job.out_step, job.table_step
            source = job.table + row * job.table_stride + first * step
            if job.holes and row < 0:
                source, step = ZEROS, 0
            for repeat in range(min(BAND, job.repeats - first)):
                move(out + repeat * job.out_step, source + repeat * step, nbytes, piece)


cdef inline void fetch_packed(Fetch job, int size) noexcept nogil:
    """Single elements from one run into another. Meanwhile it asks for the next repeat's run."""
    cdef Py_ssize_t repeat, i, k, asked
    cdef Py_ssize_t pace = (job.span * 16 + job.count - 1) // job.count
    cdef Out out
    for repeat in range(job.repeats):
        out, asked = job.out, 0
        for i in range(0, job.count - 15, 16):
            while asked < (i + 16) // 16 * pace:
                prefetch(job.table + job.table_step + asked)
                asked += 64
            for k in range(16):
                memcpy(out + (i + k) * size, job.table + job.rows[i + k] * size, size)
        for i in range(job.count & ~15, job.count):
            memcpy(out + i * size, job.table + job.rows[i] * size, size)
        job.out += job.out_step
        job.table += job.table_step


cdef inline bint pick_sized(
    Out out, const char* table, uint64_t height, const char* index, Py_ssize_t n, int size
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef uint64_t row
    for i in range(0, n, 8):
        for k in range(8):
            memcpy(&row, index + 8 * (i + k), 8)
            if row >= height:
                return False
            memcpy(out + (i + k) * size, table + row * size, size)
    return True


cdef bint pick(
    char* out, const char* table, uint64_t height, const char* index, Py_ssize_t n, Py_ssize_t size
) noexcept nogil:
    if size == 1:
        return pick_sized(out, table, height, index, n, 1)
    if size == 2:
        return pick_sized(out, table, height, index, n, 2)
    if size == 4:
        return pick_sized(out, table, height, index, n, 4)
    return pick_sized(out, table, height, index, n, 8)


cdef inline void fetch_ahead(
    const Fetch* job, Py_ssize_t out_stride, Py_ssize_t stride, Py_ssize_t ahead,
    Py_ssize_t nbytes, int piece,
) noexcept nogil:
    """Short rows without holes. Unless `ahead` is 0, it asks for the row that far on."""
    cdef Py_ssize_t i, asking = job.count - ahead if ahead else 0
    cdef const char* coming
    for i in range(asking):
        coming = job.table + job.rows[i + ahead] * stride
        prefetch(coming)
        if piece == 64 and nbytes > 64:
            prefetch(coming + 64)
        if piece > 8:
            prefetch(coming + nbytes - 1)
        move(job.out + i * out_stride, job.table + job.rows[i] * stride, nbytes, piece)
    for i in range(asking, job.count):
        move(job.out + i * out_stride, job.table + job.rows[i] * stride, nbytes, piece)


cdef inline void fetch_short(Fetch job, Py_ssize_t nbytes, int piece, bint exact) noexcept nogil:
    """Rows of up to two `piece`s, which is a constant: one move from each end."""
    cdef Py_ssize_t repeat, i, most = ELEMENTS_AHEAD if piece <= 8 else MOST_ROWS_AHEAD
    cdef Py_ssize_t ahead = min(job.count, most) if job.far else 0
    cdef size_t hole
    cdef const char* source
    cdef char* out
    if piece <= 8 and job.count < min(job.repeats, FEW_ROWS if job.table_step <= 256 else 5):
        fetch_across(job, nbytes, piece)
        return
    if (
        exact and job.rows and not (job.holes or job.far)
        and job.out_stride == job.table_stride == piece
    ):
        fetch_packed(job, piece)
        return
    for repeat in range(job.repeats):
        out = job.out
        if not job.rows:
            for i in range(job.count):
                move(out + i * job.out_stride, job.table + i * job.table_stride, nbytes, piece)
        elif job.holes:
            for i in range(job.count):
                source = job.table + job.rows[min(i + ahead, job.count - 1)] * job.table_stride
                prefetch_bytes(source, nbytes if piece > 8 else 1)
                # A branch on holes would be mispredicted.
                hole, source = job.rows[i] >> 63, job.table + job.rows[i] * job.table_stride
                source = <const char*>(<size_t>source & ~hole | <size_t>ZEROS & hole)
                move(out + i * job.out_stride, source, nbytes, piece)
        elif exact and job.out_stride == job.table_stride == piece:
            fetch_ahead(&job, piece, piece, ahead, piece, piece)
        else:
            fetch_ahead(&job, job.out_stride, job.table_stride, ahead, nbytes, piece)
        job.out += job.out_step
        job.table += job.table_step


cdef inline void move_piece(Out out, const char* source, int piece) noexcept nogil:
    if piece < 32:
        memcpy(out, source, piece)
    else:
        move_32(out, source)
    if piece == 64:
        move_32(out + 32, source + 32)


cdef inline void move(char* out, const char* source, Py_ssize_t nbytes, int piece) noexcept nogil:
    move_piece(out, source, piece)
    if nbytes != piece:
        move_piece(out + nbytes - piece, source + nbytes - piece, piece)


cdef void fetch_near(Fetch job) noexcept nogil:
    """`fetch_long` with nothing to decide for each row, which would take as long as a short one."""
    cdef Py_ssize_t repeat, i
    for repeat in range(job.repeats):
        for i in range(job.count):
            move_long(
                job.out + i * job.out_stride,
                job.table + (job.rows[i] if job.rows else i) * job.table_stride, job.nbytes, NULL,
            )
        job.out += job.out_step
        job.table += job.table_step


cdef void fetch_long(Fetch job) noexcept nogil:
    cdef Py_ssize_t repeat, i, row, nbytes = job.nbytes
    cdef Py_ssize_t ahead = min(MOST_ROWS_AHEAD, 1 + AHEAD // nbytes)
    cdef const char* coming
    cdef const char* source
    cdef char* out
    for repeat in range(job.repeats):
        for i in range(job.count):
            row = job.rows[i] if job.rows else i
            out, source = job.out + i * job.out_stride, job.table + row * job.table_stride
            coming = (
                job.table + job.rows[min(i + ahead, job.count - 1)] * job.table_stride
                if job.far else source
            )
            if job.holes and row < 0:
                prefetch_bytes(coming, min(nbytes, LEAD))
                fill(out, nbytes, ZEROS, job.stream)
            elif job.stream:
                stream_bytes(out, source, nbytes, True, job.out_stride == nbytes, coming)
            elif nbytes > 2 * LEAD and not job.far:
                copy(out, source, nbytes, False, NULL)
            else:
                move_long(out, source, nbytes, coming)
        job.out += job.out_step
        job.table += job.table_step


cdef void fetch(const Fetch* job) noexcept nogil:
    cdef Py_ssize_t nbytes = job.nbytes
    if not job.count:
        return
    if 128 < nbytes <= 2 * LEAD and not (job.holes or job.stream or job.far):
        fetch_near(job[0])
    elif nbytes > 128 or (
        job.stream and nbytes >= 32 and not nbytes & 15 and job.out_stride == nbytes
    ):
        fetch_long(job[0])
    elif nbytes == 1:
        fetch_short(job[0], 1, 1, True)
    elif nbytes == 2:
        fetch_short(job[0], 2, 2, True)
    elif nbytes == 4:
        fetch_short(job[0], 4, 4, True)
    elif nbytes == 8:
        fetch_short(job[0], 8, 8, True)
    elif nbytes == 16:
        fetch_short(job[0], 16, 16, True)
    elif nbytes < 4:
        fetch_short(job[0], nbytes, 2, False)
    elif nbytes < 8:
        fetch_short(job[0], nbytes, 4, False)
    elif nbytes < 16:
        fetch_short(job[0], nbytes, 8, False)
    elif nbytes < 32:
        fetch_short(job[0], nbytes, 16, False)
    elif nbytes < 64:
        fetch_short(job[0], nbytes, 32, False)
    else:
        fetch_short(job[0], nbytes, 64, False)


cdef void fill(char* out, Py_ssize_t nbytes, const char* pattern, bint past_cache) noexcept nogil:
    cdef Py_ssize_t done
    cdef char aligned[32]
    if nbytes < 32:
        memcpy(out, pattern, nbytes)
    elif past_cache:
        stream_bytes(out, pattern, nbytes, False, True, NULL)
    else:
        move_32(out, pattern)
        move_32(aligned, pattern + (-<size_t>out & 15))
        for done in range(-<size_t>out & 31, nbytes - 32, 32):
            move_32(out + done, aligned)
        move_32(out + nbytes - 32, pattern + (nbytes & 15))


cdef inline void swap_units(char* data, Py_ssize_t nbytes, int unit) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint16_t two
    cdef uint32_t four
    cdef uint64_t eight
    for i in range(nbytes // unit):
        if unit == 2:
            memcpy(&two, data + 2 * i, 2)
            two = swap16(two)
            memcpy(data + 2 * i, &two, 2)
        elif unit == 4:
            memcpy(&four, data + 4 * i, 4)
            four = swap32(four)
            memcpy(data + 4 * i, &four, 4)
        else:
            memcpy(&eight, data + 8 * i, 8)
            eight = swap64(eight)
            memcpy(data + 8 * i, &eight, 8)


cdef void swap(char* data, Py_ssize_t nbytes, Py_ssize_t unit) noexcept nogil:
    if unit == 2:
        swap_units(data, nbytes, 2)
    elif unit == 4:
        swap_units(data, nbytes, 4)
    elif unit == 8:
        swap_units(data, nbytes, 8)


cdef void fold(double* values, Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner) noexcept nogil:
    cdef Py_ssize_t block, left, half, i, row
    cdef double* source
    cdef double total
    for block in range(outer):
        source, left = values + block * count * inner, count
        # Adding the upper half to the lower vectorises however short the rows are.
        while left > 1 and left * inner >= 16:
            half = left // 2
            left -= half
            for i in range(half * inner):
                source[i] += source[left * inner + i]
        if left == 1:
            memmove(values + block * inner, source, inner * sizeof(double))
            continue
        for i in range(inner):
            total = source[i]
            for row in range(1, left):
                total += source[row * inner + i]
            values[block * inner + i] = total


cdef RowLoops loops
loops.fetch, loops.pick = fetch, pick
loops.copy, loops.fill, loops.swap, loops.fold = copy, fill, swap, fold
LOOPS = <size_t>&loops
