"""One line gives an op a dtype, or takes one away, everywhere at once."""

import yaml

from opforge_codegen.project import Project
from support.processes import ROOT, opforge, python, script

ALL = "dtypes: {T: [all]}"
NARROW = "dtypes: {T: [float32]}"
WIDER = "dtypes: {T: [float32, bfloat16]}"


def suite_with(line):
    """The real spec's `less_than` with this dtype line, beside `gather`, which has every dtype."""
    text = (ROOT / "ops.yaml").read_text(encoding="utf-8")
    start = text.index("  less_than:")
    spec = yaml.safe_load(text[:start] + text[start:].replace(ALL, line, 1))
    spec["ops"] = {name: spec["ops"][name] for name in ("less_than", "gather")}
    del spec["ops"]["gather"]["grad"]
    return yaml.safe_dump(spec, sort_keys=False)


def observe(folder, line):
    (folder / "ops.yaml").write_text(suite_with(line), encoding="utf-8")
    opforge("build", folder)
    generated = Project(folder).generated

    def section(path, start, end):
        text = (generated / path).read_text(encoding="utf-8")
        return text[text.index(start) :].split(end)[0]

    calls = """
        import numpy as np, opforge as ops
        for dtype in ("bfloat16", "int8"):
            try:
                print(ops.less_than(np.ones(1, dtype), np.full(1, 2, dtype)))
            except ops.DTypeError as error:
                print(error)
        print(ops.supports("less_than", "bfloat16"), "bfloat16" in ops.less_than.__doc__)
    """
    result, error, answers = script(calls, PYTHONPATH=generated).split("\n")
    cells = ROOT / "tests/ops/test_cells.py"
    tests = python("-m", "pytest", "-v", cells, "-k", "less_than-bfloat16", PYTHONPATH=generated)
    return {
        "kernel": "less_than__bfloat16"
        in section("opforge/_loops/map_less_than.pyx", "LOOPS", "}"),
        "check": "bfloat16" in section("opforge/_checks.py", "def check_less_than", "def check_g"),
        "stub": "bfloat16" in section("opforge/_entry.pyi", "def less_than", "def gather"),
        "docs": "bfloat16" in section("docs/ops/less_than.md", "## Dtypes", "## Examples"),
        "matrix": section("docs/matrix.md", "less_than.md)", "\n").count("✓") == 2,
        "call": result == "[ True]",
        "error text": error.endswith("supported dtypes: bfloat16, float32"),
        "registry and docstring": answers == "True True",
        "tests": "undeclared" not in tests.stdout,
    }


def test_one_line_changes_kernel_check_error_stub_docs_and_tests(tmp_path):
    for line, expected in ((NARROW, False), (WIDER, True), (NARROW, False)):
        seen = observe(tmp_path, line)
        assert seen == dict.fromkeys(seen, expected)
