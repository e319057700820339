"""Fresh processes. This module imports no array library, so settings are in place before one."""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any


def _configure(settings: dict[str, str]) -> None:
    # Workarounds for old OpenBLAS builds, which slow a current NumPy.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(settings)
    warnings.filterwarnings("ignore", module="paddle")


def fresh_process(**settings: str) -> ProcessPoolExecutor:
    """One new interpreter, with these environment variables added."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _configure, (settings,))


def run_alone[T](function: Callable[..., T], *args: Any, **settings: str) -> T:
    with fresh_process(**settings) as process:
        return process.submit(function, *args).result()
