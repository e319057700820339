"""Factorises a matrix of ratings, with the users' and the items' vectors spread over the ranks.

    mpiexec -n 3 python examples/sharded_embedding.py

Each rank draws its own ratings, and none ever holds a whole table.
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opforge as ops
from opforge.distributed import ShardedEmbedding, shard_rows  # type: ignore[import-not-found]

USERS, ITEMS, WIDTH, BATCH, RATE = 2003, 1001, 8, 8192, 0.05


def rating(users: NDArray[Any], items: NDArray[Any]) -> NDArray[Any]:
    """The taste that is to be learnt. It has rank 2."""
    return np.asarray(np.cos(users - items), np.float32)


def new_table(height: int, rng: np.random.Generator) -> ShardedEmbedding:
    shard = 0.2 * rng.standard_normal((len(shard_rows(height)), WIDTH), np.float32)
    return ShardedEmbedding(shard, sparse=True)


def descend(table: ShardedEmbedding, out_grad: NDArray[Any], ids: NDArray[Any]) -> None:
    rows, values, _ = table.backward(out_grad, ids)
    table.weight[rows] -= RATE * values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps
    first_row = shard_rows(USERS).start
    rng, ranks = np.random.default_rng(first_row), len(ops.all_gather(0))
    user_table, item_table = new_table(USERS, rng), new_table(ITEMS, rng)
    for step in range(steps + 1):
        users, items = (rng.integers(0, height, BATCH // ranks) for height in (USERS, ITEMS))
        user_vectors, item_vectors = user_table(users), item_table(items)
        errors = np.vecdot(user_vectors, item_vectors) - rating(users, items)
        descend(user_table, errors[:, None] * item_vectors, users)
        descend(item_table, errors[:, None] * user_vectors, items)
        if step % 20 == 0:
            loss = ops.all_gather(errors**2, concat=True).mean()
            if first_row == 0:
                print(f"step {step:3} on {ranks} ranks: loss {loss:.4f}")


if __name__ == "__main__":
    main()
