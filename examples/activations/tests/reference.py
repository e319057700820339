"""The ops in plain NumPy, which `opforge test` holds the kernels to."""

import math

import numpy as np


def swiglu(gate, up, *, beta=1.0):
    return gate * np.exp(-np.logaddexp(0, -beta * gate)) * up


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def softplus(x, *, beta=1.0):
    return np.logaddexp(0, beta * x) / beta


def prelu(x, slope):
    return np.maximum(x, 0) + slope * np.minimum(x, 0)


def in_range(x, low, high):
    return (np.clip(x, low, high) == x) & (low <= high)


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))


def softmax_grad(out_grad, x):
    y = softmax(x)
    return y * (out_grad - (y * out_grad).sum(-1, keepdims=True))
