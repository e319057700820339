"""Calls that return before they are done, and the thread that does them in order."""

import atexit
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any


class Task:
    """A collective call in progress. It goes on whether or not anyone waits for it."""

    def __init__(self, work: Callable[[], object], deliver: Callable[[], Any]) -> None:
        """`deliver` gives the result, in the thread that waits: a library's settings are there."""
        self._work: Callable[[], object] | None = work
        self._deliver: Callable[[], Any] | None = deliver
        self._done = threading.Event()
        self._result: Any = None
        self._error: BaseException | None = None
        self._awaited = False

    def is_completed(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._done.is_set()

    def wait(self) -> Any:
        """Returns the call's result, or raises its error, as often as it is asked."""
        self._done.wait()
        self._awaited = True
        if self._error:
            raise self._error
        if self._deliver:
            self._result, self._deliver = self._deliver(), None
        return self._result

    def _run(self) -> None:
        work, self._work = self._work, None
        assert work
        try:
            work()
        except Exception as error:
            self._error = error
        self._done.set()

    def __del__(self) -> None:
        if self._error and not self._awaited:
            warnings.warn(f"a task failed unawaited: {self._error}", RuntimeWarning, stacklevel=1)


class Queue:
    """One group's tasks. They run one at a time, so every rank sends in the order of its calls."""

    def __init__(self) -> None:
        self._tasks: deque[Task] = deque()
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def put(self, task: Task, in_background: bool) -> Task:
        if not in_background:
            self.drain()
            task._run()
            return task
        with self._lock:
            if not self._tasks:
                self._worker = _Worker(target=self._work, name="opforge-collective", daemon=True)
                self._worker.start()
            self._tasks.append(task)
        return task

    def drain(self) -> None:
        """Waits until the calling thread has the group to itself."""
        if self._tasks:
            self._worker.join()

    def _work(self) -> None:
        with self._lock:
            task: Task | None = self._tasks[0]
        while task:
            task._run()
            with self._lock:
                self._tasks.popleft()
                task = self._tasks[0] if self._tasks else None


class _Worker(threading.Thread):
    """A daemon, so that `finish_all` decides whether the process waits for it."""


@atexit.register
def finish_all() -> None:
    """Other ranks may need our dropped tasks. After an uncaught exception, those may never end."""
    if not hasattr(sys, "last_value"):
        for thread in threading.enumerate():
            if isinstance(thread, _Worker):
                thread.join()
