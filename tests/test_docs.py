"""Everything that the docs, docstrings and stubs claim in code."""

import doctest
import importlib.util
import re

import ml_dtypes
import numpy as np
import pytest

import opforge as ops
from opforge_codegen.families import FAMILIES
from opforge_codegen.language.functions import FUNCTIONS
from opforge_codegen.project import Project
from opforge_codegen.spec.schema import OpEntry, SpecEntry
from support.processes import ROOT, python, script
from support.suite import each_op

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_examples(text, name):
    names = {"ops": ops, "np": np, "bfloat16": ml_dtypes.bfloat16}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert results.attempted and not results.failed


@each_op([name for name, op in ops.registry.items() if not op.differentiates])
def test_docstring_examples(name):
    run_examples(getattr(ops, name).__doc__, name)


# The tutorial's examples need its package, which test_tutorial.py builds.
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "pycon") and p.stem != "tutorial"], ids=lambda p: p.name
)
def test_page_examples(page):
    run_examples("\n".join(blocks(page, "pycon")), page.name)


def test_specs_in_the_docs_are_valid(tmp_path):
    specs = [spec for page in PAGES for spec in blocks(page, "yaml") if "package:" in spec]
    assert specs
    for spec in specs:
        (tmp_path / "ops.yaml").write_text(spec, encoding="utf-8")
        assert Project(tmp_path).suite.ops


def test_the_spec_page_covers_every_key_role_and_function():
    text = (ROOT / "docs/spec.md").read_text("utf-8")
    roles = (role for family in FAMILIES.values() for role in family.roles)
    names = [*SpecEntry.model_fields, *OpEntry.model_fields, *FAMILIES, *roles, *FUNCTIONS]
    assert [name for name in names if not re.search(f"`{name}[`(]", text)] == []


@pytest.mark.parametrize(
    ("library", "module"), [("NumPy", "numpy"), ("PyTorch", "torch"), ("Paddle", "paddle")]
)
def test_equivalents_name_functions_that_exist(library, module):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")
    calls = [op.equivalents.get(library) for op in Project(ROOT).suite.ops]
    names = [call.partition("(")[0] for call in calls if call]
    alias = "np" if module == "numpy" else module
    found = script(f"import {module} as {alias}; print(sum(map(callable, [{', '.join(names)}])))")
    assert int(found.split()[-1]) == len(names) > 0


def test_links_lead_somewhere():
    for page in [*PAGES, *(ROOT / "generated/docs").rglob("*.md")]:
        for target in re.findall(r"\]\(([^):#]+)(?:#.*?)?\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_stubs_match_the_compiled_package(tmp_path):
    config = tmp_path / "mypy.ini"
    folders = ", ".join(str(ROOT / folder) for folder in ("generated", "runtime"))
    config.write_text(f"[mypy]\nmypy_path = {folders}\nignore_missing_imports = True\n")
    allowed = tmp_path / "allowed"
    allowed.write_text("opforge._loops..*\n.*.__pyx_capi__\n")
    done = python(
        *("-m", "mypy.stubtest", "opforge", "--mypy-config-file", config),
        *("--allowlist", allowed, "--ignore-unused-allowlist"),
        cwd=tmp_path,
    )
    assert "Success" in done.stdout


def test_stubs_promise_numpy_arrays_only_for_them(tmp_path):
    program = """
import numpy as np, opforge as ops
class Tensor:
    def __array__(self) -> np.ndarray: return np.ones(1)
reveal_type(ops.less_than(np.ones(1), [[1]]))
reveal_type(ops.less_than(np.ones(1), Tensor()))
reveal_type(ops.stack([Tensor()]))
"""
    folders = f"{ROOT / 'generated'}:{ROOT / 'runtime'}"
    arguments = "-m", "mypy", "--follow-imports=silent", "-c", program
    printed = python(*arguments, cwd=tmp_path, MYPYPATH=folders).stdout
    assert re.findall(r'type is "([\w.]+)', printed) == ["numpy.ndarray", "Any", "Any"]


def test_the_example_learns_in_both_dtypes():
    printed = python(ROOT / "examples/word_vectors.py", "--steps", 40).stdout
    runs = re.findall(r"opforge +loss (\S+) .* (\S+)   ", printed)
    assert len(runs) == 2
    assert all(float(last) < 0.8 * float(first) for first, last in runs)
