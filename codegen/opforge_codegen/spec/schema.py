"""The keys of a spec and the shape of each value."""

from typing import Annotated, Literal, TypeVar, get_args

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
    model_config = ConfigDict(extra="forbid", frozen=True)


class BackendEntry(Entry):
    exclude: Names = []
    why: Text | None = None


Backends = Annotated[dict[str, BackendEntry | None], BeforeValidator(_as_mapping)]


class OpEntry(Entry):
    doc: Text = ""
    signature: Text
    dtypes: dict[str, Names] = {}
    backends: Backends | None = None
    elementwise: Bodies | None = None
    grad: dict[str, Text] | None = None
    promote: Literal["numpy", "exact"] | None = None
    align: str | None = None
    reduce: Literal["all"] | None = None
    template: str | None = None
    roles: dict[str, str] = {}
    options: Names = []
    reference: Text | None = None
    examples: Text | None = None


class SpecEntry(Entry):
    package: str
    doc: Text = ""
    backends: Backends = {"cpu": None}
    ops: dict[str, object]


E = TypeVar("E", bound=Entry)

_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "string_unicode": "text that UTF-8 can hold",
}


def validate(document: Document, schema: type[E], node: Node, owner: Node) -> E | None:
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
_DISPENSABLE = {"doc", "backends", "reference", "examples", "grad", "promote", "reduce", "options"}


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
