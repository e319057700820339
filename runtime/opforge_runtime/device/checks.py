"""When a call learns that an index was bad: before it returns, or later if the user says so."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opforge_runtime.backends.interface import Device, Flag

#: The thread that opened the present block.
_owner: ContextVar[int | None] = ContextVar("owner", default=None)
_lock = threading.Lock()
#: The owner of each block that is open.
_blocks: list[int] = []
#: A flag for each owner, place and error. They stay, since a graph may set them at any replay.
_flags: dict[tuple[int | None, object, type[Exception], str], "Flag"] = {}


def is_deferring() -> bool:
    """PyTorch runs a GPU's backward pass on another thread, which does not see the variable."""
    if not _blocks:
        return False
    torch = sys.modules.get("torch")
    return bool(_owner.get()) or (torch is not None and torch._C._current_graph_task_id() != -1)


def deferred_flag(device: "Device", error: type[Exception], op: str, name: str) -> "Flag | None":
    """The flag that stands for an error, if checks are deferred."""
    if not is_deferring():
        return None
    message = f"{op}: {name} was not valid, in a call with deferred checks"
    with _lock:
        if (key := (_owner.get(), device.lane, error, message)) not in _flags:
            _flags[key] = device.flag()
        return _flags[key]


def _take_failures() -> dict[str, type[Exception]]:
    """All but those that another thread's open block will raise."""
    with _lock:
        others = set(_blocks) - {_owner.get() or threading.get_ident()}
        return {
            message: error
            for (owner, _, error, message), flag in _flags.items()
            if owner not in others and flag.take()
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
    if _owner.get() in _blocks:
        yield
        return
    token = _owner.set(owner := threading.get_ident())
    _blocks.append(owner)
    try:
        yield
        synchronize()
    except Exception as error:
        # A capture that the error has broken forbids waiting.
        with suppress(RuntimeError):
            for message in _take_failures():
                error.add_note(message)
        raise
    finally:
        _blocks.remove(owner)
        _owner.reset(token)
