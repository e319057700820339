"""Adds the backends that are installed, but that no spec names, to a model."""

from dataclasses import replace
from importlib.metadata import entry_points

from opforge_codegen.model import Backend, Op, Suite


def with_plugins(suite: Suite) -> Suite:
    """`generated/` never shows them, so that it depends on the spec alone."""
    plugins = [entry.load() for entry in entry_points(group="opforge.backends")]

    def extended(op: Op) -> Op:
        added = []
        for plugin in plugins:
            own = plugin.tables.get(suite.package, {}).get(op.name, ())
            first = op.backends[0]
            data = tuple(dtype for dtype in first.data if dtype.name in own)
            if data and all(plugin.name != backend.name for backend in op.backends):
                added.append(Backend(plugin.name, {**first.dtypes, next(iter(first.dtypes)): data}))
        return replace(op, backends=(*op.backends, *added))

    return replace(suite, ops=tuple(map(extended, suite.ops)))
