"""Sphinx's settings for every project. `build` adds the title and the front page."""

import re
from typing import Any

from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

extensions = ["myst_parser"]
source_suffix = {".md": "markdown"}

# A page that reads well on a git forge reads the same here.
myst_enable_extensions = ["alert", "html_image", "strikethrough", "tasklist"]
myst_heading_anchors = 6
smartquotes = False
highlight_language = "text"
suppress_warnings = [
    "misc.highlighting_failure",  # code that Pygments cannot read is still shown
    "myst.header",  # a skipped heading level
    "myst.strikethrough",  # it works in HTML only
    "toc.not_included",  # a linked file need not be in the sidebar
]

html_theme = "furo"
html_static_path = ["../templates/site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_show_sphinx = False
html_use_index = False


def _drop_line_anchors(app: Sphinx, page: Any) -> None:
    """A forge's `ops.yaml#L7` leads to the page that shows the file."""
    for link in page.findall(pending_xref):
        link["reftarget"] = re.sub(r"(?<=.)#L\d+(-L?\d+)?$", "", link["reftarget"])


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _drop_line_anchors)
