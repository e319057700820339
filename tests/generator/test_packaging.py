"""A project, as pip sees it."""

import os
import shutil
import tomllib
import zipfile
from dataclasses import replace

import pytest

from opforge_codegen import scaffold
from opforge_codegen.project import Project
from opforge_codegen.selection import Selection
from support.processes import ROOT, opforge, python, script

EXAMPLE = ROOT / "examples/activations"

pytestmark = pytest.mark.xdist_group("packaging")


def pip(*arguments, **options):
    """With nothing of opforge's in reach of an isolated build."""
    return python("-m", "pip", *arguments, "--no-deps", PYTHONPATH="", **options)


def metadata(folder):
    return python("setup.py", "--name", cwd=folder, check=False)


@pytest.fixture
def project(tmp_path):
    return scaffold.create(tmp_path / "my-ops")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Part of the example, built from its sdist."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(
        EXAMPLE, folder / "project", ignore=shutil.ignore_patterns("generated", "build")
    )
    Project(folder / "project", Selection(("swiglu", "in_range"), ("bfloat16", "int8"))).generate()
    script(
        "from setuptools.build_meta import build_sdist; build_sdist('..')", cwd=folder / "project"
    )
    pip("wheel", *folder.glob("*.tar.gz"), cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel):
    """Settings for a process that has the wheel and the runtime, and no compiler."""
    target = wheel.with_name("site")
    pip("install", "--target", target, wheel)
    return {"PYTHONPATH": os.pathsep.join([str(target), str(ROOT / "runtime")]), "PATH": ""}


def test_a_new_project_works_at_once(project):
    printed = opforge("test", project.root).stdout
    assert "ok      leaky_relu: cpu (4 dtypes)" in printed
    assert "finite differences" in printed
    assert "1 passed" in python("-m", "pytest", cwd=project.root).stdout


def test_setup_py_builds_when_run_as_a_script(project):
    Project(project.root, Selection(dtypes=("float32",))).generate()
    python("setup.py", "build_ext", "--inplace", "--parallel=2", cwd=project.root)
    call = "import my_ops, numpy as np; print(my_ops.leaky_relu(np.float32([2])))"
    assert script(call, cwd=project.generated) == "[2.]"


def test_a_build_in_place_follows_the_version(project):
    Project(project.root, Selection(dtypes=("float32",))).generate()
    settings = project.root / "pyproject.toml"
    text = settings.read_text()
    for version in ("0.1.0", "2.0rc1"):
        settings.write_text(text.replace("0.1.0", version))
        opforge("build", project.root)
        assert script("import my_ops; print(my_ops.__version__)", cwd=project.generated) == version
    settings.write_text(text.replace('"0.1.0"', ""))
    assert (
        "the package's version cannot be read" in opforge("build", project.root, check=False).stderr
    )


def test_the_suite_has_the_version_of_its_runtime():
    same = "import opforge, opforge_runtime as r; print(opforge.__version__ == r.__version__)"
    assert script(same) == "True"


def test_the_wheel_runs_with_no_compiler(installed):
    calls = """
        import activations as ops, numpy as np
        print(ops.swiglu(np.array([2, 4], "bfloat16"), 3.0, beta=0.0).tolist())
        print(ops.in_range(np.int8([1, 5]), 2, 5).tolist(), *ops.registry, ops.__version__)
    """
    printed = script(calls, **installed)
    assert printed == "[3.0, 6.0]\n[False, True] swiglu swiglu_grad in_range 0.1.0"


def test_the_wheel_refuses_a_runtime_of_another_abi(installed):
    load = """
        import opforge_runtime.api
        del opforge_runtime.Dim
        connect = opforge_runtime.api.connect
        opforge_runtime.api.connect = lambda package, version: connect(package, version + 1)
        try:
            import activations
        except ImportError as error:
            print(error)
    """
    assert script(load, **installed).startswith("activations was built for opforge's ABI")


def test_the_wheel_says_how_to_get_a_missing_runtime(wheel, installed):
    done = python("-S", "-c", "import activations", PYTHONPATH=wheel.with_name("site"), check=False)
    assert "ImportError: activations runs on opforge, which is not installed" in done.stderr


def test_the_wheel_holds_the_package_with_its_stubs_and_asks_for_no_opforge(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        description = archive.read("activations-0.1.0.dist-info/METADATA").decode()
    assert {"activations/py.typed", "activations/_entry.pyi"} <= set(names)
    assert {name.split("/")[0] for name in names} == {"activations", "activations-0.1.0.dist-info"}
    assert "Requires-Dist: numpy" in description
    assert "Requires-Dist: opforge" not in description


def test_the_example_is_packaged_as_a_new_project_is(tmp_path):
    new = scaffold.create(tmp_path / "activations").root
    for name in ("setup.py", "pyproject.toml"):
        assert (new / name).read_text() == (EXAMPLE / name).read_text()
    requires = tomllib.loads((new / "pyproject.toml").read_text())["build-system"]["requires"]
    assert [name.split(">")[0] for name in requires] == ["setuptools", "Cython", "numpy"]


def test_the_build_refuses_a_stale_folder_but_not_other_line_endings(project):
    Project(project.root, Selection(dtypes=("float32",))).generate()
    text = project.spec.read_bytes()
    project.spec.write_bytes(text.replace(b"\n", b"\r\n"))
    assert metadata(project.root).stdout.strip() == "my_ops"
    project.spec.write_bytes(text.replace(b"0.01", b"0.02"))
    refusal = metadata(project.root).stderr
    assert "ops.yaml changed; run 'opforge generate --dtypes float32'" in refusal
    shutil.rmtree(project.generated)
    assert "generated/ is missing; run 'opforge generate'" in metadata(project.root).stderr


def test_the_build_refuses_a_changed_file_that_the_spec_names(project):
    template = project.root / "größe.pyx.j2"
    template.write_text("first")
    own = Project(project.root)
    own.declared = replace(own.declared, sources=(template.name,))
    own.generate()
    assert metadata(project.root).returncode == 0
    template.write_text("second")
    assert f"{template.name} changed; run 'opforge generate'" in metadata(project.root).stderr
