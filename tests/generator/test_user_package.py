"""A package built from language.yaml, by the same path as the suite."""

import ast
import importlib
import inspect
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt

from opforge_runtime import DTypeError
from support import data, devices, frameworks
from support.compare import parts
from support.processes import opforge, python

SPEC = Path(__file__).with_name("language.yaml")

pytestmark = [
    pytest.mark.xdist_group("user-package"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lingo")
    shutil.copy(SPEC, folder / "ops.yaml")
    opforge("build", folder)
    return folder / "generated"


@pytest.fixture(scope="module")
def lingo(generated):
    sys.path.insert(0, str(generated))
    yield importlib.import_module("lingo")
    sys.path.remove(str(generated))


def pairs(dtype):
    values = data.special(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def computing(x):
    return x.astype(np.float32) if x.itemsize == 2 and x.dtype.kind not in "iu" else x


def assert_equal(got, want):
    assert got.dtype == want.dtype
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(part(computing(got)), part(computing(want)))


def test_arithmetic_wraps_integers_and_rounds_floats_once(lingo, rng):
    for dtype in lingo.registry["arithmetic"].dtypes():
        x, y = (data.coarse if "complex" in dtype else data.random_bits)(rng, (2, 5000), dtype)
        a, b = computing(x), computing(y)
        assert_equal(lingo.arithmetic(x, y), (-(a * b) + a - 3 * b).astype(dtype))


def test_division(lingo):
    for dtype in lingo.registry["divide"].dtypes():
        x, y = pairs(dtype)
        assert_equal(lingo.divide(x, y), x / y)
    x, y = pairs("int16")
    assert_equal(lingo.ratio(x, y), x / y)


def test_several_results(lingo):
    for dtype in lingo.registry["extremes"].dtypes():
        x, y = pairs(dtype)
        wanted = np.minimum(x, y), np.maximum(x, y), abs(x)
        for got, want in zip(lingo.extremes(x, y), wanted, strict=True):
            assert_equal(got, want)


def test_two_type_variables(lingo):
    for condition in (np.array([True, False, True]), np.float32([np.nan, -0.0, 2])):
        x = np.array([[1], [2]], "bfloat16")
        assert_equal(lingo.where(condition, x, 0.5), np.where(condition, x, x.dtype.type(0.5)))
        assert_equal(lingo.where(condition, x, 1j), np.where(condition, x, 1j).astype("complex64"))
    with pytest.raises(DTypeError, match="float32, which is not supported"):
        lingo.where(condition, x, np.int16([1]))


def test_a_repeated_variable_means_equal_dtypes(lingo):
    x = np.uint8([0, 5, 200])
    assert lingo.in_range(x, 1, 200).tolist() == [False, True, True]
    with pytest.raises(DTypeError, match="x has dtype uint8 and low has dtype int8"):
        lingo.in_range(x, np.int8(1), 9)
    with pytest.raises(ValueError, match="high is 256, which does not fit uint8"):
        lingo.in_range(x, 1, 256)
    with pytest.raises(DTypeError, match=r"low is 0\.5, which cannot take the dtype uint8"):
        lingo.in_range(x, 0.5, 9)


def test_a_narrowed_backend_gives_its_reason(lingo):
    assert not lingo.supports("in_range", "uint16")
    with pytest.raises(DTypeError) as caught:
        lingo.in_range(np.uint16([1]), 0, 2)
    assert 'It\'s "narrowed" */ \\n | on purpose.' in str(caught.value)


def test_exact_promotion_of_three_inputs(lingo):
    x = np.uint64([0, 2**63, 2**64 - 1])
    assert lingo.between(x, np.int8(-1), 2**64 - 2).tolist() == [True, True, False]
    assert lingo.between(np.int8([5]), -(10**60), 200).all()
    assert lingo.between(10**50, 10**49, 10**51) and not lingo.between(10**50, 10**51, 10**52)


def test_attributes(lingo):
    x = np.float32([1, 2])
    assert_equal(lingo.affine(x, 3.0), x * 3 + np.float32(1e-5))
    assert_equal(lingo.affine(x, 3.0, shift=np.float16(1), twice=True, n=-2), x * -12 + 1)
    for name, value in (("shift", "1"), ("shift", 1j), ("twice", 1), ("n", 1.0)):
        with pytest.raises(TypeError, match=f"affine: {name}"):
            lingo.affine(x, x, **{name: value})


def test_a_default_may_be_infinite(lingo):
    x = np.float32([-np.inf, 2, np.inf])
    assert_equal(lingo.clamp(x), x)
    assert inspect.signature(lingo.clamp).parameters["low"].default == -np.inf
    assert "low: float = -inf, high: float = inf" in lingo.registry["clamp"].signature
    torch = frameworks.require("torch")
    compiled = torch.compile(lambda x: lingo.clamp(x, high=1), fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor(x)).tolist() == [-np.inf, 1, 1]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_infinite_tangent_stops_where_the_result_is_flat(lingo, library):
    module = frameworks.require(library)
    jvp, put = (module.func.jvp, module.tensor) if library == "torch" else (module.jvp, np.float32)
    _, tangent = jvp(lambda x: lingo.clamp(x, 0), (put([-1.0, 1.0]),), (put([np.inf, np.inf]),))
    assert tangent.tolist() == [0, np.inf]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_tangent_survives_a_slope_that_float16_cannot_hold(lingo, library):
    module = frameworks.require(library)
    jvp, put = (module.func.jvp, module.tensor) if library == "torch" else (module.jvp, np.array)
    x, shift = put(np.float16([1e-5, 4])), put(np.float16([[0], [2]]))
    _, tangent = jvp(lingo.logarithm, (x, shift), (x, shift))
    assert tangent.tolist() == [[1, 1], [3, 3]]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_tangent_of_float16_beside_float32(lingo, library):
    module = frameworks.require(library)
    jvp, put = (module.func.jvp, module.tensor) if library == "torch" else (module.jvp, np.array)
    x, y, still = np.float16([1, 1, 1]), np.float32([1e-9, 300, 1e9]), np.zeros(3, "f4")
    _, tangent = jvp(lingo.widened, (put(x), put(y)), (put(300 * x), put(still)))
    np.testing.assert_allclose(tangent, 300 * y, 1e-3)
    x, y = x / 128, np.float32([1, 1e5, 1e6])
    _, tangent = jvp(lingo.narrowed, (put(x), put(y)), (put(x), put(still)))
    np.testing.assert_allclose(tangent, y / 128, 1e-3)


def test_a_python_number_beside_a_dtype_that_follows_from_its_own(lingo):
    assert lingo.stretch(1j, np.float32([2])).dtype == np.complex64
    jax = frameworks.require("jax")
    assert jax.jit(lingo.stretch)(np.complex64([1j]), 0.5).tolist() == [0.5j]
    assert jax.jit(lingo.divide)(0.5, 2) == 0.25
    with jax.enable_x64():
        assert jax.jit(lingo.narrowed)(3.0, 0.5) == 1.5


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_tangent_has_a_gradient(lingo, library):
    module = frameworks.require(library)
    func, put = (module.func, module.tensor) if library == "torch" else (module, np.float32)

    def squares(tangent):
        _, pushed = func.jvp(lambda x: lingo.clamp(x, 0, scale=3), (put([-1.0, 1.0]),), (tangent,))
        return (pushed**2).sum()

    assert func.grad(squares)(put([1.0, 1.0])).tolist() == [0, 18]


def test_a_tensor_for_a_float_attribute_is_compiled_once(lingo):
    torch = frameworks.require("torch")
    compiled = torch.compile(
        lambda x, scale: lingo.clamp(x, scale=scale), fullgraph=True, backend="aot_eager"
    )
    x = torch.ones((), requires_grad=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for scale in (2.0, 3.0):
            result = compiled(x, torch.tensor(scale))
            assert result == torch.autograd.grad(result, x)[0] == scale


def test_an_int_attribute_may_vary_in_compiled_code(lingo):
    torch = frameworks.require("torch")
    for given in (int, torch.tensor):
        compiled = torch.compile(
            lambda x, n: lingo.affine(x, x, shift=0, n=n), fullgraph=True, backend="aot_eager"
        )
        assert [compiled(torch.ones(()), given(n)) for n in range(12)] == [*range(12)]


def test_torchscript_traces_a_call_that_converts_an_argument(lingo):
    torch = frameworks.require("torch")
    traced = torch.jit._trace.trace(lambda x: lingo.clamp(lingo.name(x), 0, 3), torch.ones(2))
    assert traced(torch.tensor([-5.0, 1, 5])).tolist() == [0, 2, 3]


def test_jax_may_trace_a_bool_attribute(lingo):
    jax = frameworks.require("jax")
    x = jax.numpy.ones(1)
    assert jax.jit(lingo.affine)(x, x, shift=0.0, twice=True).tolist() == [2]
    assert jax.vmap(lambda b: lingo.affine(x, x, shift=0, twice=b))(np.bool_([0, 1])).sum() == 3


def test_forward_mode_on_a_lazy_conjugate(lingo):
    torch = frameworks.require("torch")

    def function(x):
        return torch.view_as_real(lingo.affine((x * (1 + 2j)).conj(), 3j))

    assert torch.func.jacfwd(function)(torch.ones(())).tolist() == [6, 3]


def test_a_gradient_is_summed_to_each_input_before_it_is_rounded(lingo, rng):
    ones = np.ones((1000, 3), "bfloat16")
    to_x, to_scale = lingo.affine_grad(ones, ones, ones[0], twice=True)
    assert_equal(to_x, ones + ones)
    assert_equal(to_scale, np.full(3, 2000, "bfloat16"))
    grad, x = data.coarse(rng, (2, 7, 5), "complex64")
    to_x, to_scale = lingo.affine_grad(grad, x, 1j)
    assert_equal(to_x, grad * np.complex64(-1j))
    assert_equal(to_scale, np.array((grad * x.conj()).sum()))


def test_literals_and_attributes_act_as_python_scalars(lingo):
    assert [x.tolist() for x in lingo.scalars(np.int8([127, 3]))] == [[False, True], [-2, 6]]
    assert lingo.scalars(3)[1].dtype == np.int8
    for dtype in ("float16", "bfloat16"):
        x = np.arange(2**16, dtype="uint16").view(dtype)
        literal, attribute, extreme = lingo.is_tenth(x)
        assert_equal(literal, x == np.array(0.1, dtype))
        assert_equal(attribute, literal)
        assert_equal(extreme, (x >= np.array(65520.0, dtype)) | (x <= np.array(3e-8, dtype)))


def test_a_gradient_sees_the_locals_of_its_own_dtypes(lingo):
    assert lingo.negative_grad(np.float32([2]), np.float32([1]))[0].tolist() == [-2]


def test_an_op_without_a_cpu_backend_says_so(lingo):
    assert lingo.registry["device_only"].backends == ("opencl",)
    with pytest.raises(DTypeError, match="none, as the op runs on opencl"):
        lingo.device_only(np.float32([1]))


def test_bodies_give_the_same_results_on_a_device(lingo, rng):
    host = devices.require("opencl")
    with pytest.raises(DTypeError, match=r"int8.* not supported on opencl \(Too small\.\)"):
        lingo.device_only(host.put(np.int8([1])))
    with pytest.raises(DTypeError, match="none, as the op runs on cpu"):
        lingo.negative(host.put(np.float32([1])))
    affine = {"shift": 0.1, "twice": True, "n": -3}
    for name, dtype, count, attributes in (
        *(("arithmetic", dtype, 2, {}) for dtype in ("int8", "uint16", "int64", "float16")),
        ("divide", "complex128", 2, {}),
        ("extremes", "float16", 2, {}),
        ("is_tenth", "bfloat16", 1, {}),
        ("between", "uint64", 3, {}),
        ("affine", "bfloat16", 2, affine),
    ):
        arrays = [rng.choice(data.special(dtype), 500) for _ in range(count)]
        got = host.get(getattr(lingo, name)(*map(host.put, arrays), **attributes))
        for pair in zip(
            parts(got), parts(getattr(lingo, name)(*arrays, **attributes)), strict=True
        ):
            assert_equal(*pair)
    ones = np.ones((1000, 3), "bfloat16")
    _, to_scale = host.get(lingo.affine_grad(*map(host.put, (ones, ones, ones[0]))))
    assert_equal(to_scale, np.full(3, 1000, "bfloat16"))


def test_a_stale_build_is_refused(generated, tmp_path):
    text = SPEC.read_text(encoding="utf-8")
    for old, new in (("x / y", "y / x"), ("(x: float64)", "(x: float64, *, k: int = 0)")):
        folder = tmp_path / str(len(old))
        shutil.copytree(generated, folder / "generated")
        (folder / "ops.yaml").write_text(text.replace(old, new), encoding="utf-8")
        opforge("generate", folder)
        done = python("-c", "import lingo", check=False, cwd=folder / "generated")
        assert "ImportError: lingo was generated again after it was compiled" in done.stderr
    for library in folder.rglob("*.so"):
        library.unlink()
    done = python("-c", "import lingo", check=False, cwd=folder / "generated")
    assert "ImportError: lingo is not compiled; run 'opforge build'" in done.stderr


def test_yaml_traps_mean_what_they_say(lingo):
    assert lingo.on(no=np.zeros(1)).tolist() == lingo.no(np.ones(1)).tolist() == [1e-5]


def test_names_that_are_keywords_elsewhere(lingo):
    assert lingo.int(cdef=np.int32(1), include=2, NULL=3, n=4, i=5, sizeof=6) == 14


def test_ops_may_have_the_names_of_the_helper_loops(lingo):
    assert lingo.cast(np.int16([2]), 1j).tolist() == [2 + 1j]
    assert lingo.where(True, np.int16([2]), np.complex64([1])).tolist() == [2]
    assert lingo.sums(np.float32([2])).tolist() == [4]
    assert lingo.pool(np.float32([[1], [2]]), np.int32([[0, 1]])).tolist() == [[3]]


def test_families_serve_other_signatures(lingo):
    table = np.float32([[1, 2], [3, 4]])
    assert lingo.columns(table, np.int32([1])).tolist() == [[2], [4]]
    with pytest.raises(IndexError, match="columns"):
        lingo.columns(table, np.int32([-1]))
    assert_equal(lingo.pile(list(table)), table)
    with pytest.raises(DTypeError, match="must have the same dtype"):
        lingo.pile([table, table.astype("int8")])


def test_docs_stay_text(lingo, generated):
    spec = yaml.safe_load(SPEC.read_text(encoding="utf-8"))
    doc = spec["ops"]["int"]["doc"].replace("\ud83d\ude00", "😀")
    assert lingo.__doc__ == spec["doc"]
    assert lingo.int.__doc__.startswith(doc)
    assert "sizeof" in inspect.signature(lingo.int).parameters
    stub = ast.parse((generated / "lingo/_entry.pyi").read_text(encoding="utf-8"))
    function, _ = (node for node in stub.body if getattr(node, "name", "") == "int")
    assert ast.get_docstring(function).startswith(doc)
    for page in ("ops/int.md", "index.md"):
        tokens = MarkdownIt("js-default").parse((generated / "docs" / page).read_text("utf-8"))
        plain = [t.children[0].content for t in tokens if t.children and len(t.children) == 1]
        assert doc in plain
