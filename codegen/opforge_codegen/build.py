"""Compiles Cython sources with setuptools, the loops once for each instruction set.

`generate` copies this module into `generated/_setup/`, so it imports nothing of opforge's.
"""

import functools
import multiprocessing
import os
import platform
import shutil
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from Cython.Compiler.Errors import PyrexError
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError, PlatformError
from setuptools.modified import newer_group

#: Hears how many modules are compiled, and how many have to be.
Progress = Callable[[int, int], None]

#: The last three keep results the same on every instruction set, and let loops vectorise.
_FLAGS = (
    # clang would remark on Python's own flag for what -fwrapv does.
    "-Wno-unused-command-line-argument",
    # gcc would remark on a sound comparison of `~a` in a narrow unsigned type.
    "-Wno-sign-compare",
    *("-g0", "-fvisibility=hidden", "-fno-plt", "-fwrapv", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
#: Python's own flags give one of the registers to a frame pointer.
_LOOP_FLAGS = ("-O3", "-fomit-frame-pointer", "-DOPFORGE_LOOPS")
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


def _extension(source: Path, headers: list[Path], name: str, *flags: str) -> Extension:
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
    headers_of = functools.cache(lambda package: sorted((root / package).rglob("*.h")))
    for source in sorted(sources):
        name = _module(root, source)
        extension = functools.partial(_extension, source, headers_of(name.partition(".")[0]))
        if source.parent.name != "_loops":
            yield extension(name, "-O2")
            continue
        for suffix, flags in sets.items():
            yield extension(f"{name}_{suffix}", *_LOOP_FLAGS, *flags)


def package_extensions(package: Path) -> Iterator[Extension]:
    """The extensions of a generated package."""
    return extensions(package.parent, [package / "_entry.py", *package.rglob("*.pyx")])


class BuildKernels(build_ext):
    """Cythonizes each source once, then compiles what changed in parallel, the largest first."""

    progress: Progress | None = None

    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        self._remove_orphans()
        translated = self._cythonize()
        for extension in self.extensions:
            source = Path(extension.sources[0])
            extension.depends.append(translated[source])
            extension.sources = [self._wrapper(extension.name, source.stem, translated[source])]
        self.extensions.sort(key=lambda extension: -os.path.getsize(extension.depends[-1]))
        self._stale = {extension.name for extension in self.extensions if self._is_stale(extension)}
        self._done: list[str] = []
        if self._stale:
            self._require_tools()
            self._report()
            super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        if ext.name in self._stale:
            try:
                super().build_extension(ext)
            except (CompileError, LinkError) as error:
                raise CompileError(f"{ext.name} did not compile; the cause is above") from error
            self._done.append(ext.name)
            self._report()

    def _report(self) -> None:
        if self.progress:
            self.progress(len(self._done), len(self._stale))

    def _is_stale(self, extension: Extension) -> bool:
        inputs = [*extension.sources, *extension.depends]
        return bool(self.force) or newer_group(inputs, self.get_ext_fullpath(extension.name))

    def _require_tools(self) -> None:
        compiler = self.compiler.compiler_so[0]
        if not shutil.which(compiler):
            raise PlatformError(
                f"the C compiler {compiler!r} was not found; install gcc 12 or clang 14 or later "
                "(on Debian, build-essential), or name one in CC"
            )
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise PlatformError(
                "Python's headers were not found; install them "
                f"(on Debian, python{sysconfig.get_python_version()}-dev)"
            )

    def _remove_orphans(self) -> None:
        """Removes the modules that an earlier build made of generated sources that are gone."""
        wanted = {Path(self.get_ext_fullpath(extension.name)) for extension in self.extensions}
        for name in ("_entry", *(f"_loops/*_{suffix}" for suffix in ("baseline", *_X86))):
            pattern = f"*/{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
            for orphan in set(Path(self.build_lib).glob(pattern)) - wanted:
                orphan.unlink()
                if not any(orphan.parent.iterdir()):
                    os.removedirs(orphan.parent)

    def _cythonize(self) -> dict[Path, str]:
        modules, roots = {}, set()
        for extension in self.extensions:
            source = Path(extension.sources[0])
            root = source.parents[extension.name.count(".")]
            modules[source] = Extension(_module(root, source), [str(source)])
            roots.add(str(root))
        # Started in any other way, each of Cython's workers would run setup.py again.
        multiprocessing.set_start_method("fork", force=True)
        try:
            translated = cythonize(
                list(modules.values()),
                build_dir=os.path.join(self.build_temp, "cython"),
                include_path=sorted(roots),
                compiler_directives=_DIRECTIVES,
                nthreads=self.parallel,
                force=self.force,
                quiet=self.progress is not None,
            )
        except PyrexError as error:
            raise CompileError(f"Cython refused {error}; the cause is above") from None
        by_name = {module.name: module.sources[0] for module in translated}
        return {source: by_name[module.name] for source, module in modules.items()}

    def _wrapper(self, name: str, stem: str, translated: str) -> str:
        """A C file that builds `translated` as the module `name`, into an object of its own."""
        path = Path(self.build_temp, "modules", f"{name}.c")
        version = f'#define OPFORGE_PACKAGE_VERSION "{self.distribution.get_version()}"\n'
        text = (version if stem == "_entry" else "") + (
            f"#define PyInit_{stem} PyInit_{name.rpartition('.')[2]}\n"
            f'#include "{os.path.relpath(translated, path.parent)}"\n'
        )
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return str(path)


def build_in_place(package: Path, workspace: Path, version: str, progress: Progress) -> None:
    """Compiles what changed in a generated package, and puts the modules beside their sources."""
    modules = list(package_extensions(package))
    folders = {"": str(package.parent)}
    command = BuildKernels(
        Distribution({"ext_modules": modules, "package_dir": folders, "version": version})
    )
    command.build_lib, command.build_temp = str(package.parent), str(workspace)
    command.progress = progress
    command.ensure_finalized()
    command.run()
