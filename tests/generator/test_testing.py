"""`opforge test` catches mistakes, and passes what is sound."""

import random
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml

from opforge_codegen.families import FAMILIES
from opforge_codegen.language.functions import FUNCTIONS
from opforge_codegen.project import Project, ProjectError
from opforge_codegen.testing import cells, families, gradients, interpreter
from opforge_codegen.testing.picker import Picker
from opforge_codegen.testing.report import Failure, Verdict
from opforge_codegen.testing.runner import Session
from support.processes import ROOT, opforge

pytestmark = pytest.mark.xdist_group("testing")

SPEC = """\
package: probed
ops:
  touchy:
    signature: "(x: T, y: T) -> tuple[T, T, T, T, bool]"
    dtypes: {T: [bfloat16, float32, float64]}
    elementwise: |
      cancels = (1 - cos(x / 100)) * 1e4
      return cancels, (x + 1000) - 1000 - y, tan(x * 30), floor(x * 0.1 * 10), x * 0.1 > y / 10
    reference: sums:touchy
    examples: |
      >>> probed.touchy(0.0, 0.0)[0]
      array(0.)
  wrong:
    signature: "(x: T, *, k: float = 1.0) -> T"
    dtypes: {T: [float32]}
    elementwise: k * x * x + 0.001
    grad: {x: 2 * x * grad}
    reference: sums:wrong
    examples: |
      >>> ops.wrong(np.float32(0)).item()
      0.0
  shifted:
    signature: "(x: T, *, k: int = -3, high: int = 9223372036854775807) -> tuple[T, T, T]"
    dtypes: {T: [uint8, uint64]}
    elementwise: x + k, max(x, k), min(x, high)
    reference: sums:shifted
  unknown:
    signature: "(source: T) -> tuple[T, ...]"
    dtypes: {T: [int8]}
    template: unstack
"""
REFERENCES = """\
import numpy as np

def touchy(x, y):
    return 2e4 * np.sin(x / 200) ** 2, x - y, np.tan(x * 30), np.floor(x), x > y

def wrong(x, *, k=1.0):
    return k * x * x

def shifted(x, *, k, high):
    return x + k, np.where(x > k, x, 0), np.minimum(x, high)

def swapped(x, y):
    return touchy(y, x)

def flat(x, y):
    return [result.ravel() for result in touchy(x, y)]

def broken(x, y):
    return x.no_such_thing
"""


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """The project's folder, and how `opforge test` ended in it."""
    folder = tmp_path_factory.mktemp("probed")
    (folder / "ops.yaml").write_text(SPEC)
    (folder / "sums.py").write_text(REFERENCES)
    return folder, opforge("test", folder, check=False)


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda folder, *backends: Session(Project(folder), backends)


def details(session, op):
    return [x.detail for x in session.check(op) if x.verdict is not Verdict.PASSED]


def test_ill_conditioned_bodies_pass(probed, session):
    folder, done = probed
    assert "ok      touchy: cpu (3 dtypes), examples\n" in done.stdout
    own = session(folder, "cpu")
    assert details(own, replace(own.project.suite.ops[0], reference=None)) == []


def test_int_attributes_at_the_ends_of_their_range_pass(probed):
    assert "ok      shifted: cpu (2 dtypes)\n" in probed[1].stdout


def test_a_wrong_body_gradient_and_example_are_each_shown(probed):
    _, done = probed
    assert done.returncode == 1
    for shown in (
        r"wrong, cpu, float32:\s+.*from sums:wrong.*\s+k = 1.0\s+x = .*\s+got .*\s+wanted",
        r"wrong_grad, finite differences:\s+the formula for x differs.*\s+k = 0\.\d+",
        r"wrong, examples:\s+Failed example:",
        r"skipped unknown: .*it has no reference",
        r"7 passed, 3 failed, 1 skipped\n$",
    ):
        assert re.search(shown, done.stdout), done.stdout


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("swapped", "result 0 differs from sums:swapped"),
        ("flat", "shapes differ"),
        ("broken", "sums:broken raised AttributeError"),
        ("absent", "cannot import sums:absent"),
    ],
)
def test_a_wrong_reference_is_caught(probed, session, reference, words):
    own = session(probed[0], "cpu")
    found = details(own, replace(own.project.suite.ops[0], reference=f"sums:{reference}"))
    assert found
    assert all(words in detail for detail in found)


def test_a_kernel_that_is_not_its_body_is_caught(probed, session):
    own = session(probed[0], "cpu")
    op = own.project.suite.ops[1]
    bodies = dict.fromkeys(op.bodies, "k * x * x + 0.00101")
    (found,) = details(own, replace(op, reference=None, examples=None, bodies=bodies))
    assert "differs from its body in NumPy" in found


def test_a_package_that_another_module_hides_is_an_error(session, tmp_path):
    (tmp_path / "ops.yaml").write_text(SPEC.replace("package: probed", "package: yaml"))
    with pytest.raises(ProjectError, match=r"module 'yaml' .* hides the package"):
        session(tmp_path, "cpu")


def test_the_suite_passes(session):
    own = session(ROOT, "cpu")
    checked = own.project.suite.ops
    assert {op.name: details(own, op) for op in checked} == {op.name: [] for op in checked}


def test_a_familys_wrong_reference_is_caught(session):
    own = session(ROOT, "cpu")
    (op,) = (op for op in own.project.suite.ops if op.name == "embedding")
    assert len(details(own, replace(op, reference="reference:c_embedding"))) == 15


def check_gradient(folder, dtype, body, formula):
    entry = {"signature": "(x: T, y: T) -> T", "dtypes": {"T": dtype}, "elementwise": body}
    spec = {"package": "demo", "ops": {"op": entry | {"grad": {"x": formula}}}}
    (folder / "ops.yaml").write_text(yaml.safe_dump(spec))
    _, op = Project(folder).suite.ops
    (binding,) = cells.bindings(op.backends[0], op.backends[0].data[0])
    with np.errstate(all="ignore"):
        gradients.check(op, Picker(random.Random(0).randint), binding)


@pytest.mark.parametrize(
    ("dtype", "body", "right", "wrong"),
    [
        ("bfloat16", "abs(x - y)", "grad * sign(x - y)", "grad"),
        ("float32", "x % 0.01", "grad", "0"),
        ("float32", "floor(1000 * x) + x", "grad", "1001 * grad"),
        ("float32", "sqrt(x)", "grad / (2 * sqrt(x))", "grad / sqrt(x)"),
        ("float64", "(x + 1e6) - 1e6", "grad", "-grad"),
        (
            "float64",
            "tan(x * y)",
            "grad * y / cos(x * y) ** 2",
            "1.001 * grad * y / cos(x * y) ** 2",
        ),
        ("float64", "exp(100 * x)", "100 * grad * exp(100 * x)", "grad * exp(100 * x)"),
        ("complex64", "x * y", "grad * conj(y)", "grad * y"),
        ("complex128", "conj(x)", "conj(grad)", "grad"),
        ("complex128", "abs(x)", "grad.real * x / abs(x)", "grad * x / abs(x)"),
    ],
)
def test_finite_differences_tell_right_from_wrong(tmp_path, dtype, body, right, wrong):
    check_gradient(tmp_path, dtype, body, right)
    with pytest.raises(Failure, match="the formula for x differs"):
        check_gradient(tmp_path, dtype, body, wrong)


def test_every_function_is_known():
    assert interpreter.FUNCTIONS.keys() == FUNCTIONS.keys()


def test_every_family_has_sample_calls():
    assert families.BUILDERS.keys() == FAMILIES.keys()


@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("x + 100", np.int8([100]), np.int8([-56])),
        ("x + n", np.int8([127]), np.int64([130])),
        ("x * 0.5", np.float16([1]), np.float32([0.5])),
        ("x == 0.1", np.float16([0.1]), np.array([True])),
        ("x ** -n", np.int8([2, 1, -1]), np.int64([0, 1, -1])),
        ("sqrt(x)", np.int8([2]), np.sqrt([2.0])),
        ("y = x\ny <<= 1\nreturn y // 0 | y", np.uint8([200]), np.uint8([144])),
        ("pi = 3\nreturn x * pi", np.int16([2]), np.int16([6])),
        ("x + -n", np.uint64([1]), np.uint64([2**64 - 2])),
        ("min(x, -n)", np.uint64([1]), np.uint64([2**64 - 3])),
        ("max(x, -n)", np.uint64([1]), np.uint64([1])),
        ("-1 < x < n", np.uint64([0, 2**63]), np.array([True, False])),
    ],
)
def test_the_interpreter_follows_the_spec(body, x, wanted):
    (trials,) = interpreter.Interpreter({"x": x, "n": 3}).run(body)
    np.testing.assert_array_equal(trials[0], wanted, strict=True)
