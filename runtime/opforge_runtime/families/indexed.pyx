"""What the families with an index share: its bounds, its errors, and bags."""

from libc.stdint cimport INT64_MAX, uint64_t

from opforge_runtime.core.driver cimport ABSENT, argument, given
from opforge_runtime.core.dtypes cimport describe
from opforge_runtime.core.sizes cimport at_most, shapes_agree
from opforge_runtime.cpu.bags cimport end_bags
from opforge_runtime.cpu.index cimport first_invalid, resolve_all
from opforge_runtime.cpu.kernels cimport FOUND_INVALID, Bounds

import numpy as np

from opforge_runtime.errors import brief


cdef class Indexed(Driver):
    def __init__(self, suite, info, *place):
        super().__init__(suite, info, *place)
        self.table_role = self.slot("table")
        self.index, self.axis_role = self.slot("index"), self.slot("axis")
        self.padding = self.slot("padding")
        self.start = self.slot("start")
        self.height = self.slot("height")
        self.mode = self.slot("mode")
        self.offsets = self.slot("offsets")
        self.weights = self.slot("weights")
        self.wraps = "negative_indices" in info.options
        self.choices = () if self.mode == ABSENT else info.parameters[self.mode].choices

    cdef int read_bounds(self, Call* call, Index* index, Py_ssize_t rows) except -1:
        """Says what the indices mean, for a table or shard of `rows`."""
        cdef Bounds* bounds = &index.bounds
        cdef Py_ssize_t padding
        rows = at_most(call, rows)
        index.found = 0
        bounds[0] = Bounds(0, rows, True, 0, rows, -1)
        if given(self, call, self.padding):
            padding = self.integer(call, self.padding, 0)
            if not -rows <= padding < rows:
                raise ValueError(
                    f"{self.name}: {self.show(call, self.padding)}, "
                    f"but must lie in [{-rows}, {rows})"
                )
            bounds.padding = padding + rows if padding < 0 else padding
        if self.start != ABSENT:
            bounds.bounded = (
                given(self, call, self.height)
                and read_limit(self, call, self.height, &bounds.height)
            )
            if not read_limit(self, call, self.start, &bounds.start):
                bounds.rows = 0
            elif bounds.start:
                bounds.rows = min(bounds.rows, -bounds.start)
            if bounds.bounded:
                bounds.rows = min(bounds.rows, bounds.height - min(bounds.height, bounds.start))
        if self.wraps and bounds.bounded:
            bounds.wrap = min(bounds.height, <uint64_t>INT64_MAX)
        if call.plan:
            (<dict>call.plan)["bounds"] = bounds[0]
        return 0

    cdef int check_index(self, Call* call, Index* index) except -1:
        """Raises for an invalid index: one that was found, or when inferring, any that is known."""
        if not (index.found & FOUND_INVALID or (call.symbols and index.view.array)):
            return 0
        cdef Py_ssize_t flat = first_invalid(index)
        if flat < 0 and call.symbols:
            return 0
        allowed = (
            f"[{-index.bounds.wrap}, {index.bounds.height if index.bounds.bounded else 'inf'})"
        )
        if flat < 0:
            raise IndexError(
                f"{self.name}: {self.names[self.index]} left {allowed} during the call"
            )
        raise IndexError(
            f"{self.name}: {entry(self, self.index, index.view, flat)}, but must lie in {allowed}"
        )

    cdef object read_bags(
        self, Call* call, Bags* bags, const View* index, View* weights, int data, const View* view
    ):
        """Fills in `bags`, whose `ends` the caller gives back. It keeps the result for `weights`.

        `view` is the data argument, at the slot `data`.
        """
        cdef View offsets
        keep = None
        if self.mode != ABSENT:
            mode = argument(call, self.mode)
            if not isinstance(mode, str) or mode not in self.choices:
                raise ValueError(
                    f"{self.name}: {self.show(call, self.mode)}, but must be "
                    f"{' or '.join(map(repr, self.choices))}"
                )
            bags.mean = mode == "mean"
        if given(self, call, self.weights):
            keep, bags.weights = self.array(call, self.weights, weights), weights
            if weights.dtype != view.dtype:
                self.refuse({
                    self.names[data]: describe(view.dtype),
                    self.names[self.weights]: describe(weights.dtype),
                })
            if bags.mean:
                raise ValueError(
                    f"{self.name}: {self.show(call, self.mode)}, but {self.names[self.weights]} "
                    "goes with 'sum' only"
                )
            if not shapes_agree(call, <View*>index, weights):
                raise ValueError(
                    f"{self.name}: {self.show_shape(call, self.weights, weights)}, "
                    f"but {self.show_shape(call, self.index, index)}; they must be the same"
                )
        if index.ndim != 2 - given(self, call, self.offsets):
            rule = "" if self.offsets == ABSENT else f" alone, or 1-d with {self.names[self.offsets]}"
            raise ValueError(
                f"{self.name}: {self.show_shape(call, self.index, index)}, "
                f"but must be 2-d{rule}"
            )
        if index.ndim == 2:
            bags.count, bags.length = index.shape[0], index.shape[1]
            return keep
        keep_offsets = self.index_array(call, self.offsets, &offsets)
        self.require_rank(call, self.offsets, &offsets, 1)
        bags.count = offsets.shape[0]
        if not bags.count and index.shape[0] > 0:
            raise ValueError(
                f"{self.name}: {self.names[self.offsets]} is empty, but must start from 0"
            )
        if offsets.array:
            read_ends(self, bags, &offsets, at_most(call, index.shape[0]))
        return keep


cdef bint read_limit(Indexed driver, Call* call, int slot, uint64_t* limit) except -1:
    """Reads an integer from 0 up. Returns False if it lies beyond every index."""
    number = driver.whole_number(slot, argument(call, slot))
    if number < 0:
        raise ValueError(f"{driver.name}: {driver.show(call, slot)}, but must be at least 0")
    try:
        limit[0] = number
    except OverflowError:
        return False
    return True


cdef str entry(Indexed driver, int slot, const View* view, Py_ssize_t flat):
    array = np.asarray(<object>view.array)
    place = np.unravel_index(flat, array.shape) if array.ndim else ()
    where = f"[{', '.join(map(str, place))}]" if place else ""
    return f"{driver.names[slot]}{where} is {brief(array[place])}"


cdef int read_ends(Indexed driver, Bags* bags, const View* offsets, Py_ssize_t n) except -1:
    cdef uint64_t limit = <uint64_t>n + (n < INT64_MAX)
    cdef Index index = Index(offsets, Bounds(0, limit, True, 0, limit, -1), 0)
    bags.ends = resolve_all(&index)
    cdef Py_ssize_t bag = end_bags(bags, n)
    if bag >= 0:
        raise ValueError(
            f"{driver.name}: {entry(driver, driver.offsets, offsets, bag)}, "
            f"but offsets must start from 0, never fall, and be at most {n}, "
            f"the length of {driver.names[driver.index]}"
        )
    return 0
