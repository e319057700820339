"""Derives the sidebar from the front page, which so needs no directive that a forge cannot show."""

import json
from collections.abc import Mapping

from opforge_codegen.emit.text import fenced
from opforge_codegen.model import Suite
from opforge_codegen.site.links import links

_REFERENCE = "generated/docs"
#: Every page repeats the sidebar, so its cost is quadratic. The reference's index lists any number.
_MOST_OPS = 100


def front_page(files: Mapping[str, bytes]) -> str:
    return "docs/index.md" if "docs/index.md" in files else f"{_REFERENCE}/index.md"


def _sections(files: Mapping[str, bytes], suite: Suite) -> dict[str, list[str]]:
    """Each heading of the front page, with the pages that it links to; then all the others."""
    front = front_page(files)
    ops = [f"{_REFERENCE}/ops/{op.name}.md" for op in suite.ops]
    linked = [(x.target, x.section) for x in links(front, files[front]) if x.section]
    own = [(name, "Guides") for name in files if name.startswith("docs/")]
    reference = [(name, "Reference") for name in files if name.startswith(f"{_REFERENCE}/")]

    placed = {front, *ops}
    found: dict[str, list[str]] = {}
    for page, section in (*linked, *own, *reference):
        if page in files and page.endswith(".md") and page not in placed:
            placed.add(page)
            found.setdefault(section, []).append(page)
    if len(ops) <= _MOST_OPS:
        found.setdefault("Ops", []).extend(ops)
    return found


def toctrees(files: Mapping[str, bytes], suite: Suite) -> str:
    """The directives to add to the front page."""
    trees = (
        [":hidden:", f":caption: {json.dumps(caption, ensure_ascii=False)}"]
        + [f"/{page}" for page in pages]
        for caption, pages in _sections(files, suite).items()
    )
    return "".join("\n\n" + fenced("\n".join(tree), "{toctree}") for tree in trees)
