"""The `opforge` command. What only one subcommand needs is imported there, to start fast."""

import gc
import json
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from opforge_codegen.emit.folder import ForeignFileError
from opforge_codegen.project import Project, ProjectError
from opforge_codegen.selection import Selection, SelectionError
from opforge_codegen.spec.problems import SpecError, unknown
from opforge_codegen.terminal import counted, note, say, status, step

app = typer.Typer(
    epilog="Exit codes: 0 for success, 1 for a failure or a stale generated/, 2 for bad usage.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@contextmanager
def _reporting() -> Iterator[None]:
    """Shows what the user can mend as a message, and exits with 1."""
    try:
        yield
    except SpecError as error:
        sys.exit(f"{error}\n{counted(len(error.problems), 'error')}; nothing was written")
    except (ForeignFileError, ProjectError, SelectionError) as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:
        raise  # Typer ends quietly on it.
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )


def _names(values: list[str] | None) -> tuple[str, ...]:
    """The names in a repeated option whose values are lists with commas."""
    names = [name for value in values or () for name in value.replace(",", " ").split()]
    if values and not names:
        raise typer.BadParameter("give at least one name")
    return tuple(dict.fromkeys(names))


def _open() -> Project:
    project = Project()
    if project.suite and project.selection:
        note(f"note: this is the selection of '{project.selection.command}'")
    return project


def _build(project: Project) -> None:
    start, compiled = time.perf_counter(), 0

    def progress(done: int, total: int) -> None:
        nonlocal compiled
        compiled = total
        if not done and not sys.stderr.isatty():
            note(f"compiling {counted(total, 'module')}")
        status(f"compiling: {done} of {counted(total, 'module')}")

    with step("generating"):
        project.generate()
    with step("translating to C"):
        project.build(progress)
    work = f"{counted(compiled, 'module')} in {time.perf_counter() - start:.1f} s"
    say(f"built {project.package}/: {work}" if compiled else f"{project.package}/ is up to date")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"opforge {version('opforge')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn the ops.yaml in the current folder into a package of kernels."""
    # A large spec's model has millions of objects and no garbage. Looking for some took a quarter.
    gc.set_threshold(1_000_000)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Created if it is missing.")],
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name to import, if not the folder's.")
    ] = None,
) -> None:
    """Start a project, with a sample op, packaging and a test."""
    from opforge_codegen import scaffold

    with _reporting():
        project = scaffold.create(folder, package)
    say(f"created the package {project.suite.package} in {folder}/; next:")
    say(f"  cd {shlex.quote(str(folder))}\n  opforge test\n  pip install .")


@app.command()
def generate(
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="OP,...", help="Keep only these ops, and their gradients."),
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option(metavar="DTYPE,...", help="Keep only these dtypes and groups."),
    ] = None,
) -> None:
    """Write generated/ from ops.yaml.

    A selection holds for the other commands and for pip, until the next generate.
    """
    selection = Selection(_names(only), _names(dtypes))
    with _reporting(), step("generating"):
        project = Project(selection=selection)
        before = project.remembered
        changed = project.generate()
    kept = {op.name for op in project.suite.ops}
    if lost := [op.name for op in selection.ops(project.declared) if op.name not in kept]:
        note(f"note: left out, since they have none of these dtypes: {', '.join(lost)}")
    if before and not selection:
        note(f"note: back to every op and dtype, from '{before.command}'")
    ops = counted(len(project.declared.ops), "op")
    ops = f"{len(kept)} of {ops}" if selection else ops
    say(f"{project.generated}/: {ops}, {counted(len(changed), 'file')} changed")


@app.command()
def check() -> None:
    """Check ops.yaml, and fail with a diff if generated/ is stale."""
    with _reporting():
        project = _open()
        stale = project.stale()
    if stale:
        diff = "".join(line for change in stale for line in change.diff())
        sys.exit(f"{diff}error: {project.generated}/ is stale; run '{project.selection.command}'")
    say(f"{project.generated}/ is up to date")


@app.command()
def build() -> None:
    """Generate, then compile what changed, in place."""
    with _reporting():
        project = _open()
        _build(project)
    say(
        f"to import {project.suite.package}, set PYTHONPATH={project.generated} or pip install -e ."
    )


@app.command()
def test(
    ops: Annotated[
        list[str] | None, typer.Argument(metavar="OP", help="Test only these ops.")
    ] = None,
    backends: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Test only these backends.")
    ] = None,
) -> None:
    """Build, then check every op against NumPy.

    Each backend and dtype is held to the op's reference or body, each gradient to finite
    differences, and each example to its output.
    """
    from opforge_codegen.plugins import with_plugins

    with _reporting():
        project = _open()
        suite = Selection(_names(ops)).apply(with_plugins(project.suite))
        known = dict.fromkeys(backend.name for op in suite.ops for backend in op.backends)
        if strange := [name for name in _names(backends) if name not in known]:
            raise ProjectError(unknown("backend", strange[0], known))
        _build(project)
        from opforge_codegen.testing import report, runner

        session = runner.Session(project, _names(backends) or tuple(known))
    totals: Counter[report.Verdict] = Counter()
    for position, op in enumerate(suite.ops):
        with step(f"testing {op.name}: op {position + 1} of {len(suite.ops)}"):
            outcomes = list(session.check(op))
        say(report.describe(op.name, outcomes))
        totals.update(outcome.verdict for outcome in outcomes)
    say(", ".join(f"{totals[verdict]} {verdict}" for verdict in report.Verdict))
    raise typer.Exit(1 if totals[report.Verdict.FAILED] else 0)


@app.command()
def docs() -> None:
    """Build the docs site in build/site/."""
    from opforge_codegen import site

    with _reporting():
        project = _open()
        with step("building the site"):
            project.generate()
            index = site.build(project)
    say(f"built {index.resolve().as_uri()}")


@app.command("list")
def list_ops(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not Markdown.")] = False,
) -> None:
    """Print the op x backend x dtype matrix.

    It includes the plug-in backends that are installed.
    """
    from opforge_codegen.emit.pages import matrix
    from opforge_codegen.plugins import with_plugins

    with _reporting():
        suite = with_plugins(_open().suite)
    cells = {op.name: {b.name: [*map(str, b.data)] for b in op.backends} for op in suite.ops}
    text = json.dumps(cells, indent=2) + "\n" if as_json else matrix(suite)
    sys.stdout.buffer.write(text.encode())
