"""A folder with an ops.yaml, and the `generated/` that belongs to it."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from opforge_codegen import manifest
from opforge_codegen.emit import folder
from opforge_codegen.emit.render import render
from opforge_codegen.manifest import Manifest
from opforge_codegen.model import Suite
from opforge_codegen.selection import Selection, SelectionError
from opforge_codegen.spec.checker import load


class ProjectError(Exception):
    """Something that the user can mend, in words for them."""


class Project:
    """Without a `selection`, it keeps the one that `generated/` was made with."""

    def __init__(self, root: Path = Path(), selection: Selection | None = None) -> None:
        self.root = root
        self.spec = root / "ops.yaml"
        self.generated = root / "generated"
        self._given = selection
        self._manifest = Manifest.read(self.generated)

    @cached_property
    def declared(self) -> Suite:
        """All that the spec has."""
        if not self.spec.exists():
            raise ProjectError(
                f"there is no ops.yaml in {self.root.resolve()}; "
                "go to a project's folder, or start one with 'opforge new DIR'"
            )
        return load(self.spec)

    @property
    def remembered(self) -> Selection:
        """The selection that `generated/` was made with."""
        old = self._manifest
        return Selection(tuple(old.only), tuple(old.dtypes)) if old else Selection()

    @property
    def selection(self) -> Selection:
        return self.remembered if self._given is None else self._given

    @cached_property
    def suite(self) -> Suite:
        """What is selected of the spec."""
        try:
            return self.selection.apply(self.declared)
        except SelectionError as error:
            origin = (
                f"\n{self.generated}/ was made by '{self.selection.command}'; "
                "run 'opforge generate' to select again"
            )
            raise ProjectError(f"{error}{origin if self._given is None else ''}") from None

    @property
    def package(self) -> Path:
        return self.generated / self.suite.package

    def stale(self) -> list[folder.Change]:
        """How `generated/` differs from what the spec says."""
        names = (self.spec.name, *self.suite.sources)
        sources = {name: manifest.digest(self.root / name) for name in names}
        files = render(self.suite, self.selection, sources)
        written = self._manifest.files if self._manifest else None
        return folder.changes(self.generated, files, written)

    def generate(self) -> list[folder.Change]:
        """Brings `generated/` up to date, and returns what that changed."""
        pending = self.stale()
        folder.apply(self.generated, pending)
        self._manifest = Manifest.read(self.generated)
        return pending

    def build(self, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Compiles in place. `progress` hears how many modules are done, and of how many."""
        # Cython and setuptools are slow to load.
        from setuptools.errors import CompileError, PlatformError

        from opforge_codegen.build import build_in_place

        try:
            build_in_place(self.package, self.root / "build", self._version(), progress)
        except (CompileError, PlatformError) as error:
            raise ProjectError(str(error)) from None

    def _version(self) -> str:
        """The one that pip would give the package."""
        from setuptools import Distribution
        from setuptools.errors import OptionError

        distribution = Distribution({"src_root": str(self.root)})
        try:
            distribution.parse_config_files()
        except (OptionError, ValueError) as error:
            raise ProjectError(f"the package's version cannot be read: {error}") from None
        return distribution.get_version()
