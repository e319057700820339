"""Sample calls of an elementwise op, and what its body makes of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opforge_codegen.dtypes import INT64
from opforge_codegen.model import Form, Op
from opforge_codegen.spec.operands import Binding, inputs_of
from opforge_codegen.testing.estimate import Estimate
from opforge_codegen.testing.families import Arguments, defaults
from opforge_codegen.testing.interpreter import Interpreter
from opforge_codegen.testing.picker import Array, Picker, Shape

#: Whole blocks of every vector width, and a tail.
LENGTH = 259
_BROADCAST = ((3, 21), (21,), (3, 1))
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0)
_REQUIRED = {Form.FLOAT: 0.75, Form.INT: 2, Form.BOOL: False}


def input_dtypes(op: Op, binding: Binding) -> dict[str, np.dtype[Any]]:
    return {x.name: np.dtype(x.dtype.name) for x in inputs_of(op, binding)}


def generic(pick: Picker, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Floats of order one, or integers that are mostly small."""
    if dtype.kind == "b":
        return pick.rng.random(shape) < 0.5
    if dtype.kind in "iu":
        whole = pick.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        small = pick.rng.integers(-9 * (dtype.kind == "i"), 10, shape, dtype)
        return np.where(pick.rng.random(shape) < 0.2, whole, small)
    real, imag = pick.rng.normal(size=(2, *shape)) * pick.rng.choice([0.25, 1, 3], shape)
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


def _with_edges(pick: Picker, x: Array, special: bool) -> Array:
    """`x` with whole numbers in front, where inputs tie, and perhaps NaN and infinities last."""
    x[:64] = pick.summed((64,), x.dtype.name)
    if special and x.dtype.kind not in "biuc":
        x[-64:] = pick.rng.choice(_SPECIAL, 64)
    return x


def attributes(op: Op, pick: Picker) -> Iterator[Arguments]:
    """The defaults, then other values near them, since a default of 1 would hide a factor."""
    usual = {p.name: _REQUIRED[p.form] for p in op.attributes} | defaults(op)
    varied = dict(usual)
    for parameter in op.attributes:
        name = parameter.name
        if parameter.form is Form.FLOAT:
            usual[name] = float(usual[name])
            near = np.sign(usual[name]).item() if parameter.infinite_default else usual[name]
            varied[name] = (near or 1) * pick.integer(36, 56) / 64
        elif parameter.form is Form.INT:
            varied[name] = usual[name] + (1 if usual[name] + 1 in INT64.values else -1)
        else:
            varied[name] = not usual[name]
    aligned = {name: usual.get(name, -1) for name in op.roles.values()}
    yield from (usual | aligned, varied | aligned)


def samples(op: Op, pick: Picker, binding: Binding, special: bool) -> Iterator[Arguments]:
    """Calls on long vectors, and on arrays that broadcast."""
    dtypes = input_dtypes(op, binding)
    for chosen in attributes(op, pick):
        vectors = {name: generic(pick, (LENGTH,), dtype) for name, dtype in dtypes.items()}
        yield chosen | {name: _with_edges(pick, x, special) for name, x in vectors.items()}
    if "all" in op.options:
        ones = {name: np.ones(LENGTH, dtype) for name, dtype in dtypes.items()}
        yield chosen | ones
        return
    # A gradient's first array has the result's shape, as its second does here.
    first = 1 if op.differentiates else 0
    shapes = (_BROADCAST[max(position - first, 0) % 3] for position in range(len(dtypes)))
    arrays = {n: generic(pick, s, d) for (n, d), s in zip(dtypes.items(), shapes, strict=True)}
    yield chosen | dict.fromkeys(op.roles.values(), -1) | arrays


def trials(op: Op, body: str, arguments: Arguments) -> list[Array]:
    """The interpreter's results for the body, or for a gradient's formulas before any sum."""
    visible = {name: x for name, x in arguments.items() if name not in op.roles.values()}
    if not op.differentiates:
        return Interpreter(visible).run(body)
    interpreter = Interpreter(visible | {"grad": visible["out_grad"]})
    interpreter.run(body, keep_locals=True)
    return [interpreter.run(op.formulas[name])[0] for name in op.differentiates]


def interpret(op: Op, binding: Binding, arguments: Arguments) -> list[Estimate]:
    """What each result should be, by the body."""
    results = trials(op, op.bodies[next(iter(binding.values()))], arguments)
    if "all" in op.options:
        results = [np.asarray(results[0].all(axis=-1))]
    estimates = [Estimate.from_trials(result) for result in results]
    for position, name in enumerate(op.differentiates):
        x = arguments[name]
        estimates[position] = estimates[position].summed_to(x.shape, x.dtype)
    return estimates
