"""One call of the `collective` family, from its arguments to its result.

What it does with arrays goes through a `memory`: the family's driver on the host, and on a device a
`DeviceMemory`, which has the same methods.
"""

cimport cython

from functools import lru_cache, partial
from importlib import import_module
from itertools import accumulate, combinations

import numpy as np

from opforge_runtime.backends import DeviceArray
from opforge_runtime.collective.engine import name_of
from opforge_runtime.collective.groups import engine_of
from opforge_runtime.collective.intake import lend, require_room
from opforge_runtime.collective.meeting import Meeting
from opforge_runtime.collective.tasks import Task
from opforge_runtime.dims import Dim
from opforge_runtime.errors import brief
from opforge_runtime.foreign.libraries import library_of

cdef object ndarray = np.ndarray, FALSE = np.False_, TRUE = np.True_


def start(driver, group, x, concat, wait, out):
    engine = engine_of(driver.name, group)
    meeting = Meeting(driver.name, engine)
    cdef bint waits = wait is not False and wait is not FALSE
    cdef bint in_background = not waits and engine.works_in_background
    cdef Gather call = Gather.__new__(Gather)
    try:
        call.take(driver, meeting, x, concat, wait, out, in_background)
    except Exception as error:
        work = partial(meeting.refuse, error)
    else:
        # NCCL needs all calls on a group in one order, so only the caller's thread may make them.
        work, in_background = call.run, in_background and call.memory is driver
    if not waits:
        return engine.queue.put(Task(work, call.result), in_background)
    engine.queue.drain()
    work()
    return call.result()


def infer(driver, x, concat, wait, out):
    """The Spec of the result, in a group of any size."""
    x = driver.read(x, described=True)
    check_options(driver, x, concat, wait)
    length, rest, dtype = Dim(1), x.shape, x.dtype.name
    if concat:
        own, rest = rest[0], rest[1:]
        length = Dim(own.min if isinstance(own, Dim) else own or 0)
    result = partial(driver.result, described=True)
    if not isinstance(out, (list, tuple)):
        return result((length, *rest), dtype, out)
    check_list(driver.name, result, [(None, *rest) if concat else rest] * len(out), dtype, out)
    return result((length if concat else len(out), *rest), dtype)


@cython.final
cdef class Gather:
    """`take` and `result` are for the caller's thread. `run` meets the other ranks, in any."""

    cdef object meeting, memory, library, out
    cdef str dtype, terms
    cdef bint concat, listed
    # The arrays of `out` as the user has them, and as they are lent.
    cdef list given, lent
    # Dense arrays: this rank's x, and what is gathered into.
    cdef object piece, whole

    cdef int take(self, driver, meeting, x, concat, wait, out, bint in_background) except -1:
        name, place = driver.info.roles["source"], "cpu"
        self.meeting, self.memory, self.out = meeting, driver, out
        if type(x) is not ndarray:
            self.library, x = library_of(x), lend(driver.name, name, x)
        if type(x) is DeviceArray:
            devices = import_module("opforge_runtime.collective.devices")
            self.memory, place = devices.DeviceMemory(driver, meeting, x), x.device.backend.name
        else:
            x = driver.read(x)
        check_options(driver, x, concat, wait)
        self.concat, self.listed = concat, isinstance(out, (list, tuple))
        self.dtype = name_of(x.dtype)
        if out is not None:
            self.take_out(name, x)
        elif self.library is not None and self.memory is driver:
            require_room(driver.name, self.library, x.dtype)
        # The caller may write to x as soon as it has its task.
        self.piece = self.copy(x) if in_background or not self.memory.is_dense(x) else x
        self.terms = terms_of(driver, self.concat, place, self.dtype, x.shape[self.concat:])
        return 0

    cdef int take_out(self, name, x) except -1:
        op, library = self.meeting.op, self.library
        self.given, self.lent = list(self.out) if self.listed else [self.out], []
        for k, given in enumerate(self.given):
            label = f"out[{k}]" if self.listed else "out"
            out = given if type(given) is ndarray else lend(op, label, given)
            self.lent.append(out)
            if place_of(out) != place_of(x):
                raise ValueError(
                    f"{op}: {name} is on {place_of(x)} and {label} is on {place_of(out)}, but they "
                    "must be on one device"
                )
            own = library_of(given)
            library = library or own
            if own is not None and own is not library:
                raise ValueError(
                    f"{op}: {label} is an array of {own.name}, and another is one of "
                    f"{library.name}, but only NumPy's may be mixed in"
                )
        return 0

    cdef object copy(self, x):
        copy = self.memory.result(x.shape, self.dtype)
        self.memory.copy(copy, x)
        return copy

    def run(self):
        cdef tuple shape = self.piece.shape
        cdef tuple rest = shape[self.concat:]
        cdef list lengths = self.lengths() if self.concat else [1] * self.meeting.engine.size
        step = self.piece.dtype.itemsize
        for size in rest:
            step *= size
        try:
            self.whole = self.target(lengths, rest)
        except Exception as error:
            self.meeting.refuse(error)
        sizes = [length * step for length in lengths]
        self.memory.share(self.meeting, self.terms, self.piece, self.whole, sizes)
        if self.out is not None:
            self.deliver(sizes)

    cdef list lengths(self):
        size = self.meeting.engine.size
        lengths = np.empty(size, np.int64)
        self.meeting.share(self.terms, np.array(self.piece.shape[0], np.int64), lengths, [8] * size)
        return lengths.tolist()

    cdef object target(self, list lengths, tuple rest):
        """The array to gather into, which is `out` itself if that will do."""
        memory, shape = self.memory, (sum(lengths),) + rest
        if self.listed:
            shapes = [(length,) + rest if self.concat else rest for length in lengths]
            check_list(self.meeting.op, memory.result, shapes, self.dtype, self.lent)
            self.require_apart()
        elif self.out is not None:
            out = memory.result(shape, self.dtype, self.lent[0])
            if memory.is_dense(out):
                if memory.overlap(out, self.piece):
                    self.piece = self.copy(self.piece)
                return out
        return memory.result(shape, self.dtype)

    cdef int require_apart(self) except -1:
        # A device knows only bounds, which settle it just for dense arrays.
        known = [
            (k, out) for k, out in enumerate(self.lent)
            if type(out) is not DeviceArray or self.memory.is_dense(out)
        ]
        for (j, a), (k, b) in combinations(known, 2):
            if self.memory.overlap(a, b):
                raise ValueError(f"{self.meeting.op}: out[{j}] overlaps out[{k}]")
        return 0

    cdef int deliver(self, list sizes) except -1:
        for start, given, out in zip(accumulate(sizes, initial=0), self.given, self.lent):
            if out is not self.whole:
                self.memory.copy(out, self.memory.part(self.whole, start, out))
            if out is not given and type(out) is ndarray:
                library_of(given).written(given)
        return 0

    def result(self):
        if self.out is not None:
            return self.out
        if type(self.whole) is DeviceArray:
            return self.whole.native
        return self.whole if self.library is None else self.library.wrap(self.whole)


@lru_cache(maxsize=256)
def terms_of(driver, concat, place, dtype, rest):
    """What the ranks must agree on. `rest` is the shape, without an axis that is joined along."""
    roles = driver.info.roles
    name, shape = roles["source"], f"({', '.join(['n', *map(str, rest)])})" if concat else rest
    return (
        f"{roles.get('concat')} is {concat}\n{name} is on {place}\n"
        f"{name} has dtype {dtype}\n{name} has shape {shape}"
    )


cdef str place_of(array):
    return array.device.name if type(array) is DeviceArray else "cpu"


cdef inline bint is_bool(value) noexcept:
    return value is True or value is False or value is TRUE or value is FALSE


cdef int check_options(driver, x, concat, wait) except -1:
    if not is_bool(concat) or not is_bool(wait):
        role, value = ("wait", wait) if is_bool(concat) else ("concat", concat)
        raise TypeError(
            f"{driver.name}: {driver.info.roles[role]} is {brief(value)}, but must be a bool"
        )
    if concat and not x.shape:
        roles = driver.info.roles
        raise ValueError(
            f"{driver.name}: {roles['source']} has shape (), but {roles['concat']} needs an axis "
            "to join along"
        )
    return 0


cdef int check_list(op, check, list shapes, dtype, outs) except -1:
    if len(outs) != len(shapes) or not outs:
        raise ValueError(
            f"{op}: out is a list of {len(outs)}, but needs one array for each of the "
            f"{len(shapes) or 'one or more'} ranks"
        )
    for k, (shape, out) in enumerate(zip(shapes, outs)):
        if out is None:
            raise TypeError(f"{op}: out[{k}] is None, but must be an array")
        try:
            check(shape, dtype, out)
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace(": out ", f": out[{k}] ", 1)) from None
    return 0
