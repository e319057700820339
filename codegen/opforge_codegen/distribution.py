"""What a project's setup.py passes to setuptools.

`generate` copies this module into `generated/_setup/`, so that pip builds without opforge.
"""

import sys
from pathlib import Path
from typing import Any

from .build import BuildKernels, package_extensions
from .manifest import NAME, Manifest

_GENERATED = Path("generated")


def arguments() -> dict[str, Any]:
    """For `setup()` in the project's folder. Exits if `generated/` is stale."""
    manifest = Manifest.read(_GENERATED)
    if manifest is None:
        sys.exit(f"error: {_GENERATED / NAME} is missing or damaged; run 'opforge generate'")
    if changed := manifest.changed(Path()):
        sys.exit(
            f"error: {_GENERATED}/ is stale, as {' and '.join(changed)} changed; "
            f"run '{manifest.command}'"
        )
    sources = [*manifest.sources, *(f"{_GENERATED}/{name}" for name in (NAME, *manifest.files))]
    if missing := [name for name in sources if not Path(name).is_file()]:
        sys.exit(f"error: {missing[0]} is missing; run '{manifest.command}'")

    class Build(BuildKernels):
        def get_source_files(self) -> list[str]:
            """What an sdist holds."""
            return sources

    markers = (Path(name) for name in manifest.files if name.endswith("/__init__.py"))
    return {
        "package_dir": {"": str(_GENERATED)},
        "packages": [".".join(marker.parent.parts) for marker in markers],
        "package_data": {"": ["*.pyi", "py.typed"]},
        "include_package_data": False,
        "ext_modules": list(package_extensions(_GENERATED / manifest.package)),
        "cmdclass": {"build_ext": Build},
        # A wheel takes all that is in this folder, which must not hold a package's former name.
        "options": {"build": {"build_base": f"build/pip-{manifest.package}"}},
    }
