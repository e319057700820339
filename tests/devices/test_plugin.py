"""A vendor's package adds a backend, with no change to opforge or its spec."""

import os
import shutil
from pathlib import Path

from support.processes import ROOT, opforge, python, script


def test_an_installed_backend_shows_in_the_registry_the_errors_and_the_matrix(opencl, tmp_path):
    source, site = (
        shutil.copytree(Path(__file__).with_name("plugin"), tmp_path / "source"),
        tmp_path / "site",
    )
    python("-m", "pip", "install", "--no-build-isolation", "--no-deps", "--target", site, source)
    calls = """
        import numpy as np, pyopencl as cl, pyopencl.array, opforge as ops
        from opforge_abacus import Beads
        queue = cl.CommandQueue(cl.create_some_context(interactive=False))
        def beads(values, dtype):
            return Beads(cl.array.to_device(queue, np.array(values, dtype)))
        print(ops.registry["gather"].backends, ops.registry["stack"].backends)
        print(ops.registry["gather"].dtypes("abacus"), ops.supports("gather", "int8", "abacus"))
        sums = ops.gather_grad(beads([1] * 999, "float32"), beads([2, 0, 2] * 333, "int8"), 3)
        print(type(sums).__name__, sums.get())
        try:
            ops.gather(beads([1], "int8"), [0])
        except ops.DTypeError as error:
            print(error)
    """
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    assert script(calls, PYTHONPATH=path).split("\n") == [
        "('cpu', 'cuda', 'opencl', 'abacus') ('cpu', 'cuda', 'opencl')",
        "('int32', 'float32') False",
        "Beads [333.   0. 666.]",
        "gather: x has dtype int8, which is not supported on abacus; "
        "supported dtypes: int32, float32",
    ]
    rows = [
        row for row in opforge("list", ROOT, PYTHONPATH=path).stdout.split("\n") if "abacus" in row
    ]
    assert [(row.split()[1], row.count("✓")) for row in rows] == [("gather", 2), ("gather_grad", 1)]
