"""Registers a package's ops with `torch.library`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from opforge_runtime.errors import DTypeError
from opforge_runtime.foreign.call import call_directly
from opforge_runtime.pytorch import shapes
from opforge_runtime.pytorch.arguments import (
    LONG_INTS,
    NUMBERS,
    for_schema,
    is_native,
    read_long_ints,
    spell_long_ints,
    tensors_in,
    wrap,
)
from opforge_runtime.pytorch.batching import Batching
from opforge_runtime.pytorch.gradients import Backward
from opforge_runtime.pytorch.levels import expects_gradient
from opforge_runtime.registry import Gradient, Source
from opforge_runtime.results import SparseRows

if TYPE_CHECKING:
    from opforge_runtime.registry import Suite

__all__ = ["Gradient", "Op", "Source"]

#: What a backward pass can keep as it is, since it cannot change unnoticed.
_PLAIN = frozenset({type(None), str, torch.Tensor, torch.nn.Parameter, *NUMBERS})


class Op:
    """One op of a package. Calling it takes the op's own arguments, in order.

    In its schema, an elementwise op's input may be None, and a Python number stand in `x__number`.
    `torch.compile` traces `_dispatch`, so that does nothing but rearrange arguments.
    """

    def __init__(
        self,
        suite: "Suite",
        name: str,
        schema: str,
        functions: Mapping[str, Callable[..., Any]],
        *gradients: Gradient,
    ) -> None:
        self.name, self.function = name, functions[name]
        self.driver, info = suite.driver(self.name), suite.registry[self.name]
        self.forms = tuple((p.name, p.form) for p in info.parameters if p.name != "out")
        self.has_out = len(self.forms) < len(info.parameters)
        self.takes_numbers, self.differentiable = bool(info.kernels), self.driver.differentiable
        self.returns_bool, self.returns_list = "all" in info.options, schema.endswith("[]")
        self.returns_tuple = "-> tuple[" in info.signature
        names = [name for name, _ in self.forms]
        self.height = names.index(info.roles["rows"]) if "sparse" in info.options else None
        self.entry = getattr(import_module(f"{suite.package}._entry"), name)
        self.backward = Backward(info, gradients, self.returns_list)
        self._register(suite.package, schema.replace(") -> ", f", {LONG_INTS}) -> "))

    def _register(self, package: str, schema: str) -> None:
        self.library = library = torch.library.Library(package, "FRAGMENT")
        # `torch.ops.<package>.name` is PyTorch's own.
        name = "name__op" if self.name == "name" else self.name
        tags = [torch.Tag.pt2_compliant_tag]
        if "index" in self.driver.info.roles or self.returns_bool:
            # On a GPU it waits for its check or its answer, which a graph's capture forbids.
            tags.append(torch.Tag.cudagraph_unsafe)
        library.define(name + schema, tags=tags)
        self.op = op = torch._library.utils.lookup_op(f"{package}::{name}")
        self.defaults = [argument.default_value for argument in op._schema.arguments]
        if self.driver.views:
            for key in (
                "CompositeImplicitAutograd",
                "FuncTorchBatchedDecomposition",
                "Functionalize",
            ):
                library.impl(op, self._view, key)
            return
        library.impl(op, self._kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(op, self._fake, lib=library)
        batched = Batching(self.driver.info, op, self._infer, self._fake, self.defaults)
        library.impl(op, batched, "FuncTorchBatched")
        if self.differentiable:
            library.impl(op, partial(self._autograd, op), "Autograd", with_keyset=True)
        else:
            library.impl(op, torch.library.fallthrough_kernel, "Autograd")

    def __call__(self, *values: Any) -> Any:
        return self._dispatch(values)

    def attach(self, result: Any, values: list[Any]) -> Any:
        """The result of a call that went past the dispatcher, in autograd's graph."""
        if not _PLAIN.issuperset(map(type, values)):
            pairs = zip(self.forms, values, strict=False)
            values = [for_schema(form, value, None) for (_, form), value in pairs]
        if self.height is None:
            return self.backward.attach(result, values)
        return SparseRows._make((*self.backward.attach(result[:2], values), result.height))

    def _dispatch(self, values: Sequence[Any]) -> Any:
        tensors, out = tensors_in(values), values[-1] if self.has_out else None
        self._refuse_lost_gradients(values, out)
        device = tensors[0].device if tensors else None
        arguments, scalars, checked = [], [], torch.compiler.is_compiling()
        for (_, form), value in zip(self.forms, values, strict=False):
            if self.takes_numbers and form == "array":
                scalars.append(value if type(value) in NUMBERS else None)
                value = None if type(value) in NUMBERS else value
            if not (checked or is_native(form, value)):
                self._refuse_listed_batches(values)
                # What is converted first gets the op's own checks, and its errors.
                shapes.check(self.driver, (*values[:-1], None) if self.has_out else values)
                checked = True
            arguments.append(for_schema(form, value, device))
        result = self.op(*spell_long_ints([*arguments, *scalars]))
        if out is not None:
            return self._fill(out, result)
        if self.height is not None:
            return SparseRows(result[0], result[1], values[self.height])
        if self.returns_tuple:
            return (result,) if isinstance(result, torch.Tensor) else tuple(result)
        return result.item() if self.returns_bool else result

    def _refuse_lost_gradients(self, values: Sequence[Any], out: Any) -> None:
        if not self.differentiable:
            return
        for (name, form), value in zip((*self.forms, ("out", "out")), values, strict=False):
            lost = [value]
            if out is None and form in ("array", "arrays"):
                listed = form == "arrays" and isinstance(value, (list, tuple))
                lost = [x for x in (value if listed else lost) if not isinstance(x, torch.Tensor)]
            if form != "like" and expects_gradient(lost):
                cause = "out= would drop" if out is not None else "it cannot get in this place"
                raise TypeError(
                    f"{self.name}: {name} expects a gradient, which {cause}; pass its .detach()"
                )

    def _refuse_listed_batches(self, values: Sequence[Any]) -> None:
        for (name, form), value in zip(self.forms, values, strict=False):
            listed = tensors_in(value) if form == "array" and type(value) in (list, tuple) else []
            if any(map(torch._C._functorch.is_batchedtensor, listed)):
                raise TypeError(
                    f"{self.name}: {name} is a list of tensors that vmap has batched; "
                    "join them with torch.stack"
                )

    def _fill(self, out: Any, result: torch.Tensor) -> Any:
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"{self.name}: out is a {type(out).__name__}, but must be a tensor")
        if out.dtype != result.dtype:
            raise DTypeError(
                f"{self.name}: out has dtype {out.dtype}, but the result has dtype {result.dtype}"
            )
        if out.shape != result.shape or out.device != result.device:
            raise ValueError(
                f"{self.name}: out has shape {tuple(out.shape)} on {out.device}, but the result "
                f"has shape {tuple(result.shape)} on {result.device}"
            )
        return out.copy_(result)

    def _own(self, given: Sequence[Any]) -> tuple[Any, ...]:
        """The op's arguments from the schema's. The dispatcher leaves out defaults at the end."""
        values = read_long_ints([*given, *self.defaults[len(given) :]])
        scalars = iter(values[len(self.forms) :])
        own = []
        for (_, form), value in zip(self.forms, values, strict=False):
            number = next(scalars, None) if form == "array" else None
            own.append(value if number is None else number)
        return (*own, None) if self.has_out else tuple(own)

    def _autograd(self, op: Any, keys: torch.DispatchKeySet, *given: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            result = op.redispatch(keys & torch._C._after_autograd_keyset, *given)
        # A compiled graph has tangents without a word to Python, so autograd must see every call.
        with enable_single_level_autograd_function():
            if self.returns_list:
                return list(self.backward.attach(tuple(result), self._own(given)))
            return self.backward.attach(result, self._own(given))

    def _kernel(self, *given: Any) -> Any:
        result = call_directly(self.driver, self._own(given))
        if isinstance(result, SparseRows):
            result = result.rows, result.values
        parts = result if isinstance(result, tuple) else (result,)
        return self._packed(
            [x if torch.is_tensor(x) else wrap(x, _device_of(given)) for x in parts]
        )

    def _packed(self, results: list[torch.Tensor]) -> Any:
        return results if self.returns_list else tuple(results) if results[1:] else results[0]

    def _infer(self, given: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
        return shapes.infer(self.driver, self._own(given))

    def _fake(self, *given: Any) -> Any:
        results = [
            torch.empty(shape, dtype=dtype, device=_device_of(given))
            for shape, dtype in self._infer(given)
        ]
        return self._packed(results)

    def _view(self, *given: Any) -> Any:
        ((shape, _),) = self._infer(given)
        return tensors_in(given)[0].reshape(shape)

    def stand_in_when_compiling(self) -> None:
        function = self.function

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            return result if tensors_in([*args, *kwargs.values()]) else _in_numpy(result)

        stand_in.__name__ = self.name
        torch.compiler.substitute_in_graph(self.entry, skip_signature_check=True)(stand_in)


def _device_of(values: Sequence[Any]) -> torch.device:
    """That of a call's result. A 0-d tensor on the CPU goes with any device."""
    devices = [x.device for x in tensors_in(values) if x.device.type != "cpu"]
    return devices[0] if devices else torch.device("cpu")


def _in_numpy(result: Any) -> Any:
    if isinstance(result, SparseRows):
        return SparseRows(result.rows.numpy(), result.values.numpy(), result.height)
    if isinstance(result, tuple):
        return tuple(part.numpy() for part in result)
    return result.numpy() if isinstance(result, torch.Tensor) else result
