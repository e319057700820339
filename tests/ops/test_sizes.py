"""Sizes below, at and above the widths of vectors, tiles and chunks."""

import itertools

import numpy as np
import pytest

from support import data
from support.call import Call
from support.compare import check
from support.sized import sized_call
from support.suite import (
    COMPARISONS,
    SUMS,
    WITH_INDICES,
    cells,
    dtypes_of,
    each_dtype,
    each_op,
    one_per_width,
)

LENGTHS = data.around_powers_of_two(17)
SHORT_LENGTHS = data.around_powers_of_two(12)
WIDTHS = (*range(1, 131), 255, 256, 257, 768, 1027, 5000, 40_000)
COUNTS = (*range(1, 21), 33, 100, 3000)

each_width = each_dtype(one_per_width("gather"))


def distinct_loops(name):
    """Sums have a loop for each dtype; moving data has one for each width."""
    return dtypes_of(name) if name in SUMS else one_per_width(name)


@each_dtype()
def test_comparison_lengths(dtype, rng):
    x, y = (data.coarse(rng, LENGTHS[-1], dtype) for _ in range(2))
    for name in COMPARISONS:
        for length in LENGTHS:
            check(Call(name, x[:length], y[:length]))
    for length in LENGTHS:
        check(Call("less_than", x[:length], y[0]))
        check(Call("less_equal", x[0], y[:length]))


@pytest.mark.parametrize("dtypes", [("int8", "float32"), ("int64", "uint64"), ("bfloat16", "f2")])
def test_mixed_comparison_lengths(dtypes, rng):
    x, y = (data.coarse(rng, 2 * LENGTHS[-1], dtype) for dtype in dtypes)
    for length in LENGTHS:
        check(Call("less_than", x[:length], y[:length]))
        check(Call("equal", x[:length], y[: 2 * length : 2]))


@each_width
def test_broadcast_row_widths(dtype, rng):
    for width in WIDTHS:
        x = data.coarse(rng, (5, width), dtype)
        check(Call("greater_than", x, x[2]))
        check(Call("not_equal", x[:, :1], x))


@cells(["complex", "complex_grad"])
def test_complex_sizes(name, dtype, rng):
    for length in LENGTHS:
        check(sized_call(name, dtype, length, 1, rng))
    for width in WIDTHS:
        check(sized_call(name, dtype, 3, width, rng))


@cells(WITH_INDICES, distinct_loops)
def test_row_widths(name, dtype, rng):
    for width in WIDTHS:
        check(sized_call(name, dtype, 5, width, rng))


@cells(["embedding_bag"])
def test_bag_widths_in_a_table_beyond_the_cache(name, dtype, rng):
    table = data.coarse(rng, (2100, 200), dtype)
    ids, offsets = data.uniform_ids(rng, 90, len(table)), [0, 0, 1, 2, 4, 7, 7, 50, 51]
    weights = data.coarse(rng, len(ids), dtype)
    for width in range(1, 200):
        check(Call(name, ids, table[:, 1 : width + 1], offsets, mode="mean"))
        check(Call(name, ids, table[:, -width:], offsets, per_sample_weights=weights))


def test_short_rows_of_a_table_beyond_the_cache(rng):
    memory = data.random_bits(rng, 5 << 20, "uint8")
    for width in range(1, 131):
        table = memory[: len(memory) // width * width].reshape(-1, width)
        for count in (7, 100):
            ids = data.uniform_ids(rng, count, len(table))
            check(Call("embedding", ids, table))
            check(Call("embedding", ids, table, int(ids[3])))


@each_op(WITH_INDICES)
def test_index_counts(name, rng):
    for count in LENGTHS:
        check(sized_call(name, "float32", count, 1 + count % 2, rng))


@each_width
def test_gather_along_inner_axes(dtype, rng):
    for count in SHORT_LENGTHS:
        index = rng.integers(-50, 50, count)
        for shape in ((3, 50), (2, 50, 3)):
            check(Call("gather", data.random_bits(rng, shape, dtype), index, 1))
            out_grad = data.coarse(rng, (shape[0], count, *shape[2:]), dtype)
            check(Call("gather_grad", out_grad, index, shape, 1))


@each_width
@pytest.mark.parametrize("shape", [(16, 16), (37, 131), (2, 19, 700), (9, 30_720), (17, 30_721)])
def test_gather_much_of_a_last_axis(dtype, shape, rng):
    x = data.random_bits(rng, (*shape[:-1], shape[-1] + 3), dtype)[..., 1:-2]
    for count in (shape[-1] + 1, 257, 2 * 2048 + 5):
        index = rng.integers(-shape[-1], shape[-1], count)
        check(Call("gather", x, index, -1))
        check(Call("gather", x[::-1], index[None], -1))


@each_dtype()
def test_gradient_of_a_few_columns_of_many_rows(dtype, rng):
    for shape, index in (((3001, 4), [3, 0, 3]), ((2, 700, 5, 2), [1]), ((999, 1), [0, -1])):
        axis = len(shape) // 2
        out_grad = data.coarse(rng, (*shape[:axis], len(index), *shape[axis + 1 :]), dtype)
        for layout in (np.copy, np.asfortranarray):
            check(Call("gather_grad", layout(out_grad), np.array(index), shape, axis))


@each_width
def test_transposed_sides(dtype, rng):
    sides = (*data.around_powers_of_two(6), 300)
    for rows, columns in itertools.product(sides, sides):
        x = data.coarse(rng, (rows, columns), dtype)
        check(Call("flatten", x.T))
        check(Call("less_than", x.T, data.coarse(rng, (columns, rows), dtype)))
        check(Call("gather", x.T, rng.integers(0, max(columns, 1), columns)))


@each_width
def test_stack_counts(dtype, rng):
    for count in COUNTS:
        for shape in ((67,), (5, 3)) if count > 100 else ((1,), (131,), (35, 2), (5, 33)):
            xs = list(data.random_bits(rng, (count, *shape), dtype))
            for axis in range(len(shape) + 1):
                check(Call("stack_grad", check(Call("stack", xs, axis)), axis))


@pytest.mark.parametrize("megabytes", [1, 11, 21])
@pytest.mark.parametrize(
    ("count", "width"), [(7, 1), (70, 3), (26, 16), (3, 17), (70, 20), (9, 99), (5, 1027)]
)
def test_large_stacks_of_short_runs(megabytes, count, width, rng):
    shape = (count, (megabytes << 18) // (count * width), width)
    xs = list(np.resize(data.random_bits(rng, 100_003, "float32"), shape))
    check(Call("stack_grad", check(Call("stack", xs, 1)), 1))
    check(Call("stack", [*xs[1:], xs[0][::-1]], 1))


@each_width
def test_stack_lengths(dtype, rng):
    for count in (2, 3):
        source = data.random_bits(rng, (count, LENGTHS[-1]), dtype)
        for length in LENGTHS:
            for axis in (0, 1):
                stacked = check(Call("stack", list(source[:, :length]), axis))
                check(Call("stack_grad", stacked, axis))


@each_width
def test_square_sizes(dtype, rng):
    for side in data.around_powers_of_two(8):
        for name in ("diag", "diag_grad", "eye"):
            check(sized_call(name, dtype, side, side + 2, rng))
        square = data.random_bits(rng, (side, side), dtype)
        check(Call("diag", square, 1))
        check(Call("diag_grad", square, (side,)))
        check(Call("flatten", square.T))


@each_op(["complex", "gather", "embedding", "c_embedding", "diag", "eye", "stack", "stack_grad"])
def test_tens_of_megabytes(name, rng):
    """Large enough for streaming stores, with rows that do not end on a cache line."""
    pool = data.random_bits(rng, 100_003, "float64")

    def repeat(rng, shape, dtype):
        return np.resize(pool, shape)

    check(sized_call(name, "float64", 2400 if name == "complex" else 4800, 1027, rng, repeat))


@each_op(
    ["gather_grad", "embedding_grad", "c_embedding_grad", "embedding_bag_grad", "diag_grad", "eye"]
)
def test_reused_memory_is_cleared(name, rng):
    call = sized_call(name, "float64", 1500, 301, rng)
    if name in WITH_INDICES:
        call = call.map(lambda ids: ids // 7 * 7, [call.index_key])
    for _ in range(2):
        check(call).fill(np.nan)
