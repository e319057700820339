"""Compiles CUDA kernels with NVRTC, through a cache on disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

_DIGEST_SIZE = hashlib.sha256().digest_size


def require(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            "CUDA arrays need opforge's 'cuda' extra: pip install '.[cuda]'"
        ) from error


def cache_folder() -> Path:
    if folder := os.environ.get("OPFORGE_KERNEL_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opforge")


def cubin(source: str, architecture: str) -> bytes:
    """Machine code for `source`. An entry starts with its own digest, so damage shows."""
    version = require("cuda.bindings.nvrtc").nvrtcVersion()[1:]
    name = hashlib.sha256(f"{version} {architecture} {source}".encode()).hexdigest()
    path = cache_folder() / f"{name}.cubin"
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_SIZE] == hashlib.sha256(entry[_DIGEST_SIZE:]).digest():
            return entry[_DIGEST_SIZE:]
    core = require("cuda.core")
    options = core.ProgramOptions(arch=architecture, fma=False)
    code = bytes(core.Program(source, "c++", options).compile("cubin").code)
    # A cache that cannot be written only costs time. Renaming keeps readers from half a file.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as aside:
            Path(aside, name).write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(Path(aside, name), path)
    return code
