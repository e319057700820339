"""The reference pages."""

from collections.abc import Iterator

from opforge_codegen.emit.templates import File, fill, from_template
from opforge_codegen.model import Suite


def files(suite: Suite) -> Iterator[File]:
    yield from_template("docs/index.md", "index.md", suite=suite, links=True)
    for op in suite.ops:
        yield from_template(f"docs/ops/{op.name}.md", "op.md", op=op)


def matrix(suite: Suite) -> str:
    """The support matrix of the reference pages, alone."""
    return fill("matrix.md", suite=suite, links=False)
