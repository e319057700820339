"""Builds the runtime, and the suite as ops.yaml has it now."""

import sys
from pathlib import Path

from setuptools import find_packages, setup

sys.path[:0] = ["codegen", "runtime"]

from opforge_codegen.build import BuildKernels, extensions, package_extensions
from opforge_codegen.emit.folder import ForeignFileError
from opforge_codegen.project import Project, ProjectError
from opforge_codegen.spec.problems import SpecError

project = Project()
try:
    project.generate()
except (ForeignFileError, ProjectError, SpecError) as error:
    sys.exit(str(error))

roots = {
    package: root for root in ("codegen", "runtime", "generated") for package in find_packages(root)
}
folders = {name: f"{root}/{name}" for name, root in roots.items() if "." not in name}
layers = {f"{project.suite.package}.{name}": f"layers/{name}" for name in find_packages("layers")}
runtime = Path("runtime")
setup(
    packages=[*roots, *layers],
    package_dir=folders | layers,
    ext_modules=[
        *extensions(runtime, runtime.rglob("*.pyx")),
        *package_extensions(project.package),
    ],
    cmdclass={"build_ext": BuildKernels},
)
