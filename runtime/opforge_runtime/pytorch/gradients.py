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
        arguments: Sequence[Any],
        gradients: Sequence[Gradient],
        ops: Mapping[str, Callable[..., Any]],
    ) -> None:
        """`arguments` are those of the op's schema."""
        self.op, self.gradients, self.ops = op, gradients, ops
        self.names = [argument.name for argument in arguments]
        self.lists = {x.name for x in arguments if x.type == torch.ListType.ofTensors()}
        sources = (x for gradient in gradients for x in gradient.arguments.values())
        self.sources = [x for x in dict.fromkeys(sources) if isinstance(x, Source)]

    def prepare(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """Keeps only what the gradients name, so a table is not kept for its height."""
        given = dict(zip(self.names, inputs, strict=True))
        kept = {x: _supplied(x, given) for x in self.sources if x.name in given}
        ctx.tensors = [source for source in kept if isinstance(kept[source], torch.Tensor)]
        ctx.save_for_backward(*map(kept.pop, ctx.tensors))
        ctx.kept = kept
        ctx.lists = {k: [x.dtype for x in v] for k, v in given.items() if k in self.lists}

    def __call__(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        kept = ctx.kept | dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        kept |= {x: _supplied(x, {"grad": grads[0]}) for x in self.sources if x not in kept}
        # The dispatcher leaves out defaults at the end.
        needs = dict(zip(self.names, ctx.needs_input_grad, strict=False))
        wanted = [
            k for k, need in needs.items() if (any(need) if k in self.lists else need is True)
        ]
        found: dict[str, Any] = {name: [None] * len(dtypes) for name, dtypes in ctx.lists.items()}
        for inputs, op, arguments in self.gradients:
            if op in self.ops and (served := [name for name in inputs if name in wanted]):
                values = {k: kept[x] if isinstance(x, Source) else x for k, x in arguments.items()}
                result = self.ops[op](**values)
                if inputs[0] in self.lists:
                    result = list(map(_fitted, result, ctx.lists[inputs[0]]))
                results = result if isinstance(result, tuple) else (result,)
                found |= {k: x for k, x in zip(inputs, results, strict=True) if k in served}
                wanted = [name for name in wanted if name not in served]
        if wanted:
            raise NotImplementedError(f"{self.op} has no gradient for {wanted[0]} in this build")
        return tuple(map(found.get, needs))

    def as_function(self, kernel: Callable[..., Any]) -> type:
        """An autograd function of `kernel`, which takes and returns no lists."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            self.prepare(ctx, inputs, None)
            return kernel(*inputs)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.__call__)}
        return type(self.op, (torch.autograd.Function,), methods)


def _supplied(source: Source, given: Mapping[str, Any]) -> Any:
    value = given[source.name]
    if value is None:
        return given.get(f"{source.name}__number")
    if not source.shape:
        return value
    return value.shape if source.axis is None else value.shape[source.axis]


def _fitted(gradient: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A real input that was promoted gets the real part."""
    return gradient if dtype.is_complex or not gradient.is_complex() else gradient.real
