"""Makes packages known to `torch.compile`, which never calls a function that it cannot trace."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_COMPILER = "torch._dynamo"


def _introduce(package: str) -> None:
    try:
        for op in import_module(f"{package}._torch").OPS.values():
            op.stand_in_when_compiling()
    except Exception as error:
        # This runs inside one of PyTorch's imports, which must go on.
        warnings.warn(f"torch.compile cannot trace {package}: {error!r}", stacklevel=2)


class _Finder:
    """Finds the compiler as ever, and introduces the packages once it has loaded."""

    def __init__(self) -> None:
        self.packages: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _COMPILER else None
        if spec is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_introduce(module: ModuleType) -> None:
                load(module)
                for package in sorted(self.packages):
                    _introduce(package)
                self.packages.clear()

            loader.exec_module = load_and_introduce
        return spec


_finder = _Finder()


def introduce_when_needed(package: str) -> None:
    if _COMPILER in sys.modules:
        _introduce(package)
        return
    _finder.packages.add(package)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
