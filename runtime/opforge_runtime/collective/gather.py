"""One call of the `collective` family, from its arguments to its result."""

import functools
import struct
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import accumulate, combinations
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from opforge_runtime.backends import DeviceArray
from opforge_runtime.collective.groups import engine_of
from opforge_runtime.collective.intake import lend, require_room
from opforge_runtime.collective.meeting import Meeting
from opforge_runtime.collective.tasks import Task
from opforge_runtime.dims import Dim
from opforge_runtime.errors import brief
from opforge_runtime.foreign.libraries import library_of

if TYPE_CHECKING:
    from opforge_runtime.families.collective import Family

Shape = tuple[Any, ...]


class Memory(Protocol):
    """What a call does with its arrays, on the host or on a device."""

    def read(self, value: Any) -> Any:
        """`value` as an array of a dtype that the op takes."""

    def result(self, shape: Shape, dtype: str, out: Any = None) -> Any:
        """`out` once it is checked, or else a new array."""

    def is_dense(self, array: Any) -> bool: ...

    def overlap(self, a: Any, b: Any) -> bool: ...

    def copy(self, out: Any, source: Any) -> None: ...

    def part(self, whole: Any, start: int, like: Any) -> Any:
        """An array with the shape of `like`, from byte `start` of a dense one."""

    def share(self, meeting: Meeting, terms: str, piece: Any, whole: Any, sizes: list[int]) -> None:
        """`meeting.share` for dense arrays."""


def start(driver: "Family", group: Any, x: Any, concat: Any, wait: Any, out: Any) -> Any:
    engine = engine_of(driver.name, group)
    meeting = Meeting(driver.name, engine)
    waits = wait is not False and wait is not np.False_
    in_background = engine.works_in_background and not waits
    work: Callable[[], Callable[[], Any]]
    try:
        call = Gather(driver, meeting, x, concat, wait, out, in_background)
        # NCCL needs all calls on a group in one order, so only the caller's thread may make them.
        work, in_background = call.run, in_background and call.memory is driver
    except Exception as error:
        work = functools.partial(meeting.refuse, error)
    if not waits:
        return engine.queue.put(Task(work), in_background)
    engine.queue.drain()
    return work()()


def infer(driver: "Family", x: Any, concat: Any, wait: Any, out: Any) -> Any:
    """The Spec of the result, in a group of any size."""
    x = driver.read(x, described=True)
    _check_options(driver, x, concat, wait)
    length: Any = Dim(1)
    if concat:
        own = x.shape[0]
        length = Dim(own.min if isinstance(own, Dim) else own or 0)
    rest, dtype = x.shape[bool(concat) :], _name(x.dtype)
    if not isinstance(out, list | tuple):
        return driver.result((length, *rest), dtype, out, described=True)
    shapes = [(None, *rest) if concat else rest] * len(out)
    _check_list(driver.name, functools.partial(driver.result, described=True), shapes, dtype, out)
    return driver.result((length if concat else len(out), *rest), dtype, described=True)


class Gather:
    """Construction takes the arguments in the caller's thread, and `run` meets the other ranks."""

    memory: Memory

    def __init__(
        self,
        driver: "Family",
        meeting: Meeting,
        x: Any,
        concat: Any,
        wait: Any,
        out: Any,
        in_background: bool,
    ) -> None:
        op, name = driver.name, driver.info.roles["source"]
        self.meeting, self.concat, self.out = meeting, concat, out
        self.library, self.memory, place = library_of(x), driver, "cpu"
        x = lend(op, name, x)
        if type(x) is DeviceArray:
            self.memory = import_module(f"{__package__}.devices").DeviceMemory(driver, meeting, x)
            place = x.device.backend.name
        x = self.memory.read(x)
        _check_options(driver, x, concat, wait)
        self.dtype = _name(x.dtype)
        self.is_listed = isinstance(out, (list, tuple))
        #: The arrays of `out` as the user has them, and as they are lent.
        self.given = [] if out is None else list(out) if self.is_listed else [out]
        self.lent = self._lend_out(name, x) if self.given else []
        if out is None and self.library and place == "cpu":
            require_room(op, self.library, x.dtype)
        # The caller may write to x as soon as it has its task.
        self.piece = x if not in_background and self.memory.is_dense(x) else self._copy(x)
        shape = f"({', '.join(['n', *map(str, x.shape[1:])])})" if concat else x.shape
        self.terms = (
            f"{driver.info.roles.get('concat')} is {concat}\n{name} is on {place}\n"
            f"{name} has dtype {self.dtype}\n{name} has shape {shape}"
        )

    def _lend_out(self, name: str, x: Any) -> list[Any]:
        op, library, lent = self.meeting.op, self.library, []
        for k, given in enumerate(self.given):
            label = f"out[{k}]" if self.is_listed else "out"
            if given is None:
                raise TypeError(f"{op}: {label} is None, but must be an array")
            lent.append(lend(op, label, given))
            if _place(lent[k]) != _place(x):
                raise ValueError(
                    f"{op}: {name} is on {_place(x)} and {label} is on {_place(lent[k])}, but they "
                    "must be on one device"
                )
            own = library_of(given)
            library = library or own
            if own and library and own is not library:
                raise ValueError(
                    f"{op}: {label} is an array of {own.name}, and another is one of "
                    f"{library.name}, but only NumPy's may be mixed in"
                )
        return lent

    def _copy(self, x: Any) -> Any:
        copy = self.memory.result(x.shape, self.dtype)
        self.memory.copy(copy, x)
        return copy

    def run(self) -> Callable[[], Any]:
        """Returns the step that gives the result."""
        meeting, memory, shape = self.meeting, self.memory, self.piece.shape
        if self.concat:
            lengths, rest = self._lengths(), shape[1:]
            shapes, joined = [(n, *rest) for n in lengths], (sum(lengths), *rest)
        else:
            lengths, rest = [1] * meeting.engine.size, shape
            shapes, joined = [shape] * len(lengths), (len(lengths), *shape)
        step = prod(rest) * self.piece.dtype.itemsize
        sizes = [n * step for n in lengths] if self.concat else [step] * len(lengths)
        try:
            whole = self.whole = self._target(joined, shapes)
        except Exception as error:
            meeting.refuse(error)
        memory.share(meeting, self.terms, self.piece, whole, sizes)
        if self.out is None:
            return self._wrapped
        for start, out in zip(accumulate(sizes, initial=0), self.lent, strict=False):
            if out is not whole:
                memory.copy(out, memory.part(whole, start, out))
        for given, out in zip(self.given, self.lent, strict=True):
            if given is not out and type(out) is np.ndarray and (library := library_of(given)):
                library.written(given)
        return lambda: self.out

    def _lengths(self) -> Sequence[int]:
        size = self.meeting.engine.size
        own, lengths = struct.pack("q", self.piece.shape[0]), memoryview(bytearray(8 * size))
        self.meeting.share(self.terms, memoryview(own), lengths, [8] * size)
        return lengths.cast("q").tolist()

    def _target(self, joined: Shape, shapes: list[Shape]) -> Any:
        """The dense array to gather into, which is `out` itself if that will do."""
        op, memory = self.meeting.op, self.memory
        if self.is_listed:
            _check_list(op, memory.result, shapes, self.dtype, self.lent)
            # A device knows only bounds, which settle it just for dense arrays.
            exact = [
                (k, out)
                for k, out in enumerate(self.lent)
                if type(out) is not DeviceArray or memory.is_dense(out)
            ]
            for (j, a), (k, b) in combinations(exact, 2):
                if memory.overlap(a, b):
                    raise ValueError(f"{op}: out[{j}] overlaps out[{k}]")
        elif self.lent and memory.is_dense(out := memory.result(joined, self.dtype, self.lent[0])):
            if memory.overlap(out, self.piece):
                self.piece = self._copy(self.piece)
            return out
        return memory.result(joined, self.dtype)

    def _wrapped(self) -> Any:
        if type(self.whole) is DeviceArray:
            return self.whole.native
        return self.library.wrap(self.whole) if self.library else self.whole


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    """NumPy takes 3 microseconds to work it out."""
    return dtype.name


def _place(array: Any) -> str:
    return array.device.name if type(array) is DeviceArray else "cpu"


def _check_options(driver: "Family", x: Any, concat: Any, wait: Any) -> None:
    roles = driver.info.roles
    for role, value in (("concat", concat), ("wait", wait)):
        if not isinstance(value, (bool, np.bool_)):
            raise TypeError(f"{driver.name}: {roles[role]} is {brief(value)}, but must be a bool")
    if concat and not x.shape:
        raise ValueError(
            f"{driver.name}: {roles['source']} has shape (), but {roles['concat']} needs an axis "
            "to join along"
        )


def _check_list(
    op: str, check: Callable[..., Any], shapes: list[Shape], dtype: str, outs: Sequence[Any]
) -> None:
    if len(outs) != len(shapes) or not outs:
        raise ValueError(
            f"{op}: out is a list of {len(outs)}, but needs one array for each of the "
            f"{len(shapes) or 'one or more'} ranks"
        )
    for k, (shape, out) in enumerate(zip(shapes, outs, strict=True)):
        try:
            check(shape, dtype, out)
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace(": out ", f": out[{k}] ", 1)) from None
