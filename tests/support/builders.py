"""A builder of valid calls for each op. A `Picker` makes the choices, so the same builder serves
seeded loops and hypothesis. The kernel families' builders are those of `opforge test`."""

import random

import numpy as np
from hypothesis import strategies as st

from opforge_codegen.spec.checker import load
from opforge_codegen.testing import families, picker
from support import data
from support.call import Call
from support.processes import ROOT
from support.suite import COMPARISONS, DTYPES, dtypes_of

_OPS = {op.name: op for op in load(ROOT / "ops.yaml").ops}


class Picker(picker.Picker):
    """Has harsher data than `opforge test`, and also takes dtypes that no op does."""

    def array(self, make, shape, dtype):
        return make(self.rng, shape, dtype) if dtype in DTYPES else np.zeros(shape, dtype)

    def summed(self, shape, dtype):
        return self.array(data.coarse, shape, dtype)

    def moved(self, shape, dtype):
        return self.array(data.random_bits, shape, dtype)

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


def _from_roles(name, pick, dtype):
    return Call(name, **families.arguments(_OPS[name], pick, dtype))


BUILDERS = {
    **dict.fromkeys(COMPARISONS, _comparison),
    "equal_all": _equal_all,
    "complex": _complex,
    "complex_grad": _complex_grad,
    **{name: _from_roles for name, op in _OPS.items() if op.family in families.BUILDERS},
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
