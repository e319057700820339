"""The ops on JAX's tracers: `jit`, `grad`, `vmap` and the rest, through two primitives."""

import atexit
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opforge_runtime.core.memory import in_huge_pages
from opforge_runtime.core.pool import with_subnormals
from opforge_runtime.errors import DTypeError
from opforge_runtime.foreign.call import call_directly
from opforge_runtime.registry import Parameter
from opforge_runtime.results import Spec
from opforge_runtime.transforms.arguments import Place, arrays_in, filled, snapshot
from opforge_runtime.transforms.batches import fold
from opforge_runtime.transforms.gradients import Rules
from opforge_runtime.transforms.tangents import push

if TYPE_CHECKING:
    from opforge_runtime.core.driver import Driver

#: The roles of numbers that have no say in a result's shape.
_VALUE_ROLES = ("start", "padding", "fill")
#: What `push` calls.
_LIBRARY = SimpleNamespace(
    broadcast_to=jnp.broadcast_to,
    resolve_conj=lambda x: x,
    stack=jnp.stack,
    view_as_complex=lambda pairs: jax.lax.complex(pairs[..., 0], pairs[..., 1]),
    where=jnp.where,
    zeros_like=jnp.zeros_like,
)


class Op:
    """One op of a package. Calling it takes the op's own arguments, in order."""

    def __init__(self, driver: "Driver") -> None:
        self.driver, self.info, self.name = driver, driver.info, driver.info.name
        info = driver.info
        self.rules = Rules(info, info.gradients)
        free = info.attributes | {name for role, name in info.roles.items() if role in _VALUE_ROLES}
        #: The slots of the numbers that may be traced.
        self.numbers = {slot for slot, p in enumerate(info.parameters) if p.name in free}

    def __call__(self, *values: Any) -> Any:
        call, operands = self._split(values)
        if self.driver.views:
            return operands[0].reshape(call.results[0].shape)
        results = _CALL.bind(*_varying_alike(operands), call=call)
        return tuple(results) if call.several else results[0]

    def _split(self, values: Sequence[Any]) -> tuple["Call", list[Any]]:
        """JAX's arrays, and the call around them. NumPy's stay out, as JAX would narrow them."""
        if "sparse" in self.info.options:
            raise TypeError(f"{self.name}: JAX cannot trace it, as its size depends on the ids")
        values = [
            [*x] if p.form == "arrays" and isinstance(x, jax.Array) else x
            for p, x in zip(self.info.parameters, values, strict=True)
        ]
        arrays = arrays_in(self.info, values)
        places = arrays | {(slot, None): values[slot] for slot in self.numbers}
        operands = {
            place: x
            for place, x in places.items()
            if isinstance(x, jax.Array if place in arrays else jax.core.Tracer)
            and self.info.parameters[place[0]].name != "out"
        }
        constants = filled(values, dict.fromkeys(operands))
        for slot, parameter in enumerate(self.info.parameters):
            if parameter.form == "like":
                constants[slot] = None
            self._require_constant(parameter, constants[slot])
        if self.info.family == "map":
            operands |= self._rounded(constants, operands)
        specs = self.driver.infer(self._stand_ins(constants, operands))
        results = specs if isinstance(specs, tuple) else (specs,)
        for spec in results:
            if jax.dtypes.canonicalize_dtype(spec.dtype) != spec.dtype:
                raise DTypeError(
                    f"{self.name}: the result has dtype {spec.dtype}, which JAX holds only with "
                    "jax_enable_x64"
                )
        constants = [*map(snapshot, self.info.parameters, constants)]
        call = Call(self, constants, tuple(operands), results, isinstance(specs, tuple))
        return call, [*operands.values()]

    def _rounded(self, constants: list[Any], operands: dict[Place, Any]) -> dict[Place, Any]:
        """Python numbers that JAX has made tracers of, in the floats that plain ones would take."""
        inputs = [(slot, None) for slot, p in enumerate(self.info.parameters) if p.variable]
        numbers: dict[Place, Any] = {
            place: x.dtype.type(1).item()
            for place, x in operands.items()
            if place in inputs and isinstance(x, jax.core.Tracer) and x.weak_type and not x.ndim
        }
        plan: dict[str, Any] = {}
        # Where only numbers fill a variable that lacks float64, the floats' own dtype may do.
        for plain in (numbers, {k: x for k, x in numbers.items() if type(x) is int}):
            arrays = {place: x for place, x in operands.items() if place not in plain}
            if plain and not plan:
                with suppress(DTypeError):
                    self.driver.infer(self._stand_ins(filled(constants, plain), arrays), plan)
        if not plan:
            return {}
        taken = zip(inputs, self.info.kernels[plan["binding"]].inputs, strict=True)
        return {
            place: operands[place].astype(jax.dtypes.canonicalize_dtype(name))
            for place, name in taken
            if place in numbers and name.startswith(("bfloat", "float", "complex"))
        }

    def _require_constant(self, parameter: Parameter, value: Any) -> None:
        name = parameter.name
        if name == "out" and value is not None:
            raise TypeError(f"{self.name}: out is given, but a call that JAX traces cannot write")
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value)):
            cure = "pass one array" if parameter.form.startswith("array") else "make it static"
            raise TypeError(f"{self.name}: {name} holds a value that JAX is tracing; {cure}")

    def _stand_ins(self, constants: list[Any], operands: dict[Place, Any]) -> tuple[Any, ...]:
        return tuple(filled(constants, {k: self._stand_in(k[0], x) for k, x in operands.items()}))

    def _stand_in(self, slot: int, x: Any) -> Any:
        label = f"{self.name}: {self.info.parameters[slot].name}"
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended):
            raise DTypeError(f"{label} has dtype {x.dtype}, which no op takes")
        if any(map(jax.export.is_symbolic_dim, x.shape)):
            raise TypeError(f"{label} has the symbolic shape {x.shape}, but needs fixed sizes")
        if slot not in self.numbers:
            return Spec(x.shape, x.dtype)
        # The rule then judges its shape and dtype as those of any array in this place.
        return np.zeros(x.shape, x.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """All of a call but its operands, which are the arrays that JAX knows of."""

    op: Op
    constants: list[Any]
    places: tuple[Place, ...]
    results: tuple[Spec, ...]
    several: bool

    def __repr__(self) -> str:
        return f"{self.op.info.package}.{self.op.name}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> object:
        leaves, structure = jax.tree.flatten(self.constants)
        return self.op, self.places, self.results, structure, tuple(map(_by_value, leaves))

    def values(self, operands: Sequence[Any], as_array: Any = jnp.asarray) -> list[Any]:
        """All arguments. JAX may give a number or an ndarray in place of one of its arrays."""
        arrays = map(as_array, operands)
        return filled(self.constants, dict(zip(self.places, arrays, strict=True)))

    def parts(self, result: Any) -> list[Any]:
        return [*result] if self.several else [result]

    def again(self, operands: Sequence[Any]) -> list[Any]:
        return self.parts(self.op(*self.values(operands)))


def _by_value(x: Any) -> object:
    """`==` would take 1 for 1.0, and 0.0 for -0.0."""
    if isinstance(x, np.ndarray | np.generic | float | complex):
        array = np.asarray(x)
        return type(x), array.dtype, array.shape, array.tobytes()
    return type(x), x if isinstance(x, int | str) else id(x)


def _varying_alike(operands: list[Any]) -> list[Any]:
    """Inside `shard_map`, a result differs between devices wherever any operand does."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    anywhere = frozenset().union(*varying)
    return [
        x if own == anywhere else jax.lax.pcast(x, tuple(anywhere - own), to="varying")
        for x, own in zip(operands, varying, strict=True)
    ]


def _types(*operands: Any, call: Call) -> list[Any]:
    like = operands[0] if operands else jax.core.ShapedArray((), bool)
    whole = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [like.update(x.shape, x.dtype, False, sharding=whole) for x in call.results]


def _run(*operands: Any, call: Call) -> list[Any]:
    """A call outside `jit`."""
    result = call_directly(call.op.driver, tuple(call.values(operands)))
    return [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in call.parts(result)]


def _compiled(*operands: Any, call: Call) -> list[Any]:
    """A call inside `jit`. It works in XLA's own buffers, which `pure_callback` would copy."""
    driver, has_out = call.op.driver, call.op.info.parameters[-1].name == "out"

    def callback(context: Any, results: list[Any], *buffers: Any) -> None:
        values = call.values(buffers, np.asarray)
        if has_out:
            values[-1] = in_huge_pages(np.asarray(results[0]))
        result = with_subnormals(call_directly, driver, tuple(values))
        if not has_out:
            for buffer, part in zip(results, call.parts(result), strict=True):
                in_huge_pages(np.asarray(buffer))[...] = part

    _wait_at_exit()
    return [*buffer_callback(callback, [*call.results])(*operands)]


@cache
def _wait_at_exit() -> None:
    """A callback that XLA makes while Python shuts down aborts the process."""

    @atexit.register
    def wait() -> None:
        # A device starts a computation when its earlier ones are done, even if they were dropped.
        for device in jax.local_devices(backend="cpu"):
            jnp.negative(jax.device_put(np.int32(0), device)).block_until_ready()


def _lower_elsewhere(context: Any, *operands: Any, call: Call) -> None:
    raise NotImplementedError(f"{call.op.name}: under jax.jit it runs on the CPU only")


def _replaced(operands: Sequence[Any], some: dict[int, Any]) -> list[Any]:
    return [some.get(k, x) for k, x in enumerate(operands)]


def _replicated(x: Any) -> Any:
    sharding = jax.typeof(x).sharding
    whole = sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.sharding.reshard(x, whole) if sharding.mesh.explicit_axes else x


@partial(jax.jit, static_argnums=0)
def _each(call: Call, shared: Sequence[Any], batched: dict[int, Any]) -> Any:
    """Outside a `jit` of its own, the loop would be compiled, and kept, at every call."""
    return jax.lax.map(lambda example: call.again(_replaced(shared, example)), batched)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> Any:
    moved = {k: jnp.moveaxis(operands[k], x, 0) for k, x in enumerate(axes) if x is not None}
    size = len(next(iter(moved.values())))

    def broadcast_to(x: Any, shape: tuple[int, ...]) -> Any:
        return (jnp if isinstance(x, jax.Array) else np).broadcast_to(x, shape)

    values = call.values(_replaced(operands, moved))
    folded = fold(call.op.info, values, {call.places[k][0] for k in moved}, size, broadcast_to)
    if folded is None:
        shared = [None if k in moved else x for k, x in enumerate(operands)]
        results = _each(call, shared, jax.tree.map(_replicated, moved))
        return results, [0] * len(results)
    pairs = zip(call.parts(call.op(*folded.values)), call.results, strict=True)
    results = [x.reshape(folded.shape(example.shape, size)) for x, example in pairs]
    return results, [folded.axis] * len(results)


def _differentiate(operands: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    results = _CALL.bind(*operands, call=call)
    moving = _moving(tangents)
    if not (moving and any(map(_inexact, results))):
        return results, [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, _TANGENT.bind(*operands, *moving.values(), call=call, moving=tuple(moving))


def _inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact))


def _moving(tangents: Sequence[Any]) -> dict[int, Any]:
    return {k: x for k, x in enumerate(tangents) if not isinstance(x, ad.Zero) and _inexact(x)}


def _pull(call: Call, operands: Sequence[Any], moving: Sequence[int], grads: Any) -> list[Any]:
    """The cotangents of the `moving` operands. JAX's are the conjugates of the spec's."""
    rules = call.op.rules
    kept = rules.keep(call.values(operands))
    grads = [x.conj() if jnp.iscomplexobj(x) else x for x in grads]
    found = rules.pull([call.places[k] for k in moving], kept, grads if call.several else grads[0])
    answers = []
    for k, grad in zip(moving, found, strict=True):
        like = jax.typeof(operands[k])
        grad = _summed_to(grad, like.shape)
        # The arrays of a list may have been promoted.
        grad = (grad.conj() if like.dtype.kind == "c" else grad.real).astype(like.dtype)
        explicit = like.sharding.mesh.explicit_axes
        answers.append(jax.sharding.reshard(grad, like.sharding) if explicit else grad)
    return answers


def _summed_to(grad: Any, shape: tuple[int, ...]) -> Any:
    """The op that a template's `grad` calls cannot know the axes along which an input broadcast."""
    if grad.shape == shape:
        return grad
    added = tuple(range(grad.ndim - len(shape)))
    stretched = tuple(k for k in range(-len(shape), 0) if shape[k] == 1)
    return grad.sum(added + stretched, keepdims=True).squeeze(added)


def _transpose(grads: Sequence[Any], *arguments: Any, call: Call, moving: Sequence[int]) -> Any:
    operands = arguments[: len(call.places)]
    wanted = [
        k
        for k, x in zip(moving, arguments[len(operands) :], strict=True)
        if ad.is_undefined_primal(x)
    ]
    pulled = _pull(call, operands, wanted, [*map(ad.instantiate_zeros, grads)])
    found = dict(zip(wanted, pulled, strict=True))
    return [None] * len(operands) + [found.get(k) for k in moving]


def _transpose_call(grads: Sequence[Any], *operands: Any, call: Call) -> Any:
    """The ops that move or add up data are linear, so their gradients are their transposes."""
    if call.op.info.family in ("map", "own"):
        raise NotImplementedError(f"{call.op.name} is not known to be linear; use jax.vjp")
    if not jnp.issubdtype(call.results[0].dtype, jnp.inexact):
        raise NotImplementedError(f"{call.op.name} has no transpose for {call.results[0].dtype}")
    moving = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x)]
    zeros = {k: ad.zeros_like_aval(operands[k].aval) for k in moving}
    pulled = _pull(call, _replaced(operands, zeros), moving, [*map(ad.instantiate_zeros, grads)])
    return _replaced([None] * len(operands), dict(zip(moving, pulled, strict=True)))


def _push(*arguments: Any, call: Call, moving: Sequence[int]) -> list[Any]:
    operands, tangents = arguments[: len(call.places)], arguments[len(call.places) :]
    given = {call.places[k]: jnp.asarray(x) for k, x in zip(moving, tangents, strict=True)}
    shape, dtype = call.results[0].shape, call.results[0].dtype
    ones = partial(jnp.ones_like, operands[0], dtype, shape)
    pushed = push(call.op.rules, call.values(operands), given, ones, _LIBRARY)
    return [x.astype(dtype) for x in call.parts(pushed)]


def _differentiate_again(arguments: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    moving = _moving(tangents)

    def function(some: dict[int, Any]) -> list[Any]:
        return _push(*_replaced(arguments, some), **params)

    return jax.jvp(function, [{k: arguments[k] for k in moving}], [moving])


_CALL = Primitive("opforge")
_CALL.multiple_results = True
_CALL.def_abstract_eval(_types)
_CALL.def_impl(_run)
mlir.register_lowering(_CALL, _lower_elsewhere)
mlir.register_lowering(_CALL, mlir.lower_fun(_compiled), platform="cpu")
batching.primitive_batchers[_CALL] = _batch
ad.primitive_jvps[_CALL] = _differentiate
ad.primitive_transposes[_CALL] = _transpose_call

#: The results' tangents, from all operands and then the tangents of those that are `moving`.
_TANGENT = Primitive("opforge_tangent")
_TANGENT.multiple_results = True
_TANGENT.def_abstract_eval(
    lambda *types, call, moving: [x.to_tangent_aval() for x in _types(*types, call=call)]
)
_TANGENT.def_impl(_push)
mlir.register_lowering(_TANGENT, mlir.lower_fun(_push))
ad.primitive_transposes[_TANGENT] = _transpose
batching.primitive_batchers[_TANGENT] = lambda arguments, axes, **params: (
    jax.vmap(partial(_push, **params), tuple(axes))(*arguments),
    [0] * len(params["call"].results),
)
ad.primitive_jvps[_TANGENT] = _differentiate_again
