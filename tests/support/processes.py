"""Running Python in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=None, check=True, timeout=280, **variables):
    """Settings of opforge are not inherited, but for the instruction set."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name == "OPFORGE_ISA" or not name.startswith(("OPFORGE_", "OMP_", "PYTEST_"))
    }
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def script(source, **options):
    """What `source` prints."""
    return python("-c", textwrap.dedent(source), **options).stdout.strip()


def opforge(command, folder, **options):
    return python("-m", "opforge_codegen", command, cwd=folder, **options)
