"""Builds opforge with a sanitizer, apart from the normal build, and runs tests on that.

From the repository's root: `python tests/safety/sanitize.py address|thread [pytest's arguments]`.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from opforge_runtime import isa

CHECKS = {"address": "address,undefined,float-cast-overflow", "thread": "thread"}
LIBRARIES = {"address": "libasan.so", "thread": "libtsan.so"}
TESTS = {
    "address": [
        "tests/generator/test_functions.py",
        "tests/generator/test_own_templates.py",
        "tests/frameworks/test_arrays.py",
        "tests/safety/test_differential.py",
        "tests/runtime/test_memory.py",
        "tests/runtime/test_threads.py",
        "tests/ops",
    ],
    "thread": [
        "tests/safety/test_differential.py",
        "tests/runtime/test_threads.py",
        "tests/ops/test_sums.py",
    ],
}
#: Parts of the names of tests that are left out.
OMITTED = {
    # They run none of our compiled code, or take long over code that smaller tests reach.
    "address": ["cuda", "opencl", "past_2_31"],
    # TSan cannot follow a fork amid threads, nor PyTorch's own threads.
    "thread": ["forked", "beside_pytorch"],
}
OPTIONS = {
    # Python frees little at exit, so test_leaks.py looks for leaks. Paddle mismatches `delete`.
    "ASAN_OPTIONS": "detect_leaks=0 alloc_dealloc_mismatch=0 allocator_may_return_null=1",
    "UBSAN_OPTIONS": "halt_on_error=1 print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1",
    "PYTHONMALLOC": "malloc",
}


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def main(sanitizer, *arguments):
    folder = Path("build", f"{sanitizer}-{isa.ACTIVE}").resolve()
    compiler = Path(__file__).resolve().with_name("cc.sh")
    # The packages that tests build inherit it.
    os.environ["CC"] = shlex.join(
        ["sh", str(compiler), CHECKS[sanitizer], isa.ACTIVE.replace("-", "_")]
    )
    build = ["build", f"--build-base={folder}", f"--build-lib={folder}/lib"]
    subprocess.check_call([sys.executable, "setup.py", "-q", *build])

    os.environ["PYTHONPATH"] = f"{folder}/lib"
    # Python links no C++ library, and a sanitizer needs one before a module can throw.
    os.environ["LD_PRELOAD"] = f"{library(LIBRARIES[sanitizer])} {library('libstdc++.so')}"
    pytest = [
        *(sys.executable, "-m", "pytest"),
        # A report goes to the real stderr, which pytest must leave alone.
        "--capture=sys",
        f"--override-ini=testpaths={' '.join(TESTS[sanitizer])}",
        f"-k=not ({' or '.join(OMITTED[sanitizer])})",
    ]
    os.execve(sys.executable, [*pytest, *arguments], OPTIONS | os.environ)


if __name__ == "__main__":
    main(*sys.argv[1:])
