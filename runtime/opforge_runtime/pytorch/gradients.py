"""An op's backward pass, which is calls of other ops as the spec says."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch


class Source(NamedTuple):
    """What a forward call supplies: an argument or `grad`, its shape, or one size of that."""

    name: str
    shape: bool = False
    axis: int | None = None


class Gradient(NamedTuple):
    """A call that gives the gradient of each of `inputs`. Other arguments are constants."""

    inputs: tuple[str, ...]
    op: str
    arguments: Mapping[str, object]


class Backward:
    """The two functions that `torch.library.register_autograd` takes."""

    def __init__(
        self,
        op: str,
        names: Sequence[str],
        gradients: Sequence[Gradient],
        ops: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.op, self.names, self.gradients, self.ops = op, names, gradients, ops
        sources = (x for gradient in gradients for x in gradient.arguments.values())
        self.sources = [x for x in dict.fromkeys(sources) if isinstance(x, Source)]

    def prepare(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """Keeps only what the gradients name, so a table is not kept for its height."""
        given = dict(zip(self.names, inputs, strict=True))
        kept = {x: _supplied(x, given) for x in self.sources if x.name in given}
        ctx.tensors = [source for source in kept if isinstance(kept[source], torch.Tensor)]
        ctx.save_for_backward(*map(kept.pop, ctx.tensors))
        ctx.kept = kept
        ctx.complex = {name: _each(_is_complex, value) for name, value in given.items()}
        ctx.wanted = [name for name, value in given.items() if _requires_grad(value)]

    def __call__(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        kept = ctx.kept | dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        kept |= {x: _supplied(x, {"grad": grads[0]}) for x in self.sources if x not in kept}
        found: dict[str, Any] = {}
        for inputs, op, arguments in self.gradients:
            if op in self.ops and any(name in ctx.wanted for name in inputs):
                values = {k: kept[x] if isinstance(x, Source) else x for k, x in arguments.items()}
                result = self.ops[op](**values)
                # Several gradients come as a tuple, and so does that of one list.
                listed = isinstance(result, tuple) and not isinstance(ctx.complex[inputs[0]], list)
                found.update(zip(inputs, result if listed else [result], strict=True))
        if missing := [name for name in ctx.wanted if name not in found]:
            raise NotImplementedError(
                f"{self.op} has no gradient for {missing[0]}; detach it, or add one to the spec"
            )
        # The dispatcher leaves out defaults at the end.
        return tuple(
            _fitted(found[name], kind) if name in ctx.wanted else _each(lambda _: None, kind)
            for name, kind in ctx.complex.items()
        )[: len(ctx.needs_input_grad)]


def _supplied(source: Source, given: Mapping[str, Any]) -> Any:
    value = given[source.name]
    if value is None:
        return given.get(f"{source.name}__number")
    if not source.shape:
        return value
    return value.shape if source.axis is None else value.shape[source.axis]


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a value, or of each item in a list of tensors or of what was made of them."""
    listed = isinstance(value, list) and value and isinstance(value[0], torch.Tensor | bool)
    return list(map(function, value)) if listed else function(value)


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def _requires_grad(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, torch.Tensor) and item.requires_grad for item in items)


def _fitted(gradient: Any, is_complex: bool | list[bool]) -> Any:
    """A real input that was promoted gets the real part."""
    if isinstance(is_complex, list):
        return list(map(_fitted, gradient, is_complex))
    return gradient if is_complex or not gradient.is_complex() else gradient.real
