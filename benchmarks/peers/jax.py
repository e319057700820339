"""JAX: each expression is jitted, and its result is waited for."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax  # noqa: F401

from ..timing import as_call
from ..workload import Workload

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
native, to_numpy = jnp.array, np.asarray


def bind(
    way: str, workload: Workload, names: dict[str, Any], waits: bool = True
) -> Callable[[], Any]:
    """JAX has no strided arrays, so layouts are made inside the jit, where they fuse."""

    @jax.jit
    def jitted(*arrays: Array) -> Any:
        return as_call(
            way, workload.view(names | dict(zip(workload.arrays, arrays, strict=True)))
        )()

    call, names = f"jitted({', '.join(workload.arrays)})", names | {"jitted": jitted}
    if not waits:
        return as_call(call, names)
    if isinstance(as_call(call, names)(), Array):
        return as_call(f"{call}.block_until_ready()", names)
    return as_call(f"[part.block_until_ready() for part in {call}]", names)


def merge(ids: Array, values: Array, distinct: int) -> tuple[Array, Array]:
    rows, inverse = jnp.unique(ids, return_inverse=True, size=distinct)
    return rows, jax.ops.segment_sum(values, inverse, distinct)


def bag_numbers(offsets: Array, total: int) -> tuple[Array, Array]:
    """The bag of each id, and the length of each bag."""
    counts = jnp.diff(offsets, append=total)
    return jnp.zeros(total, "int32").at[offsets[1:]].add(1).cumsum(), counts[:, None]


def bag_means(rows: Array, offsets: Array) -> Array:
    bags, counts = bag_numbers(offsets, len(rows))
    return jax.ops.segment_sum(rows, bags, len(offsets), indices_are_sorted=True) / counts


def share(out_grad: Array, offsets: Array, total: int) -> Array:
    bags, counts = bag_numbers(offsets, total)
    return (out_grad / counts)[bags]
