"""Keeps `generated/` equal to what the spec says, touching only the generator's own files."""

import difflib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from opforge_codegen.emit.render import MARK

_SUFFIXES = (".py", ".pyi", ".pyx", ".pxd", ".h", ".md", ".typed")


class ForeignFileError(Exception):
    """A file that the generator did not write stands where it needs to write."""


@dataclass(frozen=True)
class Change:
    """A file's text now and as it should be. None is no file."""

    path: Path
    old: str | None
    new: str | None

    def diff(self) -> Iterator[str]:
        old, new = ((text or "").splitlines(keepends=True) for text in (self.old, self.new))
        return difflib.unified_diff(old, new, str(self.path), f"{self.path} (from the spec)")


def _is_ours(text: str) -> bool:
    return text.lstrip("#<!-/* ").startswith(MARK)


def changes(folder: Path, files: Mapping[str, str]) -> list[Change]:
    """What differs between `folder` and `files`."""
    present = {
        path: path.read_text(encoding="utf-8", errors="replace")
        for path in folder.rglob("*")
        if path.suffix in _SUFFIXES and path.is_file()
    }
    wanted = {folder / name: text for name, text in files.items()}
    stale = {path for path, text in present.items() if _is_ours(text)}
    found = (
        Change(path, present.get(path), wanted.get(path)) for path in sorted({*wanted, *stale})
    )
    return [change for change in found if change.old != change.new]


def apply(folder: Path, pending: list[Change]) -> None:
    """Writes every new text aside before it replaces any file, so a failure changes nothing."""
    if not pending:
        return
    foreign = [str(c.path) for c in pending if c.old is not None and not _is_ours(c.old)]
    if foreign:
        raise ForeignFileError(
            f"opforge did not write {', '.join(foreign)}; move it out of the way"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as aside:
        written = {}
        for position, change in enumerate(pending):
            if change.new is not None:
                change.path.parent.mkdir(parents=True, exist_ok=True)
                written[change.path] = Path(aside, str(position))
                written[change.path].write_text(change.new, encoding="utf-8", newline="\n")
        for change in pending:
            if change.new is None:
                change.path.unlink()
        for path, source in written.items():
            os.replace(source, path)
