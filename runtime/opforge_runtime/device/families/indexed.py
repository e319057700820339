"""The families with an index: lookups, bags and their gradients."""

from typing import Any

import numpy as np

from opforge_runtime import backends
from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import indices, layout, maps, sorting, sums
from opforge_runtime.device.call import Call
from opforge_runtime.device.indices import Index
from opforge_runtime.device.launch import temporary
from opforge_runtime.device.sums import Segments
from opforge_runtime.results import SparseRows


def _index(call: Call, role: str, bounds: dict[str, int]) -> Index:
    value = call.role(role)
    empty = not isinstance(value, DeviceArray) and not np.size(value)
    return Index(call.array(np.asarray(value, np.int64) if empty else value), bounds)


def _resolve(
    call: Call, index: Index, dtype: Any = None, waits: bool = False, width: int = 1
) -> Any:
    """Checks the index. With a `dtype`, it gives each position's row as well."""
    rows = temporary(call.device, (index.size * width,), dtype) if dtype else None
    indices.resolve(index, rows, call.flag("index", IndexError, waits), width)
    call.checked()
    return rows


def run_take(call: Call) -> Any:
    table, axis = call.array(call.role("table")), call.plan["axis"]
    index = _index(call, "index", call.plan["bounds"])
    if lines := indices.as_lines(table, axis, index):
        rows = _resolve(call, index, lines.row_dtype, width=lines.width)
    elif indices.suits_resolving(table, axis, index):
        rows, shape = _resolve(call, index, np.uint32), index.array.shape
        index = Index(rows.view(shape, layout.dense_strides(shape, 4)), index.bounds, resolved=True)
    else:
        _resolve(call, index)
    target = call.target([table, index.array])
    if lines and lines.can_fill(target):
        indices.take_from_lines(target, table, axis, lines, rows)
    else:
        indices.take(target, table, axis, index)
    return call.deliver(target)


def _bags(call: Call, index: Index, rows: DeviceArray, waits: bool = False) -> Segments:
    """The bags as segments of positions, with their weights and, for a mean, their divisors."""
    if call.role("offsets") is None:
        bags = Segments(index.size, index.array.shape[0], None, index.array.shape[1])
    else:
        bounds = indices.below(index.size + 1)
        offsets, flag = _index(call, "offsets", bounds), call.flag("offsets", ValueError, waits)
        ends = sums.ends_of_bags(offsets, index.size, flag)
        bags = Segments(index.size, offsets.size, ends, index.size)
        call.checked()
    if call.role("weights") is not None:
        return bags._replace(weights=maps.contiguous(call.array(call.role("weights"))))
    if call.role("mode") == "mean":
        padded = rows if index.bounds["padding"] >= 0 else None
        members = sums.members_of_bags(call.device, bags, padded, index.bounds["rows"])
        return bags._replace(divisors=members)
    return bags


def run_bag(call: Call) -> Any:
    table = call.array(call.role("table"))
    index = _index(call, "index", call.plan["bounds"])
    rows = _resolve(call, index, np.int64)
    bags = _bags(call, index, rows)
    target, lanes = call.target([table, bags.weights]), call.lanes(table.dtype)
    sums.sum_segments(target, table, 0, bags._replace(rows=rows), lanes, lanes)
    return call.deliver(target)


def run_scatter_add(call: Call) -> Any:
    source, sparse = call.array(call.role("source")), "sparse" in call.info.options
    index = _index(call, "index", call.plan["bounds"])
    rows = _resolve(call, index, np.int64, waits=sparse)
    n, hole, height = index.size, index.bounds["rows"], call.plan["height"]
    segments = Segments(n, height, None, n)
    if "mode" in call.info.roles:
        bags = _bags(call, index, rows, waits=sparse)
        bag_of = sums.bag_of_positions(call.device, bags)
        segments = segments._replace(rows=bag_of, weights=bags.weights, row_divisors=bags.divisors)
    keys, order = sorting.sort(rows, hole)
    segments, lanes = segments._replace(order=order, keys=keys, hole=hole), call.lanes(source.dtype)
    if sparse:
        counts = sorting.count_runs(keys, hole, call.ask())
        call.wait_for_answer()
        most = min(n, hole)
        distinct = call.new_counted((most,), np.dtype(np.int64))
        target = call.new_counted((most, source.shape[-1]), source.dtype)
        ends, present = sorting.list_runs(keys, hole, counts, distinct)
        segments = segments._replace(number=most, ends=ends, present=present)
        sums.sum_segments(target, source, 0, segments, lanes, lanes)
        return call.conclude(lambda natives, _: SparseRows(natives[0], natives[1], height))
    target, axis = call.target([source, segments.weights]), call.plan["axis"]
    if 0 not in target.shape:
        ends = sums.ends_of_rows(keys, target.shape[axis], hole)
        segments = segments._replace(number=target.shape[axis], ends=ends)
        sums.sum_segments(target, source, axis, segments, lanes, lanes)
    return call.deliver(target)


def to_dense(native_rows: Any, native_values: Any, height: int) -> Any:
    rows, values = backends.adopt(native_rows), backends.adopt(native_values)
    if not (rows and values):
        raise TypeError("to_dense: rows and values must be arrays of one kind")
    device = rows.device = values.device
    written: list[DeviceArray] = []
    with device.working([rows, values], written):
        dense = device.empty((height, *values.shape[1:]), values.dtype)
        maps.copy(dense, bytes(values.dtype.itemsize))
        indices.take(values, dense, 0, Index(rows, indices.below(height)), put=True)
        written.append(dense)
    return dense.native
