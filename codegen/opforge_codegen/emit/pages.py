"""The reference pages."""

import re
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import NamedTuple

from opforge_codegen.dtypes import GROUPS, TABLE
from opforge_codegen.emit.python import typed_signature
from opforge_codegen.emit.templates import File, fill, from_template
from opforge_codegen.emit.text import code, names
from opforge_codegen.model import Backend, Op, Suite

#: The characters that a code block shows without scrolling.
_WIDTH = 80


class _Row(NamedTuple):
    """One op in one backend's support matrix."""

    op: str
    marks: str
    note: str | None


def files(suite: Suite) -> Iterator[File]:
    libraries = [*dict.fromkeys(library for op in suite.ops for library in op.equivalents)]
    yield from_template("docs/index.md", "index.md", suite=suite, libraries=libraries)
    yield from_template("docs/matrix.md", "matrix.md", tables=_tables(suite))
    if libraries:
        rows = {
            op.name: [code(_callee(op.equivalents.get(library, ""))) for library in libraries]
            for op in suite.ops
            if op.equivalents
        }
        yield from_template("docs/equivalents.md", "equivalents.md", libraries=libraries, rows=rows)
    known = {op.name for op in suite.ops}
    for op in suite.ops:
        yield _page(op, known)


def matrix(suite: Suite) -> str:
    """The support matrix as one table, with a row for each op and backend."""
    return fill("list.md", suite=suite, marks=_marks)


def _page(op: Op, known: Container[str]) -> File:
    partners = (op.name.removesuffix("_grad"), f"{op.name}_grad")
    # A generated gradient inherits its formulas, which stand on its partner's page.
    is_written = not op.differentiates
    return from_template(
        f"docs/ops/{op.name}.md",
        "op.md",
        op=op,
        signature=_signature(op),
        partners=[name for name in partners if name in known and name != op.name],
        formula=is_written and _formula(op),
        gradient=is_written and _labelled(op.formulas.items()),
        notes={backend.name: _note(backend) for backend in op.backends if backend.why},
        calls={library: code(call) for library, call in op.equivalents.items()},
    )


def _grouped[K: Hashable, V](pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _tables(suite: Suite) -> dict[tuple[_Row, ...], list[str]]:
    """Each distinct table, with the backends that it describes."""
    rows = _grouped(
        (backend.name, _Row(op.name, _marks(backend), _note(backend)))
        for op in suite.ops
        for backend in op.backends
    )
    return _grouped((tuple(table), backend) for backend, table in rows.items())


def _marks(backend: Backend) -> str:
    taken = names(backend.data)
    return " | ".join("✓" if dtype.name in taken else "·" for dtype in TABLE)


def _note(backend: Backend) -> str | None:
    return backend.why and f"{', '.join(names(backend.excluded))}. {backend.why}"


def _signature(op: Op) -> str:
    """On one line if it fits, else with a line for each parameter."""
    line = op.name + typed_signature(op)
    if len(line) <= _WIDTH:
        return line
    listed, _, result = line.removeprefix(f"{op.name}(").rpartition(") -> ")
    parameters = "".join(f"    {item},\n" for item in re.split(r", (?=[\w*])", listed))
    return f"{op.name}(\n{parameters}) -> {result}"


def _formula(op: Op) -> str:
    """The body; or each of them under its dtypes, if they differ."""
    bodies = _grouped((op.bodies[dtype], dtype.name) for dtype in op.data if dtype in op.bodies)
    if len(bodies) < 2:
        return next(iter(bodies), "")
    return _labelled((_briefly(dtypes), body) for body, dtypes in bodies.items())


def _labelled(snippets: Iterable[tuple[str, str]]) -> str:
    return "\n\n".join(f"# {label}\n{text}" for label, text in snippets)


def _briefly(dtypes: list[str]) -> str:
    """`dtypes`, with a group's name in place of its members where all of them are there."""
    whole = [name for name, group in GROUPS.items() if set(names(group)) <= set(dtypes)]
    words = (next((g for g in whole if dtype in names(GROUPS[g])), dtype) for dtype in dtypes)
    return ", ".join(dict.fromkeys(words))


def _callee(text: str) -> str:
    """The function's name, if `text` is one plain call; else all of it."""
    call = re.fullmatch(r"([\w.]+)\([\w\s,=-]*\)", text)
    return call[1] if call else text
