"""Bad arguments: the exception's type, and that its text names the op, argument and value."""

import numpy as np
import pytest
from numpy.exceptions import AxisError

import opforge as ops
from support.builders import samples
from support.call import Call
from support.compare import assert_refused, noting
from support.sized import lookup_call
from support.suite import COMPARISONS, OPS, WITH_INDICES, each_op, of_kind

DTypeError = ops.DTypeError


def z(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def ids(*shape):
    return z(*shape, dtype="int64")


def comparison_cases(name):
    yield Call(name, z(2, 3), z(4)), ValueError, (2, 3), (4,)
    yield Call(name, z(0, 3), z(4)), ValueError, (0, 3), (4,)
    yield Call(name, z(0), z(2)), ValueError, (0,), (2,)
    yield Call(name, z(2, 3, 4), z(4), axis=1), ValueError
    yield Call(name, z(2, 3, 4), z(4), axis=3), ValueError, "axis", 3
    yield Call(name, z(2, 3, 4), z(4, 1), axis=2), ValueError, "axis", 2
    yield Call(name, z(0, 3, 4), z(3), axis=-2), ValueError, "axis", -2
    yield Call(name, z(3), z(3), axis=1), ValueError, "axis", 1
    yield Call(name, z(3), "text"), DTypeError, "y"
    yield Call(name, None, z(3)), DTypeError, "x"


def complex_cases():
    yield Call("complex", z(3), z(3, dtype="float64")), DTypeError, "float32", "float64"
    yield Call("complex", z(0), np.float64(1)), DTypeError, "float32", "float64"
    yield Call("complex", z(3, dtype="int32"), 1.0), DTypeError, "real", "int32"
    yield Call("complex", z(0, 3), z(4)), ValueError, (0, 3), (4,)
    grad = Call("complex_grad", z(2, 3, dtype="complex64"), z(2, 1), z(3))
    yield grad.replace(out_grad=z(2, 3)), DTypeError, "out_grad", "float32"
    yield grad.replace(out_grad=z(2, 3, dtype="complex128")), DTypeError, "out_grad", "complex128"
    yield grad.replace(imag=z(3, dtype="float64")), DTypeError, "float64"
    for shape in ((3,), (2, 1), (4, 2, 3), (0, 3)):
        yield grad.replace(out_grad=z(*shape, dtype="complex64")), ValueError, "out_grad", shape


def gather_cases():
    yield Call("gather", z(), ids(1)), AxisError, "axis"
    yield Call("gather", z(0, 2), [0]), IndexError, "index"
    yield Call("gather", z(0, 5), [7], 1), IndexError, "index", 7
    yield Call("gather", z(5), 7), IndexError, "index", 7
    yield Call("gather", z(5), [-6]), IndexError, "index", -6
    yield Call("gather", z(5), [True]), DTypeError, "index", "bool"
    yield Call("gather", z(5), [1.0]), DTypeError, "index", "float64"
    yield Call("gather", z(5), [1], None), TypeError, "axis"
    grad = Call("gather_grad", z(4, 3), ids(4), (5, 3))
    for axis in (2, -3):
        yield Call("gather", z(5, 3), ids(0), axis), AxisError, "axis", axis
        yield grad.replace(axis=axis), AxisError, "axis", axis
    yield grad.replace(shape=()), AxisError, "axis"
    yield grad.replace(shape=(5, -3)), ValueError, "shape", -3
    yield grad.replace(index=[0, 0, 0, -6]), IndexError, "index", -6
    for shape in ((4, 2), (3, 3), (12,), (4, 3, 1), (0, 3)):
        yield grad.replace(out_grad=z(*shape)), ValueError, "out_grad", shape


def embedding_cases():
    forward = [Call(name, ids(0, 4), z(5, 3)) for name in ("embedding", "embedding_bag")]
    shard = Call("c_embedding", ids(0), z(5, 3))
    grads = [Call(n, z(4, 3), ids(4), 5) for n in ("embedding_grad", "embedding_sparse_grad")]
    shard_grad = Call("c_embedding_grad", z(4, 3), ids(4), 5)
    bag_grad = Call("embedding_bag_grad", z(4, 3), ids(4, 2), 5)
    for call in (*forward, shard):
        for shape in ((), (5,), (5, 3, 2)):
            yield call.replace(weight=z(*shape)), ValueError, "weight"
    for call in (*forward, *grads, bag_grad):
        for padding_idx in (5, -6):
            yield call.replace(padding_idx=padding_idx), ValueError, "padding_idx", padding_idx
    for call in (*grads, shard_grad, bag_grad):
        for shape in ((), (4,), (3, 3), (0, 3), (4, 1, 3)):
            yield call.replace(out_grad=z(*shape)), ValueError, "out_grad"
    for call in (*grads, bag_grad):
        yield call.replace(num_embeddings=-5), ValueError, "num_embeddings", -5
        yield call.replace(num_embeddings=0), IndexError, "ids"
    for call in (shard, shard_grad):
        yield call.replace(start_index=-2), ValueError, "start_index", -2
    yield shard.replace(vocab_size=-2), ValueError, "vocab_size", -2
    yield shard.replace(ids=[3], vocab_size=3), IndexError, "ids", 3
    yield shard.replace(ids=[12], start_index=2, vocab_size=12), IndexError, "ids", 12
    yield shard_grad.replace(num_rows=-5), ValueError, "num_rows", -5
    yield forward[0].replace(weight=z(0, 3), padding_idx=0), ValueError, "padding_idx"
    yield forward[0].replace(ids=[-1], padding_idx=-1), IndexError, "ids", -1


def bag_cases(call):
    """`call` has six ids in three bags."""
    yield call.replace(mode="max"), ValueError, "mode", "max", "sum", "mean"
    yield call.replace(offsets=None), ValueError, "offsets"
    yield call.replace(ids=ids(3, 2)), ValueError, "offsets"
    yield call.replace(ids=ids(3, 2, 1), offsets=None), ValueError, "ids"
    yield call.replace(ids=ids(), offsets=None), ValueError, "ids"
    for offsets, value in (([1, 2, 4], 1), ([0, 4, 2], 2), ([0, 2, 7], 7), ([0, -1, 4], -1)):
        yield call.replace(offsets=offsets), ValueError, "offsets", value
    for top in (2**32 + 4, 2**64 - 1):
        yield call.replace(offsets=np.array([0, 2, top], np.uint64)), ValueError, "offsets", top
    yield call.replace(offsets=ids(3, 1)), ValueError, "offsets"
    weights = "per_sample_weights"
    yield call.replace(**{weights: z(6)}, mode="mean"), ValueError, weights, "mean"
    yield call.replace(**{weights: z(6, dtype="float64")}), DTypeError, weights, "float64"
    for shape in ((5,), (1,), (6, 1)):
        yield call.replace(**{weights: z(*shape)}), ValueError, weights, shape


def creation_cases():
    for shape in ((), (2, 2, 2), (0, 0, 0)):
        yield Call("diag", z(*shape)), ValueError, "x"
        yield Call("diag_grad", z(2), shape), ValueError, "shape"
    yield Call("diag", z(2), padding_value="a"), TypeError, "padding_value"
    yield Call("diag", ids(0), padding_value=0.5), ValueError, "padding_value", 0.5
    yield Call("diag_grad", z(3, 3), (3,), 1), ValueError, "out_grad", (3, 3)
    yield Call("diag_grad", z(3, 4), (3,)), ValueError, "out_grad", (3, 4)
    yield Call("diag_grad", z(3), (3, 3), 1), ValueError, "out_grad", (3,)
    yield Call("diag_grad", z(1), (0, 3)), ValueError, "out_grad", (1,)
    yield Call("diag_grad", z(0), (3, -2)), ValueError, "shape", -2
    yield Call("eye", -2), ValueError, "num_rows", -2
    yield Call("eye", 0, -2), ValueError, "num_columns", -2
    yield Call("eye", None), TypeError, "num_rows"
    yield Call("eye", 2, dtype="comple128"), DTypeError, "dtype", "comple128"


def shape_cases():
    for key in ("start_axis", "stop_axis"):
        for axis in (3, -4):
            yield Call("flatten", z(2, 0, 4), **{key: axis}), AxisError, key, axis
        yield Call("flatten", z(), **{key: 1}), AxisError, key, 1
    yield Call("flatten", z(2, 3, 4), 2, 1), ValueError, "start_axis", "stop_axis"
    yield Call("flatten", z(2, 3, 4), -1, 0), ValueError, "start_axis", "stop_axis"
    for axis in (3, -3):
        yield Call("flatten2", z(0, 4), axis), AxisError, "axis", axis
    yield Call("flatten2", z()), AxisError, "axis", 1
    yield Call("flatten_grad", z(6), (4, 2)), ValueError, "shape", (4, 2)
    yield Call("flatten_grad", z(0), ()), ValueError, "shape"
    yield Call("flatten_grad", z(6), (-1, 2)), ValueError, "shape", -1
    yield Call("flatten_grad", z(6), (-3, -2)), ValueError, "shape", -3
    yield Call("flatten_grad", z(0), (2**32, 2**32)), ValueError
    yield Call("stack", []), ValueError, "xs"
    yield Call("stack", 3), TypeError, "xs"
    yield Call("stack", [z(2, 3), z(3, 2)]), ValueError, "xs", (2, 3), (3, 2)
    yield Call("stack", [z(0, 3), z(0, 3), z(0, 4)]), ValueError, "xs", (0, 4)
    yield Call("stack", [z(3), z(1)]), ValueError, "xs", (1,)
    yield Call("stack", [z(3), z(3, 1)]), ValueError, "xs"
    for axis in (2, -3):
        yield Call("stack", [z(0), z(0)], axis), AxisError, "axis", axis
        yield Call("stack_grad", z(0, 3), axis), AxisError, "axis", axis
    yield Call("stack_grad", z()), AxisError, "axis"


CASES = [
    *(case for name in COMPARISONS for case in comparison_cases(name)),
    (Call("equal_all", z(3), z(2, dtype=object)), DTypeError, "y", "object"),
    *complex_cases(),
    *gather_cases(),
    *embedding_cases(),
    *bag_cases(Call("embedding_bag", ids(6), z(5, 3), [0, 2, 4])),
    *bag_cases(Call("embedding_bag_grad", z(3, 3), ids(6), 5, [0, 2, 4])),
    *creation_cases(),
    *shape_cases(),
]


def cases_of(name):
    cases = [case for case in CASES if case[0].name == name]
    assert cases, f"{name} has no error cases"
    return cases


def test_dtype_error_is_a_type_error():
    assert issubclass(DTypeError, TypeError)


@each_op()
def test_bad_call_is_refused_and_explained(name):
    for case in cases_of(name):
        assert_refused(*case)


@each_op()
def test_reference_and_inference_refuse_it_too(name):
    for call, error, *_ in cases_of(name):
        with noting(call):
            with pytest.raises(TypeError if error is DTypeError else error):
                call.expected()
            with pytest.raises(error):
                call.infer()


def out_of_range(name, dtype, height):
    """Bad indices, among them those that narrowing or a change of sign would bring in range."""
    info = np.iinfo(dtype)
    below = -height - 1 if name.startswith("gather") else -1
    values = [below, info.min, -(2**32)]
    if name != "c_embedding_grad":
        values += [height, info.max, info.max // 2 + 1, 2**8 + 1, 2**16 + 1, 2**32 + 1]
    return [value for value in values if value and info.min <= value <= info.max]


@each_op(WITH_INDICES)
@pytest.mark.parametrize("width", [0, 1, 9])
def test_index_out_of_range_is_reported_by_its_true_value(name, width):
    height, count = 5, 70
    values = z(count if name.endswith("_grad") else height, width)
    for dtype in of_kind("iu"):
        for case, value in enumerate(out_of_range(name, dtype, height)):
            index = z(count, dtype=dtype)
            index[(-1, 0, 33)[case % 3]] = value
            call = lookup_call(name, values, index, height)
            call = call.replace(vocab_size=height) if name == "c_embedding" else call
            assert_refused(call, IndexError, call.index_key, value)


def test_index_error_gives_the_allowed_range():
    assert_refused(Call("gather", z(37), [99]), IndexError, 99, 37)
    assert_refused(Call("embedding", [99], z(37, 2)), IndexError, 99, 37)


@each_op([name for name in OPS if any("axis" in k for k in samples(name)[0].arguments)])
def test_enormous_axis_does_not_wrap_around(name):
    (call,) = samples(name, count=1)
    for key in (key for key in call.arguments if "axis" in key):
        for axis in (2**32, -(2**32), -(2**63), 2**64, np.uint64(2**64 - 1)):
            assert_refused(call.replace(**{key: axis}), ValueError, key)


def test_enormous_padding_idx_does_not_wrap_around():
    for padding_idx in (2**32, -(2**63), 2**64, np.uint64(2**64 - 1)):
        assert_refused(Call("embedding", [0], z(5, 3), padding_idx), ValueError, "padding_idx")
