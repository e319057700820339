"""What pip needs to build the package where opforge is not installed."""

import json
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources

from opforge_codegen.emit.templates import File, fill
from opforge_codegen.manifest import NAME
from opforge_codegen.model import Suite
from opforge_codegen.selection import Selection


def modules() -> Iterator[File]:
    for name in ("build.py", "distribution.py", "manifest.py"):
        text = resources.files("opforge_codegen").joinpath(name).read_text(encoding="utf-8")
        yield File(f"_setup/{name}", f"opforge_codegen/{name}", text)


def manifest(
    suite: Suite, selection: Selection, sources: Mapping[str, str], files: Iterable[File]
) -> File:
    paths = sorted(file.path for file in files)
    context = {"suite": suite, "selection": selection, "sources": sources, "files": paths}
    return File(NAME, "ops.yaml", fill(NAME, toml=_toml, **context))


def _toml(value: str | tuple[str, ...]) -> str:
    """JSON's strings and lists are TOML's, if no character is split into two escapes."""
    return json.dumps(value, ensure_ascii=False)
