"""Seeded hypothesis tests over shapes, layouts and near-miss arguments."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from support import data, layouts
from support.builders import build, drawing_from, perturbed
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check, outcome
from support.suite import COMPARISONS, DTYPES, WITH_OUT, each_op


@each_op()
@given(st.data())
def test_any_shape_in_any_layout(name, source):
    pick = drawing_from(source)
    call = build(name, pick).map(lambda x: pick.one_of(*layouts.ALL)(x))
    result = check(call)
    if name in WITH_OUT:
        out = pick.one_of(*layouts.WRITABLE)(np.ones_like(result))
        assert_same_bits(call.run(out=out), result)


@each_op()
@given(st.data())
def test_op_and_reference_refuse_the_same_calls(name, source):
    pick = drawing_from(source)
    call = perturbed(build(name, pick), pick)
    if isinstance(outcome(call.expected), Exception):
        # One change can break two rules, and either may be reported.
        assert_refused(call, (TypeError, ValueError, IndexError))
    else:
        check(call)


@each_op(COMPARISONS)
@given(
    npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=6, min_side=0, max_side=4), st.data()
)
def test_any_two_dtypes_shapes_and_layouts(name, shapes, source):
    pick = drawing_from(source)
    x, y = (
        pick.one_of(*layouts.ALL)(pick.array(data.coarse, shape, pick.one_of(*DTYPES)))
        for shape in shapes.input_shapes
    )
    assert check(Call(name, x, y)).shape == shapes.result_shape
