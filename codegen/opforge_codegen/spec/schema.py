"""The keys of a spec and the shape of each value."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from opforge_codegen.spec.document import Document, Node
from opforge_codegen.spec.problems import unknown


def _printable(text: str) -> str:
    for char in text:
        if "\ud800" <= char <= "\udfff":
            raise ValueError(f"U+{ord(char):04X} is only half a character")
        if (char < " " and char not in "\n\t") or "\x7f" <= char < "\xa0":
            raise ValueError(f"the control character U+{ord(char):04X} is not allowed in text")
    return text


def _as_mapping(backends: object) -> object:
    if isinstance(backends, list) and all(isinstance(name, str) for name in backends):
        return dict.fromkeys(backends)
    return backends


Text = Annotated[str, AfterValidator(_printable)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Bodies = Annotated[
    dict[str, Text], BeforeValidator(lambda v: {"default": v} if isinstance(v, str) else v)
]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class BackendEntry(Entry):
    """What one backend leaves out."""

    exclude: Names = []
    """The dtypes and groups that this backend does not take."""
    why: Text | None = None
    """The reason, which shows in the docs and in the error."""


Backends = Annotated[dict[str, BackendEntry | None], BeforeValidator(_as_mapping)]


class OpEntry(Entry):
    """One op."""

    doc: Text = ""
    """Plain text, in which only `code` is markup."""
    signature: Text
    """In Python's syntax, such as "(x: T, *, scale: float = 1.0) -> T"."""
    dtypes: dict[str, Names] = {}
    """Each type variable's dtypes and groups. The first variable is the op's data."""
    backends: Backends | None = None
    """Replaces the spec's default. A mapping may narrow a backend's dtypes."""
    elementwise: Bodies | None = None
    """The result for one element, in a subset of Python; or such bodies by dtype group."""
    grad: dict[str, Text] | None = None
    """For each input, its gradient from `grad`: a formula, or with `template`, a call of an op."""
    promote: Literal["numpy", "exact"] | None = None
    """Lets a variable's arguments differ in dtype. `exact` also compares integers by value."""
    align: str | None = None
    """The int parameter that says which axis operands of lower rank line up with."""
    reduce: Literal["all"] | None = None
    """Returns a Python bool: whether the shapes are equal and the body holds everywhere."""
    template: str | None = None
    """A kernel family, or the path of the project's own Jinja template."""
    shapes: Text | None = None
    """The last axes that the project's own template takes whole, such as (m, n), (n) -> (m)."""
    roles: dict[str, str] = {}
    """For roles of the family, the parameter that plays each."""
    options: Names = []
    """The family's switches."""
    reference: Text | None = None
    """An independent NumPy implementation for tests, as module:function."""
    examples: Text | None = None
    """Doctests, for the docstring and the reference page."""
    equivalents: dict[str, Text] = {}
    """The matching call in other libraries, by library, for the docs."""


class SpecEntry(Entry):
    """A package of kernels."""

    package: str
    """The name to import."""
    doc: Text = ""
    """The package's docstring."""
    backends: Backends = {"cpu": None}
    """Those of every op that names none."""
    ops: dict[str, object]
    """The ops, by name."""


_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "string_unicode": "text that UTF-8 can hold",
}


def validate[E: Entry](document: Document, schema: type[E], node: Node, owner: Node) -> E | None:
    """Reads `node` by `schema`. A bad key that is optional is reported and left out."""
    data = node.plain()
    try:
        return schema.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    for error in errors:
        _report(document, schema, node, owner, error)
    faulty = {error["loc"][0] for error in errors if error["loc"]}
    if not isinstance(data, dict) or faulty & schema.model_fields.keys() - _DISPENSABLE:
        return None
    return schema.model_validate({key: data[key] for key in data if key not in faulty})


#: Keys without which the rest of an entry can still be checked.
_DISPENSABLE = {
    *("doc", "reference", "examples", "equivalents"),
    *("backends", "grad", "promote", "reduce", "options"),
}


def _report(
    document: Document, schema: type[Entry], node: Node, owner: Node, error: ErrorDetails
) -> None:
    *path, last = error["loc"] or ("",)
    for step in path:
        node = node[step]
    if error["type"] == "extra_forbidden":
        known = (BackendEntry if path else schema).model_fields
        document.report(node.key(str(last)), unknown("key", str(last), known))
    elif error["type"] == "missing":
        document.report(owner, f"the key {last!r} is missing")
    elif error["type"] == "literal_error" and isinstance(error["input"], str):
        choices = get_args(get_args(schema.model_fields[str(last)].annotation)[0])
        document.report(node[last], unknown(f"{last} value", error["input"], choices))
    elif error["type"] in _EXPECTED:
        found = {type(None): "nothing", list: "a list", dict: "a mapping"}.get(
            type(error["input"]), "text"
        )
        document.report(node[last], f"expected {_EXPECTED[error['type']]}, found {found}")
    else:
        document.report(node[last], error["msg"].removeprefix("Value error, "))
