"""Races the ops of fused.yaml against the other ways to get a fused op."""

import functools
import math
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from opforge_codegen.project import Project

from . import heat, machine, store, turns
from .pytorch import on_threads
from .tables import Table
from .timing import Call, duration

PROJECT = store.RESULTS / "fused"
SIZES, DTYPES = (3_001, 400_003, 12_000_017), ("float32", "bfloat16")
#: The peers that it should beat twice over, and the compilers that it should match.
EAGER, COMPILERS = ("PyTorch", "Numba", "numexpr"), ("torch.compile", "JAX")

#: Each op as a formula over a library's functions `m`.
FORMULAS: dict[str, Callable[..., Any]] = {
    "swiglu": lambda m, x, y: x / (1 + m.exp(-x)) * y,
    "gelu": lambda m, x, y: 0.5 * x * (1 + m.erf(x * math.sqrt(0.5))),
    "mish": lambda m, x, y: x * m.tanh(m.log1p(m.exp(x))),
    "huber": lambda m, x, y: m.where(abs(x - y) < 1, 0.5 * (x - y) ** 2, abs(x - y) - 0.5),
}
#: PyTorch has most of them built in, which is its best way.
BUILT_IN: dict[str, Callable[..., Any]] = {
    "swiglu": lambda f, x, y: f.silu(x).mul_(y),
    "gelu": lambda f, x, y: f.gelu(x),
    "mish": lambda f, x, y: f.mish(x),
    "huber": lambda f, x, y: f.huber_loss(x, y, reduction="none"),
}
#: numexpr has no erf.
NUMEXPR = {
    "swiglu": "x / (1 + exp(-x)) * y",
    "mish": "x * tanh(log1p(exp(x)))",
    "huber": "where(abs(x - y) < 1, half * (x - y) ** 2, abs(x - y) - half)",
}
NUMBA = {
    "swiglu": "x / (f(1) + math.exp(-x)) * y",
    "gelu": "f(0.5) * x * (f(1) + math.erf(x * f(0.7071067811865476)))",
    "mish": "x * math.tanh(math.log1p(math.exp(x)))",
    "huber": "f(0.5) * (x - y) * (x - y) if abs(x - y) < f(1) else abs(x - y) - f(0.5)",
}


def ways(library: str, op: str, x: Any, y: Any) -> Iterator[Call]:
    """Each way that `library` has. Numba and numexpr have none for bfloat16."""
    if library == "opforge":
        sys.path.insert(0, str(PROJECT / "generated"))
        kernel = getattr(import_module("fused"), op)
        yield (lambda: kernel(x, y)) if op in ("swiglu", "huber") else lambda: kernel(x)
    elif library in ("PyTorch", "torch.compile"):
        yield from _torch_ways(library, op, x, y)
    elif library == "JAX":
        jax = import_module("jax")
        functions = type("Functions", (), vars(jax.numpy) | {"erf": jax.lax.erf})
        jitted = jax.jit(lambda x, y: FORMULAS[op](functions, x, y))
        a, b = jax.device_put((x, y))
        yield lambda: jitted(a, b).block_until_ready()
    elif library == "Numba" and x.dtype == "float32":
        scalar = eval(f"lambda x, y: {NUMBA[op]}", {"math": math, "f": np.float32})
        for target in ("cpu", "parallel"):
            options = {"target": target, "fastmath": True}
            ufunc = import_module("numba").vectorize(["f4(f4, f4)"], **options)(scalar)
            yield lambda ufunc=ufunc: ufunc(x, y)  # type: ignore[misc]
    elif library == "numexpr" and x.dtype == "float32" and op in NUMEXPR:
        numexpr, names = import_module("numexpr"), {"x": x, "y": y, "half": np.float32(0.5)}
        yield lambda: numexpr.evaluate(NUMEXPR[op], names)


def _torch_ways(library: str, op: str, x: Any, y: Any) -> Iterator[Call]:
    peer, torch = import_module(f"{__package__}.peers.torch"), import_module("torch")
    a, b, functional = peer.native(x), peer.native(y), torch.nn.functional
    if library == "torch.compile":
        torch.compiler.reset()
        compiled = torch.compile(lambda a, b: FORMULAS[op](torch, a, b), dynamic=False)
        yield lambda: compiled(a, b)
        return
    yield lambda: BUILT_IN[op](functional, a, b)


def cases() -> list[tuple[str, str, int]]:
    return [(op, dtype, size) for op in FORMULAS for dtype in DTYPES for size in SIZES]


def prepare(library: str, op: str, dtype: str, size: int) -> None:
    turns.finalists.clear()
    heat.settle_malloc()
    exact = type("Functions", (), vars(np) | {"erf": np.vectorize(math.erf)})
    x, y = np.random.default_rng(size).standard_normal((2, size), "float32").astype(dtype)
    want = FORMULAS[op](exact, *(v[:1000].astype(float) for v in (x, y)))
    for position, call in enumerate(ways(library, op, x.copy(), y.copy())):
        got = call()[:1000]
        got = np.asarray(got.float() if hasattr(got, "float") else got, float)
        error = 1e-5 if dtype == "float32" else 0.03
        np.testing.assert_allclose(got, want, error, error, err_msg=f"{library} {op}")
        if library == "PyTorch":
            for threads in {1, machine.CORES}:
                turns.finalists[str(threads)] = functools.partial(on_threads, threads, call)
        else:
            turns.finalists[str(position)] = lambda call=call: call  # type: ignore[misc]


def times() -> Iterator[dict[str, float]]:
    """For each case, each library's best time, or infinity."""
    with ExitStack() as stack:
        field = {x: stack.enter_context(turns.Entrant()) for x in (*EAGER, *COMPILERS, "opforge")}
        for case in cases():
            for library, entrant in field.items():
                entrant.turn(prepare, library, *case)
            best = turns.take_turns([*field.values()])
            yield {library: seconds for library, (seconds, _) in zip(field, best, strict=True)}


def build() -> Path:
    PROJECT.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_suffix(".yaml"), PROJECT / "ops.yaml")
    project = Project(PROJECT)
    project.generate()
    project.build()
    return PROJECT


def fused() -> Table:
    build()
    table = [["Op", "Dtype", "Elements", "opforge", "Over eager", "Over compiled"]]
    ratios: dict[tuple[str, ...], list[float]] = {EAGER: [], COMPILERS: []}
    for (op, dtype, size), seconds in zip(cases(), list(times()), strict=True):
        own = seconds["opforge"]
        table.append([op, dtype, f"{size:,}", duration(own)])
        for peers, found in ratios.items():
            best, name = min((seconds[peer], peer) for peer in peers)
            found.append(best / own)
            table[-1].append(f"{found[-1]:.2f}x {name}")
    means = (f"**{geometric_mean(found):.2f}x**" for found in ratios.values())
    return [*table, ["**Geometric mean**", "", "", "", *means], ["Target", "", "", "", "2x", "1x"]]
