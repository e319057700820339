"""The files of the package that users import."""

import hashlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from opforge_codegen.emit import loops, torch
from opforge_codegen.emit.templates import File, from_template
from opforge_codegen.language import cython, library
from opforge_codegen.model import Suite
from opforge_codegen.spec import names

#: What generated code shares with the runtime, copied so that it builds without one.
_RUNTIME_FILES = ("abi.pxd", "shims.pxd", "shims.h", "maths.pxd")
_UNDIGESTED = ' = "<digest>"\n'


def files(suite: Suite) -> Iterator[File]:
    casts, sums = loops.casts(suite), loops.sums(suite)

    def file(path: str, template: str, **context: object) -> File:
        return from_template(f"{suite.package}/{path}", template, suite=suite, **context)

    headers = [file("_loops/dtypes.pxd", "dtypes.pxd")]
    headers.append(file("_loops/library.pxd", "library.pxd", functions=library.bindings()))
    for name in _RUNTIME_FILES:
        body = (_runtime_folder() / name).read_text(encoding="utf-8")
        headers.append(File(f"{suite.package}/_loops/{name}", f"opforge_runtime/{name}", body))
    yield from headers

    compiled = [file("_entry.py", "entry.py")]
    for name, maps in (*loops.maps(suite).items(), ("casts", list(casts.values()))):
        if listings := [*map(cython.listing, maps)]:
            called = dict.fromkeys(call.function for code in listings for call in code.calls)
            compiled.append(file(f"_loops/{name}.pyx", "map.pyx", loops=listings, functions=called))
    compiled += [
        file(f"_loops/own_{op.name}.pyx", "own.pyx", op=op) for op in suite.ops if op.cores
    ]
    if sums:
        compiled.append(file("_loops/sums.pyx", "sum.pyx", loops=[*dict.fromkeys(sums.values())]))
    # A compiled module and the registry both hold its digest, so a stale build is refused.
    digests, shared = {}, _digest(repr(headers))
    for module in compiled:
        digest = digests[Path(module.path).stem] = _digest(shared + module.body)
        yield module._replace(body=module.body.replace(_UNDIGESTED, f' = "{digest}"\n', 1))

    yield file("__init__.py", "init.py", names=names)
    yield file("_registry.py", "registry.py", casts=casts, sums=sums, digests=digests)
    for name in ("entry.pxd", "entry.pyi", "checks.py"):
        yield file(f"_{name}", name)
    registrations = torch.registrations(suite)
    yield file("_torch.py", "torch.py", registrations=registrations)
    if all(op.name != "torch" for op in suite.ops):
        yield file("torch.py", "torch_names.py", registrations=registrations)
    functions = loops.device_functions(suite)
    yield file("_device.py", "device.py", functions=functions, lanes=loops.device_sums())
    yield File(f"{suite.package}/py.typed", "ops.yaml", "")
    yield File(f"{suite.package}/_loops/__init__.py", "ops.yaml", "")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _runtime_folder() -> Path:
    """Finds the runtime without importing it, since it may not be built yet."""
    spec = find_spec("opforge_runtime")
    assert spec and spec.origin
    return Path(spec.origin).parent
