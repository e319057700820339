"""What `generate` and `check` do to the folder."""

import shutil

import pytest

from opforge_codegen.emit.folder import ForeignFileError
from opforge_codegen.project import Project
from support.processes import ROOT, opforge

SPEC = """\
package: demo
ops:
  first:
    doc: |
      Größe ≤ 大きさ.

      A second paragraph.
    signature: "(x: T) -> T"
    dtypes: {T: [float32]}
    elementwise: |
      y = -x
      return y
"""
SECOND = '  second: {signature: "(x: int8) -> int8", elementwise: x}\n'


def contents(folder):
    files = (path for path in (folder / "generated").rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def generate(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "ops.yaml").write_text(text, encoding="utf-8")
    return Project(folder).generate()


def test_the_committed_output_is_what_another_process_generates(tmp_path):
    shutil.copy(ROOT / "ops.yaml", tmp_path)
    opforge("generate", tmp_path, PYTHONHASHSEED=7)
    for name, data in contents(tmp_path).items():
        assert (ROOT / name).read_bytes() == data, name


@pytest.mark.parametrize(
    "saved",
    [
        SPEC.encode("utf-8-sig"),
        SPEC.replace("\n", "\r\n").encode("utf-8-sig"),
        SPEC.replace("\n", "  \n").encode(),
        f"---\n# A comment\n{SPEC.rstrip()}".encode(),
    ],
    ids=["bom", "bom-crlf", "trailing-spaces", "marker-no-newline"],
)
def test_a_spec_reads_alike_however_it_was_saved_and_in_any_locale(tmp_path, saved):
    generate(tmp_path / "clean", SPEC)
    (tmp_path / "ops.yaml").write_bytes(saved)
    opforge("generate", tmp_path, LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0)
    assert contents(tmp_path) == contents(tmp_path / "clean")
    assert "Größe ≤ 大きさ".encode() in contents(tmp_path)["generated/docs/ops/first.md"]


def test_only_what_changed_is_written(tmp_path):
    generate(tmp_path, SPEC)
    assert generate(tmp_path, SPEC) == []
    changed = {change.path.name for change in generate(tmp_path, SPEC.replace("-x", "x + 1"))}
    assert changed == {"map_first.pyx", "_device.py", "_registry.py"}


def test_stale_files_go_and_foreign_ones_stay(tmp_path):
    generate(tmp_path, SPEC + SECOND)
    notes = tmp_path / "generated/docs/ops/notes.md"
    notes.write_text("mine")
    generate(tmp_path, SPEC)
    assert sorted(path.name for path in notes.parent.iterdir()) == ["first.md", "notes.md"]


def test_a_foreign_file_is_not_overwritten_and_nothing_else_changes(tmp_path):
    generate(tmp_path, SPEC)
    (tmp_path / "generated/docs/ops/second.md").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ForeignFileError, match=r"second\.md"):
        generate(tmp_path, SPEC + SECOND)
    assert contents(tmp_path) == before


def test_check_fails_with_a_diff_and_writes_nothing(tmp_path):
    generate(tmp_path, SPEC)
    opforge("check", tmp_path)
    before = contents(tmp_path)
    (tmp_path / "ops.yaml").write_text(SPEC.replace("float32", "float64"), encoding="utf-8")
    done = opforge("check", tmp_path, check=False)
    assert done.returncode == 1
    assert "+| cpu | `T` | float64 |" in done.stderr
    assert "opforge generate" in done.stderr
    assert contents(tmp_path) == before
