"""Valid calls of an op of each kernel family, made from its roles."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opforge_codegen.model import Op, Parameter
from opforge_codegen.testing.picker import Picker, Shape

#: Values by the name of a parameter, or of a role.
Arguments = dict[str, Any]


def arguments(op: Op, pick: Picker, dtype: str) -> Arguments:
    """A call of `op` on data of `dtype`. Its family is one of `BUILDERS`."""
    drawn = BUILDERS[op.family](op, pick, dtype)
    return {name: drawn[role] for role, name in op.roles.items() if role in drawn}


def defaults(op: Op) -> Arguments:
    return {p.name: ast.literal_eval(p.default) for p in op.signature.parameters if p.default}


def _player(op: Op, role: str) -> Parameter | None:
    return next((p for p in op.signature.parameters if p.name == op.roles.get(role)), None)


def _sometimes(op: Op, pick: Picker, role: str) -> bool:
    """Whether this call has a value for `role`, which the signature may leave open."""
    player = _player(op, role)
    return player is not None and (not player.optional or pick.one_of(False, True))


def _index_dtype(op: Op, pick: Picker, role: str) -> str:
    """A usual one where the op takes it, since a device compiles a kernel for each."""
    player = _player(op, role)
    assert player and player.variable
    declared = [dtype.name for dtype in op.variables[player.variable]]
    usual: list[str] = [name for name in ("int64", "int32") if name in declared] or declared
    return pick.one_of(*usual)


def _table(op: Op, pick: Picker) -> tuple[Shape, int]:
    """A table's shape, and its indexed axis."""
    if "axis" not in op.roles:
        return (pick.side(), pick.width()), 0
    shape = pick.shape(min_rank=1)
    return shape, pick.axis(len(shape))


def _lookup(op: Op, pick: Picker, rows: int, shape: Shape) -> Arguments:
    """An index of `shape` into a table or shard of `rows`, and what says how to read it."""
    wraps = "negative_indices" in op.options
    start, height = 0, rows
    if "start" in op.roles:
        start = pick.integer(0, 3)
        height = max(0, start + rows + pick.integer(-1, 3))
    return {
        "index": pick.indices(-height * wraps, height, shape, _index_dtype(op, pick, "index")),
        "padding": pick.axis(rows) if rows and _sometimes(op, pick, "padding") else None,
        "start": start,
        "height": height if wraps or _sometimes(op, pick, "height") else None,
    }


def _bags(op: Op, pick: Picker, rows: int, dtype: str) -> tuple[int, Arguments]:
    """The number of bags, and the arguments that a bag and its gradient share."""
    ragged = _sometimes(op, pick, "offsets")
    drawn = _lookup(op, pick, rows, (3 * pick.side(),) if ragged else (pick.side(), pick.side()))
    index, offsets = drawn["index"], None
    if ragged:
        shape = (pick.side() + 1,)
        offsets = np.sort(pick.indices(0, len(index) + 1, shape, _index_dtype(op, pick, "offsets")))
        offsets[0] = 0
    player = _player(op, "mode")
    modes = player.choices if player else ("sum",)
    weighted = "sum" in modes and _sometimes(op, pick, "weights")
    return len(index if offsets is None else offsets), drawn | {
        "offsets": offsets,
        "mode": "sum" if weighted else pick.one_of(*modes),
        "weights": pick.summed(index.shape, dtype) if weighted else None,
    }


def _take(op: Op, pick: Picker, dtype: str) -> Arguments:
    shape, axis = _table(op, pick)
    drawn = _lookup(op, pick, shape[axis], pick.shape(max_rank=2))
    return drawn | {"table": pick.moved(shape, dtype), "axis": axis}


def _bag(op: Op, pick: Picker, dtype: str) -> Arguments:
    shape, _ = _table(op, pick)
    return _bags(op, pick, shape[0], dtype)[1] | {"table": pick.summed(shape, dtype)}


def _scatter_add(op: Op, pick: Picker, dtype: str) -> Arguments:
    shape, axis = _table(op, pick)
    if "mode" in op.roles:
        count, drawn = _bags(op, pick, shape[0], dtype)
        positions: Shape = (count,)
    else:
        drawn = _lookup(op, pick, shape[axis], pick.shape(max_rank=2))
        positions = drawn["index"].shape
    source = pick.summed((*shape[:axis], *positions, *shape[axis:][1:]), dtype)
    return drawn | {"source": source, "shape": shape, "axis": axis, "rows": shape[0]}


def _diagonal(op: Op, pick: Picker, dtype: str) -> Arguments:
    offset = pick.offset() if "offset" in op.roles else 0
    if "rows" in op.roles:
        columns = pick.side() if _sometimes(op, pick, "columns") else None
        drawn: Arguments = {"rows": pick.side(), "columns": columns, "dtype": dtype}
        if (like := _player(op, "like")) and not like.default:
            drawn["like"] = np.zeros(1, dtype)
    else:
        shape = pick.shape(1, 2)
        source = np.diag(np.zeros(shape), offset).shape if "shape" in op.roles else shape
        drawn = {"source": pick.moved(source, dtype), "shape": shape, "fill": pick.one_of(0, 1)}
    return drawn | {"offset": offset}


def _reshape(op: Op, pick: Picker, dtype: str) -> Arguments:
    shape = source = pick.shape(max_rank=4)
    if "shape" in op.roles:
        cut = pick.integer(0, len(shape))
        source = (math.prod(shape[:cut]), *pick.one_of(shape[cut:], (math.prod(shape[cut:]),)))
    rank = max(len(shape), 1)
    first, last = sorted([pick.axis(rank), pick.axis(rank)], key=lambda axis: axis % rank)
    return {
        "source": pick.moved(source, dtype),
        "shape": shape,
        "first": first,
        "last": last,
        "split": pick.integer(-len(shape), len(shape)),
    }


def _stack(op: Op, pick: Picker, dtype: str) -> Arguments:
    shape = pick.shape()
    sources = [pick.moved(shape, dtype) for _ in range(max(1, pick.side()))]
    return {"sources": sources, "axis": pick.axis(len(shape) + 1)}


def _unstack(op: Op, pick: Picker, dtype: str) -> Arguments:
    source = pick.moved(pick.shape(1, 4), dtype)
    return {"source": source, "axis": pick.axis(source.ndim)}


def _collective(op: Op, pick: Picker, dtype: str) -> Arguments:
    concat = "concat" in op.roles and pick.one_of(False, True)
    source = pick.moved(pick.shape(min_rank=concat), dtype)
    return {"source": source, "group": None, "concat": concat, "wait": True}


#: Each gives a value for every role that the op may play.
BUILDERS: dict[str, Callable[[Op, Picker, str], Arguments]] = {
    "take": _take,
    "bag": _bag,
    "scatter_add": _scatter_add,
    "diagonal": _diagonal,
    "reshape": _reshape,
    "stack": _stack,
    "unstack": _unstack,
    "collective": _collective,
}
