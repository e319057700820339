"""An op's backward pass, which is calls of other ops as the spec says."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from opforge_runtime.registry import Gradient, OpInfo, Source
from opforge_runtime.transforms.arguments import Place


class _Call(NamedTuple):
    """A `Gradient` by slots, since a backward pass of a small call is mostly this overhead."""

    op: str
    inputs: tuple[int, ...]
    constants: dict[str, object]
    #: Each other argument's name, its slot or None for the result's gradient, and what is taken.
    sources: list[tuple[str, int | None, Source]]


class Rules:
    """They call entry points, so a library's own arrays bring its autograd into play again.

    Complex gradients follow PyTorch's convention.
    """

    def __init__(self, info: OpInfo, gradients: Sequence[Gradient]) -> None:
        self.info, self.ops = info, vars(import_module(f"{info.package}._entry"))
        self.names = [p.name for p in info.parameters]
        self.slots = {name: slot for slot, name in enumerate(self.names)}
        self._lists = {slot for slot, p in enumerate(info.parameters) if p.form == "arrays"}
        calls = [self._by_slots(gradient) for gradient in gradients if gradient.op in self.ops]
        self._calls = {slot: call for call in reversed(calls) for slot in call.inputs}
        sources = [(k, x) for call in calls for _, k, x in call.sources if k is not None]
        #: The slots that the gradients read, and those of which they need only the shape.
        self.read = sorted({slot for slot, source in sources if not source.shape})
        self.measured = sorted({slot for slot, _ in sources}.difference(self.read))

    def _by_slots(self, gradient: Gradient) -> _Call:
        inputs = tuple(self.slots[name] for name in gradient.inputs)
        arguments = gradient.arguments.items()
        constants = {name: x for name, x in arguments if not isinstance(x, Source)}
        sources = [(k, self.slots.get(x.name), x) for k, x in arguments if isinstance(x, Source)]
        return _Call(gradient.op, inputs, constants, sources)

    def keep(self, values: Sequence[Any]) -> dict[int, Any]:
        """What `pull` needs of a call's arguments. A table is not kept for its height."""
        kept = {}
        for slot in self.read:
            kept[slot] = values[slot]
        for slot in self.measured:
            kept[slot] = None if values[slot] is None else _shape(values[slot])
        return kept

    def pull(self, places: Iterable[Place], kept: Mapping[int, Any], grad: Any) -> list[Any]:
        """The gradient of each of `places`."""
        found: dict[int, Any] = {}
        answers = []
        for slot, position in places:
            if slot not in found:
                op, inputs, constants, sources = self.require(slot)
                arguments = constants.copy()
                for name, k, (_, measures, axis) in sources:
                    value = grad if k is None else kept[k]
                    if measures and value is not None:
                        value = value if k in self.measured else _shape(value)
                        value = value if axis is None else value[axis]
                    arguments[name] = value
                result = self.ops[op](**arguments)
                if isinstance(result, tuple) and slot not in self._lists:
                    found = dict(zip(inputs, result, strict=True)) | found
                else:
                    found[slot] = result
            answers.append(found[slot] if position is None else found[slot][position])
        return answers

    def require(self, slot: int) -> _Call:
        """The call that gives an input's gradient, and perhaps those of others."""
        if slot in self._calls:
            return self._calls[slot]
        name = self.names[slot]
        declared = any(name in gradient.inputs for gradient in self.info.gradients)
        cause = "this build leaves its op out" if declared else "its spec has no 'grad' for it"
        cause = "it is a second derivative" if self.info.differentiates else cause
        raise NotImplementedError(f"{self.info.name} has no gradient for {name}: {cause}")


def _shape(value: Any) -> Any:
    return value.shape if hasattr(value, "shape") else np.shape(value)
