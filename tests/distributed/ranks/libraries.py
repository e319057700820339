"""Other libraries' arrays, with no need for PyTorch."""

import numpy as np

import opforge as ops
from opforge.distributed import ShardedEmbedding
from ranks.gathers import LARGE, pieces
from ranks.tables import Problem
from support import frameworks
from support.compare import assert_same_bits


def round_trips(world, library):
    xs, problem = pieces(world, LARGE, "bfloat16"), Problem(world, 31)
    assert_same_bits(library.get(ops.all_gather(library.put(xs[world.rank]))), np.stack(xs))
    got = ShardedEmbedding(library.put(problem.shard))(problem.ids)
    assert_same_bits(library.get(got), problem.result())


def paddle(world):
    round_trips(world, frameworks.Paddle())
