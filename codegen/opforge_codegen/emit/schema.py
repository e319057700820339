"""The JSON Schema with which editors complete and check an ops.yaml."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from opforge_codegen.dtypes import SELECTORS
from opforge_codegen.emit.templates import File
from opforge_codegen.families import FAMILIES
from opforge_codegen.model import BACKENDS
from opforge_codegen.spec.schema import BackendEntry, Entry, OpEntry, SpecEntry

Schema = dict[str, Any]

#: The checker reads every scalar as text, where an editor sees `1e-5` as a number.
_TEXT = {"type": ["string", "number", "boolean"]}
_NULL = {"type": "null"}


class _Generator(GenerateJsonSchema):
    def str_schema(self, schema: object) -> JsonSchemaValue:
        return dict(_TEXT)

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def file() -> File:
    return File("ops.schema.json", "opforge_codegen/spec/schema.py", json.dumps(_spec(), indent=2))


def _spec() -> Schema:
    dtypes, backends = _reference("dtypes"), _reference("backends")
    roles = {name: _TEXT for family in FAMILIES.values() for name in family.roles}
    options = sorted({name for family in FAMILIES.values() for name, _ in family.options})
    families = [{"const": name, "description": family.doc} for name, family in FAMILIES.items()]
    op = _entry(
        OpEntry,
        dtypes={"type": "object", "additionalProperties": dtypes},
        backends=_either(backends, _NULL),
        elementwise=_either(_TEXT, _keyed(dict.fromkeys(("default", *SELECTORS), _TEXT)), _NULL),
        template=_either(*families, {"type": "string", "pattern": r"\.j2$"}, _NULL),
        roles=_keyed(roles),
        options=_one_or_more(options),
    )
    ops = {"type": "object", "minProperties": 1, "additionalProperties": _reference("op")}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **_entry(SpecEntry, backends=backends, ops=ops),
        "definitions": {
            "op": op,
            "dtypes": _one_or_more(SELECTORS),
            "backends": _either(
                {"type": "array", "items": {"enum": BACKENDS}},
                _keyed(dict.fromkeys(BACKENDS, _either(_reference("backend"), _NULL))),
            ),
            "backend": _entry(BackendEntry, exclude=dtypes),
        },
    }


def _entry(model: type[Entry], **shapes: Schema) -> Schema:
    """A model's schema. `shapes` are for the keys that have a short form, or names to complete."""
    schema = model.model_json_schema(schema_generator=_Generator)
    schema.pop("$defs", None)
    for key, shape in shapes.items():
        schema["properties"][key] = {"description": model.model_fields[key].description, **shape}
    return schema


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _either(*options: Schema) -> Schema:
    return {"anyOf": options}


def _keyed(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _one_or_more(names: Iterable[str]) -> Schema:
    name = {"enum": list(names)}
    return _either(name, {"type": "array", "items": name})
