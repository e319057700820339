"""How long the author of a spec waits for the command."""

import copy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from .tables import Table

SPEC = Path(__file__).with_name("fused.yaml")
MANY, ROUNDS = 500, 3
COMMAND = (sys.executable, "-m", "opforge_codegen")


def _seconds(folder: Path, *commands: tuple[str, ...]) -> float:
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def _edit(folder: Path, factor: int) -> float:
    """The time from a changed swiglu to its result, which is checked."""
    text = SPEC.read_text().replace("return x * s * y", f"return x * s * y * {factor}")
    (folder / "ops.yaml").write_text(text)
    use = "import sys; sys.path[0] = 'generated'; from fused import swiglu; "
    use += f"assert swiglu(99.0, 1.0) == 99 * {factor}"
    return _seconds(folder, (*COMMAND, "build"), (sys.executable, "-c", use))


def _generate(folder: Path, names: list[str]) -> float:
    """The time for MANY ops, which take turns at being each of `names`."""
    ops = yaml.safe_load(SPEC.read_text())["ops"]
    many = {f"op{k}": copy.deepcopy(ops[names[k % len(names)]]) for k in range(MANY)}
    spec = {"package": "many", "backends": ["cpu", "cuda", "opencl"], "ops": many}
    (folder / "ops.yaml").write_text(yaml.safe_dump(spec))
    shutil.rmtree(folder / "generated", ignore_errors=True)
    return _seconds(folder, (*COMMAND, "generate"))


def authoring() -> Table:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first, *edits = (_edit(folder, factor) for factor in range(2, 3 + ROUNDS))
        mixed, heavy = (
            statistics.median(_generate(folder, names) for _ in range(ROUNDS))
            for names in (["swiglu", "gelu", "mish", "huber"], ["swiglu"])
        )
    return [
        ["Step", "Time", "Target"],
        ["the first build of the four fused ops, to a result", f"{first:.1f} s", ""],
        [
            "editing swiglu and its gradient, to a result",
            f"{statistics.median(edits):.1f} s",
            "10 s",
        ],
        [f"generating {MANY} ops like those four", f"{mixed:.1f} s", "5 s"],
        [f"generating {MANY} like swiglu, each with its gradient", f"{heavy:.1f} s", "5 s"],
    ]
