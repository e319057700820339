"""opforge inside PyTorch programs, beside PyTorch's own ops and layers."""

import functools
from importlib import import_module
from statistics import geometric_mean
from typing import Any

import numpy as np

from . import heat, race, scores, store, turns
from .cases import SEED
from .machine import CORES
from .tables import Table
from .timing import Call, duration
from .workload import Ids

#: A table's height and width, and a batch of ids for it. A bag is a row of the batch.
TABLES = ((30_000, 768, (32, 257)), (1_000_000, 32, (4_099, 26)))
LAYERS = [
    (kind, table, dtype, law, sparse)
    for kind in ("Embedding", "EmbeddingBag")
    for table in TABLES
    for dtype in ("float32", "bfloat16")
    for law, sparse in (("uniform", False), ("zipf", False), ("zipf", True))
]


def tensors() -> Table:
    """The race's small calls, on tensors, beside PyTorch's best way."""
    record = store.load(f"race-{SEED}")
    if not race.finished(record) or scores.TENSORS not in record["versions"]:
        return []
    table, ratios = [["Call", "opforge", "PyTorch", "Ratio"]], []
    for name, case in record["cases"].items():
        own, theirs = (case["times"][x].get("seconds") for x in (scores.TENSORS, "torch"))
        if name.startswith("small/") and theirs:
            ratios.append(theirs / own)
            table.append([name[6:], duration(own), duration(theirs), f"{ratios[-1]:.2f}x"])
    return [*table, ["**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}x**"]]


def on_threads(threads: int, call: Call) -> Call:
    import_module("torch").set_num_threads(threads)
    return call


def _step(layer: Any, ids: Any, grad: Any) -> Any:
    """Forward and backward. A sparse gradient is merged, as an optimiser would have it."""
    layer.weight.grad = None
    layer(ids).backward(grad)
    gradient = layer.weight.grad.coalesce() if layer.sparse else layer.weight.grad
    if gradient.is_cuda:
        import_module("torch").cuda.synchronize()
    return gradient


def prepare_layer(library: str, device: str, position: int) -> None:
    torch, nn = import_module("torch"), import_module(f"{library}.nn")
    kind, (height, width, shape), dtype, law, sparse = LAYERS[position]
    turns.finalists.clear()
    heat.settle_malloc()
    weight = torch.ones(height, width, dtype=getattr(torch, dtype), device=device)
    options = {"mode": "sum"} if kind == "EmbeddingBag" else {}
    layer = getattr(nn, kind).from_pretrained(weight, freeze=False, sparse=sparse, **options)
    drawn = Ids(shape, height, law).draw(np.random.default_rng(SEED))  # type: ignore[arg-type]
    ids = torch.tensor(drawn, device=device)
    step = functools.partial(_step, layer, ids, torch.ones_like(layer(ids)))
    # PyTorch's bfloat16 sums stall at 256.
    counts = np.minimum(np.bincount(drawn.ravel(), minlength=height), 256)
    np.testing.assert_array_equal(step().to_dense()[:, -1].float().clamp(max=256).cpu(), counts)
    for threads in {1, CORES} if library == "torch" and device == "cpu" else {CORES}:
        turns.finalists[str(threads)] = functools.partial(on_threads, threads, step)


def layers(device: str = "cpu") -> Table:
    ours, theirs = [], []
    with turns.Entrant() as own, turns.Entrant() as peer:
        for position in range(len(LAYERS)):
            own.turn(prepare_layer, "opforge", device, position)
            peer.turn(prepare_layer, "torch", device, position)
            (a, _), (b, _) = turns.take_turns([own, peer])
            ours.append(a)
            theirs.append(b)
    table = [["Layer", "Table", "Ids", "opforge.nn", "torch.nn", "Ratio"]]
    for (kind, (height, width, shape), dtype, law, sparse), a, b in zip(
        LAYERS, ours, theirs, strict=True
    ):
        labels = (
            kind + ", sparse" * sparse,
            f"{height:,} x {width} {dtype}",
            f"{shape[0]} x {shape[1]} {law}",
        )
        table.append([*labels, duration(a), duration(b), f"{b / a:.2f}x"])
    mean = geometric_mean(b / a for a, b in zip(ours, theirs, strict=True))
    return [*table, ["**Geometric mean**", "", "", "", "", f"**{mean:.2f}x**"]]
