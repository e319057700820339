"""The ops under JAX's transforms."""

from functools import partial
from importlib import import_module

import numpy as np
import pytest

import opforge as ops
from support import frameworks
from support.builders import samples
from support.compare import assert_matches, noting, parts
from support.processes import script
from support.suite import DIFFERENTIABLE, OPS, dtypes_of, each_op

pytestmark = pytest.mark.xdist_group("jax")

TRACEABLE = [name for name in OPS if name not in ("eye", "embedding_sparse_grad")]


@pytest.fixture
def x64(jax):
    with jax.enable_x64():
        yield


def function_of(call, keys):
    """The call as a function of a dict of some of its arguments, and those."""
    return lambda some: call.replace(**some).run(), {key: call.arguments[key] for key in keys}


@each_op(TRACEABLE)
def test_jit_gives_the_same_results(jax, x64, name):
    for dtype in {"bfloat16", "uint64", "complex64", "float64"} & {*dtypes_of(name)}:
        for call in samples(name, dtype, 1) + samples(name, dtype, 1, degenerate=True):
            function, arrays = function_of(call, call.array_keys)
            got = jax.tree.map(np.array, jax.jit(function)(arrays))
            with noting(call):
                assert_matches(call, bool(got) if name == "equal_all" else got, call.expected())


@each_op(DIFFERENTIABLE)
def test_derivatives_of_both_modes_and_orders(jax, x64, name):
    check_grads = import_module("jax.test_util").check_grads
    order, modes = 1 if name == "complex" else 2, ["fwd", "rev"]
    for dtype in {"float64", "complex128"} & {*dtypes_of(name)}:
        for call, keys in frameworks.smooth(name, dtype, 2):
            function, arrays = function_of(call, keys)
            with noting(call):
                check_grads(function, [arrays], order, modes)
                check_grads(jax.jit(function), [arrays], 1, modes)


@each_op([name for name in DIFFERENTIABLE if name != "complex"])
def test_a_linear_ops_transpose_is_its_gradient(jax, x64, name):
    for dtype in {"float64", "complex128"} & {*dtypes_of(name)}:
        for call, keys in frameworks.smooth(name, dtype, 2):
            function, arrays = function_of(call, keys)
            result, pull = jax.vjp(function, arrays)
            with noting(call):
                got = jax.linear_transpose(function, arrays)(result)
                jax.tree.map(np.testing.assert_array_equal, got, pull(result))


def test_a_tangent_rule_may_call_a_linear_op(jax):
    doubled = jax.custom_jvp(lambda x: ops.gather(x, [1, 1]))
    doubled.defjvps(lambda tangent, *_: 2 * ops.gather(tangent, [1, 1]))
    assert jax.grad(lambda x: doubled(x).sum())(np.ones(3, "f4")).tolist() == [0, 4, 0]
    with pytest.raises(NotImplementedError, match="complex is not known to be linear"):
        jax.linear_transpose(lambda x: ops.complex(x, x), np.float32(1))(np.complex64(1))


def test_integers_have_no_transpose(jax):
    with pytest.raises(NotImplementedError, match="gather has no transpose for int32"):
        jax.linear_transpose(partial(ops.gather, index=[0]), np.int32([1]))(np.int32([1]))


def test_keys_and_symbolic_sizes_are_refused_by_name(jax):
    first = partial(ops.gather, index=[0])
    with pytest.raises(ops.DTypeError, match="gather: x has dtype key"):
        jax.eval_shape(first, jax.random.split(jax.random.key(0)))
    with pytest.raises(TypeError, match=r"gather: x has the symbolic shape \(b,\)"):
        jax.eval_shape(first, jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), "f4"))


@each_op([name for name in TRACEABLE if name != "equal_all"])
def test_vmap_over_any_arguments(jax, x64, name):
    for call, batches, want in frameworks.batches(name, 2):
        got = jax.vmap(function_of(call, ())[0], -1)(batches)
        for part, wanted in zip(parts(got), want, strict=True):
            with noting((call, [*batches])):
                np.testing.assert_allclose(np.asarray(part), wanted, 1e-9, 1e-12, strict=True)


def test_a_training_step_has_one_lookup_and_one_gradient(jax):
    jnp = jax.numpy

    def loss(table, ids):
        return jax.vmap(lambda row: (ops.embedding(row, table) ** 2).sum())(ids).sum()

    table, ids = jnp.arange(8.0).reshape(4, 2), jnp.array([[1, 1], [3, 0]])
    text = str(jax.make_jaxpr(jax.grad(loss))(table, ids))
    assert text.count("opforge.embedding") == 2 and "scan" not in text
    want = jax.grad(lambda table: (table[ids] ** 2).sum())(table)
    assert jnp.array_equal(jax.jit(jax.grad(jax.checkpoint(loss)))(table, ids), want)
    hessian = jax.hessian(lambda table: (table[ids] ** 2).sum())(table)
    assert jnp.array_equal(jax.jit(jax.hessian(loss))(table, ids), hessian)
    each = jax.vmap(jax.grad(loss), (None, 0))(table, ids[:, None])
    assert jnp.array_equal(each.sum(0), want) and each[0, 3].tolist() == [0, 0]

    def scanned(table):
        return jax.lax.scan(lambda total, row: (total + loss(table, row[None]), None), 0.0, ids)[0]

    assert jnp.array_equal(jax.grad(scanned)(table), want)


def test_each_example_gets_its_own_gradient_of_a_shared_operand(jax):
    def loss(real, imag):
        return abs(ops.complex(real, imag)).sum()

    def plain(real, imag):
        return abs(real + 1j * imag).sum()

    real, imag = np.float32([3, 4]), np.arange(1, 13, dtype="float32").reshape(2, 3, 2)
    got, want = (jax.vmap(jax.grad(f, (0, 1)), (None, 0))(real, imag) for f in (loss, plain))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-6, strict=True), got, want)
    got, want = (jax.vmap(jax.grad(lambda x, f=f: f(2.0, x)))(imag) for f in (loss, plain))
    np.testing.assert_allclose(got, want, 1e-6)


def test_gradients_of_a_promoted_list_and_of_one_array_for_a_list(jax):
    jnp = jax.numpy
    xs = [jnp.ones(2, "float16"), jnp.ones(2, "complex64"), jnp.ones(2, "int8")]
    grads = jax.grad(lambda xs: (ops.stack(xs) * (2 + 3j)).real.sum(), allow_int=True)(xs)
    assert (grads[0].tolist(), grads[0].dtype) == ([2, 2], "float16")
    assert grads[1].tolist() == [2 + 3j] * 2
    assert jax.grad(lambda x: ops.stack(x, 1)[0, 1])(jnp.ones((2, 1))).tolist() == [[0], [1]]


def test_a_derivative_is_never_dropped(jax):
    jnp = jax.numpy
    x = jnp.ones((1, 1))
    with pytest.raises(NotImplementedError, match="no gradient for per_sample_weights"):
        jax.grad(lambda w: ops.embedding_bag([[0]], x, per_sample_weights=w).sum())(x)
    with pytest.raises(NotImplementedError, match="diag has no gradient for padding_value"):
        jax.grad(lambda fill: ops.diag(np.float32([1, 2]), 0, fill).sum())(1.0)
    with pytest.raises(NotImplementedError, match="diag has no gradient for padding_value"):
        jax.jacfwd(lambda fill: ops.diag(np.float32([1, 2]), 0, fill))(1.0)
    with pytest.raises(NotImplementedError, match="complex_grad has no gradient"):
        jax.grad(jax.grad(lambda x: abs(ops.complex(x, 1.0))))(1.0)
    assert jax.grad(lambda x: jnp.where(ops.less_than(x, 2), 3 * x, 0))(1.0) == 3


def test_an_infinite_tangent_stays_in_its_part(jax):
    x, odd = np.ones(4, "float32"), np.float32([np.inf, -np.inf, np.nan, 2])
    for tangents in ((x, odd), (odd, x)):
        _, want = jax.jvp(jax.lax.complex, (x, x), tangents)
        for function in (ops.complex, jax.jit(ops.complex)):
            _, got = jax.jvp(function, (x, x), tangents)
            np.testing.assert_array_equal([got.real, got.imag], [want.real, want.imag])


def test_a_tangent_has_a_gradient_of_its_own(jax):
    def pushed(tangent):
        return jax.jvp(lambda x: ops.complex(1.0, x), (1.0,), (tangent,))[1].imag

    assert jax.grad(pushed)(0.0) == 1


def test_numpy_arrays_are_neither_narrowed_nor_read_late(jax):
    x, ids = jax.numpy.float32([1, 2]), np.array([1])
    assert jax.jit(lambda x: ops.less_than(x, np.float64([1 + 1e-12])))(x).tolist() == [True, False]
    with pytest.raises(IndexError, match=r"gather: index\[0\] is 4294967296"):
        jax.jit(lambda x: ops.gather(x, np.array([2**32])))(x)
    with pytest.raises(ops.DTypeError, match=r"gather: .* float64, .* jax_enable_x64"):
        jax.jit(lambda ids: ops.gather(np.ones(2), ids))(ids)
    compiled = jax.jit(lambda x: ops.gather(x, ids)).lower(x).compile()
    ids[0] = 0
    assert compiled(x).tolist() == [2]
    assert jax.jit(lambda x: ops.gather(x, []))(x).shape == (0,)


def test_a_traced_python_number_is_rounded_like_a_plain_one(jax):
    jnp, equal = jax.numpy, jax.jit(ops.equal)
    assert equal(jnp.bfloat16([0.1]), 0.1).all() and equal(2049, np.float16([2048])).all()
    assert not equal(jnp.bfloat16([0.1]), jnp.float32(0.1)).any()
    assert not equal(jnp.int8([1]), 257).any()
    assert jax.jit(ops.complex)(jnp.float32([1]), 2).tolist() == [1 + 2j]


def test_numbers_that_are_arrays_but_not_traced(jax):
    x, one = np.float32([[1, 2], [3, 4]]), jax.numpy.int32(1)
    assert jax.jit(lambda x: ops.embedding([0, 1], x, one))(x).tolist() == [[1, 2], [0, 0]]
    for axis in (one, np.int64(1)):
        got = jax.vmap(partial(ops.gather, x, axis=axis))(np.array([1]))
        assert got.tolist() == [[2, 4]]


def test_only_the_derivatives_asked_for_are_needed(jax):
    table = weights = jax.numpy.ones((1, 1))

    def loss(table):
        return (ops.embedding_bag([[0]], table, per_sample_weights=weights) ** 2).sum()

    assert jax.grad(lambda x: jax.jvp(loss, [x], [table])[1])(table).tolist() == [[2]]
    assert jax.grad(lambda t: jax.jvp(lambda x: ops.complex(x, x).imag, [1.0], [t])[1])(1.0) == 1
    assert jax.jvp(lambda x: ops.stack([x, x]), [2.0], [1.0])[1].tolist() == [1, 1]


def test_a_bad_index_raises_when_it_is_met(jax):
    lookup, x = jax.jit(ops.gather), np.float32([1, 2])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"gather: index\[0\] is 2"):
        lookup(x, np.array([2])).block_until_ready()
    assert lookup(x, np.array([1])).tolist() == [2]


def test_subnormals_are_not_flushed(jax):
    tiny = np.full(300_000, 1e-45, "float32")
    for x in (tiny, tiny[:1]):
        assert jax.jit(lambda x: ops.greater_than(x, 0.0))(x).all()


def test_numbers_may_be_traced_unless_they_shape_the_result(jax):
    table = jax.numpy.float32([[1], [2]])
    assert jax.jit(ops.c_embedding)(np.array([5, 6]), table, 6).tolist() == [[0], [1]]
    each = jax.vmap(lambda padding: ops.embedding([0, 1], table, padding))
    assert each(np.array([0, 1])).tolist() == [[[0], [2]], [[1], [0]]]
    assert jax.jit(lambda fill: ops.diag(np.float32([1, 2]), 0, fill))(7)[0].tolist() == [1, 7]
    assert jax.jit(lambda x: ops.eye(1, like=x))(table).tolist() == [[1]]
    assert jax.grad(lambda x: (x * ops.eye(2, 1, like=x)).sum())(table).tolist() == [[1], [0]]
    with pytest.raises(TypeError, match="gather: axis holds a value that JAX is tracing"):
        jax.jit(ops.gather)(table, np.array([0]), 1)
    with pytest.raises(TypeError, match="c_embedding: start_index takes integers"):
        jax.jit(ops.c_embedding)(np.array([5]), table, 6.0)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: ops.gather(x, [0], 2), np.exceptions.AxisError, "gather: axis"),
        (lambda x: ops.gather(x, x), ops.DTypeError, "gather: index has dtype float32"),
        (lambda x: ops.gather([x, x], 0), TypeError, "gather: x holds .* pass one array"),
        (lambda x: ops.gather(x, [0], out=np.ones(1, "float32")), TypeError, "gather: out is"),
        (lambda x: ops.gather(np.ones(2, "float32"), [0], out=x), TypeError, "gather: out is"),
        (lambda x: ops.embedding_sparse_grad(x, 0, 3), TypeError, "size depends on the ids"),
        (lambda x: ops.all_gather(x), TypeError, "all_gather: .*JAX is tracing it"),
    ],
)
def test_what_is_refused_while_tracing(jax, function, error, words):
    with pytest.raises(error, match=words):
        jax.jit(function)(np.ones(2, "float32"))


def test_only_the_cpu_compiles(jax):
    traced = jax.jit(lambda x: ops.gather(x, [0])).trace(np.ones(2, "float32"))
    with pytest.raises(NotImplementedError, match=r"gather: under jax\.jit it runs on the CPU"):
        traced.lower(lowering_platforms=("cuda",))


def test_sharded_over_several_devices(jax):
    printed = script(
        """
        import jax, jax.numpy as jnp, opforge as ops
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        table, ids = jnp.arange(8.0).reshape(4, 2), jnp.array([3, 0, 3, 1])
        want = jax.value_and_grad(lambda table: (table[ids] ** 2).sum())(table)

        def shard(table, ids):
            rows = ops.c_embedding(ids, table, 2 * jax.lax.axis_index("x"))
            return (jax.lax.psum(rows, "x") ** 2).sum()

        def some_ids(table, ids):
            return jax.lax.psum((ops.embedding(ids, table) ** 2).sum(), "x")

        def whole(table, ids):
            return (ops.embedding(ids, table) ** 2).sum()

        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("x",), (kind,))
            for function, specs in (shard, (P("x"), P())), (some_ids, (P(), P("x"))):
                placed = jax.device_put((table, ids), tuple(NamedSharding(mesh, x) for x in specs))
                mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P())
                for loss in (mapped, whole):
                    with jax.set_mesh(mesh):
                        got = jax.jit(jax.value_and_grad(loss))(*placed)
                    print(int(all(x.tolist() == y.tolist() for x, y in zip(got, want))), end="")
            with jax.set_mesh(mesh):
                got = jax.jit(jax.vmap(ops.diag))(jax.device_put(table, P("x")))
            print(int(got.tolist() == jax.vmap(jnp.diag)(table).tolist()), end="")
        """,
        JAX_NUM_CPU_DEVICES=2,
    )
    assert printed == "1" * 10


def test_a_process_may_end_while_a_jitted_call_waits_for_its_input(jax):
    source = """
        import jax, opforge as ops
        ids, square = jax.numpy.arange(100), jax.numpy.ones((1500, 1500))
        slow = jax.jit(lambda x: (x @ x @ x)[:100])
        step = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, x: ops.embedding(ids, x), x))
        step(slow(square)).block_until_ready()
        step(slow(square))
        print("ended")
    """
    assert script(source) == "ended"


def test_a_loop_over_examples_is_compiled_once_for_each_call(jax):
    each, xs = import_module("opforge_runtime.transforms.jax")._each, np.ones((2, 3), "float32")
    before = each._cache_size()
    for padding in (0.0, -0.0, 5, 0.0, -0.0, 5):
        got = jax.vmap(partial(ops.diag, offset=1, padding_value=padding))(xs)
        assert got.tobytes() == np.stack([ops.diag(x, 1, padding) for x in xs]).tobytes()
    assert each._cache_size() == before + 3
