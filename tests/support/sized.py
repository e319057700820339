"""Calls of a chosen size, for the boundaries of vectors, chunks and blocks."""

import numpy as np

from support import data
from support.call import Call
from support.suite import COMPARISONS, SUMS, WITH_INDICES


def lookup_call(name, values, ids, height):
    """A gather or embedding op over 1-d `ids`. `values` is the table, or for a gradient one row
    an id. Bags hold four ids going forward, and one going back."""
    match name:
        case "gather":
            return Call(name, values, ids)
        case "embedding" | "c_embedding":
            return Call(name, ids, values)
        case "embedding_bag":
            return Call(name, ids, values, np.arange(0, len(ids), 4))
        case "gather_grad":
            return Call(name, values, ids, (height, values.shape[1]))
        case "embedding_bag_grad":
            return Call(name, values, ids, height, np.arange(len(ids)))
        case _:
            return Call(name, values, ids, height)


def sized_call(name, dtype, rows, width, rng, make=None):
    """A call that handles about `rows` rows of `width` elements, filled by `make`."""
    compares = name in (*COMPARISONS, "equal_all")
    make = make or (data.coarse if compares or name in SUMS else data.random_bits)

    def array(*shape, dtype=dtype):
        return make(rng, shape, dtype)

    if name in WITH_INDICES:
        height = rows // 3 + 1
        values = array(rows if name.endswith("_grad") else height, width)
        return lookup_call(name, values, data.uniform_ids(rng, rows, height), height)
    match name:
        case "equal_all":
            x = array(rows, width)
            return Call(name, x, x.copy())
        case "complex_grad":
            out_grad = array(rows, width, dtype=np.promote_types(dtype, np.complex64))
            return Call(name, out_grad, array(rows, 1), array(width))
        case "diag":
            return Call(name, array(round((rows * width) ** 0.5)), -1, 1)
        case "diag_grad":
            return Call(name, array(min(rows, width)), (rows, width))
        case "eye":
            return Call(name, rows, width, dtype=dtype)
        case "flatten" | "flatten2":
            return Call(name, array(rows, width))
        case "flatten_grad":
            return Call(name, array(rows, width), (width, rows))
        case "stack":
            return Call(name, [array(rows // 3, width) for _ in range(3)], 1)
        case "stack_grad":
            return Call(name, array(rows // 3, 3, width), 1)
        case _:
            return Call(name, array(rows, width), array(rows, width))


def large_call(name, rng):
    """A float32 call over some megabytes, which several threads share."""
    return sized_call(name, "float32", 1543, 389, rng)
