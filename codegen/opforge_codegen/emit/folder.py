"""Keeps `generated/` equal to what the spec says, touching only the generator's own files."""

import difflib
import os
import tempfile
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from opforge_codegen.emit.render import is_marked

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


def _read(path: Path) -> str | None:
    """A link or a folder reads as empty, since the generator writes neither."""
    if path.is_file() and not path.is_symlink():
        return path.read_text(encoding="utf-8", errors="replace")
    return "" if os.path.lexists(path) else None


def changes(folder: Path, files: Mapping[str, str], written: Container[str] | None) -> list[Change]:
    """What differs between `folder` and `files`.

    `written` names the files of the last run, if they are known. It tells those from a user's
    copies of them, which have the mark too.
    """
    present = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    earlier = {n for n in present if (n.endswith(_SUFFIXES) if written is None else n in written)}
    found = (
        Change(folder / n, _read(folder / n), files.get(n)) for n in sorted({*files, *earlier})
    )
    return [c for c in found if c.old != c.new and (c.new or is_marked(c.path, c.old or ""))]


def apply(folder: Path, pending: list[Change]) -> None:
    """Makes all of the changes, or on a failure none."""
    if not pending:
        return
    foreign = [str(c.path) for c in pending if c.old is not None and not is_marked(c.path, c.old)]
    if foreign:
        raise ForeignFileError(
            f"opforge did not write {', '.join(foreign)}; move it out of the way"
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        _swap(folder, pending)
    finally:
        for parent in {change.path.parent for change in pending}:
            _remove_if_empty(parent, folder)


def _swap(folder: Path, pending: list[Change]) -> None:
    """Writes every new text aside first, and keeps each old file until all are in place."""
    with tempfile.TemporaryDirectory(dir=folder) as aside, ExitStack() as undo:
        moves = []
        for position, change in enumerate(pending):
            if change.old is not None:
                moves.append((change.path, Path(aside, f"{position}.old")))
            if change.new is not None:
                new = Path(aside, f"{position}.new")
                new.write_text(change.new, encoding="utf-8", newline="\n")
                change.path.parent.mkdir(parents=True, exist_ok=True)
                moves.append((new, change.path))
        for source, target in moves:
            os.replace(source, target)
            undo.callback(os.replace, target, source)
        undo.pop_all()


def _remove_if_empty(path: Path, top: Path) -> None:
    with suppress(OSError):
        while path != top:
            path.rmdir()
            path = path.parent
