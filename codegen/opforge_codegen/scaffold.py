"""Starts a project."""

from importlib.util import find_spec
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
    if cause := names.package_fault(package) or _rival(package):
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


def _rival(package: str) -> str | None:
    """What else `import package` would mean here. An earlier build of the project is no rival."""
    if package == "opforge":
        return "'opforge' is the suite's own name"
    if f"tests/{package}.py" in _FILES:
        return f"the project's tests/{package}.py would hide a package of that name"
    found = find_spec(package)
    if found and found.origin and not Path(found.origin).with_name("_registry.py").exists():
        return f"{package!r} is a module already, in {found.origin}"
    return None
