"""Compiles Cython sources with setuptools, the loops once for each instruction set."""

import os
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext

#: The last four keep results the same on every instruction set, and let loops vectorise.
_FLAGS = (
    *("-g0", "-fvisibility=hidden", "-fno-plt", "-fwrapv", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
_X86 = {
    "x86_64_v3": ("-march=x86-64-v3",),
    "x86_64_v4": ("-march=x86-64-v4", "-mprefer-vector-width=512"),
}
_DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "autotestdict": False,
    # Plain built-in functions are quicker to call, and torch.compile can substitute them.
    "binding": False,
    "boundscheck": False,
    "cdivision": True,
    "emit_code_comments": False,
    "wraparound": False,
}


def _module(root: Path, source: Path) -> str:
    return ".".join(source.relative_to(root).with_suffix("").parts)


def _extension(root: Path, source: Path, name: str, *flags: str) -> Extension:
    headers = sorted(root.joinpath(source.relative_to(root).parts[0]).rglob("*.h"))
    return Extension(
        name,
        [str(source)],
        include_dirs=[*sorted({str(header.parent) for header in headers}), np.get_include()],
        depends=[str(header) for header in headers],
        libraries=["m"],
        extra_compile_args=[*_FLAGS, *flags],
    )


def extensions(root: Path, sources: Iterable[Path]) -> Iterator[Extension]:
    """The extensions for Cython `sources`, whose packages lie in `root`.

    A module in a `_loops` folder is built for each instruction set, as `<name>_<set>`.
    """
    sets: dict[str, tuple[str, ...]] = {"baseline": ()}
    if platform.machine() == "x86_64":
        sets |= _X86
    for source in sorted(sources):
        name = _module(root, source)
        if source.parent.name != "_loops":
            yield _extension(root, source, name, "-O2")
            continue
        for suffix, flags in sets.items():
            yield _extension(root, source, f"{name}_{suffix}", "-O3", "-DOPFORGE_LOOPS", *flags)


def package_extensions(package: Path) -> Iterator[Extension]:
    """The extensions of a generated package."""
    return extensions(package.parent, [package / "_entry.py", *package.rglob("*.pyx")])


class BuildKernels(build_ext):
    """Cythonizes each source once, then compiles in parallel, the largest first."""

    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        translated = self._cythonize()
        for extension in self.extensions:
            source = Path(extension.sources[0])
            extension.depends.append(translated[source])
            extension.sources = [self._wrapper(extension.name, source.stem, translated[source])]
        self.extensions.sort(key=lambda extension: -os.path.getsize(extension.depends[-1]))
        super().build_extensions()

    def _cythonize(self) -> dict[Path, str]:
        modules, roots = {}, set()
        for extension in self.extensions:
            source = Path(extension.sources[0])
            root = source.parents[extension.name.count(".")]
            modules[source] = Extension(_module(root, source), [str(source)])
            roots.add(str(root))
        translated = cythonize(
            list(modules.values()),
            build_dir=os.path.join(self.build_temp, "cython"),
            include_path=sorted(roots),
            compiler_directives=_DIRECTIVES,
            nthreads=self.parallel,
            force=self.force,
        )
        by_name = {module.name: module.sources[0] for module in translated}
        return {source: by_name[module.name] for source, module in modules.items()}

    def _wrapper(self, name: str, stem: str, translated: str) -> str:
        """A C file that builds `translated` as the module `name`, into an object of its own."""
        path = Path(self.build_temp, "modules", f"{name}.c")
        text = (
            f"#define PyInit_{stem} PyInit_{name.rpartition('.')[2]}\n"
            f'#include "{os.path.relpath(translated, path.parent)}"\n'
        )
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return str(path)


def build_in_place(package: Path, workspace: Path) -> None:
    """Compiles what changed in a generated package, and puts the modules beside their sources."""
    modules = list(package_extensions(package))
    command = BuildKernels(
        Distribution({"ext_modules": modules, "package_dir": {"": str(package.parent)}})
    )
    command.build_lib, command.build_temp = str(package.parent), str(workspace)
    command.ensure_finalized()
    command.run()
