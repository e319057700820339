"""An op's backward pass, which is calls of other ops as the spec says."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from opforge_runtime.registry import Gradient, OpInfo, Source
from opforge_runtime.transforms.arguments import Place


class Rules:
    """They call entry points, so a library's own arrays bring its autograd into play again.

    Complex gradients follow PyTorch's convention.
    """

    def __init__(self, info: OpInfo, gradients: Sequence[Gradient]) -> None:
        self.info, self.ops = info, vars(import_module(f"{info.package}._entry"))
        self.gradients = [gradient for gradient in gradients if gradient.op in self.ops]
        self.names = [p.name for p in info.parameters]
        self.lists = {p.name for p in info.parameters if p.form == "arrays"}
        self.slots = slots = {name: slot for slot, name in enumerate(self.names)}
        named = [x for gradient in self.gradients for x in gradient.arguments.values()]
        sources = [x for x in named if isinstance(x, Source) and x.name in slots]
        #: The slots that the gradients read, and those of which they need only the shape.
        self.read = sorted({slots[x.name] for x in sources if not x.shape})
        self.measured = sorted({slots[x.name] for x in sources}.difference(self.read))

    def shapes(self, values: Sequence[Any]) -> dict[int, Any]:
        """What is kept of the `measured` slots, so that a table is not kept for its height."""
        return {k: None if values[k] is None else _shape(values[k]) for k in self.measured}

    def keep(self, values: Sequence[Any]) -> dict[int, Any]:
        """What `pull` needs of a call's arguments."""
        return {slot: values[slot] for slot in self.read} | self.shapes(values)

    def pull(self, places: Iterable[Place], kept: Mapping[int, Any], grad: Any) -> list[Any]:
        """The gradient of each of `places`."""
        found: dict[str, Any] = {}
        answers = []
        for slot, position in places:
            name = self.names[slot]
            if name not in found:
                inputs, op, arguments = self.require(slot)
                result = self.ops[op](
                    **{k: self._supply(x, kept, grad) for k, x in arguments.items()}
                )
                several = isinstance(result, tuple) and name not in self.lists
                found = dict(zip(inputs, result if several else (result,), strict=True)) | found
            answers.append(found[name] if position is None else found[name][position])
        return answers

    def require(self, slot: int) -> Gradient:
        """The call that gives an input's gradient, and perhaps those of others."""
        name = self.names[slot]
        for gradient in self.gradients:
            if name in gradient.inputs:
                return gradient
        declared = any(name in gradient.inputs for gradient in self.info.gradients)
        cause = "this build leaves its op out" if declared else "its spec has no 'grad' for it"
        cause = "it is a second derivative" if self.info.differentiates else cause
        raise NotImplementedError(f"{self.info.name} has no gradient for {name}: {cause}")

    def _supply(self, source: object, kept: Mapping[int, Any], grad: Any) -> Any:
        if not isinstance(source, Source):
            return source
        slot = self.slots.get(source.name)
        value = grad if slot is None else kept[slot]
        if value is None or not source.shape:
            return value
        shape = value if slot in self.measured else _shape(value)
        return shape if source.axis is None else shape[source.axis]


def _shape(value: Any) -> Any:
    return value.shape if hasattr(value, "shape") else np.shape(value)
