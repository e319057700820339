"""Follows the tutorial, block by block."""

import re
import shlex

import pytest

from support.processes import ROOT, python

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)
#: Where the reader adds a block of each language.
FILES = {"yaml": "ops.yaml", "python": "tests/reference.py"}


def test_the_tutorial_works_as_written(tmp_path):
    pytest.importorskip("sphinx")
    folder, examples = tmp_path, tmp_path / "examples.txt"
    for language, block in BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8")):
        if language in FILES:
            with (folder / FILES[language]).open("a", encoding="utf-8") as file:
                file.write(block)
        elif language == "pycon":
            with examples.open("a", encoding="utf-8") as file:
                file.write(block)
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "cd":
                    folder /= arguments[0]
                elif program != "pip":  # The packaging tests install such a project.
                    assert program == "opforge"
                    python("-m", "opforge_codegen", *arguments, cwd=folder)

    assert "Test passed" in python("-m", "doctest", "-v", examples, cwd=folder / "generated").stdout
    assert (folder / "build/site/generated/docs/ops/swiglu_grad.html").exists()
