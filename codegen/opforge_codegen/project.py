"""A folder with an ops.yaml, and the `generated/` that belongs to it."""

from functools import cached_property
from pathlib import Path

from opforge_codegen.emit import folder
from opforge_codegen.emit.render import render
from opforge_codegen.model import Suite
from opforge_codegen.spec.checker import load


class Project:
    def __init__(self, root: Path = Path()) -> None:
        self.root = root
        self.spec = root / "ops.yaml"
        self.generated = root / "generated"

    @cached_property
    def suite(self) -> Suite:
        return load(self.spec)

    @property
    def package(self) -> Path:
        return self.generated / self.suite.package

    def stale(self) -> list[folder.Change]:
        """How `generated/` differs from what the spec says."""
        return folder.changes(self.generated, render(self.suite))

    def generate(self) -> list[folder.Change]:
        """Brings `generated/` up to date, and returns what that changed."""
        pending = self.stale()
        folder.apply(self.generated, pending)
        return pending

    def build(self) -> None:
        # Cython and setuptools take a second to load.
        from opforge_codegen.build import build_in_place

        build_in_place(self.package, self.root / "build")
