"""`ops.infer`: shapes, dtypes and folded values without running a kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import opforge as ops
from opforge import Dim, Spec
from support.builders import build, drawing_from, perturbed, samples
from support.call import Call
from support.compare import assert_same_bits, noting, outcome, parts
from support.suite import COMPARISONS, DTYPES, WITH_ARRAYS, dtypes_of, each_op

SIZE_ARGUMENTS = ("num_embeddings", "num_rows", "num_columns")
FEW = Dim(2, 5)


def f32(*shape):
    return Spec(shape, "float32")


def c64(*shape):
    return Spec(shape, "complex64")


def i64(*shape):
    return Spec(shape, "int64")


def mask(*shape):
    return Spec(shape, "bool")


def comparison_examples(name):
    yield Call(name, f32(None, 3), i64(3)), mask(None, 3)
    yield Call(name, f32(FEW, 1), f32(1, None)), mask(FEW, None)
    yield Call(name, f32(FEW), f32(4)), mask(4)
    yield Call(name, f32(None), f32(0)), mask(0)
    yield Call(name, f32(7), f32(Dim(1, 5))), mask(7)
    yield Call(name, f32(2, FEW), f32(5)), mask(2, 5)
    yield Call(name, f32(FEW), f32(FEW)), mask(FEW)
    yield Call(name, f32(FEW), 0.5), mask(FEW)
    yield Call(name, f32(2, None, 4), f32(3), axis=1), mask(2, 3, 4)


EXAMPLES = [
    *(example for name in COMPARISONS for example in comparison_examples(name)),
    (Call("equal_all", f32(None, 3), i64(FEW)), mask()),
    (Call("complex", f32(FEW, 1), f32(3)), c64(FEW, 3)),
    (Call("complex", 1.0, Spec((None,), "float64")), Spec((None,), "complex128")),
    (Call("complex_grad", c64(FEW, 3), f32(FEW, 1), f32(3)), (f32(FEW, 1), f32(3))),
    (Call("gather", f32(None, 8), i64(5), axis=0), f32(5, 8)),
    (Call("gather", f32(FEW, 8, None), i64(Dim(1, 9), 2), -2), f32(FEW, Dim(1, 9), 2, None)),
    (Call("gather", f32(None, 8), np.array([10**6, -7])), f32(2, 8)),
    (Call("gather", np.ones((4, 8), np.float32), i64()), f32(8)),
    (Call("gather_grad", f32(None, 8), i64(None), (6, 8)), f32(6, 8)),
    (Call("gather_grad", f32(3, 8), i64(3), (FEW, 8)), f32(FEW, 8)),
    (Call("embedding", i64(None, FEW), f32(None, 8), 3), f32(None, FEW, 8)),
    (Call("embedding", np.array([4]), f32(FEW, None)), f32(1, None)),
    (Call("embedding_grad", f32(None, FEW), i64(None), 9), f32(9, FEW)),
    (Call("embedding_grad", f32(3, 8), i64(3), FEW), f32(FEW, 8)),
    (Call("c_embedding", i64(FEW), f32(None, 8), 4, 100), f32(FEW, 8)),
    (Call("c_embedding_grad", f32(FEW, 8), i64(FEW), 6, 12), f32(6, 8)),
    (Call("embedding_bag", i64(FEW, None), f32(9, 8)), f32(FEW, 8)),
    (Call("embedding_bag", i64(None), f32(9, None), i64(FEW), mode="mean"), f32(FEW, None)),
    (Call("embedding_bag_grad", f32(FEW, 8), i64(None), 9, i64(FEW)), f32(9, 8)),
    (Call("diag", f32(FEW), -2), f32(Dim(4, 7), Dim(4, 7))),
    (Call("diag", f32(None), 2), f32(Dim(2, None), Dim(2, None))),
    (Call("diag", f32(FEW, 4)), f32(Dim(2, 4))),
    (Call("diag", f32(None, 4), 1), f32(Dim(0, 3))),
    (Call("diag", f32(None, 4), 4), f32(0)),
    (Call("diag", f32(Dim(6, None), 4)), f32(4)),
    (Call("diag_grad", f32(None, None), (3,), 1), f32(3)),
    (Call("diag_grad", f32(None), (FEW, 4)), f32(FEW, 4)),
    (Call("eye", FEW), f32(FEW, FEW)),
    (Call("eye", 3, FEW, dtype="int64"), i64(3, FEW)),
    (Call("flatten", f32(FEW, 3)), f32(Dim(6, 15))),
    (Call("flatten", f32(None, FEW, FEW), 1), f32(None, Dim(4, 25))),
    (Call("flatten", f32(None, 3)), f32(None)),
    (Call("flatten", f32(Dim(1, None), 3)), f32(Dim(3, None))),
    (Call("flatten", f32(None, 0)), f32(0)),
    (Call("flatten2", f32(FEW, 3, None), 2), f32(Dim(6, 15), None)),
    (Call("flatten2", f32(FEW), 0), f32(1, FEW)),
    (Call("flatten_grad", f32(None), (2, 3)), f32(2, 3)),
    (Call("flatten_grad", f32(None), (FEW, 3)), f32(FEW, 3)),
    (Call("stack", [f32(None, 3), f32(4, None)], 1), f32(4, 2, 3)),
    (Call("stack", [f32(FEW), f32(Dim(4, 9)), f32(None)]), f32(3, Dim(4, 5))),
    (Call("stack", [f32(FEW), i64(FEW)], -1), Spec((FEW, 2), "float64")),
    (Call("stack_grad", f32(FEW, 2, None), 1), (f32(FEW, None),) * 2),
]

REFUSALS = [
    (Call("less_than", f32(FEW), f32(7)), ValueError),
    (Call("less_than", f32(Dim(8, None)), f32(7)), ValueError),
    (Call("less_than", f32(None, 3), f32(4)), ValueError),
    (Call("less_than", f32(None, None), f32(None), axis=2), ValueError),
    (Call("complex", i64(None), i64(None)), ops.DTypeError),
    (Call("complex_grad", c64(7), f32(FEW), f32(FEW)), ValueError),
    (Call("gather", f32(None), i64(None), 1), AxisError),
    (Call("gather", f32(None), f32(None)), ops.DTypeError),
    (Call("gather", f32(4, None), np.array([4])), IndexError),
    (Call("gather", f32(FEW), np.array([-6])), IndexError),
    (Call("gather_grad", f32(7, 8), i64(FEW), (6, 8)), ValueError),
    (Call("embedding", np.array([-1]), f32(None, 8)), IndexError),
    (Call("embedding", i64(3), f32(None)), ValueError),
    (Call("embedding", i64(3), f32(FEW, 8), 5), ValueError),
    (Call("embedding_bag", i64(None), f32(9, 8)), ValueError),
    (Call("diag", f32(None, None, None)), ValueError),
    (Call("diag", i64(None), padding_value=0.5), ValueError),
    (Call("flatten_grad", f32(FEW), (2, 3)), ValueError),
    (Call("stack", [f32(FEW), f32(6)]), ValueError),
    (Call("stack", [f32(None), f32(2), f32(3)]), ValueError),
    (Call("stack_grad", f32(None, 3)), ValueError),
    (Call("stack_grad", f32(FEW, 3)), ValueError),
]


def spec_of(x):
    return Spec(x.shape, x.dtype)


def arrays_of(result):
    """The parts of a real result that inference describes."""
    return [np.asarray(x) for x in parts(result) if type(x) is not int]


def admits(dim, size):
    if isinstance(dim, Dim):
        return dim.min <= size and (dim.max is None or size <= dim.max)
    return dim is None or dim == size


def assert_describes(inferred, result, *, exactly):
    assert isinstance(inferred, tuple) == isinstance(result, tuple)
    for spec, x in zip(parts(inferred), arrays_of(result), strict=True):
        assert isinstance(spec.dtype, np.dtype)
        assert spec.dtype == x.dtype
        assert len(spec.shape) == x.ndim
        assert all(map(admits, spec.shape, x.shape)), f"{spec.shape} excludes {x.shape}"
        assert spec.shape == x.shape or not exactly


def blurred(call, pick):
    """`call` on Specs, with some sizes replaced by bounds that hold them."""

    def bounds(size):
        return Dim(pick.integer(0, size), pick.one_of(None, size, size + 1, size + 7))

    def blur(x):
        shape = [pick.one_of(size, None, bounds(size)) for size in x.shape]
        if call.name == "stack_grad":
            shape[call.arguments["axis"]] = x.shape[call.arguments["axis"]]
        return Spec(tuple(shape), x.dtype)

    keys = pick.one_of(call.array_keys, call.data_keys)
    sizes = {k: call.arguments[k] for k in SIZE_ARGUMENTS if k in call.integer_keys}
    changes = {key: pick.one_of(size, bounds(size)) for key, size in sizes.items()}
    if "shape" in call.arguments:
        changes["shape"] = tuple(pick.one_of(n, bounds(n)) for n in call.arguments["shape"])
    return call.map(blur, keys).replace(**changes)


def test_spec_and_dim_are_values():
    spec = Spec((None, 8, Dim(2, 5)), "float32")
    assert (spec.shape, spec.dtype, spec.value) == ((None, 8, FEW), np.dtype("float32"), None)
    assert (FEW.min, FEW.max, Dim(2, None).max) == (2, 5, None)
    assert spec == Spec((None, 8, FEW), np.float32)
    assert spec != Spec((None, 8, Dim(2, 6)), "float32")
    assert spec != Spec(spec.shape, "float64")


def test_inferred_dimensions_are_normalised():
    shape = ops.infer("less_than", f32(Dim(3, 3), Dim(0, None)), 0.0).shape
    assert shape == (3, None)
    assert type(shape[0]) is int


@pytest.mark.parametrize(("call", "expected"), EXAMPLES, ids=[c.name for c, _ in EXAMPLES])
def test_example(call, expected):
    inferred = call.infer()
    assert inferred == expected
    assert all(spec.value is None for spec in parts(inferred))


@pytest.mark.parametrize(("call", "error"), REFUSALS, ids=[c.name for c, _ in REFUSALS])
def test_call_that_no_sizes_could_make_valid(call, error):
    with pytest.raises(error, match=call.name):
        call.infer()


def test_sparse_gradient_has_a_data_dependent_length():
    rows, values = ops.infer("embedding_sparse_grad", f32(6, 8), i64(6), 100)
    assert (rows.dtype, values.dtype) == (np.int64, np.float32)
    assert values.shape == (*rows.shape, 8)
    assert all(admits(rows.shape[0], length) for length in range(1, 7))


def test_nothing_is_allocated():
    assert ops.infer("embedding_grad", f32(3, 1024), i64(3), 2**40) == f32(2**40, 1024)


@each_op()
def test_real_arrays_are_folded(name):
    for call in samples(name) + samples(name, degenerate=True):
        with noting(call):
            inferred, result = call.infer(), call.run()
            assert_describes(inferred, result, exactly=True)
            values = tuple(np.asarray(spec.value) for spec in parts(inferred))
            assert_same_bits(values, tuple(arrays_of(result)))


@each_op(WITH_ARRAYS)
def test_one_spec_prevents_folding(name):
    for call in samples(name):
        for key in call.array_keys:
            with noting(f"{call} with a Spec for {key}"):
                inferred = call.map(spec_of, [key]).infer()
                assert_describes(inferred, call.run(), exactly=name != "embedding_sparse_grad")
                assert all(spec.value is None for spec in parts(inferred))


@each_op()
def test_every_dtype_is_inferred_or_refused(name):
    for dtype in DTYPES:
        (call,) = samples(name, dtype, 1)
        if dtype in dtypes_of(name):
            assert_describes(call.map(spec_of).infer(), call.run(), exactly=False)
        else:
            with pytest.raises(ops.DTypeError, match=dtype):
                call.map(spec_of).infer()


@each_op()
@given(st.data())
def test_inference_agrees_with_the_real_call(name, source):
    pick = drawing_from(source)
    call = build(name, pick)
    call = perturbed(call, pick) if pick.one_of(True, True, False) else call
    with noting(call):
        result = outcome(call.run)
        # Only a real index array can be found out of range.
        keys = call.data_keys if type(result) is IndexError else call.array_keys
        inferred = outcome(call.map(spec_of, keys).infer)
        if isinstance(result, Exception) or isinstance(inferred, Exception):
            assert type(inferred) is type(result), (inferred, result)
        else:
            assert_describes(inferred, result, exactly=name != "embedding_sparse_grad")


@each_op()
@given(st.data())
def test_real_shapes_lie_within_inferred_bounds(name, source):
    pick = drawing_from(source)
    call = build(name, pick)
    vague = blurred(call, pick)
    with noting(f"{vague} for {call}"):
        assert_describes(vague.infer(), call.run(), exactly=False)
