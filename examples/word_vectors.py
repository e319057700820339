"""Trains word vectors on Python's help topics: skip-gram with negative sampling.

The same steps run with opforge and with plain NumPy, in float32 and in bfloat16.
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

import opforge as ops

Array = NDArray[Any]

WIDTH, BATCH, WINDOW, NEGATIVES, RATE = 64, 2048, 3, 5, 0.05


@dataclass
class Kernels:
    """A lookup and its gradient, and the time spent in them."""

    name: str
    lookup: Callable[[Array, Array], Array]
    gradient: Callable[[Array, Array, int], Array]
    seconds: float = 0.0

    def timed(self, kernel: Callable[..., Array], *arguments: Any) -> Array:
        start = time.perf_counter()
        result = kernel(*arguments)
        self.seconds += time.perf_counter() - start
        return result.astype(np.float32, copy=False)


def numpy_lookup(ids: Array, table: Array) -> Array:
    return table.take(ids, axis=0)


def numpy_gradient(out_grad: Array, ids: Array, height: int) -> Array:
    total = np.zeros((height, out_grad.shape[-1]), out_grad.dtype)
    np.add.at(total, ids, out_grad)
    return total


def read_text() -> tuple[list[str], Array]:
    """The vocabulary, and the text as ids with its commonest words thinned out."""
    words = re.findall(r"[a-z]{2,}", " ".join(topics.values()).lower())
    counts = Counter(words)
    vocabulary = [word for word, count in counts.most_common() if count >= 5]
    ids = {word: position for position, word in enumerate(vocabulary)}
    text = np.array([ids[word] for word in words if word in ids])
    keep = np.sqrt(1e-3 * len(text) / np.bincount(text))
    return vocabulary, text[np.random.default_rng(0).random(len(text)) < keep[text]]


def train(kernels: Kernels, text: Array, dtype: str, steps: int) -> tuple[Array, list[float]]:
    """The word vectors and each step's loss. Tables and gradients are stored in `dtype`."""
    rng = np.random.default_rng(1)
    height = int(text.max()) + 1
    words, contexts = (rng.normal(0, 0.1, (height, WIDTH)).astype(dtype) for _ in range(2))
    is_neighbour = np.arange(1 + NEGATIVES) == 0
    losses = []
    for _ in range(steps):
        places = rng.integers(WINDOW, len(text) - WINDOW, BATCH)
        neighbours = places + rng.choice([-1, 1], BATCH) * rng.integers(1, WINDOW + 1, BATCH)
        centres = text[places]
        others = np.column_stack([text[neighbours], rng.choice(text, (BATCH, NEGATIVES))])

        centre = kernels.timed(kernels.lookup, centres, words)
        other = kernels.timed(kernels.lookup, others, contexts)
        scores = np.einsum("bd,bkd->bk", centre, other)
        losses.append(float(np.logaddexp(0, np.where(is_neighbour, -scores, scores)).mean()))

        error = 1 / (1 + np.exp(-scores)) - is_neighbour
        for table, ids, out_grad in (
            (words, centres, np.einsum("bk,bkd->bd", error, other)),
            (contexts, others, np.einsum("bk,bd->bkd", error, centre)),
        ):
            step = kernels.timed(kernels.gradient, out_grad.astype(dtype), ids, height)
            table[:] = table.astype(np.float32) - RATE * step
    return words.astype(np.float32), losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    vocabulary, text = read_text()
    print(f"{len(text):,} words, {len(vocabulary):,} distinct; {steps} steps of {BATCH} pairs")
    for dtype in ("float32", "bfloat16"):
        print(f"\n{dtype}")
        for kernels in (
            Kernels("NumPy", numpy_lookup, numpy_gradient),
            Kernels("opforge", ops.embedding, ops.embedding_grad),
        ):
            start = time.perf_counter()
            vectors, losses = train(kernels, text, dtype, steps)
            falling = " ".join(f"{np.mean(part):.3f}" for part in np.array_split(losses, 5))
            print(
                f"  {kernels.name:8} loss {falling}   {time.perf_counter() - start:5.2f} s, "
                f"of which lookups and gradients {kernels.seconds:5.2f} s"
            )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print("\nNearest words, from opforge in bfloat16")
    for word in ("integer", "exception", "loop"):
        nearest = np.argsort(-vectors @ vectors[vocabulary.index(word)])[1:6]
        print(f"  {word}: {', '.join(vocabulary[i] for i in nearest)}")


if __name__ == "__main__":
    main()
