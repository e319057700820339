"""A bad spec gets its place, its cause and a suggestion, and nothing is written."""

import pytest

from opforge_codegen.project import Project
from opforge_codegen.spec import document
from opforge_codegen.spec.problems import SpecError
from support.processes import opforge

GOOD = """\
package: demo
ops:
  scale:
    doc: Twice `x`.
    signature: "(x: T, *, factor: float = 2.0) -> T"
    dtypes: {T: [float32, complex128]}
    elementwise: |
      scaled = x * factor
      return scaled
  rows:
    signature: "(table: T, ids: integer) -> T"
    dtypes: {T: [all]}
    template: take
    roles: {index: ids}
"""
BODY_END = "      return scaled\n"


def errors(folder, text):
    (folder / "ops.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(SpecError) as caught:
        Project(folder).generate()
    assert not (folder / "generated").exists()
    return caught.value


def test_the_unchanged_spec_is_good(tmp_path):
    (tmp_path / "ops.yaml").write_text(GOOD)
    assert [op.name for op in Project(tmp_path).suite.ops] == ["scale", "rows"]


def test_a_slash_in_a_signature_is_one_mistake(tmp_path):
    text = GOOD.replace("x: T, *, factor: float = 2.0", "x: T, factor: float = 2.0, /")
    message = str(errors(tmp_path, text))
    assert message.count("are not allowed") == 1 and "unknown name" not in message


# In each edit, `§` marks where the error must point.
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("complex128", "§comple128", "unknown dtype 'comple128'; did you mean 'complex128'?"),
        ("[all]", "§flaoting", "did you mean 'floating'?"),
        ("    doc:", "    §docs:", "unknown key 'docs'; did you mean 'doc'?"),
        ("ops:", "§backend: [cpu]\nops:", "did you mean 'backends'?"),
        ("ops:", "backends: [§gpu]\nops:", "unknown backend 'gpu'"),
        ("ops:", "backends: {cpu: {§exlude: [int8]}}\nops:", "did you mean 'exclude'?"),
        ("ops:", "backends: {§cpu: {exclude: [int8]}}\nops:", "needs a 'why'"),
        (
            "    template",
            "    §dtypes: {}\n    template",
            "duplicate key 'dtypes'; the first is on line 12",
        ),
        ("  rows:", "  §scale:", "duplicate key 'scale'"),
        ("  rows:", "  §Scale:", "clashes with the earlier 'scale'"),
        ("  rows:", "  §class:", "Python keyword"),
        ("  rows:", "  §a*/b:", "not a valid name"),
        ("  rows:", "  §infer:", "its own 'infer'"),
        ("demo", "§../up", "not a valid name"),
        ("demo", "§numpy", "would hide"),
        ("demo", "§include", "Cython"),
        ("Twice `x`.", '§"\\ud83d"', "half a character"),
        ("Twice `x`.", '"§\\U00110000"', "no character"),
        ("|\n      scaled = x * factor\n      return scaled", "&body §y + x", "unknown name"),
        (
            "|\n      scaled = x * factor\n      return scaled",
            '"a = x \\u002b 1\\n§n + a"',
            "unknown name",
        ),
        (BODY_END, BODY_END + "    promote: numpy\n    §grad: {x: grad}\n", "no 'promote'"),
        ("x * factor", "x * §factr", "unknown name 'factr'; did you mean 'factor'?"),
        ("x * factor", "§isnna(x)", "did you mean 'isnan'?"),
        ("x * factor", "§x.rael", "did you mean 'real'?"),
        ("x * factor", "§min(x)", "takes 2 arguments"),
        ("x * factor", "§x[0]", "not in the elementwise language"),
        ("x * factor", "§float(x)", "as in '1.0 * n'"),
        ("x * factor", "§np.where(x, x, 0)", "write 'a if condition else b'"),
        ("x * factor", "x * §math.pi", "no module 'math'; write pi"),
        ("scaled = x * factor", "§if x: scaled = x", "no 'if' statement"),
        ("return scaled", "§if x: return scaled", "no 'if' statement"),
        ("scaled = x * factor", "§scaled, other = x, x", "only 'name = value'"),
        (BODY_END, BODY_END + "    grad: {x: max(grad, §0)}\n", "a comma ends a value"),
        ('"(x: T, *, factor: float = 2.0) -> T"', "(x§: T) -> T", "quote any text that has ': '"),
        (
            BODY_END,
            BODY_END + '  whole: {signature: "(x: float32) -> int8", elementwise: §round(x)}\n',
            "convert it with int(...)",
        ),
        ("x * factor", "x * §* 2", "bad syntax"),
        ("x * factor", "§x < 1", "no order"),
        ("x * factor", "x * §99999999999999999999999", "does not fit 64 bits"),
        ("return scaled", "return §scaled * 1j", "this is complex64, but the result is float32"),
        ("return scaled", "return §scaled, x", "2 values, not 1"),
        ("return scaled", "§other = scaled", "ends with 'return"),
        ("      return", "      §import os\n      return", "only 'name = value'"),
        ("      return", "      §x = 1\n      return", "is an argument"),
        (BODY_END, BODY_END + "    grad: {§y: grad}\n", "unknown array parameter 'y'"),
        (BODY_END, BODY_END + "    grad: {x: grad * §scald}\n", "did you mean 'scaled'?"),
        (BODY_END, BODY_END + "    promote: §numpi\n", "did you mean 'numpy'?"),
        (BODY_END, BODY_END + "    align: §axis\n", "unknown parameter 'axis'"),
        (BODY_END, BODY_END + "    examples: §scale(1)\n", "doctests"),
        (BODY_END, BODY_END + "    reference: §os.system('ls')\n", "module:function"),
        ("factor: float", "factor: §flaot", "did you mean 'float'?"),
        ("= 2.0", "= §'two'", "does not suit"),
        ("= 2.0", "= §open()", "must be a literal"),
        ("(x: T, *", "(x: T, §out: T, *", "leave 'out' out"),
        ("(x: T, *", "(x: T, §x: T, *", "duplicate parameter"),
        ("(x: T, *", "(§x, *", "needs a type"),
        ("{T: [all]}", "{T: [all], §U: [all]}", "no parameter has the type 'U'"),
        ("[all]", "§[]", "at least one dtype"),
        ("{T: [all]}", "§[all]", "expected a mapping, found a list"),
        ("template: take", "template: §tkae", "did you mean 'take'?"),
        ("{index: ids}", "{§indx: ids}", "did you mean 'index'?"),
        ("{index: ids}", "{index: §idz}", "did you mean 'ids'?"),
        ("ids: integer", "§ids: floating", "needs the type 'integer'"),
        ("ids: integer", "ids: integer, §extra: int", "plays no role"),
        ("integer) -> T", "integer) -> §bool", "returns T"),
        ("Twice `x`.", '§"a\\0b"', "control character U+0000"),
        ("Twice `x`.", "§!!python/name:os.system x", "no YAML tags"),
        ("Twice `x`.", "Twice§: x", "invalid YAML"),
        ("Twice `x`.", "§*missing", "no finished anchor"),
        ("    doc", "§\tdoc", "invalid YAML"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_one_mistake(tmp_path, old, new, cause, newline):
    assert old in GOOD
    marked = GOOD.replace(old, new, 1)
    before = marked[: marked.index("§")].split("\n")
    text = marked.replace("§", "")
    error = errors(tmp_path, text.replace("\n", newline))
    heading, excerpt, *_ = str(error).split("\n")
    assert len(error.problems) == 1, str(error)
    assert heading.startswith(f"{tmp_path / 'ops.yaml'}:{len(before)}:{len(before[-1]) + 1}: ")
    assert cause in heading
    assert excerpt.strip() == text.split("\n")[len(before) - 1].strip()


def test_the_command_shows_all_mistakes_without_a_traceback(tmp_path):
    text = GOOD
    mistakes = {"complex128": "comple128", "doc:": "dok:", "* factor": "* factr", "take": "tkae"}
    for old, new in mistakes.items():
        text = text.replace(old, new)
    (tmp_path / "ops.yaml").write_text(text)
    done = opforge("generate", tmp_path, check=False)
    assert done.returncode == 1
    assert done.stderr.count("did you mean") == len(mistakes)
    assert "ops.yaml:6:27: error: unknown dtype 'comple128'" in done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["ops.yaml"]


@pytest.mark.parametrize(
    ("edits", "count"),
    [
        (
            {
                "complex128": "comple128",
                "x * factor": "y @ 2",
                BODY_END: BODY_END + "    promote: a\n",
            },
            4,
        ),
        ({"table: T": "table: Q", "take": "tke"}, 2),
        ({"x * factor": "min(z) + w.foo", BODY_END: BODY_END + "    grad: {z: grad}\n"}, 5),
    ],
)
def test_one_mistake_hides_no_other(tmp_path, edits, count):
    text = GOOD
    for old, new in edits.items():
        text = text.replace(old, new)
    assert len(errors(tmp_path, text).problems) == count


def many_kernels(copies):
    first = 'f: &f {signature: "(x: all, y: all) -> bool", elementwise: x == y}'
    return "\n  ".join(["package: demo\nops:", first, *(f"f{i}: *f" for i in range(copies))])


def laughs(levels):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, levels)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a mapping, found nothing"),
        ("- a", "expected a mapping, found a list"),
        ("package: demo", "'ops' is missing"),
        ("package: demo\nops: {}", "at least one op"),
        ("package: demo\nops: {f: {}}", "'signature' is missing"),
        (GOOD + "---\n" + GOOD, "one YAML document"),
        (
            GOOD.replace("Twice", "Caf\xe9").encode("latin-1"),
            ":4:13: error: byte 0xe9 is not UTF-8",
        ),
        (GOOD.encode("utf-16"), "save the file as UTF-8"),
        (GOOD + "#" * document.MAX_BYTES, "larger than the limit"),
        (laughs(30), "aliases expand"),
        (many_kernels(2000), "pass the limit"),
        (
            GOOD.replace("x * factor", "\n      ".join(f"v{i} = w{i}" for i in range(1500))),
            "unknown name",
        ),
        (GOOD + "".join(f"  op{i}: 1\n" for i in range(500)), "too many errors"),
        (GOOD.replace("x * factor", "x @ 0x" + "f" * 4000), "not in the elementwise language"),
        (GOOD.replace("    doc: ", "    doc:\xa0"), "line 4 has a no-break space"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: " + "[" * 100_000, "nests deeper"),
        (GOOD.replace("x * factor", " + ".join("x" * 5000)), "nests deeper"),
        (GOOD.replace("x * factor", "-" * 50_000 + "x"), "nests deeper"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_file_that_is_no_spec(tmp_path, text, cause):
    assert cause in str(errors(tmp_path, text))
