"""How the ranks find out together that a call is sound, before any relies on another's sizes.

Each sends all the others a record of fixed size: its error, or else the terms on which it makes
the call, one to a line. So every rank sees the same records, and all go on or all raise.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memcmp, memcpy, memset

from opforge_runtime.core.ndarray cimport PyArray_BYTES, PyArrayObject

from opforge_runtime.collective.engine import as_bytes
from opforge_runtime.collective.verdicts import error_record, verdict

cdef enum:
    # The bytes in a record: room for an error's message, or for a shape of 64 axes.
    RECORD = 1024


@cython.final
cdef class Meeting:
    """One call of `op`. An error inside `with meeting:` takes the place of the next agreement."""

    cdef readonly str op
    cdef readonly object engine
    cdef Py_ssize_t size

    def __init__(self, str op, engine):
        self.op, self.engine, self.size = op, engine, engine.size

    def __enter__(self):
        pass

    def __exit__(self, kind, error, trace):
        if isinstance(error, Exception):
            self.refuse(error)

    def refuse(self, error):
        """Raises `error`, and has the other ranks raise it from `agree` or `share`."""
        if self.size == 1:
            raise error
        raise self.verdict(self.trade(error_record(self.op, error), NULL, 0)) from error

    def agree(self, str terms=""):
        """Returns if no rank has an error, and all have these terms."""
        self.settle(self.heading(terms), NULL, 0)

    def share(self, str terms, piece, whole, list sizes):
        """`agree`, and then fills `whole` with each rank's `piece`, of so many bytes.

        Both are contiguous ndarrays. Small pieces ride in the records.
        """
        cdef bytes heading = self.heading(terms)
        cdef Py_ssize_t size, start = len(heading)
        for size in sizes:
            if size > RECORD - start:
                self.settle(heading, NULL, 0)
                self.engine.gather(as_bytes(piece), as_bytes(whole), sizes)
                return
        cdef bytearray records = self.settle(heading, data(piece), sizes[self.engine.rank])
        cdef char* out = data(whole)
        for size in sizes:
            memcpy(out, <char*>records + start, size)
            out, start = out + size, start + RECORD

    cdef bytes heading(self, str terms):
        return f"the call is {self.op}\n{terms}\0".encode()

    cdef bytearray settle(self, bytes heading, const char* rider, Py_ssize_t size):
        cdef bytearray records = self.trade(heading, rider, size)
        cdef Py_ssize_t rank
        for rank in range(self.size):
            if memcmp(<char*>records + rank * RECORD, <char*>heading, min(len(heading), RECORD)):
                raise self.verdict(records)
        return records

    cdef bytearray trade(self, bytes text, const char* rider, Py_ssize_t size):
        """Every rank's record, where ours has `text` and then `size` bytes of `rider`."""
        cdef char record[RECORD]
        memset(record, 0, RECORD)
        memcpy(record, <char*>text, min(len(text), RECORD))
        if size:
            memcpy(record + len(text), rider, size)
        records = PyByteArray_FromStringAndSize(NULL, self.size * RECORD)
        self.engine.gather(PyBytes_FromStringAndSize(record, RECORD), records, [RECORD] * self.size)
        return records

    cdef object verdict(self, bytearray records):
        return verdict(self.op, [records[k * RECORD : (k + 1) * RECORD] for k in range(self.size)])


cdef inline char* data(array) noexcept:
    return PyArray_BYTES(<PyArrayObject*>array)
