"""Derives the sidebar from the front page, which so needs no directive that a forge cannot show."""

import json
from collections.abc import Mapping

from opforge_codegen.emit.text import fenced
from opforge_codegen.model import Suite
from opforge_codegen.site.links import links

_REFERENCE = "generated/docs"


def front_page(files: Mapping[str, bytes]) -> str:
    return "docs/index.md" if "docs/index.md" in files else f"{_REFERENCE}/index.md"


def sections(files: Mapping[str, bytes], suite: Suite) -> dict[str, list[str]]:
    """Each heading of the front page, with the pages that it links to; then all the others."""
    front = front_page(files)
    ops = dict.fromkeys((f"{_REFERENCE}/ops/{op.name}.md" for op in suite.ops), "Ops")
    linked = [(x.target, x.section) for x in links(front, files[front]) if x.section]
    own = [(name, "Guides") for name in files if name.startswith("docs/")]
    reference = [(name, "Reference") for name in files if name.startswith(f"{_REFERENCE}/")]

    placed = {front, *ops}
    found: dict[str, list[str]] = {}
    for page, section in (*linked, *own, *reference):
        if page in files and page.endswith(".md") and page not in placed:
            placed.add(page)
            found.setdefault(section, []).append(page)
    found.setdefault("Ops", []).extend(ops)
    return found


def toctrees(files: Mapping[str, bytes], suite: Suite) -> str:
    """The directives to add to the front page."""
    trees = (
        [":hidden:", f":caption: {json.dumps(caption, ensure_ascii=False)}"]
        + [f"/{page}" for page in pages]
        for caption, pages in sections(files, suite).items()
    )
    return "".join("\n\n" + fenced("\n".join(tree), "{toctree}") for tree in trees)
