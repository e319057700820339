"""A lookup in a rank's own rows and in those that it was sent, without first joining the two."""

from libc.stdint cimport int64_t

from opforge_runtime.collective.buffers cimport data
from opforge_runtime.core.pool cimport run
from opforge_runtime.core.view cimport divide_up
from opforge_runtime.cpu.kernels cimport FAR, STREAM, Fetch, RowLoops, load_loops

cdef const RowLoops* row_loops = <const RowLoops*>load_loops("rows")

cdef enum:
    # The rows in one piece of work. Prefetching starts anew in each.
    PIECE = 1024

cdef struct Job:
    # For the whole result. Its table starts at the lower array, and its rows are offsets in bytes.
    Fetch fetch
    const int64_t* places
    int64_t height
    # The offset of row 0, as the own rows have it, and as the received ones do.
    int64_t starts[2]


cdef void take_pieces(
    void* context, Py_ssize_t start, Py_ssize_t stop, char* scratch
) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef int64_t* offsets = <int64_t*>scratch
    cdef Fetch fetch
    cdef Py_ssize_t piece, i
    cdef int64_t place
    for piece in range(start, stop):
        fetch = job.fetch
        fetch.out, fetch.rows = fetch.out + piece * PIECE * fetch.nbytes, offsets
        fetch.count = min(PIECE, fetch.count - piece * PIECE)
        for i in range(fetch.count):
            place = job.places[piece * PIECE + i]
            fetch.holes |= place < 0
            offsets[i] = -1 if place < 0 else place * fetch.nbytes + job.starts[place >= job.height]
        row_loops.fetch(&fetch)


def take_from_both(out, places, own, received, bint stream=False):
    """Fills `out` with the rows of `own` and then `received` at `places`, and zeros for -1.

    All are contiguous ndarrays, and `places` are valid int64s. `stream` writes past the cache.
    """
    cdef Job job
    cdef Py_ssize_t nbytes = own.shape[1] * own.itemsize, total = out.nbytes
    if not total:
        return
    cdef const char* low = min(data(own), data(received))
    job.places, job.height = <const int64_t*>data(places), len(own)
    job.starts[0], job.starts[1] = data(own) - low, data(received) - low - job.height * nbytes
    job.fetch = Fetch(
        out=data(out), out_stride=nbytes, out_step=0, table=low, table_stride=1, table_step=0,
        rows=NULL, count=places.size, repeats=1, nbytes=nbytes, holes=False,
        far=own.nbytes + received.nbytes >= FAR, stream=stream or 2 * total >= STREAM, span=0,
    )
    run(take_pieces, &job, divide_up(job.fetch.count, PIECE), 2.0 * total)
