"""Comparing an op's result with the reference's."""

import contextlib
import re

import ml_dtypes
import numpy as np
import pytest

from support.suite import SUMS, VIEWS, kind

# The error allowed in an inexact sum, in accumulator epsilons of the sum of magnitudes: what a
# plain running sum over a block of 256 equal terms can lose.
SUM_SLACK = 64


@contextlib.contextmanager
def noting(context):
    """Say which case of a loop failed."""
    try:
        yield
    except (Exception, pytest.fail.Exception) as error:
        if hasattr(error, "add_note"):
            error.add_note(f"in {context}")
        raise


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def _pairs(got, want):
    """The matching arrays of two results, once all but their contents is found equal."""
    assert isinstance(got, tuple) == isinstance(want, tuple)
    assert getattr(got, "_fields", None) == getattr(want, "_fields", None)
    assert len(parts(got)) == len(parts(want))
    for left, right in zip(parts(got), parts(want), strict=True):
        if isinstance(right, np.ndarray):
            assert isinstance(left, np.ndarray)
            assert (left.shape, left.dtype) == (right.shape, right.dtype)
            yield left, right
        else:
            assert (type(left), left) == (type(right), right)


def _assert_all(agree, got, want):
    if not agree.all():
        first = tuple(np.argwhere(~agree)[0].tolist())
        count = f"{np.count_nonzero(~agree)} of {agree.size} elements differ"
        raise AssertionError(f"{count}, first at {first}: {got[first]!r}, not {want[first]!r}")


def assert_same_bits(got, want):
    for left, right in _pairs(got, want):
        if left.copy().tobytes() != right.copy().tobytes():
            raw = f"V{left.itemsize}"
            _assert_all(np.asarray(left.view(raw) == right.view(raw)), left, right)


def _real_parts(x):
    return np.stack([x.real, x.imag]) if kind(x.dtype) == "c" else x.astype(np.float64)


def _allowed_error(want, magnitude):
    """One rounding of the result, plus what adding in float32 or wider can lose."""
    info = ml_dtypes.finfo(want.dtype)
    summing = min(float(info.eps), float(np.finfo(np.float32).eps))
    rounding = float(info.eps) * abs(_real_parts(want)) + float(info.smallest_subnormal)
    return rounding + SUM_SLACK * summing * magnitude.real.astype(np.float64)


@np.errstate(all="ignore")
def _assert_same_sums(got, want, magnitudes=None):
    """Equal by value, since a sum's zero has either sign and its NaN any payload."""
    for place, (left, right) in enumerate(_pairs(got, want)):
        if kind(right.dtype) not in "fc":
            assert_same_bits(left, right)
        elif left.tobytes() != right.tobytes():
            a, b = _real_parts(left), _real_parts(right)
            agree = (a == b) | (np.isnan(a) & np.isnan(b))
            if magnitudes is not None:
                allowed = _allowed_error(right, parts(magnitudes)[place])
                agree |= np.isfinite(b) & (abs(a - b) <= allowed)
            _assert_all(np.asarray(agree), a, b)


def _magnitude(x):
    """In both parts, if `x` is complex."""
    x = x.astype(x.dtype.name)
    if kind(x.dtype) not in "fc":
        return x
    return np.asarray(abs(x) * (1 + 1j) if kind(x.dtype) == "c" else abs(x)).astype(x.dtype)


def assert_matches(call, got, want, *, exact=True):
    """`got` is right for `call`. Pass `exact=False` where the order of a sum shows in it."""
    if call.name not in SUMS:
        assert_same_bits(got, want)
    elif exact and call.arguments.get("mode") != "mean":
        _assert_same_sums(got, want)
    else:
        _assert_same_sums(got, want, call.map(_magnitude, call.data_keys).expected())


def _assert_new(result, inputs):
    for x in parts(result):
        if isinstance(x, np.ndarray):
            assert type(x) is np.ndarray
            assert x.flags.c_contiguous
            assert x.flags.writeable
            assert x.flags.aligned
            assert not any(np.may_share_memory(x, source) for source in inputs)


def check(call, *, exact=True):
    """Run `call`, hold it to the reference and to the rules on inputs and outputs; return it."""
    with noting(call):
        inputs = call.arrays()
        before = [x.copy().tobytes() for x in inputs]
        want = call.expected()
        got = call.run()
        unchanged = before == [x.copy().tobytes() for x in inputs]
        assert unchanged, "an input was written"
        assert_matches(call, got, want, exact=exact)
        if call.name not in VIEWS:
            _assert_new(got, inputs)
    return got


def assert_refused(call, error, *words, **extra):
    """The call raises `error`, whose text has the op's name and each of `words` as a whole."""
    with noting(call):
        with pytest.raises(error) as caught:
            call.run(**extra)
        text = str(caught.value)
        for word in (call.name, *map(str, words)):
            assert re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text), f"no {word!r} in {text!r}"
    return caught.value


def outcome(function):
    """The result of `function()`, or the error with which it refuses its arguments."""
    try:
        return function()
    except (TypeError, ValueError, IndexError) as error:
        return error
