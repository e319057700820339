"""The settings, their environment variables, and what importing loads."""

import os
import sys

import pytest

import opforge as ops
from opforge_runtime import api, isa
from opforge_runtime.settings import cgroup_quotas
from support.processes import python, script

THREADS = "import opforge; print(opforge.get_num_threads())"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OPFORGE_NUM_THREADS": 5, "OMP_NUM_THREADS": 3}, "5"),
        ({"OPFORGE_NUM_THREADS": "", "OMP_NUM_THREADS": "3,2"}, "3"),
    ],
)
def test_threads_from_the_environment(variables, expected):
    assert script(THREADS, **variables) == expected


def test_threads_follow_affinity():
    core = min(os.sched_getaffinity(0))
    assert script(f"import os; os.sched_setaffinity(0, [{core}]); {THREADS}") == "1"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, []),
        (
            {
                "proc/self/cgroup": "0::/pod/job\n",
                "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
                "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
            },
            [1.5],
        ),
        (
            {
                "proc/self/cgroup": "5:memory:/a\n4:cpu,cpuacct:/docker/a\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            [4.0],
        ),
    ],
    ids=["none", "v2", "v1"],
)
def test_cgroup_quotas(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path)) == expected


@pytest.mark.parametrize(
    ("variable", "value"),
    [("OPFORGE_NUM_THREADS", "0"), ("OPFORGE_CACHE_MB", "1G"), ("OPFORGE_ISA", "avx9")],
)
def test_a_bad_variable_is_named(variable, value):
    done = python("-c", "import opforge", check=False, **{variable: value})
    assert f"ValueError: {variable} is {value!r}, but must be" in done.stderr


@pytest.mark.parametrize("cap", isa.NAMES)
def test_the_instruction_set_is_capped(cap):
    expected = cap if cap in isa.AVAILABLE else isa.AVAILABLE[-1]
    source = """
        import sys, opforge
        opforge.show_config()
        print(*(m.__spec__.name for name, m in sys.modules.items() if "._loops." in name))
    """
    *config, modules = script(source, OPFORGE_ISA=cap).split("\n")
    assert f"instruction set: {expected} " in "\n".join(config)
    assert {name.endswith(expected.replace("-", "_")) for name in modules.split()} == {True}


def test_set_num_threads_refuses_nonsense():
    with pytest.raises(ValueError, match="n is 0"):
        ops.set_num_threads(0)
    with pytest.raises(TypeError):
        ops.set_num_threads(1.5)


def test_import_loads_no_other_library():
    source = """
        import sys, numpy, ml_dtypes, threadpoolctl
        before = set(sys.modules)
        import opforge
        loaded = {name.split(".")[0] for name in sys.modules} - before
        print(*sorted(n for n in loaded - sys.stdlib_module_names if "cython" not in n))
    """
    assert script(source) == "opforge opforge_runtime"


def test_a_package_for_another_abi_is_refused():
    with pytest.raises(ImportError, match=r"myops was built for .* ABI 0.*opforge generate"):
        api.connect("myops", 0)


def test_unknown_names():
    assert not ops.supports("gather", "float32", "abacus")
    assert not ops.supports("gather", "datetime64")
    with pytest.raises(ValueError, match="no op 'gahter'"):
        ops.supports("gahter", "float32")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it has no lazy imports")
def test_all_imports_may_be_lazy():
    call = "import opforge as ops; print(ops.eye(1, dtype='bfloat16').dtype)"
    assert script(call, PYTHON_LAZY_IMPORTS="all") == "bfloat16"
