"""`complex` and its gradient."""

import itertools
import math

import numpy as np

import opforge as ops
from support import data
from support.call import Call
from support.compare import assert_refused, assert_same_bits, check
from support.suite import dtypes_of, each_dtype

each_part_dtype = each_dtype(dtypes_of("complex"))


@each_part_dtype
def test_parts_are_stored_bit_for_bit(dtype):
    values = data.special(dtype)
    real, imag = np.meshgrid(values, values)
    for result in (ops.complex(real, imag), ops.complex(values, values[:, None])):
        assert_same_bits((result.real, result.imag), (real, imag))


@each_part_dtype
def test_either_part_may_be_a_python_float(dtype):
    values = data.special(dtype)
    for scalar in (0.1, -0.0, math.inf, 1e300, 2):
        check(Call("complex", values, scalar))
        check(Call("complex", scalar, values))


def test_two_python_floats_give_complex128():
    assert_same_bits(ops.complex(1.0, math.inf), np.array(complex(1, math.inf)))


@each_part_dtype
def test_python_complex_is_no_part(dtype):
    assert_refused(Call("complex", np.ones(2, dtype), 1j), (TypeError, ValueError), "imag")


def test_gradient_example():
    out_grad = np.array([[1 + 10j, 2 + 20j, 3 + 30j], [4 + 40j, 5 + 50j, 6 + 60j]])
    real, imag = ops.complex_grad(out_grad, np.zeros((2, 1)), np.zeros(3))
    assert (real.tolist(), imag.tolist()) == ([[6], [15]], [50, 70, 90])


@each_part_dtype
def test_gradient_sums_over_every_set_of_axes(dtype, rng):
    full = np.zeros((3, 5, 2, 19), dtype)
    out_grad = data.coarse(rng, full.shape, np.promote_types(dtype, np.complex64))
    shapes = itertools.product(*((1, size) for size in full.shape))
    for part in (*(np.zeros(shape, dtype) for shape in shapes), full[0], full[0, 0, 0], 0.5):
        check(Call("complex_grad", out_grad, part, full))
        check(Call("complex_grad", out_grad, full, part))


@each_part_dtype
def test_gradient_keeps_the_parts_apart(dtype):
    values = data.special(dtype)
    out_grad = Call("complex", values, values[::-1]).expected()
    check(Call("complex_grad", out_grad, values, values))


def test_gradient_over_an_empty_axis_is_zero():
    real, imag = ops.complex_grad(np.ones((0, 2), complex), np.ones(2), np.ones((0, 1)))
    assert (real.tolist(), imag.shape) == ([0, 0], (0, 1))
