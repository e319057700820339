"""Builds a project's docs site from its reference pages and its own `docs/`."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from opforge_codegen.plugins import with_plugins
from opforge_codegen.project import Project, ProjectError

_NEEDED = ("sphinx", "myst_parser", "furo")
_REMOTE = re.compile(r"""<(?:link\b[^>]*\shref|\w+[^>]*\ssrc)=["']?((?:https?:)?//[^"'\s>]+)""")
_REDIRECT = """\
<!doctype html>
<meta http-equiv="refresh" content="0; url={0}">
<a href="{0}">Front page</a>
"""


class SiteError(ProjectError):
    """Why the site was not built, in words for the user."""


def build(project: Project) -> Path:
    """Replaces `build/site/`, and returns the front page. A failure leaves the old site whole."""
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise SiteError(
            f"the docs site needs {', '.join(missing)}; install opforge's docs extra: "
            "pip install '/path/to/opforge[docs]', with the path of your checkout"
        )
    # These parse Markdown, with a library that the extra brings.
    from opforge_codegen.site import navigation, sources

    suite = with_plugins(project.suite)
    files = sources.gather(project.root, suite)
    front = navigation.front_page(files)
    files[front] += navigation.toctrees(files, suite).encode()
    index = Path(front).with_suffix(".html")

    site = project.root / "build" / "site"
    site.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.parent) as aside:
        html = _run_sphinx(Path(aside).resolve(), files, front, suite.package)
        _refuse_remote_content(html)
        (html / "index.html").write_text(_REDIRECT.format(index.as_posix()), encoding="utf-8")
        if site.exists():
            shutil.rmtree(site)
        html.rename(site)
    return site / index


def _run_sphinx(folder: Path, files: Mapping[str, bytes], front: str, title: str) -> Path:
    source, html = folder / "source", folder / "html"
    for name, content in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    settings = {"project": title, "html_title": title, "root_doc": front.removesuffix(".md")}
    # In a process of its own, since Sphinx takes over logging and docutils' global tables.
    done = subprocess.run(
        [
            *(sys.executable, "-P", "-X", "utf8", "-m", "sphinx", source, html),
            *("--quiet", "--no-color", "--fail-on-warning"),
            *("--conf-dir", Path(__file__).parent, "--doctree-dir", folder / "doctrees"),
            *(f"--define={name}={value}" for name, value in settings.items()),
        ],
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        report = done.stderr.replace(f"{source}/", "").strip()
        raise SiteError(f"the docs have mistakes, so the site was not built:\n{report}")
    return html


def _refuse_remote_content(html: Path) -> None:
    for page in sorted(html.rglob("*.html")):
        if remote := _REMOTE.search(page.read_text(encoding="utf-8", errors="replace")):
            raise SiteError(
                f"{page.relative_to(html).with_suffix('.md')} loads {remote[1]}, but the site "
                "must work offline; link to it, or keep a copy in docs/"
            )
