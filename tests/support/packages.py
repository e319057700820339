"""Packages that tests build from specs of their own."""

import importlib
import sys

import yaml

from support.processes import opforge


def build(folder, spec):
    """Builds `spec`, a text or a dict, in `folder`, and imports its package."""
    text = spec if isinstance(spec, str) else yaml.safe_dump(spec, sort_keys=False)
    (folder / "ops.yaml").write_text(text, encoding="utf-8")
    opforge("build", folder)
    sys.path.insert(0, str(folder / "generated"))
    try:
        return importlib.import_module(yaml.safe_load(text)["package"])
    finally:
        sys.path.pop(0)
