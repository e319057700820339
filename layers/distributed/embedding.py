"""An embedding table that is spread by rows over a group."""

import operator
from collections.abc import Sequence
from importlib import import_module
from typing import Any, SupportsIndex

import numpy as np

import opforge as ops
from opforge._registry import SUITE
from opforge_runtime.backends import DeviceArray
from opforge_runtime.collective.eager import eager
from opforge_runtime.collective.engine import name_of
from opforge_runtime.collective.groups import engine_of
from opforge_runtime.collective.intake import lend, require_room
from opforge_runtime.collective.meeting import Meeting
from opforge_runtime.collective.rows import locate, take_from_both
from opforge_runtime.foreign.libraries import Library, library_of

from .routes import Array, Route

#: The bytes that a rank serves at a time. Rounds of 1 to 8 MB, which fit the cache, were up to 30%
#: slower between cores that share none.
ROUND = 32 << 20

_NAME = "ShardedEmbedding"
_driver: Any = SUITE.driver("all_gather")


def shard_rows(num_embeddings: SupportsIndex, group: object = None) -> range:
    """This rank's rows in the evenest split. The first ranks get one more than the last."""
    engine, height = engine_of("shard_rows", group), operator.index(num_embeddings)
    if height < 0:
        raise ValueError(f"shard_rows: num_embeddings is {height}, but must not be negative")
    each, extra = divmod(height, engine.size)
    return range(*(rank * each + min(rank, extra) for rank in (engine.rank, engine.rank + 1)))


class ShardedEmbedding:
    """The table that the ranks' `weight`s make, one below the other. Their heights may differ.

    Making one, `forward` and `backward` are collective: every rank of `group` must call them, in
    one order, and a bad argument on any rank raises on all. `weight` is not copied, so updates in
    place count. With `sparse`, a gradient has only the rows that were asked for.
    """

    def __init__(
        self,
        weight: Any,
        group: object = None,
        *,
        padding_idx: SupportsIndex | None = None,
        sparse: bool = False,
    ) -> None:
        self.weight, self.sparse = weight, sparse
        self._engine = engine = engine_of(_NAME, group)
        meeting = self._meet(_NAME)
        with meeting:
            shard = self._shard(_NAME)
            no_rows = ops.embedding([], shard)
        self.embedding_dim: int = no_rows.shape[1]
        self._dtype = no_rows.dtype
        terms = f"weight has dtype {self._dtype}\nweight has {self.embedding_dim} columns"
        self._starts = np.zeros(engine.size + 1, np.int64)
        meeting.share(terms, np.array(len(shard), np.int64), self._starts[1:], [8] * engine.size)
        np.cumsum(self._starts, out=self._starts)
        self.num_embeddings = int(self._starts[-1])
        #: The whole table's rows that this rank holds.
        self.rows = range(*self._starts[engine.rank : engine.rank + 2])
        # The rows that one rank sends another at a time.
        row_bytes = self.embedding_dim * self._dtype.itemsize + self._starts.itemsize
        self._round = max(1, ROUND // max(1, engine.size - 1) // row_bytes)
        # The op's own checks of ids and padding need only a table's height.
        self._outline = np.empty((self.num_embeddings, 0), np.uint8)
        with meeting:
            ops.embedding([], self._outline, padding_idx)
        self.padding_idx = (
            None if padding_idx is None else operator.index(padding_idx) % self.num_embeddings
        )
        self._terms = (
            f"{terms}\nthe table has {self.num_embeddings} rows\npadding_idx is {self.padding_idx}"
        )
        meeting.agree(self._terms)

    def forward(self, ids: Any) -> Any:
        """`embedding(ids, table, padding_idx)` for this rank's own `ids`, bit for bit.

        If `weight` is a tensor that requires grad, the result's backward pass is `backward`.
        """
        return eager(ShardedEmbedding._forward)(self, ids)

    __call__ = forward

    def _forward(self, ids: Any) -> Any:
        library = library_of(self.weight)
        if library and library.name == "torch" and library.tracks(self.weight):
            return import_module(f"{__package__}.autograd").Lookup.apply(self.weight, self, ids)
        return self._look_up(ids, tracked=False)[0]

    def _look_up(self, ids: Any, tracked: bool) -> tuple[Any, Array]:
        """The result, and a copy of the ids."""
        meeting = self._meet(f"{_NAME}.forward")
        with meeting:
            shard, library = self._same_shard(meeting.op), self._library(meeting.op, ids)
            ids = self._ids(meeting.op, ids)
            wanted, places = locate(ids.ravel(), self.rows, self.padding_idx, self.num_embeddings)
            own = shard
            if not (isinstance(own, np.ndarray) and own.flags.c_contiguous and own.dtype.isnative):
                own, places = _packed(shard, places)
            # No rank asks for a row twice, so all memory is at hand before the ranks meet.
            room = min(self._round, len(self.rows)) * (self._engine.size - 1)
            asked = np.empty(room, np.int64)
            result, served, received = (
                self._empty(shape, self._dtype) for shape in (ids.shape, [room], wanted.shape)
            )
        terms = f"{self._terms}\nautograd is {'on' if tracked else 'off'}"
        for route in Route.agree(meeting, terms, wanted, self._starts).rounds(self._round):
            rows = asked[: route.incoming]
            route.to_owners(wanted, rows)
            rows -= self.rows.start
            ops.embedding(rows, shard, out=served[: len(rows)])
            route.to_askers(served, received)
        take_from_both(result, places, own, received)
        return library.wrap(result) if library else result, ids

    def backward(self, out_grad: Any, ids: Any) -> Any:
        """This rank's rows of `embedding_grad`, over the `out_grad` and `ids` of all the ranks.

        It has the shape of `weight`. With `sparse` it is `SparseRows`, counted from its first row.
        """
        meeting = self._meet(f"{_NAME}.backward")
        with meeting:
            library = self._library(meeting.op, out_grad, ids)
            ids = self._ids(meeting.op, ids)
            grad = self._widened(meeting.op, out_grad, ids.shape)
            wanted, sums, _ = ops.embedding_sparse_grad(
                grad, ids, self.num_embeddings, self.padding_idx
            )
        route = Route.agree(meeting, self._terms, wanted, self._starts)
        with meeting:
            asked = np.empty(route.incoming + len(wanted[route.own]), np.int64)
            received = self._empty(asked.shape, sums.dtype)
        meeting.agree()
        for ours, theirs in ((wanted, asked), (sums, received)):
            route.to_owners(ours, theirs)
            theirs[route.incoming :] = ours[route.own]
        height = len(self.rows)
        rows, values, _ = ops.embedding_sparse_grad(received, asked - self.rows.start, height)
        with np.errstate(over="ignore"):
            values = values.astype(self._dtype, copy=False)
        wrap = library.wrap if library else np.asarray
        if self.sparse:
            return ops.SparseRows(wrap(rows), wrap(values), height)
        return wrap(ops.embedding_grad(values, rows, height))

    def _meet(self, op: str) -> Meeting:
        self._engine.queue.drain()
        return Meeting(op, self._engine)

    def _shard(self, op: str) -> Any:
        library = library_of(self.weight)
        is_torchs = library and library.name == "torch"
        return _on_host(op, "weight", self.weight.detach() if is_torchs else self.weight)

    def _same_shard(self, op: str) -> Any:
        shard, shape = self._shard(op), (len(self.rows), self.embedding_dim)
        if np.shape(shard) != shape or ops.embedding([], shard).dtype != self._dtype:
            raise ValueError(f"{op}: weight must keep the shape {shape} and dtype {self._dtype}")
        return shard

    def _library(self, op: str, *arguments: Any) -> Library | None:
        """Whose array the result is."""
        found = [*dict.fromkeys(filter(None, map(library_of, (self.weight, *arguments))))]
        if len(found) > 1:
            raise ValueError(
                f"{op}: there are arrays of {found[0].name} and of {found[1].name}, but only "
                "NumPy's may be mixed in"
            )
        if found:
            require_room(op, found[0], self._dtype)
        return found[0] if found else None

    def _ids(self, op: str, ids: Any) -> Array:
        ids = _on_host(op, "ids", ids)
        ops.embedding(ids, self._outline)
        return np.array(ids, np.int64, order="C")

    def _widened(self, op: str, out_grad: Any, shape: tuple[int, ...]) -> Any:
        """16-bit floats go as float32, so that a sum over the ranks is still rounded only once."""
        grad = np.asanyarray(_on_host(op, "out_grad", out_grad))
        if grad.dtype.newbyteorder("=") != self._dtype:
            raise ops.DTypeError(f"{op}: out_grad has dtype {grad.dtype}, but needs {self._dtype}")
        if grad.shape != (shape := (*shape, self.embedding_dim)):
            raise ValueError(f"{op}: out_grad has shape {grad.shape}, but needs {shape}")
        is_half = grad.itemsize == 2 and grad.dtype.kind not in "iu"
        return grad.astype(np.float32) if is_half else grad

    def _empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """From the runtime's cache, since new pages would cost more than filling them."""
        return _driver.result((*shape, self.embedding_dim), name_of(dtype))


def _packed(shard: Any, places: Array) -> tuple[Array, Array]:
    """A contiguous copy of the rows of `shard` that are needed, and the places with that."""
    is_own = (places >= 0) & (places < len(shard))
    own = ops.embedding(places[is_own], shard)
    places = np.where(places < 0, -1, places - len(shard) + len(own))
    places[is_own] = np.arange(len(own))
    return own, places


def _on_host(op: str, label: str, value: Any) -> Any:
    array = lend(op, label, value)
    if isinstance(array, DeviceArray):
        raise ValueError(f"{op}: {label} is on {array.device.name}, but must be on the CPU")
    return array
