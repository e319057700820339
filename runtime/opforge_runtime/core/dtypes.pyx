"""A package's dtype table, in the form that the call path reads."""

from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_AsUnsignedLongLongMask
from libc.string cimport memcpy

from importlib import import_module

import numpy as np

cdef extern from *:
    int trailing_zeros "__builtin_ctz"(unsigned int)

KINDS = ("bool", "signed", "unsigned", "floating", "complex")


cdef class DTypes:
    def __init__(self, infos, casts, loops):
        cdef DType* row
        self.codes = {info.name: code for code, info in enumerate(infos)}
        self.descriptors = [
            info.module and np.dtype(getattr(import_module(info.module), info.name))
            for info in infos
        ]
        self.bool, self.int64 = self.named("bool"), self.named("int64")
        self.float64, self.complex128 = self.named("float64"), self.named("complex128")
        for (source, to), loop in casts.items():
            self.table[self.named(source).code].casts[self.named(to).code] = (
                <MapLoop><size_t>loops[loop]
            )
        for code, info in enumerate(infos):
            row = &self.table[code]
            row.code, row.kind, row.size = code, KINDS.index(info.kind), info.size
            row.part, row.compute = self.named(info.part), self.named(info.computes_as or info.name)
            row.promotes_to = self.mask(info.promotes_to)
            row.descriptor = <PyObject*>self.descriptors[code]
            row.to_double = row.casts[self.float64.code]
            row.from_double = self.float64.casts[row.code]
            if info.sums:
                row.sums = <const SumLoops*><size_t>loops[info.sums]
            if not info.module:
                self.wide = row
            elif row.kind < FLOATING:
                self.integers |= bit(row)
            elif row.kind == COMPLEX:
                self.complexes |= bit(row)
        # C's `long` and `long long` have a number each, but are one dtype.
        aliases = [np.dtype(letter) for letter in np.typecodes["AllInteger"]]
        for code, descriptor in enumerate(self.descriptors):
            if descriptor is not None:
                for alias in [descriptor, *[a for a in aliases if a == descriptor]]:
                    if alias.num < MAX_TYPE_NUMBER:
                        self.by_number[alias.num] = &self.table[code]

    cdef const DType* named(self, str name) except NULL:
        cdef int code = self.codes[name]
        self.table[code].code = code
        return &self.table[code]

    cdef uint32_t mask(self, names) except? 0:
        cdef uint32_t mask = 0
        for name in names:
            mask |= bit(self.named(name))
        return mask

    cdef const DType* first(self, uint32_t mask) noexcept:
        """The dtype that promotion picks from a set."""
        return &self.table[trailing_zeros(mask)] if mask else NULL


cdef bint holds_integer(const DType* dtype, number) except -1:
    """Whether a bool or integer dtype has the value `number`."""
    cdef int overflow
    cdef long long value = PyLong_AsLongLongAndOverflow(number, &overflow)
    cdef int digits = 1 if dtype.kind == BOOL else 8 * dtype.size - (dtype.kind == SIGNED)
    if overflow:
        return overflow > 0 and number.bit_length() <= digits
    if value < 0 and dtype.kind != SIGNED:
        return False
    return digits >= 63 or (~value if value < 0 else value) >> digits == 0


cdef int store_number(const DType* dtype, number, char* item) except -1:
    """Writes a Python number of the same or a lower kind. Raises OverflowError if too large."""
    cdef unsigned long long bits
    cdef double parts[2]
    if dtype.kind < FLOATING:
        if not holds_integer(dtype, number):
            raise OverflowError
        bits = PyLong_AsUnsignedLongLongMask(number)
        # Little-endian, so every width starts with its own bytes.
        memcpy(item, &bits, sizeof(bits))
    elif dtype.kind == FLOATING:
        parts[0] = number
        cast(dtype.from_double, parts, item, 1)
    else:
        parts[0], parts[1] = number.real, number.imag
        cast(dtype.part.from_double, parts, item, 2)
    return 0
