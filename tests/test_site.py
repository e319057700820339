"""The docs site: the suite's, and those of small projects."""

import json
import shutil
from urllib.parse import unquote, urlsplit

import pytest

from opforge_codegen import site
from opforge_codegen.project import Project
from opforge_codegen.site import navigation, sources
from opforge_runtime import backends
from support.processes import ROOT, python

# The docs extra brings it.
BeautifulSoup = pytest.importorskip("bs4").BeautifulSoup

pytestmark = pytest.mark.xdist_group("site")

SPEC = """\
package: demo
ops:
  double: {signature: "(x: float32) -> float32", elementwise: 2 * x, grad: {x: 2 * grad}}
"""

#: What Markdown, MyST, Sphinx or HTML would act on, each a paragraph.
MARKUP = [
    '{include} {ref}no {{ env.docname }} |today| -- it\'s "quoted" ... <b>bold</b> &amp;',
    "```{raw} html",
    ":::{note}",
    "(label)=",
    "% comment",
    "+++",
    "---",
    "# Heading",
    "> [!NOTE]",
    "- [ ] task",
    "1. one",
    "[^note] [link](gone.md) ![image](//host.invalid/x.png) ~~struck~~ $x$ *a* _b_ a | b \\",
]
CALL = "f(a | b, `c`, '\\|') <i>"
EXAMPLE = ">>> '$ ? <u>'\n```\n```{include} gone.md\n```"


def project(folder, spec=SPEC, files=()):
    for name, text in {"ops.yaml": spec, **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return Project(folder)


def read(page):
    return BeautifulSoup(page.read_text("utf-8"), "html.parser")


def texts(page, selector):
    return [node.get_text().strip("¶\n") for node in read(page).select(f"article {selector}")]


def rows(table):
    return [[cell.get_text() for cell in row.select("th, td")] for row in table.select("tr")]


def sidebar(page):
    captions = read(page).select(".sidebar-tree .caption")
    return {c.get_text(): [a.get_text() for a in c.find_next("ul").select("a")] for c in captions}


def follow(page, text):
    (link,) = (a for a in read(page).select("article a") if a.get_text() == text)
    return (page.parent / unquote(urlsplit(link["href"]).path)).resolve()


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    """The front page of the suite's site, built beside links to the checkout's files."""
    folder = tmp_path_factory.mktemp("suite")
    for path in ROOT.glob("[!.]*"):
        if path.name != "build":
            (folder / path.name).symlink_to(path)
    return site.build(Project(folder))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The reference of a project that has no docs of its own, and markup in all of its text."""
    op = {
        "signature": "(x: T) -> T",
        "dtypes": {"T": ["int8", "int16"]},
        "elementwise": "x",
        "doc": "\n\n".join([*MARKUP, "{ref}`gone`"]),
        "backends": {"cpu": {"exclude": "int8", "why": " ".join(MARKUP)}},
        "equivalents": {MARKUP[0]: CALL},
        "examples": EXAMPLE,
    }
    spec = (ROOT / "tests/generator/language.yaml").read_text("utf-8")
    spec += f"  index: {json.dumps(op)}"
    return site.build(project(tmp_path_factory.mktemp("lingo"), spec)).parent


def test_every_link_of_the_suite_leads_to_a_file_and_an_anchor(front):
    pages = {page: read(page) for page in front.parents[1].rglob("*.html")}
    anchors = {page: {"", *(x["id"] for x in html.select("[id]"))} for page, html in pages.items()}
    assert len(pages) > len(Project(ROOT).suite.ops)
    for page, html in pages.items():
        for node in html.select("[href], [src]"):
            url = urlsplit(node.get("href") or node.get("src"))
            if node.name == "a" and url.netloc:
                continue
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            assert target.is_file() and not url.netloc, (page, node)
            assert url.fragment in anchors.get(target, [""]), (page, node)


def test_the_sidebar_has_every_page_and_op_of_the_suite(front):
    sections = sidebar(front)
    assert sections["Ops"] == [op.name for op in Project(ROOT).suite.ops]
    listed = {title for titles in sections.values() for title in titles}
    pages = set(front.parent.rglob("*.html")) - {front}
    assert {texts(page, "h1")[0] for page in pages} <= listed


def test_the_matrix_agrees_with_the_registry(front):
    import opforge as ops

    shown = {}
    for section in read(follow(front, "Support matrix")).select("section section"):
        (_, *dtypes), *body = rows(section.table)
        for backend in section.h2.get_text().strip("¶").split(", "):
            for op, *marks in body:
                shown[op, backend] = tuple(
                    dtype for dtype, mark in zip(dtypes, marks, strict=True) if mark == "✓"
                )
    registered = ops.registry.items()
    assert shown == {(name, b): op.dtypes(b) for name, op in registered for b in op.backends}


def test_a_project_without_docs_gets_the_reference(awkward):
    sections = sidebar(awkward / "index.html")
    assert sections["Reference"] == ["Support matrix", "Names in other libraries"]
    assert list(sections) == ["Reference", "Ops"]
    assert "url=generated/docs/index.html" in (awkward.parents[1] / "index.html").read_text()


def test_an_op_shows_its_formulas_and_leads_to_its_gradient_and_back(awkward):
    page = awkward / "ops/negative.html"
    assert texts(page, "#formula pre") == ["# int32\n-x\n\n# float32\nsign = -1.0\nreturn sign * x"]
    assert texts(page, "#gradient pre") == ["# x\nsign * grad"]
    assert follow(follow(page, "negative_grad"), "negative") == page


def test_text_from_a_spec_stays_text(awkward):
    ops = {op.name: op for op in Project(awkward.parents[3]).suite.ops}
    assert ops["int"].doc in texts(awkward / "ops/int.html", "p")
    assert {ops["int"].doc, MARKUP[0]} <= set(texts(awkward / "index.html", "td"))
    page = awkward / "ops/index.html"
    assert texts(page, "> section > p") == [*MARKUP, "{ref}gone"]
    assert texts(page, "#dtypes > p") == [f"Not on cpu: int8. {' '.join(MARKUP)}"]
    assert texts(page, "#examples pre") == [EXAMPLE]
    assert texts(page, "#in-other-libraries td") == [MARKUP[0], CALL]
    assert rows(read(awkward / "equivalents.html").table) == [["Op", MARKUP[0]], ["index", CALL]]
    assert f"in_range lacks uint16. {ops['in_range'].backends[0].why}" in texts(
        awkward / "matrix.html", "li"
    )


def test_own_pages_are_sorted_into_the_sidebar_and_link_as_on_a_forge(tmp_path):
    guide = """\
# Guide

## Step `one`

[here](#step-one), [op](../../generated/docs/ops/double.md#gradient), [spec](../../ops.yaml#L2),
[folder](../../tools/), [notes](<../../my notes.md>), [data](data.csv), ![plot](../../plot.svg)
"""
    files = {
        "docs/index.md": "# Demo\n\n## Learn: *first*\n\n[guide](deep/guide.md#step-one)",
        "docs/deep/guide.md": guide,
        "docs/deep/data.csv": "1,2",
        "docs/later.md": "# Later",
        "docs/.draft.md": "# Draft",
        "my notes.md": "# Notes\n\n[licence](LICENSE)",
        "LICENSE": "Free.",
        "plot.svg": "<svg/>",
        "tools/run.py": "run()",
        "tools/.env": "hidden",
    }
    front = site.build(project(tmp_path, files=files))
    assert sidebar(front) == {
        "Learn: first": ["Guide"],
        "Guides": ["Later"],
        "Reference": ["demo reference", "Support matrix"],
        "Ops": ["double", "double_grad"],
    }
    page = follow(front, "guide")
    assert texts(follow(page, "op"), "h1") == ["double"]
    assert texts(follow(page, "spec"), "pre") == [SPEC.strip()]
    assert texts(follow(page, "folder"), "pre") == ["run()"]
    assert texts(follow(follow(page, "notes"), "licence"), "pre") == ["Free."]
    assert follow(page, "data").read_text() == "1,2"
    assert (page.parent / read(page).select_one("article img")["src"]).read_text() == "<svg/>"


def test_a_long_list_of_ops_stays_out_of_the_sidebar(tmp_path):
    more = (f'  op{i}: {{signature: "(x: int8) -> int8", elementwise: x}}\n' for i in range(99))
    suite = project(tmp_path, SPEC + "".join(more)).suite
    trees = navigation.toctrees(sources.gather(tmp_path, suite), suite)
    assert "matrix.md" in trees and "/ops/" not in trees


def test_a_build_replaces_the_whole_site_or_nothing(tmp_path):
    def pages():
        return {path.stem for path in tmp_path.glob("build/**/*.html")}

    site.build(project(tmp_path, files={"docs/old.md": "# Old"}))
    before = pages()
    assert {"old", "double"} <= before

    renamed = SPEC.replace("double", "twice")
    with pytest.raises(site.SiteError, match=r"(?m)^docs/old\.md:3: .*gone\.md"):
        site.build(project(tmp_path, renamed, {"docs/old.md": "# Old\n\n[broken](gone.md)"}))
    assert pages() == before

    shutil.rmtree(tmp_path / "docs")
    site.build(Project(tmp_path))
    assert pages() ^ before == {"old", "double", "double_grad", "twice", "twice_grad"}


def test_a_page_that_loads_from_the_network_is_refused(tmp_path):
    files = {"docs/badge.md": "# Badge\n\n![badge](https://host.invalid/badge.svg)"}
    with pytest.raises(site.SiteError, match=r"docs/badge\.md loads https://host\.invalid/badge"):
        site.build(project(tmp_path, files=files))


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "find_spec", lambda name: name != "furo")
    with pytest.raises(site.SiteError, match=r"needs furo;.*/opforge\[docs\]"):
        site.build(project(tmp_path))


def test_an_installed_backend_shows_on_the_site_but_not_in_generated(tmp_path, monkeypatch):
    pytest.importorskip("pyopencl")
    source = shutil.copytree(ROOT / "tests/devices/plugin", tmp_path / "plugin")
    target = tmp_path / "installed"
    python("-m", "pip", "install", "--no-build-isolation", "--no-deps", "--target", target, source)
    spec = """\
package: opforge
ops:
  gather: {signature: "(table: T, index: integer) -> T", dtypes: {T: [all]}, template: take}
"""
    monkeypatch.syspath_prepend(target)
    # This process may have looked for backends already.
    monkeypatch.setattr(backends, "installed", backends.installed.__wrapped__)
    project(tmp_path, spec).generate()
    reference = site.build(Project(tmp_path)).parent
    header, row = rows(read(reference / "matrix.html").select_one("#abacus table"))
    taken = [dtype for dtype, mark in zip(header, row, strict=True) if mark == "✓"]
    assert (row[0], taken) == ("gather", ["int32", "float32"])
    assert "abacus" not in (tmp_path / "generated/docs/matrix.md").read_text("utf-8")
