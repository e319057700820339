"""Real launches on loopback. What the ranks check is in ranks/."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import devices
from support.frameworks import require
from support.processes import ROOT

LIMIT = 240
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
SETTINGS = {
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), LOOPBACK),
    **dict.fromkeys(("HYDRA_IFACE", "FI_TCP_IFACE"), LOOPBACK),
    "UCX_TLS": "self,sm",
    "OMP_NUM_THREADS": "1",
}

each_engine = pytest.mark.parametrize("engine", ["mpi", "gloo"])


def mpiexec(size):
    require("mpi4py")
    found = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not found:
        needed = os.environ.get("OPFORGE_TESTS_NEED_DEVICES")
        (pytest.fail if needed else pytest.skip)("no mpiexec; the mpich wheel has one")
    return [found, "-n", str(size), sys.executable]


@pytest.fixture
def run(tmp_path):
    """Starts commands together, each with its variables. Gives their statuses, and all output."""
    folders = [Path(__file__).parent, ROOT / "tests", os.environ.get("PYTHONPATH", "")]

    def run(*jobs):
        shared = os.environ | SETTINGS | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        with (tmp_path / "log").open("ab") as log:
            started = [
                subprocess.Popen(
                    command, env=shared | own, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
                for command, own in jobs
            ]
        try:
            return [process.wait(LIMIT) for process in started], (tmp_path / "log").read_text()
        finally:
            for process in started:
                # Unlike a kill, this lets mpiexec end its ranks.
                process.terminate()

    return run


@pytest.fixture
def launch(run, tmp_path):
    """gloo's ranks have no launcher, which would end them when one dies."""

    def launch(engine, size, *checks):
        program = ["-m", "ranks", engine, *checks]
        if engine == "mpi":
            return run(([*mpiexec(size), *program], {}))
        require("torch")
        shared = {"WORLD_SIZE": str(size), "STORE": str(tmp_path / "store")}
        return run(*(([sys.executable, *program], shared | {"RANK": str(k)}) for k in range(size)))

    return launch


def assert_passed(outcome, size):
    statuses, output = outcome
    assert not any(statuses), output
    assert output.count(f"of {size} passed") == size, output


@each_engine
@pytest.mark.parametrize("size", [1, 2, 3])
def test_gathers_and_tables(launch, engine, size):
    checks = ["gathers", "tables", *["tensors", "gathers.with_short_records"] * (engine == "gloo")]
    if size == 2:
        own = "tensors.compiled" if engine == "gloo" else "gathers.communicators_are_given_back"
        checks += ["gathers.past_2_gib", own]
    assert_passed(launch(engine, size, *checks, "gathers.task_left_at_exit"), size)


@pytest.mark.parametrize("level", ["multiple", "single"])
def test_tasks_outlast_mpi(launch, monkeypatch, level):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", level)
    statuses, output = launch("mpi", 2, "gathers.freed_and_finalised_under_a_task")
    assert_passed((statuses, output), 2)
    assert "Traceback" not in output and "Warning" not in output, output


def test_other_libraries_arrays_on_mpi(launch):
    for library in ("torch", "jax"):
        require(library)
    assert_passed(launch("mpi", 2, "tensors", "tensors.beside_jax"), 2)


def test_paddles_arrays_on_mpi(launch):
    require("paddle")
    assert_passed(launch("mpi", 2, "libraries.paddle"), 2)


def test_the_code_for_nccl_on_a_simulated_gpu(launch):
    devices.require("simulated-cuda")
    assert_passed(launch("gloo", 2, "gpus"), 2)


@pytest.mark.parametrize("engine", ["nccl", "both"])
def test_nccl(launch, engine):
    devices.require("torch")
    size = min(3, require("torch").cuda.device_count())
    assert_passed(launch(engine, size, "nccl", "gathers.check_concat"), size)


@each_engine
@pytest.mark.parametrize("death", ["killed", "raising"])
def test_a_rank_that_dies_ends_the_job(launch, engine, death):
    statuses, output = launch(engine, 2, f"deaths.{death}")
    assert all(statuses) and "passed" not in output, output
    assert ("gives up" in output) == (death == "raising"), output


def test_torchrun_with_no_group_yet_raises(run):
    require("torch")
    rendezvous = ["--rdzv-backend=static", "--master-addr=127.0.0.1", "--master-port=0"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *rendezvous, "--no-python"]
    call = [sys.executable, "-c", "import opforge; opforge.all_gather(1)"]
    (status,), output = run(([*torchrun, *call], {}))
    assert status and re.search("RuntimeError: all_gather: .*init_process_group", output), output


@pytest.mark.parametrize(
    ("preamble", "cause"),
    [
        ("sys.modules['mpi4py'] = None", "mpi4py does not load"),
        ("from mpi4py import MPI; os.environ['PMI_SIZE'] = '5'", "mpi4py's world has 1"),
    ],
)
def test_mpiexec_without_its_mpi4py_raises(run, preamble, cause):
    source = f"import os, sys, opforge; {preamble}; opforge.all_gather(1)"
    (status,), output = run(([*mpiexec(1), "-c", source], {}))
    assert status and re.search(f"RuntimeError: all_gather: .*{cause}", output), output


def test_the_example_learns(run):
    example = ROOT / "examples/sharded_embedding.py"
    (status,), output = run(([*mpiexec(2), example, "--steps", "40"], {}))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert status == 0 and losses[-1] < 0.5 * losses[0], output
