"""Each family's device driver, named `run_<family>`. The call has been checked already."""

import math
import struct
from typing import Any

import numpy as np

from opforge_runtime import backends
from opforge_runtime.backends.interface import DeviceArray
from opforge_runtime.device import indices, layout, maps, sums
from opforge_runtime.device.call import Call
from opforge_runtime.device.indices import Index
from opforge_runtime.device.launch import Element, launch, temporary, walk
from opforge_runtime.device.maps import Operand
from opforge_runtime.device.sums import Segments
from opforge_runtime.results import SparseRows

#: The arrays that one launch joins or splits.
STRANDS = 16


def run_map(call: Call) -> Any:
    kernel = call.info.kernels[call.plan["binding"]]
    names = [parameter.name for parameter in call.info.parameters if parameter.variable]
    scalars, first_axes = call.plan["scalars"], call.plan["first_axes"]
    arrays = [
        None if x else call.array(call.arguments[n]) for n, x in zip(names, scalars, strict=True)
    ]
    shapes = {array.shape if array else () for array in arrays}
    reduces = "all" in call.info.options
    if reduces and len(shapes) > 1:
        return False
    shape = shapes.pop() if reduces else call.plan["shape"]
    inputs = [
        call.operand(layout.broadcast(array, shape, first_axis), dtype)
        if array
        else Operand(scalar, call.element(dtype), call.element(dtype))
        for array, scalar, first_axis, dtype in zip(
            arrays, scalars, first_axes, kernel.inputs, strict=True
        )
    ]
    attributes = [word for value in call.plan["attributes"] for word in _attribute_words(value)]

    def run(loop: str, outputs: list[DeviceArray | None], dtypes: Any, failed: Any = None) -> None:
        ports = [Operand(x, *[call.element(d)] * 2) for x, d in zip(outputs, dtypes, strict=True)]  # type: ignore[arg-type]
        maps.run_map(call.device, call.function(loop), shape, inputs, ports, attributes, failed)

    if reduces:
        # Not a flag: those may lie on the host, and every thread reads and may write this one.
        maps.copy(failed := temporary(call.device, (), np.int64), bytes(8))
        run(kernel.loop, [None], kernel.outputs, failed)
        return not call.device.download(failed)
    if "out" in call.arguments:
        target = call.target(arrays)
        run(kernel.loop, [target], kernel.outputs)
        return call.deliver(target)
    results = [call.new(spec.shape, spec.dtype) for spec in call.results]
    starts = [first_axes[names.index(name)] for name in call.info.differentiates] or [0] * len(
        results
    )
    stretched = [
        layout.broadcast(x, shape, start) for x, start in zip(results, starts, strict=True)
    ]
    whole = [math.prod(x.shape) == math.prod(shape) for x in results]
    if any(whole):
        run(
            kernel.loop,
            [x if w else None for x, w in zip(stretched, whole, strict=True)],
            kernel.outputs,
        )
    for k, result in enumerate(results):
        if not whole[k] and 0 not in result.shape:
            terms = _terms(call, result, stretched[k])
            run(kernel.summands[k], [terms], [terms.dtype.name])
            _sum_terms(call, result, terms)
    return tuple(result.native for result in results)


def _attribute_words(value: float) -> tuple[int, int]:
    """A float comes in both widths, for devices without the wider."""
    if isinstance(value, int):
        return value, 0
    with np.errstate(over="ignore"):
        return struct.unpack("q", struct.pack("d", value))[0], int(np.float32(value).view("u4"))


def _terms(call: Call, result: DeviceArray, stretched: DeviceArray) -> DeviceArray:
    """Room for a gradient's unrounded terms, laid out as copies of `result` one after another."""
    dtype = np.promote_types(result.dtype, np.float32)
    summed = [
        n if not stride else 1 for n, stride in zip(stretched.shape, stretched.strides, strict=True)
    ]
    copies = layout.dense_strides(summed, math.prod(result.shape) * dtype.itemsize)
    scale = dtype.itemsize // result.dtype.itemsize
    strides = tuple(
        own * scale or step for own, step in zip(stretched.strides, copies, strict=True)
    )
    return temporary(call.device, stretched.shape, dtype).view(stretched.shape, strides)


def _sum_terms(call: Call, result: DeviceArray, terms: DeviceArray) -> None:
    width = math.prod(result.shape)
    count = math.prod(terms.shape) // width
    source = terms.view((count, width), layout.dense_strides((count, width), terms.dtype.itemsize))
    out = result.view((1, width), (0, result.dtype.itemsize))
    lanes = call.lanes(terms.dtype), call.lanes(result.dtype)
    sums.sum_segments(out, source, 0, Segments(count, 1, None, count), *lanes)


def _index(call: Call, role: str, bounds: dict[str, int]) -> Index:
    value = call.role(role)
    empty = not isinstance(value, DeviceArray) and not np.size(value)
    return Index(call.array(np.asarray(value, np.int64) if empty else value), bounds)


def _resolve(call: Call, keep: bool, waits: bool = False) -> tuple[Index, Any]:
    """Checks the index. With `keep`, it gives each position's row as well."""
    index = _index(call, "index", call.plan["bounds"])
    rows = temporary(call.device, (index.size,), np.int64) if keep else None
    indices.resolve(index, rows, call.flag("index", IndexError, waits))
    call.checked()
    return index, rows


def run_take(call: Call) -> Any:
    table = call.array(call.role("table"))
    index, _ = _resolve(call, keep=False)
    target = call.target([table, index.array])
    indices.take(target, table, call.plan["axis"], index)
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
        return bags._replace(divisors=sums.members_of_bags(bags, rows, index.bounds["rows"]))
    return bags


def run_bag(call: Call) -> Any:
    table = call.array(call.role("table"))
    index, rows = _resolve(call, keep=True)
    bags = _bags(call, index, rows)
    target, lanes = call.target([table, bags.weights]), call.lanes(table.dtype)
    sums.sum_segments(target, table, 0, bags._replace(rows=rows), lanes, lanes)
    return call.deliver(target)


def run_scatter_add(call: Call) -> Any:
    source, sparse = call.array(call.role("source")), "sparse" in call.info.options
    index, rows = _resolve(call, keep=True, waits=sparse)
    n, hole, height = index.size, index.bounds["rows"], call.plan["height"]
    segments = Segments(n, height, None, n)
    if "mode" in call.info.roles:
        bags = _bags(call, index, rows, waits=sparse)
        bag_of = sums.bag_of_positions(bags, rows)
        segments = segments._replace(rows=bag_of, weights=bags.weights, row_divisors=bags.divisors)
    keys, order = indices.sort(rows, hole)
    targets = None
    if sparse:
        call.wait_for_checks()
        call.written.append(targets := indices.distinct(keys, hole))
        target = call.new((*targets.shape, source.shape[-1]), source.dtype)
    else:
        target = call.target([source, segments.weights])
    if 0 not in target.shape:
        count, lanes = target.shape[call.plan["axis"]], call.lanes(source.dtype)
        ends = sums.ends_of_rows(keys, count, targets, hole)
        segments = segments._replace(number=count, ends=ends, order=order)
        sums.sum_segments(target, source, call.plan["axis"], segments, lanes, lanes)
    return SparseRows(targets.native, target.native, height) if targets else call.deliver(target)


def _diagonal_of(matrix: DeviceArray, offset: int, length: int) -> DeviceArray:
    shift = abs(offset) * matrix.strides[offset > 0] if length else 0
    return matrix.view((length,), (sum(matrix.strides),), shift)


def run_diagonal(call: Call) -> Any:
    source = call.array(call.role("source")) if "source" in call.info.roles else None
    target, line = call.target([source]), (call.plan["offset"], call.plan["length"])
    if source and len(target.shape) == 1:
        maps.copy(target, _diagonal_of(source, *line))
    else:
        maps.copy(target, call.plan["padding"])
        maps.copy(_diagonal_of(target, *line), source or np.ones((), target.dtype).tobytes())
    return call.deliver(target)


def run_reshape(call: Call) -> Any:
    source, shape = call.role("source"), call.results[0].shape
    if (strides := layout.reshaped_strides(source, shape)) is not None:  # type: ignore[arg-type]
        return call.device.reshape(source, shape, strides)  # type: ignore[arg-type]
    result = call.new(shape, source.dtype)
    maps.copy(
        result.view(source.shape, layout.dense_strides(source.shape, source.dtype.itemsize)), source
    )
    return result.native


def _weave(joined: DeviceArray, axis: int, strands: dict[int, DeviceArray], joining: bool) -> None:
    """Moves contiguous strands of the joined array's dtype, each at its place along `axis`."""
    size, places = joined.dtype.itemsize, sorted(strands)
    for first in range(0, len(places), STRANDS):
        band = places[first : first + STRANDS]
        dense = layout.dense_strides(strands[band[0]].shape, size)
        shape = (*joined.shape[:axis], len(band), *joined.shape[axis + 1 :])
        unit = [int(other == axis) for other in range(len(shape))]
        own = tuple(
            0 if mark else stride for mark, stride in zip(unit, joined.strides, strict=True)
        )
        axes = layout.merge(shape, [own, (*dense[:axis], 0, *dense[axis:]), tuple(unit)])
        shifts = [place * joined.strides[axis] for place in band]
        aligned = layout.alignment(*shifts, *(strands[place].offset for place in band))
        length = math.gcd(
            layout.run_length(axes, [joined, strands[band[0]]]), max(1, aligned // size)
        )
        buffers = {
            f"strand{k}": strands[band[k]] if k < len(band) else None for k in range(STRANDS)
        }
        launch(
            joined.device,
            "weave",
            {"joined": joined, **buffers},
            {**walk(layout.coarsen(axes, length)), "shifts": shifts + [0] * (STRANDS - len(band))},
            element=Element.raw(length * size),
            whole=length > 1,
            joining=joining,
        )


def run_stack(call: Call) -> Any:
    arrays, axis = [call.array(x) for x in call.role("sources")], call.plan["axis"]
    target, plain = call.target(arrays), {}
    for place, array in enumerate(arrays):
        if array.dtype == target.dtype and layout.is_contiguous(array):
            plain[place] = array
            continue
        strides = (*target.strides[:axis], *target.strides[axis + 1 :])
        share = target.view(array.shape, strides, place * target.strides[axis])
        if array.dtype == target.dtype:
            maps.copy(share, array)
        else:
            source, out = (call.operand(x, target.dtype.name) for x in (array, share))
            maps.run_map(call.device, None, array.shape, [source], [out])
    _weave(target, axis, plain, joining=True)
    return call.deliver(target)


def run_unstack(call: Call) -> Any:
    parts = [call.new(spec.shape, spec.dtype) for spec in call.results]
    _weave(call.role("source"), call.plan["axis"], dict(enumerate(parts)), joining=False)
    return tuple(part.native for part in parts)


def to_dense(native_rows: Any, native_values: Any, height: int) -> Any:
    rows, values = backends.adopt(native_rows), backends.adopt(native_values)
    if not (rows and values):
        raise TypeError("to_dense: rows and values must be arrays of one kind")
    device = rows.device = values.device
    written: list[DeviceArray] = []
    device.begin([rows, values])
    try:
        dense = device.empty((height, *values.shape[1:]), values.dtype)
        maps.copy(dense, bytes(values.dtype.itemsize))
        indices.take(values, dense, 0, Index(rows, indices.below(height)), put=True)
        written.append(dense)
    finally:
        device.finish(written)
    return dense.native
