"""Races calls whose shapes, dtypes and layouts are all drawn at random."""

import math
import sys
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import numpy as np

from . import calls, race, scores
from .cases import SEED
from .tables import Table
from .timing import duration
from .workload import Array, Ids, Law, Shape, Workload

DRAWS = 12  # of each kind
LEAST, MOST = 20_000, 4_000_000  # elements that a call handles
FLOATS = ("float32", "float32", "bfloat16", "float16", "float64")
DTYPES = (*FLOATS, "int8", "int32", "int64")
LAWS: tuple[Law, ...] = ("uniform", "zipf")


class Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def size(self, low: float, high: float) -> int:
        """Each order of magnitude is as likely."""
        return int(math.exp(self.rng.uniform(math.log(low), math.log(max(low, high) + 1))))

    def pick[T](self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]

    def shape(self, ranks: Sequence[int], copies: int = 1) -> Shape:
        rank = self.pick(ranks)
        while True:
            shape = tuple(self.size(2, MOST) for _ in range(rank))
            if LEAST <= copies * math.prod(shape) <= MOST:
                return shape

    def count(self, each: int) -> int:
        """How many things of `each` elements a call handles."""
        return self.size(max(1, LEAST // each), MOST // each)


def comparison(dice: Dice) -> Workload:
    shape, dtype = dice.shape((2, 3)), dice.pick(DTYPES)
    x = Array(shape, dtype, dice.pick(("", "", "transposed", "sliced")))
    part = tuple(dice.pick((size, 1)) for size in shape)
    return Workload("less_than", x=x, y=dice.pick((x, Array(part, dtype))))


def along_an_axis(call: Callable[..., Workload], dtypes: Sequence[str], dice: Dice) -> Workload:
    shape = dice.shape((1, 2, 3))
    axis = dice.pick(range(len(shape)))
    return call(shape, dice.pick(dtypes), axis, dice.count(math.prod(shape) // shape[axis]))


def of_a_table(call: Callable[..., Workload], op: str, dice: Dice) -> Workload:
    width, length = dice.size(2, 2000), (dice.size(1, 200),) * ("bag" in op)
    shape = (dice.count(width * math.prod(length)), *length)
    ids = Ids(shape, dice.size(10, 4 * MOST // width), dice.pick(LAWS))
    return call(op, ids, width, dice.pick(FLOATS))


def stack(dice: Dice) -> Workload:
    count = dice.size(2, 64)
    shape = dice.shape((1, 2), count)
    return calls.stack(count, shape, dice.pick(DTYPES), dice.pick(range(len(shape) + 1)))


def transposed(dice: Dice) -> Workload:
    return Workload("flatten", x=Array(dice.shape((2, 3)), dice.pick(DTYPES), "transposed"))


KINDS: tuple[Callable[[Dice], Workload], ...] = (
    comparison,
    lambda dice: along_an_axis(calls.gather, DTYPES, dice),
    lambda dice: along_an_axis(calls.gather_grad, FLOATS, dice),
    lambda dice: of_a_table(calls.lookup, "embedding", dice),
    lambda dice: of_a_table(calls.lookup, "embedding_bag", dice),
    lambda dice: of_a_table(calls.table_grad, "embedding_grad", dice),
    lambda dice: of_a_table(calls.table_grad, "embedding_bag_grad", dice),
    stack,
    transposed,
)


def _ratio(field: race.Field, workload: Workload) -> float:
    case = field.run_case("", workload, SEED)
    peer = scores.fastest_peer(case)
    if peer is None:
        raise RuntimeError(f"no peer has the right result for {workload}")
    seconds: float = case["times"]["opforge"]["seconds"]
    print(f"{peer[1] / seconds:.2f}x {peer[0]}, {duration(seconds)}: {workload}", file=sys.stderr)
    return peer[1] / seconds


def untuned() -> Table:
    table, dice = [["Op", "Geometric mean", "Slower", "Worst", "Its call"]], Dice(SEED)
    with race.Field() as field:
        for name in (*scores.PEERS, "opforge"):
            field.start(name)
        for kind in KINDS:
            workloads = [kind(dice) for _ in range(DRAWS)]
            ratios = [_ratio(field, workload) for workload in workloads]
            worst = workloads[ratios.index(min(ratios))]
            mean, slower = geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
            figures = f"{mean:.2f}x", f"{slower} of {DRAWS}", f"{min(ratios):.2f}x"
            table.append([worst.op, *figures, f"`{worst}`"])
    return table
