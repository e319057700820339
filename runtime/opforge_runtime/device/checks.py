"""When a call learns that an index was bad: before it returns, or later if the user says so."""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opforge_runtime.backends.interface import Device, Flag

_lock = threading.Lock()
#: The present block, which a task that began in it may outlive.
_block: ContextVar[object] = ContextVar("block", default=None)
#: The number of each block that is open, on any thread. Later blocks reuse it, and so its flags.
_numbers: dict[object, int] = {}
#: A flag for each number, place and error. They stay, since a graph may set them at any replay.
_flags: dict[tuple[int | None, object, type[Exception], str], "Flag"] = {}


def is_deferring() -> bool:
    """PyTorch runs a GPU's backward pass on another thread, which does not see the variable."""
    if not _numbers:
        return False
    torch = sys.modules.get("torch")
    is_backward = torch is not None and torch._C._current_graph_task_id() != -1
    return is_backward or _block.get() in _numbers


def deferred_flag(device: "Device", error: type[Exception], op: str, name: str) -> "Flag | None":
    """The flag that stands for an error, if checks are deferred."""
    if not is_deferring():
        return None
    message = f"{op}: {name} was not valid, in a call with deferred checks"
    with _lock:
        if (key := (_numbers.get(_block.get()), device.lane, error, message)) not in _flags:
            _flags[key] = device.flag()
        return _flags[key]


def _take_failures() -> dict[str, type[Exception]]:
    """All but those that another open block will raise."""
    with _lock:
        others = {number for block, number in _numbers.copy().items() if block is not _block.get()}
        return {
            message: error
            for (number, _, error, message), flag in _flags.items()
            if number not in others and flag.take()
        }


def synchronize() -> None:
    """Waits for devices with deferred index checks, and raises if one of those failed."""
    if failures := _take_failures():
        raise next(iter(failures.values()))("; ".join(failures))


@contextmanager
def deferred_index_checks() -> Iterator[None]:
    """Lets calls on device arrays return without waiting for their index checks.

    A bad index then reads zeros or adds nothing, and raises when the block ends or at
    `synchronize()`. Calls on the CPU raise at once, as ever.
    """
    if _block.get() in _numbers:
        yield
        return
    token = _block.set(block := object())
    with _lock:
        taken = {*_numbers.values()}
        _numbers[block] = next(number for number in itertools.count() if number not in taken)
    try:
        yield
    except GeneratorExit:
        # Nobody would see a note on that.
        synchronize()
        raise
    except BaseException as error:
        # A capture that the error has broken forbids waiting.
        with suppress(RuntimeError):
            for message in _take_failures():
                error.add_note(message)
        raise
    else:
        synchronize()
    finally:
        del _numbers[block]
        _block.reset(token)
