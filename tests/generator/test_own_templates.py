"""Ops whose kernel is a template of the project's."""

import numpy as np
import pytest

from opforge_codegen.project import Project
from opforge_codegen.spec.problems import SpecError
from support import devices, frameworks, layouts, packages
from support.processes import opforge

pytestmark = pytest.mark.xdist_group("own-templates")

SPEC = """\
package: cores
backends: [cpu, opencl]
ops:
  matvec:
    signature: "(a: T, v: T, *, scale: float = 1.0) -> T"
    dtypes: {T: [int16, float16, bfloat16, float64]}
    template: matvec.j2
    shapes: (m, n), (n) -> (m)
    grad: {a: "outer(grad, v, scale=scale)"}
    reference: numpy_twins:matvec
  outer:
    signature: "(u: T, v: T, *, scale: float = 1.0) -> T"
    dtypes: {T: [floating]}
    template: outer.j2
    shapes: (m), (n) -> (m, n)
  histogram:
    signature: "(values: int32, bins: int) -> tuple[int64, bool]"
    template: more/histogram.j2
    shapes: (n) -> (bins), ()
  norm:
    signature: "(z: T) -> real[T]"
    dtypes: {T: [complex64]}
    template: norm.j2
    shapes: (2) -> ()
  turn:
    signature: "(mask: M, x: float64) -> complex128"
    dtypes: {M: [bool]}
    template: turn.j2
    shapes: (), () -> ()
    grad: {x: "turn_back(mask, grad)"}
    reference: numpy_twins:turn
  turn_back:
    signature: "(mask: M, z: complex128) -> float64"
    dtypes: {M: [bool]}
    template: turn_back.j2
    shapes: (), () -> ()
    grad: {z: "turn(mask, grad)"}
"""
FILES = {
    "matvec.j2": """\
cdef Py_ssize_t i, j
for i in range(m):
    for j in range(n):
        out[i] += a[i * n + j] * v[j]
{% if T.kind == "floating" %}
    out[i] *= scale
{% endif %}
""",
    "outer.j2": "cdef Py_ssize_t i\nfor i in range(m * n):\n"
    "    out[i] = scale * u[floor_divide(i - n * m, n) + m] * v[modulo(i - n, n)]",
    # As Windows saves it, and with tabs.
    "more/histogram.j2": "\ufeffcdef Py_ssize_t i\r\nfor i in range(n):\r\n"
    "\tif not 0 <= values[i] < bins:\r\n\t\treturn False\r\n\tout0[values[i]] += 1\r\n"
    "out1[0] = n > 0\r\n",
    "norm.j2": "out[0] = {{ T.hypot }}({{ T.hypot }}(z[0], z[1]), {{ T.hypot }}(z[2], z[3]))",
    "turn.j2": "out[1] = x[0] if mask[0] else 0",
    "turn_back.j2": "out[0] = z[1] if mask[0] else 0",
    "numpy_twins.py": "def turn(mask, x): return 1j * mask * x\n"
    "def matvec(a, v, scale):\n"
    "    return (a @ v[..., None])[..., 0] * (scale if a.dtype.kind == 'f' else 1)",
}


def write(folder, **changes):
    for name, text in (FILES | {"ops.yaml": SPEC} | changes).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("cores"))


@pytest.fixture(scope="module")
def cores(folder):
    return packages.build(folder, SPEC)


@pytest.mark.parametrize("dtype", ["int16", "float16", "float64"])
def test_layouts_and_broadcasting(cores, rng, dtype):
    a, v = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((4, 1, 5, 7), (3, 7)))
    want = np.einsum("...mn,...n->...m", a, v)
    forms = (np.copy, layouts.fortran, layouts.reversed_all, layouts.strided)
    for form in (*forms, lambda x: x.astype(x.dtype.newbyteorder())):
        np.testing.assert_array_equal(cores.matvec(form(a), form(v)), want, strict=True)
    assert cores.matvec(a[..., :0], v[:, :0]).tolist() == np.zeros_like(want).tolist()
    assert cores.matvec(a[:0], v).shape == (0, 3, 5)


def test_many_cores_and_large_ones(cores, rng):
    for shape in ((50_000, 2, 3), (3, 400, 500)):
        a, v = rng.integers(-1, 2, shape), rng.integers(-1, 2, shape[-1])
        got = cores.matvec(np.asfortranarray(a, "float16"), v.astype("float16"))
        np.testing.assert_array_equal(got, a @ v)


def test_offsets_and_cores_past_2_31(cores):
    a, v = np.zeros((2**16 + 2, 2**15), "int16"), np.ones(2**15, "int16")
    a[-1, -3:] = 7
    assert cores.matvec(a, v)[-2:].tolist() == [0, 21]
    assert cores.matvec(a[:, None], v)[-2:].tolist() == [[0], [21]]


def test_halves_are_computed_in_float32(cores):
    ones = np.ones((1, 1000), "bfloat16")
    assert cores.matvec(ones, ones[0], scale=0.5).tolist() == [500]


def test_out_may_be_an_input(cores):
    v = np.array([1.0, 2.0])
    assert cores.matvec(np.array([[0.0, 1.0], [1.0, 0.0]]), v, out=v) is v
    assert v.tolist() == [2, 1]


def test_sizes_from_a_parameter_several_results_and_refusal(cores):
    counts, filled = cores.histogram(np.int32([[0, 2, 2], [1, 1, 1]]), 3)
    assert counts.tolist() == [[1, 0, 2], [0, 3, 0]] and filled.tolist() == [True, True]
    with pytest.raises(ValueError, match="histogram: the kernel refused"):
        cores.histogram(np.int32([3]), 3)
    with pytest.raises(ValueError, match="bins is -1"):
        cores.histogram(np.int32([3]), -1)


def test_complex_parts_and_fixed_sizes(cores):
    assert cores.norm(np.complex64([[3, 4j]])).tolist() == [5]
    for bad in (np.complex64([1, 2, 3]), 1j):
        with pytest.raises(ValueError, match=r"norm: z has shape .* must be \(\.\.\., 2\)"):
            cores.norm(bad)


def test_the_registry_and_inference(cores):
    assert cores.registry["matvec"].backends == ("cpu",)
    a, v = cores.Spec((None, 4, cores.Dim(2, 9)), "float64"), cores.Spec((8, 3), "float64")
    assert cores.infer("matvec", a, v) == cores.Spec((8, 4), "float64")
    with pytest.raises(ValueError, match=r"\(\.\.\., m, n\) and \(\.\.\., n\)"):
        cores.infer("matvec", a, cores.Spec((1,), "float64"))


def test_a_device_array_is_refused(cores):
    x = devices.require("opencl").put(np.ones(2))
    with pytest.raises(cores.DTypeError, match="the op runs on cpu"):
        cores.outer(x, x)


def test_in_pytorch(cores):
    torch = frameworks.require("torch")
    a, v = torch.randn(2, 3, dtype=torch.float64, requires_grad=True), torch.randn(4, 3).double()
    assert torch.autograd.gradcheck(lambda a: cores.matvec(a, v, scale=2.0), a)
    torch.library.opcheck(torch.ops.cores.matvec.default, (a, v))
    from cores.torch import histogram

    assert histogram(torch.tensor([1]).int(), 2)[0].tolist() == [0, 1]


def test_in_jax(cores):
    jax = frameworks.require("jax")
    a, v = jax.numpy.ones((2, 4, 3), "float16"), jax.numpy.arange(15, dtype="float16").reshape(5, 3)
    each = jax.jit(jax.vmap(lambda v, scale: cores.matvec(a, v, scale=scale), (0, None)))
    np.testing.assert_array_equal(each(v, 2.0), 2 * np.einsum("amn,bn->bam", a, v))
    assert jax.grad(lambda a: cores.matvec(a, v[0]).sum())(a[0]).tolist() == [[0, 1, 2]] * 4
    for shared in (a[0], a[:1]):
        grad = jax.jit(jax.grad(lambda a: cores.matvec(a, v).sum()))(shared)
        np.testing.assert_array_equal(grad, np.broadcast_to(v.sum(0), shared.shape), strict=True)
    with pytest.raises(NotImplementedError, match="matvec has no gradient for scale"):
        jax.grad(lambda scale: each(v, scale).sum())(2.0)
    with pytest.raises(NotImplementedError, match="matvec has no forward mode"):
        jax.jacfwd(cores.matvec)(a, v[0])
    with jax.enable_x64():
        counts, filled = jax.jit(jax.vmap(lambda x: cores.histogram(x, 2)))(np.int32([[1], [0]]))
        assert (counts.tolist(), filled.tolist()) == ([[0, 1], [1, 0]], [True, True])
        with pytest.raises(TypeError, match="histogram: bins holds a value that JAX is tracing"):
            jax.jit(cores.histogram)(np.int32([1]), 2)


def test_the_command_checks_kernels_and_gradients(cores, folder):
    printed = opforge("test", folder).stdout
    assert " 0 failed" in printed
    assert "ok      turn: cpu (1 dtype), finite differences" in printed
    assert "ok      turn_back: finite differences" in printed
    wrong = {"numpy_twins.py": FILES["numpy_twins.py"] + " + 0.01 * (a.dtype.kind == 'f')"}
    wrong["ops.yaml"] = SPEC.replace("scale=scale", "scale=1.0")
    done = opforge("test", write(folder, **wrong), check=False)
    assert done.returncode == 1
    assert "differs from numpy_twins:matvec" in done.stdout
    assert "also failed: finite differences" in done.stdout


def test_an_edit_of_an_included_file_makes_the_output_stale(tmp_path):
    write(tmp_path, **{"norm.j2": '{% include "part.j2" %}', "part.j2": "out[0] = 1"})
    Project(tmp_path).generate()
    assert "part.j2" in Project(tmp_path).suite.sources
    (tmp_path / "part.j2").write_text("out[0] = 2")
    assert "own_norm.pyx" in [change.path.name for change in Project(tmp_path).stale()]


def test_only_an_opening_tag_joins_its_line_to_the_next(tmp_path):
    lines = [
        '{% include "part.j2" %}',
        "b = {% if T.kind == 'complex' %}2{% endif %}",
        "  {% if true %} {# A line of tags alone leaves nothing. #}{% endif %}",
        "c = 3{# why #}",
        'd = ({% include "part.j2" %}) + {% if true -%}',
        "4{% endif %}",
        "e = {% if false %}5{% else %}",
        "6{% endif %}",
    ]
    write(tmp_path, **{"norm.j2": "\r\n".join(lines), "part.j2": "a = 1\n"})
    (code,) = (op.kernels[0].code for op in Project(tmp_path).suite.ops if op.name == "norm")
    assert [line.strip() for line in code.split("\n")] == [
        "a = 1",
        "b = 2",
        "c = 3",
        "d = (a = 1) + 4",
        "e = 6",
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("ops.yaml", "norm.j2", "../norm.j2", "there is no template '../norm.j2'"),
        ("ops.yaml", "    shapes: (2) -> ()\n", "", "look like '(m, n), (n) -> (m)'"),
        ("ops.yaml", "(2) -> ()", "(2), (2) -> ()", "has 1 in and 1 out"),
        ("ops.yaml", "(2) -> ()", "(2) -> (k)", "'k' is no size of an input"),
        ("ops.yaml", "(2) -> ()", "(z) -> ()", "'z' cannot name a size"),
        ("ops.yaml", "(z: T)", "(include: T)", "cannot have a variable named 'include'"),
        ("ops.yaml", "(2) -> ()", "(2) -> ()\n    backends: [cuda]", "runs on cpu alone"),
        ("ops.yaml", "template: norm.j2", "elementwise: z.real", "'shapes' belongs to"),
        ("ops.yaml", "outer(grad", "outre(grad", "did you mean 'outer'"),
        ("ops.yaml", "outer(grad, v,", "outer(grad,", "needs the argument 'v'"),
        ("ops.yaml", "outer(grad, v,", "outer(grad, v.T,", "an argument is a name"),
        ("ops.yaml", "outer(grad, v, scale=scale)", "grad * v", "a gradient is a call of an op"),
        ("ops.yaml", "scale=scale", "scale=v", "outer takes float for 'scale'"),
        ("ops.yaml", "{T: [floating]}", "{T: [float64]}", "cannot return float16, bfloat16"),
        ("norm.j2", FILES["norm.j2"], " ", "the template is empty for complex64"),
        ("matvec.j2", "{% endif %}", "", "matvec.j2:6: Unexpected end of template"),
        ("matvec.j2", "scale", "{{ T.epx }}", "matvec.j2:6: 'this dtype' has no attribute 'epx'"),
        ("matvec.j2", "scale", "{{ 1 // 0 }}", "matvec.j2:6: ZeroDivisionError"),
    ],
)
def test_mistakes(tmp_path, file, old, new, cause):
    write(tmp_path, **{file: (FILES | {"ops.yaml": SPEC})[file].replace(old, new)})
    with pytest.raises(SpecError) as caught:
        Project(tmp_path).generate()
    assert cause in str(caught.value) and "ops.yaml:" in str(caught.value)
