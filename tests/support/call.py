"""One call of an op, held as data so that tests can vary it and run it several ways."""

import functools
import inspect
import pkgutil

import numpy as np

import opforge as ops
from support.suite import INDEX_ARGUMENTS


@functools.cache
def reference_of(name):
    return pkgutil.resolve_name(ops.registry[name].reference)


@functools.cache
def parameters_of(name):
    return inspect.signature(reference_of(name))


def _members(value):
    return value if isinstance(value, list) else [value]


def _describe(value):
    if isinstance(value, np.ndarray):
        shown = f" {value.tolist()}" if value.size <= 12 and value.dtype.isnative else ""
        return f"<{value.dtype} {value.shape} strides {value.strides}{shown}>"
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value[:6]))}{', ...' * (len(value) > 6)}]"
    return repr(value)


class Call:
    """`Call("gather", x, index, axis=1)`: the op's name, then its arguments."""

    def __init__(self, name, /, *args, **kwargs):
        self.name = name
        self._bound = parameters_of(name).bind(*args, **kwargs)
        self.arguments = self._bound.arguments

    def __repr__(self):
        described = (f"{key}={_describe(value)}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(described)})"

    def _apply(self, function, *first, **extra):
        return function(*first, *self._bound.args, **self._bound.kwargs, **extra)

    def run(self, **extra):
        return self._apply(getattr(ops, self.name), **extra)

    def expected(self):
        return self._apply(reference_of(self.name))

    def infer(self):
        return self._apply(ops.infer, self.name)

    def replace(self, **changes):
        return Call(self.name, **(self.arguments | changes))

    def arrays(self, keys=None):
        """The NumPy arrays in the given arguments, or in all, those inside lists included."""
        values = self.arguments.values() if keys is None else map(self.arguments.get, keys)
        return [x for value in values for x in _members(value) if isinstance(x, np.ndarray)]

    @property
    def array_keys(self):
        return [key for key in self.arguments if self.arrays([key])]

    @property
    def data_keys(self):
        return [key for key in self.array_keys if key not in INDEX_ARGUMENTS]

    @property
    def index_key(self):
        return "index" if "index" in self.arguments else "ids"

    @property
    def integer_keys(self):
        """Axes, offsets and sizes; not Python scalars that stand for data."""
        integers = [key for key, value in self.arguments.items() if type(value) is int]
        return [key for key in integers if key not in ("x", "y", "real", "imag", "padding_value")]

    def map(self, function, keys=None):
        """The same call with `function` applied to the arrays in the given arguments, or in all."""
        changes = {}
        for key in self.array_keys if keys is None else keys:
            value = self.arguments[key]
            changes[key] = list(map(function, value)) if type(value) is list else function(value)
        return self.replace(**changes)
