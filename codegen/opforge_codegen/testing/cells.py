"""Checks one op on one backend and dtype."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opforge_codegen.dtypes import DType
from opforge_codegen.model import Backend, Form, Op
from opforge_codegen.spec.operands import Binding
from opforge_codegen.testing import devices, elementwise, families, references, templated
from opforge_codegen.testing.estimate import Estimate, rounding_error, widened
from opforge_codegen.testing.families import Arguments
from opforge_codegen.testing.picker import Array, Picker
from opforge_codegen.testing.report import Failure, Skip, mismatch, show_call

#: Calls of a family's op for each cell. A device compiles kernels for nearly every one.
_CALLS, _DEVICE_CALLS = 12, 3


def bindings(backend: Backend, dtype: DType) -> Iterator[Binding]:
    """Each choice of the op's variables in which its data has `dtype`."""
    _, *others = backend.dtypes.values()
    for choice in itertools.product([dtype], *others):
        yield dict(zip(backend.dtypes, choice, strict=True))


def _wide(arguments: Arguments) -> Arguments:
    return {n: widened(x) if isinstance(x, np.ndarray) else x for n, x in arguments.items()}


def _wraps(arguments: Arguments) -> bool:
    """Whether a negative attribute may meet uint64, where a body wraps it and NumPy raises."""
    values = arguments.values()
    unsigned = any(isinstance(x, np.ndarray) and x.dtype == np.uint64 for x in values)
    return unsigned and any(isinstance(x, int) and x < 0 for x in values)


@dataclass(frozen=True)
class Cell:
    op: Op
    backend: Backend
    dtype: DType
    kernel: Callable[..., Any]
    reference: Callable[..., Any] | None
    upload: devices.Upload

    def check(self, pick: Picker) -> None:
        """Raises Failure or Skip, unless it passes."""
        if self.op.bodies:
            for binding in bindings(self.backend, self.dtype):
                # A sound body and its reference may well differ at infinity.
                for arguments in elementwise.samples(self.op, pick, binding, not self.reference):
                    self._check_elementwise(binding, arguments)
        elif self.op.cores:
            for binding in [*bindings(self.backend, self.dtype)] * _CALLS:
                self._check_own(templated.arguments(self.op, pick, binding))
        else:
            for _ in range(_CALLS if self.backend.name == "cpu" else _DEVICE_CALLS):
                self._check_family(families.arguments(self.op, pick, self.dtype.name))

    def _check_elementwise(self, binding: Binding, arguments: Arguments) -> None:
        got, estimates = self._run(arguments), elementwise.interpret(self.op, binding, arguments)
        if not self.reference:
            return self._compare("its body in NumPy", arguments, got, estimates)
        # In wide dtypes a reference is accurate, and in the op's own it rounds and wraps alike.
        slacks = [estimate.slack for estimate in estimates]
        opinions = []
        with suppress(Failure):
            opinions.append(self._consult(_wide(arguments), got, slacks))
        try:
            opinions.append(self._consult(arguments, got, slacks))
        except Failure as failure:
            if not opinions:
                if isinstance(failure, references.Overflow) and _wraps(arguments):
                    return self._compare("its body in NumPy", arguments, got, estimates)
                raise
        self._compare(str(self.op.reference), arguments, got, *opinions)

    def _check_own(self, arguments: Arguments) -> None:
        got = self._run(arguments)
        wide = _wide(arguments)
        slacks = [templated.slack(x) + rounding_error(x) for x in got]
        self._compare(str(self.op.reference), arguments, got, self._consult(wide, got, slacks))

    def _check_family(self, arguments: Arguments) -> None:
        got = self._run(arguments)
        # The samples add up exactly, so only a mean's division leaves room.
        slacks = [4 * rounding_error(x) if "mode" in self.op.roles else 0.0 for x in got]
        self._compare(str(self.op.reference), arguments, got, self._consult(arguments, got, slacks))

    def _run(self, arguments: Arguments) -> list[Array]:
        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(moved, value)]
            return self.upload(value) if isinstance(value, np.ndarray) else value

        placed = {name: moved(value) for name, value in arguments.items()}
        has_arrays = any(p.form is not Form.DTYPE for p in self.op.signature.typed)
        if self.backend.name != "cpu" and not has_arrays:
            if "like" not in self.op.roles:
                raise Skip("only the role 'like' could pick a device")
            placed[self.op.roles["like"]] = self.upload(np.zeros(1, np.uint8))
        try:
            return [*map(devices.download, references.call(self.op, self.kernel, placed))]
        except Exception as error:
            raise Failure(f"the op raised {error!r}\n{show_call(arguments)}") from None

    def _consult(
        self, arguments: Arguments, got: list[Array], slacks: Sequence[Array | float]
    ) -> list[Estimate]:
        assert self.reference
        wanted = references.results(self.op, self.reference, arguments)
        shapes, others = ([x.shape for x in results] for results in (got, wanted))
        if shapes != others:
            raise Failure(
                f"the results' shapes differ from those of {self.op.reference}\n"
                f"{show_call(arguments)}\ngot    {shapes}\nwanted {others}"
            )
        return [*map(references.estimate, wanted, slacks)]

    def _compare(
        self, source: str, arguments: Arguments, got: list[Array], *opinions: list[Estimate]
    ) -> None:
        """Each element has to agree with one of the opinions."""
        for position, (result, *estimates) in enumerate(zip(got, *opinions, strict=True)):
            agrees = np.asarray(np.any([each.admits(result) for each in estimates], axis=0))
            if not agrees.all():
                which = f"result {position}" if len(got) > 1 else "the result"
                shapes = [x.shape for x in arguments.values() if isinstance(x, np.ndarray)]
                pointwise = bool(self.op.bodies) and np.broadcast_shapes(*shapes) == result.shape
                heading, wanted = f"{which} differs from {source}", estimates[0].value
                raise Failure(
                    mismatch(heading, arguments, result, wanted, agrees, pointwise=pointwise)
                )
