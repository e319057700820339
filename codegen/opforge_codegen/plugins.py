"""Adds the backends that are installed, but that no spec names, to a model."""

from dataclasses import replace
from importlib.metadata import entry_points

from opforge_codegen.dtypes import BY_NAME
from opforge_codegen.model import Backend, Op, Suite


def with_plugins(suite: Suite) -> Suite:
    """`generated/` never shows them, so that it depends on the spec alone."""
    # A bare checkout has none, and its runtime may not be built.
    if not entry_points(group="opforge.backends"):
        return suite
    from opforge_runtime.registry import plugin_dtypes

    def extended(op: Op) -> Op:
        first, named = op.backends[0], {backend.name for backend in op.backends}
        offers = plugin_dtypes(suite.package, op.name, [dtype.name for dtype in first.data])
        data = next(iter(first.dtypes))
        added = (
            Backend(name, {**first.dtypes, data: tuple(BY_NAME[x] for x in offered)})
            for name, offered in offers.items()
            if offered and name not in named
        )
        return replace(op, backends=(*op.backends, *added))

    return replace(suite, ops=tuple(map(extended, suite.ops)))
