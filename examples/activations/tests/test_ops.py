"""Tests beside those of `opforge test`. Run `opforge build` first."""

import activations as ops
import numpy as np


def test_gradient_descent_finds_each_channels_slope():
    x = np.random.default_rng(0).normal(size=(256, 3)).astype("float32")
    truth = np.float32([0.1, 0.25, 0.5])
    slope = np.zeros(3, "float32")
    for _ in range(50):
        error = ops.prelu(x, slope) - ops.prelu(x, truth)
        slope -= ops.prelu_grad(error / len(x), x, slope)[1]
    np.testing.assert_allclose(slope, truth, rtol=1e-4)


def test_swiglu_takes_the_halves_of_one_projection_in_place():
    projection = np.array([[0, 20, 5, 2]], "bfloat16")
    gate, up = np.split(projection, 2, axis=-1)
    ops.swiglu(gate, up, out=gate)
    assert projection.tolist() == [[0, 40, 5, 2]]
