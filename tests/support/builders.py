"""A builder of valid calls for each op. A `Picker` makes the choices, so the same builder serves
seeded loops and hypothesis."""

import math
import random

import numpy as np
from hypothesis import strategies as st

from support import data
from support.call import Call
from support.suite import COMPARISONS, DTYPES, dtypes_of


class Picker:
    """Draws through `integer(low, high)`. Unless `degenerate`, no array is 0-d or empty, and
    every result has several elements."""

    def __init__(self, integer, *, degenerate):
        self.integer = integer
        self.degenerate = degenerate
        self.rng = np.random.default_rng(integer(0, 2**16))

    def one_of(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def side(self):
        return self.one_of(2, 1, 3, 0, 4, 1, 5, 9) if self.degenerate else self.integer(3, 6)

    def width(self):
        return self.one_of(self.side(), self.side(), 19, 70)

    def shape(self, min_rank=0, max_rank=3):
        rank = self.integer(max(min_rank, 0 if self.degenerate else 1), max_rank)
        return tuple(self.side() for _ in range(rank))

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def offset(self):
        return self.integer(-6, 6) if self.degenerate else self.integer(-1, 1)

    def array(self, make, shape, dtype):
        return make(self.rng, shape, dtype) if dtype in DTYPES else np.zeros(shape, dtype)

    def indices(self, low, high, shape=None):
        """Indices in `[low, high)`; an empty array where there are none."""
        shape = self.shape(max_rank=2) if shape is None else shape
        if high <= low:
            return np.zeros((0, *shape[1:]), np.int64)
        return np.asarray(self.rng.integers(low, high, shape, self.one_of("int64", "int32")))

    def padding_idx(self, height):
        return self.one_of(None, self.axis(height)) if height else None

    def broadcastable(self):
        """Two shapes, and the axis of the longer one at which the shorter one starts."""
        full = self.shape(max_rank=4)
        start = self.one_of(0, self.integer(0, len(full) - (not self.degenerate)))
        stop = self.one_of(len(full), self.integer(start + (not self.degenerate), len(full)))
        long, short = list(full), list(full)
        for axis in range(start, stop):
            self.one_of([*full], [*full], long, short)[axis] = 1
        return tuple(long), tuple(short[start:stop]), start

    def either_order(self, a, b):
        return self.one_of((a, b), (b, a))


def _comparison(name, pick, dtype):
    long, short, axis = pick.broadcastable()
    if axis + len(short) == len(long):
        axis = pick.one_of(None, None, -1, axis)
    x, y = (pick.array(data.coarse, shape, dtype) for shape in pick.either_order(long, short))
    return Call(name, x, y, axis=axis)


def _equal_all(name, pick, dtype):
    x = pick.array(data.coarse, pick.shape(), dtype)
    shape = pick.one_of(x.shape, pick.shape())
    return Call(name, x, pick.one_of(x.copy(), pick.array(data.coarse, shape, dtype)))


def _parts(pick, dtype):
    long, short, axis = pick.broadcastable()
    short += (1,) * (len(long) - axis - len(short))
    return [pick.array(data.random_bits, shape, dtype) for shape in pick.either_order(long, short)]


def _complex(name, pick, dtype):
    return Call(name, *_parts(pick, dtype))


def _complex_grad(name, pick, dtype):
    real, imag = _parts(pick, dtype)
    shape = np.broadcast_shapes(real.shape, imag.shape)
    out_grad = pick.array(data.coarse, shape, "complex128" if dtype == "float64" else "complex64")
    return Call(name, out_grad, real, imag)


def _gather(name, pick, dtype):
    x = pick.array(data.random_bits, pick.shape(min_rank=1), dtype)
    axis = pick.axis(x.ndim)
    return Call(name, x, pick.indices(-x.shape[axis], x.shape[axis]), axis)


def _out_grad(forward, pick, dtype, make=data.coarse):
    return pick.array(make, forward.expected().shape, dtype)


def _gather_grad(name, pick, dtype):
    forward = _gather("gather", pick, "float32")
    x, index, axis = forward.arguments.values()
    return Call(name, _out_grad(forward, pick, dtype), index, x.shape, axis)


def _embedding(name, pick, dtype):
    weight = pick.array(data.random_bits, (pick.side(), pick.width()), dtype)
    return Call(name, pick.indices(0, len(weight)), weight, pick.padding_idx(len(weight)))


def _embedding_grad(name, pick, dtype):
    forward = _embedding("embedding", pick, "float32")
    ids, weight, padding_idx = forward.arguments.values()
    return Call(name, _out_grad(forward, pick, dtype), ids, len(weight), padding_idx)


def _c_embedding(name, pick, dtype):
    weight = pick.array(data.random_bits, (pick.side(), pick.width()), dtype)
    start = pick.integer(0, 3)
    vocab_size = max(0, start + len(weight) + pick.integer(-1, 3))
    return Call(name, pick.indices(0, vocab_size), weight, start, pick.one_of(None, vocab_size))


def _c_embedding_grad(name, pick, dtype):
    forward = _c_embedding("c_embedding", pick, "float32")
    ids, weight, start, _ = forward.arguments.values()
    return Call(name, _out_grad(forward, pick, dtype), ids, len(weight), start)


def _bags(pick, height, dtype):
    """The number of bags, and the arguments that `embedding_bag` and its gradient share."""
    if pick.one_of("rows", "offsets") == "rows":
        ids, offsets = pick.indices(0, height, (pick.side(), pick.side())), None
    else:
        ids = pick.indices(0, height, (3 * pick.side(),))
        offsets = np.sort(np.append(pick.indices(0, len(ids) + 1, (pick.side(),)), 0))
    mode, weighted = pick.one_of(("sum", False), ("sum", True), ("mean", False))
    return len(ids if offsets is None else offsets), {
        "ids": ids,
        "offsets": offsets,
        "mode": mode,
        "per_sample_weights": pick.array(data.coarse, ids.shape, dtype) if weighted else None,
        "padding_idx": pick.padding_idx(height),
    }


def _embedding_bag(name, pick, dtype):
    weight = pick.array(data.coarse, (pick.side(), pick.width()), dtype)
    return Call(name, weight=weight, **_bags(pick, len(weight), dtype)[1])


def _embedding_bag_grad(name, pick, dtype):
    height = pick.side()
    count, bags = _bags(pick, height, dtype)
    out_grad = pick.array(data.coarse, (count, pick.width()), dtype)
    return Call(name, out_grad, num_embeddings=height, **bags)


def _diag(name, pick, dtype):
    x = pick.array(data.random_bits, pick.shape(1, 2), dtype)
    return Call(name, x, pick.offset(), pick.one_of(0, 1))


def _diag_grad(name, pick, dtype):
    forward = _diag("diag", pick, "float32")
    x, offset, _ = forward.arguments.values()
    return Call(name, _out_grad(forward, pick, dtype, data.random_bits), x.shape, offset)


def _eye(name, pick, dtype):
    return Call(
        name, pick.side(), pick.one_of(None, pick.side()), offset=pick.offset(), dtype=dtype
    )


def _flatten(name, pick, dtype):
    x = pick.array(data.random_bits, pick.shape(max_rank=4), dtype)
    rank = max(x.ndim, 1)
    return Call(name, x, *sorted([pick.axis(rank), pick.axis(rank)], key=lambda a: a % rank))


def _flatten2(name, pick, dtype):
    x = pick.array(data.random_bits, pick.shape(max_rank=4), dtype)
    return Call(name, x, pick.integer(-x.ndim, x.ndim))


def _flatten_grad(name, pick, dtype):
    shape = pick.shape(max_rank=4)
    cut = pick.integer(0, len(shape))
    flat = (math.prod(shape[:cut]), *pick.one_of(shape[cut:], (math.prod(shape[cut:]),)))
    return Call(name, pick.array(data.random_bits, flat, dtype), shape)


def _stack(name, pick, dtype):
    shape = pick.shape()
    xs = [pick.array(data.random_bits, shape, dtype) for _ in range(max(1, pick.side()))]
    return Call(name, xs, pick.axis(len(shape) + 1))


def _stack_grad(name, pick, dtype):
    out_grad = pick.array(data.random_bits, pick.shape(1, 4), dtype)
    return Call(name, out_grad, pick.axis(out_grad.ndim))


BUILDERS = {
    **dict.fromkeys(COMPARISONS, _comparison),
    "equal_all": _equal_all,
    "complex": _complex,
    "complex_grad": _complex_grad,
    "gather": _gather,
    "gather_grad": _gather_grad,
    "embedding": _embedding,
    "embedding_grad": _embedding_grad,
    "embedding_sparse_grad": _embedding_grad,
    "c_embedding": _c_embedding,
    "c_embedding_grad": _c_embedding_grad,
    "embedding_bag": _embedding_bag,
    "embedding_bag_grad": _embedding_bag_grad,
    "diag": _diag,
    "diag_grad": _diag_grad,
    "eye": _eye,
    "flatten": _flatten,
    "flatten2": _flatten2,
    "flatten_grad": _flatten_grad,
    "stack": _stack,
    "stack_grad": _stack_grad,
}


def build(name, pick, dtype=None):
    return BUILDERS[name](name, pick, pick.one_of(*dtypes_of(name)) if dtype is None else dtype)


def samples(name, dtype=None, count=8, *, degenerate=False):
    """The same `count` calls on every run; without `dtype`, each picks its own."""
    pick = Picker(random.Random(f"{name} {dtype}").randint, degenerate=degenerate)
    return [build(name, pick, dtype) for _ in range(count)]


def drawing_from(source):
    """A `Picker` over the object that hypothesis's `data()` strategy gives."""
    return Picker(lambda low, high: source.draw(st.integers(low, high)), degenerate=True)


def perturbed(call, pick):
    """`call` with one argument's value, shape or dtype changed, which often makes it invalid."""
    shapes = ["shape"] if "shape" in call.arguments else []
    key = pick.one_of(*call.array_keys, *call.integer_keys, *shapes)
    value = call.arguments[key]
    if key in call.integer_keys:
        return call.replace(**{key: pick.integer(-8, 8)})
    if key in shapes:
        return call.replace(shape=_other_shape(value, pick))
    x = call.arrays([key])[-1]
    if pick.one_of("shape", "shape", "dtype") == "shape":
        x = np.zeros(_other_shape(x.shape, pick), x.dtype)
    else:
        x = np.zeros(x.shape, pick.one_of(*DTYPES))
    return call.replace(**{key: [*value[:-1], x] if isinstance(value, list) else x})


def _other_shape(shape, pick):
    grown = [(*shape[:a], size + 1, *shape[a + 1 :]) for a, size in enumerate(shape)]
    return pick.one_of(*grown, (*shape, 2), (1, *shape), ())
