"""The `out=` argument."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opforge as ops
from support import layouts
from support.builders import samples
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check, noting
from support.sized import large_call
from support.suite import (
    DTYPES,
    WITH_ARRAYS,
    WITH_INDICES,
    WITH_OUT,
    WITHOUT_OUT,
    cells,
    each_op,
    one_per_width,
)


def filler(shape, dtype):
    dtype = np.dtype(dtype)
    return np.full((*shape, dtype.itemsize), 0x5A, np.uint8).view(dtype).reshape(shape)


def filler_for(call):
    result = call.run()
    return filler(result.shape, result.dtype)


def owner(x):
    return owner(x.base) if isinstance(x.base, np.ndarray) else x


def assert_fills(call, want, layout):
    """The call writes all of `out`, and no byte around or between its elements."""
    blank = filler(want.shape, want.dtype)
    out = layout(blank)
    before = owner(out).tobytes()
    with noting(f"{call} into {layout.__name__}"):
        assert call.run(out=out) is out
        assert_same_bits(out, want)
        out[...] = blank
        unchanged = owner(out).tobytes() == before
        assert unchanged, "memory outside out was written"


def assert_overlap_is_harmless(call, want, shifts):
    for key in call.array_keys:
        x, value = call.arrays([key])[-1], call.arguments[key]
        for x_at, out_at in shifts:
            buffer = np.zeros(max(x.nbytes, want.nbytes) + 16, np.uint8)
            moved = layouts.placed(x, buffer, x_at)
            changed = call.replace(**{key: [*value[:-1], moved] if key == "xs" else moved})
            out = np.ndarray(want.shape, want.dtype, buffer, out_at)
            with noting(f"{call} with {key} at byte {x_at} and out at byte {out_at}"):
                assert_same_bits(changed.run(out=out), want)


def assert_refused_untouched(call, out, error, *words):
    before = out.tobytes()
    assert_refused(call, error, *words, out=out)
    unchanged = out.tobytes() == before
    assert unchanged, f"{call} raised, but wrote to out"


@cells(WITH_OUT, one_per_width)
def test_out_in_each_layout(name, dtype):
    for call in samples(name, dtype, 3) + samples(name, dtype, 3, degenerate=True):
        want = check(call)
        for layout in layouts.WRITABLE:
            assert_fills(call, want, layout)


@each_op(WITH_OUT)
def test_large_out(name, rng):
    call = large_call(name, rng)
    want = call.run()
    for layout in (layouts.contiguous, layouts.shifted, layouts.unaligned, layouts.padded_rows):
        assert_fills(call, want, layout)
    assert_overlap_is_harmless(call, want, [(0, 16)])


@each_op(WITH_OUT)
def test_out_none_makes_a_new_array(name):
    for call in samples(name, count=2):
        assert_same_bits(call.run(out=None), call.run())


@cells([name for name in WITH_OUT if name in WITH_ARRAYS], one_per_width)
def test_out_may_overlap_any_input(name, dtype):
    for call in samples(name, dtype):
        assert_overlap_is_harmless(call, check(call), [(0, 0), (0, 16), (16, 0)])


def test_out_may_be_an_input_or_a_view_of_it(rng):
    x = rng.random((70, 70)) < 0.5
    order = rng.permutation(70)
    for view in (lambda a: a, np.transpose, np.flip):
        for call in (
            Call("less_than", x.copy(), x[::-1].copy()),
            Call("gather", x.copy(), order, 1),
            Call("embedding_grad", x.copy(), order, 70),
        ):
            want = call.expected()
            assert_same_bits(call.run(out=view(call.arrays()[0])), want)


def test_out_may_hold_the_row_that_is_broadcast(rng):
    x = rng.random((70, 70)) < 0.5
    want = x != x[0]
    assert_same_bits(ops.not_equal(x, x[0], out=x), want)


def test_parts_may_be_swapped_in_place():
    z = np.arange(200.0).view(np.complex128)
    want = z.imag + 1j * z.real
    assert_same_bits(ops.complex(z.imag, z.real, out=z), want)


@each_op(WITH_OUT)
def test_out_of_the_wrong_shape(name):
    for call in samples(name, count=4):
        right = filler_for(call)
        *leading, last = right.shape
        for shape in ((*leading, last + 1), (*leading, last - 1), (1, *right.shape), ()):
            out = filler(shape, right.dtype)
            assert_refused_untouched(call, out, ValueError, "out", shape, right.shape)


@each_op(WITH_OUT)
def test_out_of_the_wrong_dtype(name):
    for call in samples(name, count=3) + samples(name, count=3, degenerate=True):
        right = filler_for(call)
        for dtype in sorted(set(DTYPES) - {right.dtype.name}):
            out = filler(right.shape, dtype)
            assert_refused_untouched(call, out, ops.DTypeError, "out", dtype, right.dtype)
        if right.itemsize > 1:
            assert_refused_untouched(call, layouts.byte_swapped(right), ops.DTypeError, "out")


@each_op(WITH_OUT)
def test_read_only_out(name):
    for call in samples(name, count=2) + samples(name, degenerate=True):
        assert_refused_untouched(call, layouts.read_only(filler_for(call)), ValueError, "out")


@each_op(WITH_OUT)
def test_out_that_overlaps_itself(name):
    for call in samples(name):
        right = filler_for(call)
        overlapping = [(0, *right.strides[1:]), (*right.strides[:-1], right.itemsize // 2)]
        if right.ndim > 1:
            overlapping.append((right.itemsize,) * right.ndim)
        for strides in overlapping:
            assert_refused_untouched(call, as_strided(right, strides=strides), ValueError, "out")


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((1, 3), (0, 4)), ((3, 1), (4, 0)), ((0, 3), (0, 0)), ((2, 3), (12, 8))],
    ids=["one-row", "one-column", "empty", "interleaved"],
)
def test_odd_strides_that_do_not_overlap_are_accepted(shape, strides):
    out = as_strided(filler((16,), "float32"), shape, strides)
    assert_same_bits(ops.eye(*shape, out=out), np.eye(*shape, dtype="float32"))


@each_op(WITH_OUT)
def test_out_that_is_masked_or_no_array(name):
    (call,) = samples(name, "float32", 1)
    right = filler_for(call)
    for out in (np.ma.masked_array(right), right.tolist(), (right,), 0):
        assert_refused(call, TypeError, "out", out=out)


@each_op(WITHOUT_OUT)
def test_ops_without_one_new_array_take_no_out(name):
    with pytest.raises(TypeError, match="out"):
        samples(name, count=1)[0].run(out=np.empty(3))


@each_op([name for name in WITH_INDICES if name in WITH_OUT])
def test_bad_index_leaves_out_untouched(name, rng):
    for call in (*samples(name), large_call(name, rng)):
        for place in (0, -1):
            index = call.arguments[call.index_key].astype(np.int64)
            index.flat[place] = -(10**6)
            bad = call.replace(**{call.index_key: index})
            assert_refused_untouched(bad, filler_for(call), IndexError, -(10**6))


@each_op(["embedding_bag", "embedding_bag_grad"])
def test_bad_last_offset_leaves_out_untouched(name, rng):
    call = large_call(name, rng)
    for last in (0, 10**6):
        bad = call.replace(offsets=np.append(call.arguments["offsets"][:-1], last))
        assert_refused_untouched(bad, filler_for(call), ValueError, "offsets")


def test_bad_padding_leaves_out_untouched():
    call = Call("diag", np.arange(3), padding_value=0.5)
    assert_refused_untouched(call, filler((3, 3), np.int64), ValueError, "padding_value")
