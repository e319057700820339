"""Sums are reproducible, wide and do not stall."""

import numpy as np
import pytest

import opforge as ops
from support import data, layouts
from support.call import Call
from support.compare import assert_same_bits, check, noting, parts
from support.sized import lookup_call, sized_call
from support.suite import HALVES, SUMS, cells, dtypes_of, each_dtype, each_op, kind, of_kind

THREAD_COUNTS = (1, 2, 3, 7)
ROW_SUMS = [name for name in SUMS if name != "complex_grad"]


def declared(kinds):
    return lambda name: [dtype for dtype in dtypes_of(name) if kind(dtype) in kinds]


def adding(name, terms):
    """A call that adds up the rows of `terms` into one."""
    if name == "embedding_bag":
        return Call(name, np.arange(len(terms))[None], terms)
    return lookup_call(name, terms, np.zeros(len(terms), np.int8), 1)


def total(name, terms):
    result = adding(name, terms).run()
    return (result.values if name == "embedding_sparse_grad" else result)[0]


def assert_reproducible(call, set_threads):
    want = check(call, exact=False)
    for threads in THREAD_COUNTS:
        set_threads(threads)
        with noting(f"{call} on {threads} threads"):
            assert_same_bits(call.run(), want)
    return want


@cells(SUMS, declared("fc"))
def test_same_bits_for_every_thread_count(name, dtype, rng, set_threads):
    call = sized_call(name, dtype, 3001, 67, rng, data.noisy)
    if name in ROW_SUMS:
        call = call.map(lambda ids: data.zipf_ids(rng, ids.size, 1000), [call.index_key])
    assert_reproducible(call, set_threads)


@each_op(ROW_SUMS)
@pytest.mark.parametrize("shape", [(300_001, 1), (12_001, 33), (300, 2051)], ids=str)
def test_one_long_segment(name, shape, rng, set_threads):
    assert_reproducible(adding(name, data.noisy(rng, shape, "float32")), set_threads)


@pytest.mark.parametrize("part", [(), (7, 1, 1), (211, 1), (301,), (7, 1, 301)], ids=str)
def test_long_sums_of_complex_grad(part, rng, set_threads):
    out_grad = data.noisy(rng, (7, 211, 301), "complex64")
    real, imag = np.zeros(part, np.float32), np.zeros(out_grad.shape, np.float32)
    assert_reproducible(Call("complex_grad", out_grad, real, imag), set_threads)


@pytest.mark.parametrize("shape", [(40, 9001), (3, 9001, 11)], ids=str)
def test_long_sums_along_an_inner_axis(shape, rng, set_threads):
    out_grad, index = data.noisy(rng, shape, "float32"), data.zipf_ids(rng, shape[1], 20) - 10
    call = Call("gather_grad", out_grad, index, (shape[0], 10, *shape[2:]), 1)
    assert_reproducible(call, set_threads)


@each_dtype(dtypes_of("embedding_bag"))
@pytest.mark.parametrize("variant", ["weighted", "mean"])
def test_bags_of_very_different_lengths(dtype, variant, rng, set_threads):
    offsets = np.cumsum([0, 1, 0, 255, 256, 257, 10_001, *[3] * 300])
    ids = data.zipf_ids(rng, offsets[-1] + 700, 50)
    weights = {"per_sample_weights": data.noisy(rng, ids.shape, dtype)}
    options = {"padding_idx": 0} | (weights if variant == "weighted" else {"mode": "mean"})
    forward = Call("embedding_bag", ids, data.noisy(rng, (50, 21), dtype), offsets, **options)
    out_grad = data.noisy(rng, assert_reproducible(forward, set_threads).shape, dtype)
    backward = Call("embedding_bag_grad", out_grad, ids, 50, offsets, **options)
    assert_reproducible(backward, set_threads)


@cells(SUMS, declared("fc"))
def test_same_bits_for_every_layout(name, dtype, rng):
    for width in (1, 19):
        call = sized_call(name, dtype, 700, width, rng, data.noisy)
        if name in ROW_SUMS:
            call = adding(name, data.noisy(rng, (700, width), dtype))
        want = call.run()
        for layout in layouts.SAME_VALUES:
            with noting(f"{call} as {layout.__name__}"):
                assert_same_bits(call.map(layout).run(), want)
        for layout in (layouts.broadcast_rows, layouts.broadcast_columns):
            repeated = call.map(layout, call.data_keys)
            with noting(repeated):
                assert_same_bits(repeated.run(), repeated.map(layouts.contiguous).run())


@each_op(ROW_SUMS)
def test_same_bits_for_every_index_dtype(name, rng):
    call = sized_call(name, "float32", 300, 9, rng, data.noisy)
    for dtype in of_kind("iu"):
        narrow = call.replace(**{call.index_key: call.arguments[call.index_key].astype(dtype)})
        assert_same_bits(narrow.run(), call.run())


@each_op(ROW_SUMS)
@each_dtype(HALVES)
def test_16_bit_floats_are_summed_wide_and_rounded_once(name, dtype):
    for width in (1, 37):
        assert (total(name, np.ones((1000, width), dtype)) == 1000).all()
        assert (total(name, np.ones((12_288, width), dtype)) == 12_288).all()
        # Rounding a partial sum loses the small terms, or overflows in float16.
        terms = np.repeat([49152, 49152, *[1] * 600, -49152, -49152], width).reshape(-1, width)
        assert (total(name, terms.astype(dtype)) == 600).all()


@each_op(ROW_SUMS)
@each_dtype(HALVES)
def test_every_16_bit_pattern_survives_a_sum(name, dtype):
    x = data.every_pattern(dtype)
    check(adding(name, x[None]))
    # The sum of two neighbours is a tie, which must round to even.
    pairs = np.stack([x, np.roll(x, 1)])
    check(adding(name, pairs))


@each_dtype(HALVES)
def test_16_bit_products_and_means_are_not_rounded_early(dtype):
    table, ids = np.array([[255], [-254]], dtype), [[0, 1]]
    weights = np.array([[255, 256]], dtype)
    assert ops.embedding_bag(ids, table, per_sample_weights=weights) == 1
    assert ops.embedding_bag_grad(table, [[0], [0]], 1, per_sample_weights=weights.T) == 1
    large = np.array([[49152]], dtype)
    assert ops.embedding_bag(np.zeros((1, 4096), int), large, mode="mean") == 49152


@each_op(SUMS)
def test_long_float32_sum_does_not_stall(name):
    count = 2**25
    ones, zeros = np.broadcast_to(np.float32(1), (count, 1)), np.zeros(count, np.int8)
    if name == "complex_grad":
        call = Call(name, np.broadcast_to(np.complex64(1), ones.shape), np.float32(0), ones)
    elif name == "embedding_bag":
        call = Call(name, zeros[None], ones[:1])
    elif name == "embedding_bag_grad":
        call = Call(name, ones[:1], zeros[None], 1)
    else:
        call = lookup_call(name, ones, zeros, 1)
    assert parts(call.run())[name == "embedding_sparse_grad"].item() == count


@cells(ROW_SUMS, declared("iu"))
def test_integers_wrap(name, dtype, rng):
    info = np.iinfo(dtype)
    assert total(name, np.array([[info.max], [1]], dtype)) == info.min
    for shape in ((700, 1), (700, 67)):
        check(adding(name, data.random_bits(rng, shape, dtype)))


@cells(ROW_SUMS, declared("b"))
def test_bools_add_as_or(name, dtype):
    assert total(name, np.ones((256, 1), dtype)).tobytes() == b"\1"
    raw = data.every_pattern(dtype)
    for terms in (raw[None], np.stack([raw, raw[::-1]]), np.stack([raw, raw]), raw[2:3, None]):
        check(adding(name, terms))


@cells(ROW_SUMS, declared("fc"))
def test_infinities_and_nans_stay_in_their_column(name, dtype):
    values = np.array([np.inf, -np.inf, np.nan, 1, 0])
    terms = np.stack(np.meshgrid(values, values)).reshape(2, -1).astype(dtype)
    if kind(dtype) == "c":
        terms.imag = terms.real[:, ::-1].copy()
    check(adding(name, terms))


def assert_sparse_is_dense(out_grad, ids, height, padding_idx=None):
    call = Call("embedding_sparse_grad", out_grad, ids, height, padding_idx)
    with noting(call):
        dense = ops.embedding_grad(out_grad, ids, height, padding_idx)
        assert_same_bits(check(call, exact=False).to_dense(), dense)


@pytest.mark.parametrize("draw_ids", data.ID_DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("count", "width", "height"),
    [
        (50, 3, 7),
        (30_000, 1, 2),
        (30_000, 2, 300),
        (12_000, 4, 1_000_000),
        (12_000, 33, 40),
        (2000, 64, 50_000),
        (600, 1027, 5),
    ],
)
def test_sparse_gradient_has_the_bits_of_the_dense_one(draw_ids, count, width, height, rng):
    ids = draw_ids(rng, count, height)
    assert_sparse_is_dense(data.noisy(rng, (count, width), "float32"), ids, height)


@each_dtype()
def test_sparse_gradient_has_the_bits_of_the_dense_one_in_every_dtype(dtype, rng):
    for width in (1, 35):
        out_grad, ids = data.noisy(rng, (3000, width), dtype), data.zipf_ids(rng, 3000, 500)
        assert_sparse_is_dense(out_grad, ids, 500, padding_idx=3)


@each_dtype(of_kind("f"))
def test_sparse_and_dense_gradients_agree_on_negative_zero(dtype):
    for width in (1, 35):
        assert_sparse_is_dense(np.full((3, width), -0.0, dtype), [0, 2, 2], 4)
