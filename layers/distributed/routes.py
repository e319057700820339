"""Who asks whom for how many rows, in one call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opforge_runtime.collective.engine import as_bytes, cut
from opforge_runtime.collective.meeting import Meeting

Array = NDArray[Any]


class Route:
    """Making one is an agreement on `terms`. It leaves out the rows that a rank holds itself.

    An asker's array has an entry for each of `wanted`, which is sorted. An owner's has `incoming`
    entries, in the order of the ranks that ask.
    """

    def __init__(self, meeting: Meeting, terms: str, wanted: Array, starts: Array) -> None:
        self._engine = engine = meeting.engine
        bounds = np.searchsorted(wanted, starts)
        counts = np.diff(bounds)
        everyones = np.empty((engine.size, engine.size), counts.dtype)
        meeting.share(terms, counts, everyones, [counts.nbytes] * engine.size)
        self._asking, self._asked = counts, everyones[:, engine.rank]
        #: Where this rank's own rows are in an asker's array.
        self.own = slice(bounds[engine.rank], bounds[engine.rank + 1])
        self._asked[engine.rank] = 0
        self.incoming = int(self._asked.sum())

    def to_owners(self, askers: Array, owners: Array) -> None:
        self._engine.exchange(self._parts(askers, self._asking), self._parts(owners, self._asked))

    def to_askers(self, owners: Array, askers: Array) -> None:
        self._engine.exchange(self._parts(owners, self._asked), self._parts(askers, self._asking))

    def _parts(self, array: Array, counts: Array) -> list[memoryview]:
        parts = cut(as_bytes(array), (counts * array[:1].nbytes).tolist())
        parts[self._engine.rank] = parts[self._engine.rank][:0]
        return parts
