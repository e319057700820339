"""Starts a project."""

from pathlib import Path

from opforge_codegen.emit.templates import fill
from opforge_codegen.project import Project, ProjectError
from opforge_codegen.spec import names

#: Each file, and its template in `templates/new/`.
_FILES = {
    "ops.yaml": "ops.yaml",
    "pyproject.toml": "pyproject.toml",
    "setup.py": "setup.py",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    "tests/reference.py": "reference.py",
    "tests/test_ops.py": "test_ops.py",
}


def create(folder: Path, package: str | None = None) -> Project:
    """Writes a sample project into `folder`, which may hold other files, and generates it."""
    package = package or folder.resolve().name.replace("-", "_")
    cause = "'opforge' is the suite's own name" if package == "opforge" else None
    if cause := cause or names.package_fault(package):
        raise ProjectError(f"{cause}; name the package with --package")
    paths = (folder / name for name in (*_FILES, "generated"))
    if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
        raise ProjectError(f"a new project would replace {', '.join(taken)}; nothing was written")
    (folder / "tests").mkdir(parents=True, exist_ok=True)
    # A distribution's name may not end in an underscore.
    context = {"package": package, "distribution": package.rstrip("_")}
    for name, template in _FILES.items():
        text = fill(f"new/{template}", **context)
        (folder / name).write_text(f"{text}\n", encoding="utf-8", newline="\n")
    project = Project(folder)
    project.generate()
    return project
