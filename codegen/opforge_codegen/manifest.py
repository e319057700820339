"""The record of what `generated/` was made from.

`generate` copies this module into `generated/_setup/`, so it imports only the standard library.
"""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path

NAME = "manifest.toml"


def digest(path: Path) -> str:
    """Of a file's content, whatever git did to its line endings."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@dataclass(frozen=True)
class Manifest:
    package: str
    #: The digest of the spec and of each file that it names, by path in the project.
    sources: dict[str, str]
    #: The other generated files, by path in `generated/`.
    files: list[str]
    #: What `generate` was told to keep. Empty is everything.
    only: list[str]
    dtypes: list[str]
    #: The command that generates the same selection again.
    command: str

    @classmethod
    def read(cls, generated: Path) -> "Manifest | None":
        """None if it cannot be read: it is missing, or damaged as by a merge."""
        try:
            return cls(**tomllib.loads((generated / NAME).read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError):
            return None

    def changed(self, root: Path) -> list[str]:
        """The sources that are no longer what they were."""
        return [
            name
            for name, recorded in self.sources.items()
            if not (root / name).is_file() or digest(root / name) != recorded
        ]
