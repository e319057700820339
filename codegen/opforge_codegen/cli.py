"""The `opforge` command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from opforge_codegen.emit.folder import ForeignFileError
from opforge_codegen.emit.pages import matrix
from opforge_codegen.plugins import with_plugins
from opforge_codegen.project import Project
from opforge_codegen.spec.problems import SpecError

app = typer.Typer(
    help="Turns the ops.yaml in the current folder into a package of kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@contextmanager
def _reporting() -> Iterator[None]:
    """Shows what the user can mend as a message, and exits with 1."""
    try:
        yield
    except SpecError as error:
        count = len(error.problems)
        sys.exit(f"{error}\n{count} error{'s' * (count != 1)}; nothing was written")
    except ForeignFileError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}")


@app.command()
def generate() -> None:
    """Write generated/ from ops.yaml."""
    with _reporting():
        project = Project()
        changed = project.generate()
    print(f"{project.generated}/: {len(project.suite.ops)} ops, {len(changed)} files changed")


@app.command()
def build() -> None:
    """Generate, then compile what changed, in place."""
    with _reporting():
        project = Project()
        project.generate()
        project.build()
    print(f"built {project.package}/")


@app.command()
def check() -> None:
    """Check ops.yaml, and fail with a diff if generated/ is stale."""
    with _reporting():
        project = Project()
        stale = project.stale()
    if stale:
        diff = "".join(line for change in stale for line in change.diff())
        sys.exit(f"{diff}error: {project.generated}/ is stale; run 'opforge generate'")
    print(f"{project.generated}/ is up to date")


@app.command("list")
def list_ops() -> None:
    """Print the op x backend x dtype matrix as Markdown, with installed plug-in backends."""
    with _reporting():
        text = matrix(with_plugins(Project().suite))
    sys.stdout.buffer.write(text.encode())
