"""The JSON Schema for editors."""

import json

import jsonschema
import pytest
import yaml

from opforge_codegen import scaffold
from opforge_codegen.project import Project
from opforge_codegen.spec.problems import SpecError
from support.processes import ROOT

SPECS = ("ops.yaml", "tests/generator/language.yaml", "examples/activations/ops.yaml")
OP = {"signature": "(x: T) -> T", "dtypes": {"T": "float32"}, "elementwise": "x"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return scaffold.create(tmp_path_factory.mktemp("schema") / "demo")


@pytest.fixture(scope="module")
def validator(project):
    line = project.spec.read_text().split("\n")[0]
    path = project.root / line.removeprefix("# yaml-language-server: $schema=")
    schema = json.loads(path.read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("name", SPECS)
def test_real_specs_are_accepted(validator, name):
    validator.validate(yaml.safe_load((ROOT / name).read_text("utf-8")))


def test_a_new_projects_spec_is_accepted(validator, project):
    validator.validate(yaml.safe_load(project.spec.read_text()))


@pytest.mark.parametrize(
    ("change", "sound"),
    [
        ({"elementwise": 1.5, "doc": 7, "grad": {"x": 0}}, True),
        ({"elementwise": {"floating": "x", "default": 0}}, True),
        ({"backends": None, "template": None, "reference": None}, True),
        ({"backends": {"cpu": None, "cuda": {"exclude": "int8", "why": "No."}}}, True),
        ({"dtype": {"T": "float32"}}, False),
        ({"dtypes": {"T": ["comple128"]}}, False),
        ({"backends": ["cuad"]}, False),
        ({"backends": {"cpu": {"exlude": ["int8"]}}}, False),
        ({"backends": {"cpu": {"exclude": ["int9"], "why": "No."}}}, False),
        ({"elementwise": {"floats": "x"}}, False),
        ({"elementwise": None, "template": "tkae"}, False),
        ({"elementwise": None, "template": "unstack", "roles": {"sorce": "x"}}, False),
        ({"promote": "exakt"}, False),
    ],
    ids=str,
)
def test_it_agrees_with_the_checker(validator, tmp_path, change, sound):
    spec = {"package": "demo", "ops": {"op": OP | change}}
    assert validator.is_valid(spec) == sound
    (tmp_path / "ops.yaml").write_text(yaml.safe_dump(spec))
    if sound:
        assert Project(tmp_path).suite.ops
    else:
        with pytest.raises(SpecError):
            Project(tmp_path).generate()


def test_every_key_is_described(validator):
    definitions = validator.schema["definitions"]
    for entry in (validator.schema, definitions["op"], definitions["backend"]):
        assert all(key["description"] for key in entry["properties"].values())
