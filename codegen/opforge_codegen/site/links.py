"""Finds where a Markdown page's links lead within its project."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_PARSER = MarkdownIt("commonmark").enable("table")


class Link(NamedTuple):
    #: Relative to the project's folder.
    target: str
    is_image: bool
    #: The second-level heading that it stands under.
    section: str | None


def links(page: str, content: bytes) -> Iterator[Link]:
    section = None
    for node in SyntaxTreeNode(_PARSER.parse(content.decode("utf-8-sig", "replace"))).walk():
        if node.type == "heading" and node.tag == "h2":
            section = "".join(x.content for x in node.walk() if x.type in ("text", "code_inline"))
        elif node.type in ("link", "image"):
            url = urlsplit(str(node.attrs.get("href") or node.attrs.get("src", "")))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(url.path)))
            if url.path and not url.scheme and not url.netloc and path.split("/")[0] != "..":
                yield Link(path.lstrip("/"), node.type == "image", section)
