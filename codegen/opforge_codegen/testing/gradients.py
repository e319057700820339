"""Holds a gradient's formulas to finite differences of the body, both in double precision."""

from dataclasses import replace

import numpy as np

from opforge_codegen.model import Op
from opforge_codegen.spec.operands import Binding
from opforge_codegen.testing import elementwise
from opforge_codegen.testing.estimate import Estimate, widened
from opforge_codegen.testing.families import Arguments
from opforge_codegen.testing.picker import Array, Picker
from opforge_codegen.testing.report import Failure, Skip, mismatch

#: Relative to the input. Quotients from both sides and of unrelated sizes differ at a kink, at a
#: jump, and where the body swings faster than they can follow.
_STEPS = (1e-6, -1e-6, 3.14159e-6, -2.71828e-6)
#: Quotients that differ by more than this share of their size say nothing.
_ROUGH = 1e-2


def check(op: Op, pick: Picker, binding: Binding) -> None:
    """`op` is a generated gradient."""
    body = op.bodies[next(iter(binding.values()))]
    dtypes = elementwise.input_dtypes(op, binding)
    judged = set()
    for chosen in elementwise.attributes(op, pick):
        arguments = dict(chosen)
        for name, dtype in dtypes.items():
            wide = dtype if dtype.kind in "biu" else widened(np.empty(0, dtype)).dtype
            arguments[name] = elementwise.generic(pick, (elementwise.LENGTH,), wide)
        formulas = elementwise.trials(op, body, arguments)
        for name, trials in zip(op.differentiates, formulas, strict=True):
            formula, wanted = Estimate.from_trials(trials), _gradient(op, body, arguments, name)
            wanted = wanted._replace(slack=wanted.slack + formula.slack)
            got = formula.value.astype(arguments[name].dtype)
            if not (agrees := wanted.admits(got)).all():
                heading = f"the formula for {name} differs from finite differences"
                raise Failure(
                    mismatch(heading, arguments, got, wanted.value, agrees, pointwise=True)
                )
            if np.isfinite(wanted.slack).any():
                judged.add(name)
    if unjudged := [name for name in op.differentiates if name not in judged]:
        raise Skip(f"the body is smooth in {' and '.join(unjudged)} at no sampled point")


def _gradient(op: Op, body: str, arguments: Arguments, name: str) -> Estimate:
    """By PyTorch's convention: d/d(real) + i d/d(imag) of the real part of conj(grad) * result."""
    along_real = _slope(op, body, arguments, name, 1)
    if arguments[name].dtype.kind != "c":
        return along_real
    along_imag = _slope(op, body, arguments, name, 1j)
    return Estimate(along_real.value + 1j * along_imag.value, along_real.slack + along_imag.slack)


def _slope(op: Op, body: str, arguments: Arguments, name: str, direction: complex) -> Estimate:
    forward, x, grad = replace(op, differentiates=()), arguments[name], arguments["out_grad"]

    def loss(at: Array) -> Estimate:
        (result,) = elementwise.trials(forward, body, arguments | {name: at})
        return Estimate.from_trials((grad.conj() * result).real)

    scale, here = np.maximum(abs(x), 1e-2), loss(x)
    quotients = np.array(
        [(loss(x + direction * scale * h).value - here.value) / (scale * h) for h in _STEPS]
    )
    slope, spread = quotients[:2].mean(axis=0), np.ptp(quotients, axis=0)
    rounding = 4 * np.finfo(float).eps * abs(here.value) + np.finfo(float).smallest_normal
    noise = (here.slack + rounding) / (scale * _STEPS[0])
    smooth = (spread <= _ROUGH * abs(slope) + 2 * noise) & np.isfinite(slope)
    return Estimate(slope, np.where(smooth, spread + noise + 1e-9 * abs(slope), np.inf))
