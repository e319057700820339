"""Ops in PyTorch's autograd."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.function import Function, _SingleLevelFunction

from opforge_runtime.registry import Gradient, OpInfo
from opforge_runtime.transforms.arguments import Place
from opforge_runtime.transforms.gradients import Rules
from opforge_runtime.transforms.tangents import push


class Backward:
    """Puts an op's results into autograd's graph, once they have been computed.

    Like PyTorch's own ops, it records at one level of `torch.func`'s transforms, and leaves the
    others to the dispatcher. `torch.library.register_autograd` refuses those transforms.
    """

    def __init__(self, info: OpInfo, gradients: Sequence[Gradient], returns_list: bool) -> None:
        op = info.name
        self.rules, self.returns_list = Rules(info, gradients), returns_list
        forms = [p.form for p in info.parameters if p.name != "out"]
        self.arrays = [slot for slot, form in enumerate(forms) if form == "array"]
        self.lists = [slot for slot, form in enumerate(forms) if form == "arrays"]
        self.places: list[Place] = [(slot, None) for slot in self.arrays]
        # Compiled autograd takes a function, but no method.
        steps: dict[str, Callable[..., Any]] = {
            "forward": self._forward,
            "backward": lambda ctx, *grads: self._backward(ctx, *grads),
            "jvp": self._jvp,
        }
        methods = {name: staticmethod(step) for name, step in steps.items()}
        # The base's `apply` skips the Python in `Function`'s, which would go through all levels.
        function = type(op, (Function,), methods)
        self._apply = super(Function, function).apply  # type: ignore[misc]
        self._apply_at_level = type(op, (_SingleLevelFunction,), methods).apply  # type: ignore[attr-defined]

    def attach(self, results: Any, values: Sequence[Any]) -> Any:
        """`results`, a tensor or a tuple, with gradients for the op's arguments `values`."""
        inputs = []
        for slot in self.arrays:
            inputs.append(values[slot])
        for slot in self.lists:
            inputs += values[slot]
        apply = self._apply_at_level if torch._C._are_functorch_transforms_active() else self._apply
        call = [results, values]
        attached = apply(call, *inputs)
        # Forward mode has had it by now, and the graph must not keep it.
        call.clear()
        return attached

    def _forward(self, ctx: Any, call: list[Any], *inputs: Any) -> Any:
        results, values = ctx.call = call
        ctx.kept = kept = self.rules.keep(values)
        saved = {}
        for slot in self.rules.read:
            if issubclass(type(kept[slot]), torch.Tensor):
                saved[slot] = kept.pop(slot)
        ctx.save_for_backward(*saved.values())
        if self.lists:
            ctx.dtypes = {(k, n): x.dtype for k in self.lists for n, x in enumerate(values[k])}
        return results

    def _backward(self, ctx: Any, *grads: torch.Tensor) -> tuple[Any, ...]:
        kept, saved = ctx.kept.copy(), iter(ctx.saved_tensors)
        for slot in self.rules.read:
            if slot not in kept:
                kept[slot] = next(saved)
        grad = [*map(_dense, grads)] if self.returns_list else _dense(grads[0])
        places = [*self.places, *ctx.dtypes] if self.lists else self.places
        needs, wanted = ctx.needs_input_grad, {}
        for k, place in enumerate(places, 1):
            if needs[k]:
                wanted[place] = k
        answers: list[Any] = [None] * len(needs)
        for place, found in zip(wanted, self.rules.pull(wanted, kept, grad), strict=True):
            # A real input that was promoted gets the real part.
            promoted = place[1] is not None and found.is_complex()
            real = promoted and not ctx.dtypes[place].is_complex
            answers[wanted[place]] = found.real if real else found
        return tuple(answers)

    def _jvp(self, ctx: Any, *_: Any) -> Any:
        """The arguments would not tell a missing tangent from one of zeros."""
        results, values = ctx.call
        like = results[0] if isinstance(results, tuple) else results
        tangents = {}

        def primal(place: Place, x: Any) -> Any:
            x, tangent = forward_ad.unpack_dual(x, level=0) if torch.is_tensor(x) else (x, None)
            if tangent is not None:
                tangents[place] = tangent
            return x

        # Autograd has turned it off, and so an outer transform's tangents would be dropped.
        with forward_ad._set_fwd_grad_enabled(True):
            values = [*values]
            for slot in self.arrays:
                values[slot] = primal((slot, None), values[slot])
            for slot in self.lists:
                values[slot] = [primal((slot, k), x) for k, x in enumerate(values[slot])]
            ones = partial(torch.ones, like.shape, dtype=like.dtype, device=like.device)
            pushed = push(self.rules, values, tangents, ones, torch)
            return pushed if isinstance(pushed, tuple) else pushed.to(like.dtype)


def _dense(grad: torch.Tensor) -> torch.Tensor:
    """A sparse layer may have used the result as its table."""
    return grad.to_dense() if grad.is_sparse else grad


def merged_gradient(table: weakref.ref[Any], rows: Any, values: Any, height: int) -> torch.Tensor:
    """The fields of `SparseRows` as the gradient of `table` that PyTorch's optimisers take.

    Autograd stores it as if it were not merged, so an optimiser would sort it again.
    """

    def mark_again() -> None:
        weight = table()
        stored = weight.grad if weight is not None and weight.is_leaf else None
        # A sum of several gradients has indices of its own.
        if stored is not None and stored.is_sparse and stored._indices().is_set_to(rows[None]):
            stored._coalesced_(True)

    if not len(rows):
        # To add to an empty gradient, PyTorch resizes its memory, which an op's result forbids.
        rows, values = rows.clone(), values.clone()
    # Compiled autograd runs the pass as a graph of its own, which takes no callbacks.
    if not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1:
        torch.autograd.Variable._execution_engine.queue_callback(mark_again)
    return torch.sparse_coo_tensor(
        rows[None], values, (height, values.shape[1]), is_coalesced=True, check_invariants=False
    )
