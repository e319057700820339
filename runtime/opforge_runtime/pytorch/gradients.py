"""An op's backward pass, which is calls of other ops as the spec says."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch


class Source(NamedTuple):
    """What a forward call supplies: an argument or `grad`, its shape, or one size of that."""

    name: str
    shape: bool = False
    axis: int | None = None

    def of(self, value: Any) -> Any:
        if not self.shape:
            return value
        return value.shape if self.axis is None else value.shape[self.axis]


class Gradient(NamedTuple):
    """A call that gives the gradient of each of `inputs`. Other arguments are constants."""

    inputs: tuple[str, ...]
    op: str
    arguments: Mapping[str, object]


class Backward:
    """Puts an op's results into autograd's graph, once they have been computed.

    Like PyTorch's own ops, it records at one level of `torch.func`'s transforms, and leaves the
    others to the dispatcher. `torch.library.register_autograd` refuses those transforms.
    """

    def __init__(
        self,
        op: str,
        forms: Sequence[tuple[str, str]],
        gradients: Sequence[Gradient],
        ops: Mapping[str, Callable[..., Any]],
        returns_list: bool,
    ) -> None:
        self.op, self.ops, self.returns_list = op, ops, returns_list
        self.gradients = [gradient for gradient in gradients if gradient.op in ops]
        slots = {name: slot for slot, (name, _) in enumerate(forms)}
        self.arrays = [(name, slots[name]) for name, form in forms if form == "array"]
        self.lists = {name: slots[name] for name, form in forms if form == "arrays"}
        named = (x for gradient in self.gradients for x in gradient.arguments.values())
        sources = dict.fromkeys(x for x in named if isinstance(x, Source))
        self.from_call = [(x, slots[x.name]) for x in sources if x.name in slots]
        self.from_grad = [x for x in sources if x.name not in slots]
        # Compiled autograd takes a function, but no method.
        steps: dict[str, Callable[..., Any]] = {
            "forward": self._forward,
            "backward": lambda ctx, *grads: self._backward(ctx, *grads),
            "jvp": self._jvp,
        }
        function = type(op, (torch.autograd.Function,), {k: staticmethod(steps[k]) for k in steps})
        # `Function.apply` would go through all the levels.
        self._apply = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def attach(self, results: Any, values: Sequence[Any]) -> Any:
        """`results`, a tensor or a tuple, with gradients for the op's arguments `values`."""
        tensors = []
        places: list[tuple[str, int | None]] = []
        for name, slot in self.arrays:
            if isinstance(values[slot], torch.Tensor):
                tensors.append(values[slot])
                places.append((name, None))
        for name, slot in self.lists.items():
            tensors += values[slot]
            places += [(name, position) for position in range(len(values[slot]))]
        return self._apply((results, values, places), *tensors)

    def _forward(self, ctx: Any, call: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        """Keeps only what the gradients name, so a table is not kept for its height."""
        results, values, ctx.places = call
        kept: dict[Source, Any] = {}
        saved: dict[Source, Any] = {}
        for source, slot in self.from_call:
            value = None if values[slot] is None else source.of(values[slot])
            (saved if isinstance(value, torch.Tensor) else kept)[source] = value
        ctx.save_for_backward(*saved.values())
        ctx.kept, ctx.sources = kept, tuple(saved)
        if self.lists:
            ctx.are_complex = [x.is_complex() for x in tensors]
        return results

    def _backward(self, ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        kept = ctx.kept | dict(zip(ctx.sources, ctx.saved_tensors, strict=True))
        for source in self.from_grad:
            kept[source] = source.of(list(grads) if self.returns_list else grads[0])
        found: dict[str, Any] = {}
        answers: list[Any] = [None] * len(ctx.needs_input_grad)
        for k, (name, position) in enumerate(ctx.places):
            if not ctx.needs_input_grad[k + 1]:
                continue
            if name not in found:
                found = self._gradients(name, kept) | found
            gradient = found[name] if position is None else found[name][position]
            # A real input that was promoted gets the real part.
            promoted = position is not None and gradient.is_complex() and not ctx.are_complex[k]
            answers[k + 1] = gradient.real if promoted else gradient
        return tuple(answers)

    def _gradients(self, name: str, kept: Mapping[Source, Any]) -> dict[str, Any]:
        """The gradient of the input `name`, and any others that come from the same call."""
        for inputs, op, arguments in self.gradients:
            if name in inputs:
                values = {k: kept[x] if isinstance(x, Source) else x for k, x in arguments.items()}
                result = self.ops[op](**values)
                several = isinstance(result, tuple) and name not in self.lists
                return dict(zip(inputs, result if several else (result,), strict=True))
        raise NotImplementedError(f"{self.op} has no gradient for {name} in this build")

    def _jvp(self, ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(f"{self.op} has no forward-mode derivative")


def sparse_gradient(rows: torch.Tensor, values: torch.Tensor, height: int) -> torch.Tensor:
    """The fields of `SparseRows` as the tensor that PyTorch's optimisers take."""
    shape = height, values.shape[1]
    return torch.sparse_coo_tensor(
        rows[None], values, shape, is_coalesced=True, check_invariants=False
    )
