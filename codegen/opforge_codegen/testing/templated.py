"""Sample calls of an op with its own template, and finite differences for any `grad` of calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_codegen.model import Gradient, Op, Packing, Source
from opforge_codegen.spec.operands import Binding, dtype_of, inputs_of
from opforge_codegen.testing import elementwise, families, references
from opforge_codegen.testing.families import Arguments
from opforge_codegen.testing.picker import Array, Picker
from opforge_codegen.testing.report import Failure, Skip, show_call

_STEP, _TOLERANCE, _TRIALS = 1e-6, 1e-4, 4
_DOUBLES = ("float64", "complex128")


def arguments(op: Op, pick: Picker, binding: Binding) -> Arguments:
    """Floats are of order one. Integers are small, and none is negative."""
    drawn: Arguments = dict(pick.one_of(*elementwise.attributes(op, pick)))
    sizes = {name: pick.width() for name in op.size_names} | drawn
    outer = pick.shape(max_rank=2)
    dtypes = elementwise.input_dtypes(op, binding)
    for position, ((name, dtype), core) in enumerate(zip(dtypes.items(), op.cores, strict=False)):
        leading = outer[pick.integer(0, len(outer)) if position else 0 :]
        shape = (*leading, *(sizes[x] if isinstance(x, str) else x for x in core))
        exact = dtype.kind in "iu"
        drawn[name] = (
            pick.indices(0, 3, shape, dtype.name)
            if exact
            else elementwise.generic(pick, shape, dtype)
        )
    return drawn


def slack(result: Array) -> float:
    """What sums of some dozen terms may lose, which is a share of the largest result."""
    if result.dtype.kind in "biu":
        return 0.0
    wide = np.promote_types(result.dtype, np.float32)
    sizes = abs(result.astype(wide))
    return float(64 * np.finfo(wide).eps * sizes.max(initial=1, where=np.isfinite(sizes)))


def check_gradients(op: Op, pick: Picker, package: Any) -> None:
    """Compares slopes along random directions, through the kernels of double precision."""
    binding = {
        v: next((d for name in _DOUBLES for d in ds if d.name == name), ds[0])
        for v, ds in op.variables.items()
    }
    varied = {name for gradient in op.gradients for name in gradient.inputs}
    needed = {x.dtype.name for x in inputs_of(op, binding) if x.name in varied}
    result = dtype_of(op.signature.results[0], binding).name
    called = [op.name, *(gradient.op for gradient in op.gradients)]
    if not needed | {result} <= {*_DOUBLES} or not all(_has_doubles(package, x) for x in called):
        raise Skip("they need float64 or complex128 on the cpu")
    for _ in range(_TRIALS):
        drawn = arguments(op, pick, binding) if op.cores else families.arguments(op, pick, result)
        for gradient in op.gradients:
            try:
                _check(op, pick, package, gradient, families.defaults(op) | drawn)
            except (TypeError, ValueError, IndexError) as error:
                raise Failure(f"a call raised {error!r}\n{show_call(drawn)}") from None


def _has_doubles(package: Any, name: str) -> bool:
    variables = package.registry[name].table.get("cpu", {}) if name in package.registry else {}
    return any(dtype in _DOUBLES for dtypes in variables.values() for dtype in dtypes)


def _direction(pick: Picker, like: Array) -> Array:
    real, imag = pick.rng.normal(size=(2, *like.shape))
    return np.asarray(real + 1j * imag if like.dtype.kind == "c" else real)


def _check(op: Op, pick: Picker, package: Any, gradient: Gradient, given: Arguments) -> None:
    (name,), x = gradient.inputs, given[gradient.inputs[0]]
    if x is None:
        return
    kernel: Callable[..., Any] = getattr(package, op.name)

    def result(shift: Array | float) -> Array:
        moved = np.asarray(x) + shift
        values = references.call(op, kernel, given | {name: [*moved] if type(x) is list else moved})
        return np.array(values if op.signature.packing is Packing.MANY else values[0])

    direction, grad = _direction(pick, np.asarray(x)), _direction(pick, result(0))
    supplied = given | {"grad": grad}
    values = {key: _value(argument, supplied) for key, argument in gradient.arguments.items()}
    terms = (np.conj(getattr(package, gradient.op)(**values)) * direction).real
    slopes = [np.vdot(grad, result(h * direction) - result(0)).real / h for h in (_STEP, -_STEP)]
    allowed = abs(slopes[0] - slopes[1]) + _TOLERANCE * abs(terms).sum() + _STEP
    if not abs(terms.sum() - np.mean(slopes)) <= allowed:
        raise Failure(
            f"the gradient for {name} differs from finite differences\n{show_call(given)}\n"
            f"got    a slope of {terms.sum()}\nwanted {np.mean(slopes)}"
        )


def _value(argument: object, supplied: Arguments) -> object:
    if not isinstance(argument, Source):
        return argument
    value = supplied[argument.name]
    if not argument.shape:
        return value
    return np.shape(value) if argument.axis is None else np.shape(value)[argument.axis]
