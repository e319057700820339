"""The `opforge` command, in this process where nothing is compiled."""

import json
import re
import shutil
import sysconfig
from types import SimpleNamespace

import pytest

from opforge_codegen.cli import app
from opforge_codegen.project import Project
from opforge_runtime import backends
from support.processes import ROOT, python, script

SPEC = """\
package: demo
ops:
  scale:
    signature: "(x: T, mask: M, times: int8) -> T"
    dtypes: {T: [int32, floating], M: [bool, uint8]}
    backends: {cpu: , cuda: {exclude: [float16], why: No room.}}
    elementwise: x * times if mask else x
    grad: {x: grad * times if mask else grad}
  rows:
    signature: "(table: T, index: I) -> T"
    dtypes: {T: [all], I: [int32, int64]}
    template: take
  flip: {signature: "(x: T) -> T", dtypes: {T: bool}, elementwise: not x}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`. A traceback is an error of the test."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            app(list(arguments), prog_name="opforge")
        out, err = capsys.readouterr()
        message = stop.value.code if isinstance(stop.value.code, str) else ""
        assert (1 if message else stop.value.code) == code, out + err + message
        return SimpleNamespace(out=out, err=err + message)

    return command


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "ops.yaml").write_text(SPEC)
    return tmp_path / "ops.yaml"


def test_help_version_and_bad_usage(run):
    listed = run("--help").out
    assert all(name in listed for name in ("new", "generate", "check", "build", "test", "docs"))
    assert re.fullmatch(r"opforge \d+\.\d+\S*\n", run("--version").out)
    run("biuld", code=2)
    run("generate", "--only", ",", code=2)


@pytest.mark.parametrize("command", ["generate", "check", "build", "test", "docs", "list"])
def test_without_a_spec(run, tmp_path, command):
    assert "opforge new" in run(command, code=1).err
    assert not any(tmp_path.iterdir())


def test_starting_loads_no_compiler_and_no_numpy():
    loaded = script("import sys, opforge_codegen.cli; print(*sys.modules)").split()
    assert not {"numpy", "Cython", "setuptools", "sphinx", "opforge_runtime"} & set(loaded)


def test_new_keeps_what_is_there(run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "README.md" in run("new", ".", "--package", "demo", code=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]


@pytest.mark.parametrize("name", ["2fast", "json", "opforge", "a.b", "yaml", "reference"])
def test_new_refuses_a_name_that_would_not_import(run, tmp_path, name):
    assert "--package" in run("new", name, code=1).err
    assert not any(tmp_path.iterdir())


def test_the_list_has_a_backend_that_makes_its_table_when_it_starts(run, spec, monkeypatch):
    class Late(backends.Backend):
        name = "late"
        adopt = None

        def __init__(self):
            self.tables = {"demo": {"rows": ["int8"]}}

    entry = SimpleNamespace(load=lambda: Late)
    for module in ("importlib.metadata", "opforge_codegen.plugins"):
        monkeypatch.setattr(f"{module}.entry_points", lambda group: [entry])
    monkeypatch.setattr(backends, "installed", backends.installed.__wrapped__)
    assert json.loads(run("list", "--json").out)["rows"]["late"] == ["int8"]


def test_a_selection_is_remembered_until_the_next_generate(run, spec):
    everything = json.loads(run("list", "--json").out)
    assert everything["flip"] == {"cpu": ["bool"]}
    assert "2 of 4 ops" in run("generate", "--only", "scale", "--dtypes", "float16,int32").out
    assert json.loads(run("list", "--json").out) == {
        "scale": {"cpu": ["int32", "float16"], "cuda": ["int32"]},
        "scale_grad": {"cpu": ["float16"]},
    }
    assert "--only scale --dtypes float16,int32" in run("check").err
    assert Project().generate() == []
    assert "back to every op" in run("generate").err
    assert json.loads(run("list", "--json").out) == everything


def test_dtypes_leave_indices_and_masks_alone(run, spec):
    assert "scale_grad, flip" in run("generate", "--dtypes", "int32").err
    scale, rows = (
        {v: [*map(str, d)] for v, d in op.variables.items()} for op in Project().suite.ops
    )
    assert scale == {"T": ["int32"], "M": ["bool", "uint8"], "times": ["int8"]}
    assert rows == {"T": ["int32"], "I": ["int32", "int64"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--only scael", "unknown op 'scael'; did you mean 'scale'?"),
        ("--dtypes flaot32", "unknown dtype 'flaot32'; did you mean 'float32'?"),
        ("--only flip,rows --dtypes int8", "leaves flip no dtype; it has bool"),
    ],
)
def test_a_bad_selection_writes_nothing(run, spec, options, words):
    assert words in run("generate", *options.split(), code=1).err
    assert not spec.with_name("generated").exists()


def test_a_remembered_op_that_is_gone(run, spec):
    run("generate", "--only", "flip")
    spec.write_text(SPEC.replace("flip", "negate"))
    assert "made by 'opforge generate --only flip'" in run("check", code=1).err
    run("generate")
    run("check")


def test_missing_tools_and_a_failed_compile(run, spec, monkeypatch):
    run("generate", "--only", "flip")
    # Cython would fork this process, in which other tests have started JAX's threads.
    monkeypatch.setattr("os.cpu_count", lambda: 0)
    monkeypatch.setenv("CC", "no-such-cc")
    assert "'no-such-cc' was not found; install gcc" in run("build", code=1).err
    monkeypatch.setenv("CC", "false")
    assert re.search(r"demo\.\S+ did not compile", run("build", code=1).err)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(spec.parent))
    assert re.search(r"headers.*python3\.\d+-dev", run("build", code=1).err)


def test_a_narrowed_suite_builds_and_runs(tmp_path):
    def opforge(*arguments):
        return python("-m", "opforge_codegen", *arguments, cwd=tmp_path).stdout

    shutil.copy(ROOT / "ops.yaml", tmp_path)
    opforge("generate", "--only", "less_than,gather", "--dtypes", "int8,uint64,float32")
    assert "PYTHONPATH=generated" in opforge("build")
    calls = """
        import numpy as np, opforge as ops
        small, large = np.int8([-1, 3]), np.uint64([2**63, 2])
        print(ops.less_than(small, large), ops.less_than(small, np.float32(2.5)))
        print(ops.less_than(large, -1), ops.gather(small, np.uint16([1])), hasattr(ops, "eye"))
        try:
            ops.less_than(large, np.float32(1))
        except ops.DTypeError as error:
            print("float64" in str(error))
    """
    printed = script(calls, PYTHONPATH=f"{tmp_path / 'generated'}:{ROOT / 'runtime'}")
    assert printed.split("\n") == ["[ True False] [ True False]", "[False False] [3] False", "True"]

    def modules():
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.glob("generated/**/*.so")}

    before = modules()
    assert "up to date" in opforge("build")
    assert modules() == before
    opforge("generate", "--only", "gather", "--dtypes", "int8,uint64,float32")
    opforge("build")
    assert any("less_than" in name for name in before)
    assert not any("less_than" in name for name in modules())
