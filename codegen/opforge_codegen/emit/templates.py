"""The generator's Jinja templates, and the filters that they use."""

import functools
from typing import NamedTuple

import jinja2

from opforge_codegen import dtypes
from opforge_codegen.emit import python, text

_FILTERS = (
    *(text.constant, text.docstring, text.fenced, text.markdown, text.names, text.summary),
    *(python.documentation, python.parameters, python.plain_signature, python.typed_signature),
    *(python.stubs, dtypes.promotions, repr, tuple),
)


class File(NamedTuple):
    #: Under `generated/`.
    path: str
    #: What its first line says that it came from.
    source: str
    body: str


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("opforge_codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update({function.__name__: function for function in _FILTERS})
    environment.globals.update(dtypes=dtypes)
    return environment


def fill(template: str, **context: object) -> str:
    return _environment().get_template(f"{template}.j2").render(context)


def from_template(path: str, template: str, **context: object) -> File:
    return File(path, f"ops.yaml and {template}.j2", fill(template, **context))
