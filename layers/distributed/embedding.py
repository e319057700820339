"""An embedding table that is spread by rows over a group."""

import copy
import itertools
import operator
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import NDArray

import opforge as ops
from opforge._registry import SUITE
from opforge_runtime.backends import DeviceArray
from opforge_runtime.collective.eager import eager
from opforge_runtime.collective.engine import name_of
from opforge_runtime.collective.groups import engine_of
from opforge_runtime.collective.intake import is_watched, lend, require_room
from opforge_runtime.collective.meeting import Meeting
from opforge_runtime.collective.places import locate
from opforge_runtime.collective.routes import Route
from opforge_runtime.collective.rows import take_from_both
from opforge_runtime.foreign.libraries import Library, library_of

Array = NDArray[Any]

#: The bytes that a rank serves at a time. Rounds of 1 to 8 MB, which fit the cache, were up to 30%
#: slower between cores that share none.
ROUND = 32 << 20
#: So many served bytes go past the cache, where a rank on another core reads them 10 to 20% sooner.
STREAMED = 1 << 20

_NAME = "ShardedEmbedding"
_NO_IDS = np.empty(0, np.int64)
_driver: Any = SUITE.driver("all_gather")
_numbers = itertools.count(1)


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
        own = np.array([len(shard), next(_numbers)], np.int64)
        everyones = np.empty((engine.size, 2), np.int64)
        meeting.share(terms, own, everyones, [own.nbytes] * engine.size)
        heights, numbers = everyones.T
        self._starts = np.cumsum([0, *heights], dtype=np.int64)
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
        meeting.agree(f"padding_idx is {self.padding_idx}")
        # Its number on the first rank tells it from a table of the same shape.
        self._terms = f"the table is number {numbers[0]} ({self.num_embeddings} rows)"

    def forward(self, ids: Any) -> Any:
        """`embedding(ids, table, padding_idx)` for this rank's own `ids`, bit for bit.

        If `weight` is a tensor that requires grad, the result's backward pass is `backward`.
        """
        return eager(ShardedEmbedding._forward)(self, ids)

    __call__ = forward

    def _forward(self, ids: Any) -> Any:
        library = library_of(self.weight)
        if not (library and library.name == "torch" and library.tracks(self.weight)):
            return self._look_up(ids, tracked=False)[0]
        if is_watched(library):
            meeting = self._meet(f"{_NAME}.forward")
            cause = "torch is tracing or transforming this call, and would miss weight's gradient"
            meeting.refuse(TypeError(f"{meeting.op}: {cause}"))
        autograd = import_module(f"{__package__}.autograd")
        if autograd.is_taken_for_a_replica(self.weight, getattr(self._engine, "group", None)):
            meeting = self._meet(f"{_NAME}.forward")
            cause = "DistributedDataParallel takes the shards for replicas; have it ignore weight"
            meeting.refuse(ValueError(f"{meeting.op}: {cause}"))
        return autograd.Lookup.apply(self.weight, self, ids)

    def _look_up(self, ids: Any, tracked: bool) -> tuple[Any, Array]:
        """The result, and a copy of the ids."""
        meeting = self._meet(f"{_NAME}.forward")
        with meeting:
            shard, library = self._same_shard(meeting.op), self._library(meeting.op, ids)
            ids = self._ids(meeting.op, ids)
            wanted, places = locate(ids, self._starts, self._engine.rank, self.padding_idx)
            own, places = (shard, places) if _is_dense(shard) else _packed(shard, places)
            # No rank asks for a row twice, so all memory is at hand before the ranks meet.
            room = min(self._round, len(self.rows)) * (self._engine.size - 1)
            asked = np.empty(room, np.int64)
            result = self._empty(meeting.op, ids.shape, self._dtype)
            served = self._empty(meeting.op, (room,), self._dtype)
            received = self._empty(meeting.op, wanted.shape, self._dtype)
        terms = f"{self._terms}\nautograd is {'on' if tracked else 'off'}"
        for route in Route.agree(meeting, terms, wanted, self._starts).rounds(self._round):
            rows = asked[: route.incoming]
            route.ask(wanted, rows, self.rows.start)
            _serve(served[: len(rows)], rows, shard)
            route.to_askers(served, received)
        take_from_both(result, places, own, received)
        return library.wrap(result) if library else result, ids

    def backward(self, out_grad: Any, ids: Any) -> Any:
        """This rank's rows of `embedding_grad`, over the `out_grad` and `ids` of all the ranks.

        It has the shape of `weight`. With `sparse` it is `SparseRows`, counted from its first row.
        """
        return eager(ShardedEmbedding._backward)(self, out_grad, ids)

    def _backward(self, out_grad: Any, ids: Any) -> Any:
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
            own = wanted[route.own] - self.rows.start
            rows = np.empty(route.incoming + len(own), np.int64)
            values = self._empty(meeting.op, rows.shape, sums.dtype)
            if not self.sparse:
                # The op makes the result itself, when the other ranks can no longer be told.
                self._empty(meeting.op, (len(self.rows),), self._dtype)
        # The same terms leave the ids that rode in place.
        meeting.agree(self._terms)
        route.ask(wanted, rows, self.rows.start)
        route.to_owners(sums, values)
        rows[route.incoming :], values[route.incoming :] = own, sums[route.own]
        height = len(self.rows)
        if self.sparse or values.dtype != self._dtype:
            rows, values, _ = ops.embedding_sparse_grad(values, rows, height)
        if values.dtype != self._dtype:
            values = _driver.narrow(self._empty(meeting.op, rows.shape, self._dtype), values)
        wrap: Any = library.wrap if library else np.asarray
        if self.sparse:
            return ops.SparseRows(wrap(rows), wrap(values), height)
        return wrap(ops.embedding_grad(values, rows, height))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A table on the same group, with a copy of this rank's shard."""
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self._engine)] = self._engine
        vars(twin).update(copy.deepcopy(vars(self), memo))
        twin._terms = f"{self._terms.removesuffix(', copied')}, copied"
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{_NAME} cannot be pickled, as it belongs to a running group; save each rank's "
            "weight, and make a new table from those"
        )

    def _meet(self, op: str) -> Meeting:
        self._engine.queue.drain()
        self._engine.require_open(op)
        return Meeting(op, self._engine)

    def _shard(self, op: str) -> Any:
        library = library_of(self.weight)
        is_torchs = library and library.name == "torch"
        return _on_host(op, "weight", self.weight.detach() if is_torchs else self.weight)

    def _same_shard(self, op: str) -> Any:
        shard, shape = self._shard(op), (len(self.rows), self.embedding_dim)
        if np.shape(shard) != shape or ops.embedding(_NO_IDS, shard).dtype != self._dtype:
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
        # The op that sums it refuses a masked array.
        if grad.itemsize != 2 or grad.dtype.kind in "iu" or np.ma.isMaskedArray(grad):
            return grad
        wide = self._empty(op, shape[:-1], np.dtype(np.float32))
        _driver.copy(wide, grad)
        return wide

    def _empty(self, op: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """From the runtime's cache, since new pages would cost more than filling them."""
        try:
            return _driver.result((*shape, self.embedding_dim), name_of(dtype))
        except (MemoryError, ValueError) as error:
            raise type(error)(str(error).replace(_driver.name, op, 1)) from None


def _is_dense(shard: Any) -> bool:
    return isinstance(shard, np.ndarray) and shard.flags.c_contiguous and shard.dtype.isnative


def _serve(out: Array, rows: Array, shard: Any) -> None:
    if out.nbytes >= STREAMED and _is_dense(shard):
        take_from_both(out, rows, shard, shard, stream=True)
    else:
        ops.embedding(rows, shard, out=out)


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
