"""Gathers what Sphinx reads. It keeps the project's layout, so relative links work as written."""

from pathlib import Path

from opforge_codegen.emit import pages
from opforge_codegen.emit.text import code, fenced
from opforge_codegen.model import Suite
from opforge_codegen.site.links import links

_LARGEST_SHOWN = 1 << 18


def gather(root: Path, suite: Suite) -> dict[str, bytes]:
    """By path: the reference, all of `docs/`, and whatever else of the project those link to."""
    own = (path.relative_to(root) for path in sorted(root.glob("docs/**/*")) if path.is_file())
    files = {path.as_posix(): (root / path).read_bytes() for path in own if not _is_hidden(path)}
    unread = [name for name in files if name.endswith(".md")]
    files |= {f"generated/{page.path}": f"{page.body}\n".encode() for page in pages.files(suite)}
    while unread:
        page = unread.pop()
        for target, is_image, _ in links(page, files[page]):
            path = root / target
            if target in files or not path.exists():
                continue  # Sphinx reports a broken link, with its line.
            if path.is_file() and path.suffix == ".md":
                files[target] = path.read_bytes()
                unread.append(target)
            elif path.is_file() and (is_image or not _code_block(path)):
                files[target] = path.read_bytes()
            else:
                # MyST takes a link to `name` for one to the page `name.md`.
                files.setdefault(f"{target}.md", _listing(target, path).encode())
    return files


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _listing(name: str, path: Path) -> str:
    """A page that shows a text file, or those that lie directly in a folder."""
    blocks = ["---\nnosearch: true\n---", f"# {code(name)}"]
    if path.is_file():
        blocks.append(_code_block(path))
    else:
        for file in sorted(path.glob("[!.]*")):
            if file.is_file() and (block := _code_block(file)):
                blocks += [f"## {code(file.name)}", block]
    return "\n\n".join(blocks)


def _code_block(file: Path) -> str:
    """Empty for a file that is too large to read on a page, or is not text."""
    if file.stat().st_size > _LARGEST_SHOWN:
        return ""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        return ""
    return fenced(text.rstrip(), file.suffix[1:] if file.suffix[1:].isalnum() else "text")
