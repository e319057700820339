"""How an op reads in Python: its signatures, annotations and docstring."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from opforge_codegen.emit.text import names
from opforge_codegen.model import Element, Form, Op, Packing, Parameter

OUT = Parameter("out", Form.ARRAY, optional=True, default="None", keyword_only=True)

# Ops and parameters may be named `int` or `complex`, so a stub reaches everything by module.
_STUB_TYPES = {
    Form.ARRAY: "_OnHost",
    Form.ARRAYS: "_abc.Sequence[_OnHost] | _npt.NDArray[_t.Any]",
    Form.DTYPE: "_npt.DTypeLike",
    Form.LIKE: "_npt.NDArray[_t.Any]",
    Form.INT: "_t.SupportsIndex",
    Form.FLOAT: "_t.SupportsFloat",
    Form.BOOL: "_b.bool",
    Form.SCALAR: "_b.complex | _np.generic | _npt.NDArray[_t.Any]",
    Form.SHAPE: "_abc.Sequence[_t.SupportsIndex] | _t.SupportsIndex",
    Form.GROUP: "_b.object",
}


class Stub(NamedTuple):
    """An op's signature in a `.pyi`, or one of its overloads."""

    parameters: list[str]
    result: str


def parameters(op: Op) -> tuple[Parameter, ...]:
    """Everything that a caller may pass."""
    return op.signature.parameters + ((OUT,) if op.has_out else ())


def _listed(listed: Iterable[Parameter], annotate: Callable[[Parameter], str | None]) -> list[str]:
    items = []
    for parameter in listed:
        if parameter.keyword_only and "*" not in items:
            items.append("*")
        annotation = annotate(parameter)
        item = f"{parameter.name}: {annotation}" if annotation else parameter.name
        equals = " = " if annotation else "="
        items.append(item + equals + parameter.default if parameter.default else item)
    return items


def plain_signature(op: Op) -> str:
    return f"({', '.join(_listed(parameters(op), lambda parameter: None))})"


def typed_signature(op: Op) -> str:
    """The signature in the spec's notation."""
    shown = (replace(p, default=p.infinite_default or p.default) for p in parameters(op))
    items = _listed(shown, lambda parameter: None if parameter == OUT else parameter.annotation)
    results = op.signature.packing.value.format(", ".join(map(str, op.signature.results)))
    return f"({', '.join(items)}) -> {results}"


def stubs(op: Op) -> list[Stub]:
    """The last is for other libraries' arrays, whose results have their types."""
    array = _stub_result(op)
    forms = (Form.ARRAY, Form.ARRAYS, Form.LIKE, Form.DTYPE)
    anything = {p.name: "_b.object" for p in parameters(op) if p.form in forms}
    last = Stub(_stub_parameters(op, anything), array if "all" in op.options else "_t.Any")
    if op.is_collective:
        return [*_collective_stubs(op, array), last]
    return [Stub(_stub_parameters(op, {"out": f"{array} | None"}), array), last]


def _collective_stubs(op: Op, array: str) -> list[Stub]:
    """It also fills a list, and may return a task."""
    arrays = f"_abc.Sequence[{array}]"
    either = f"{array} | {arrays} | None"
    wait = next((p for p in op.signature.parameters if p.name == op.roles.get("wait")), None)

    def overload(out: str, waits: bool, result: str) -> Stub:
        types, required = {"out": out}, ["out"] * (out == arrays)
        if wait:
            types[wait.name] = f"_t.Literal[{waits}]"
            required += [wait.name] * (wait.default != repr(waits))
        return Stub(_stub_parameters(op, types, *required), result)

    overloads = [overload(f"{array} | None", True, array), overload(arrays, True, arrays)]
    if wait:
        overloads.append(overload(either, False, "_tasks.Task"))
    return overloads


def _stub_parameters(op: Op, types: Mapping[str, str], *required: str) -> list[str]:
    def annotate(parameter: Parameter) -> str:
        if parameter.name in types:
            return types[parameter.name]
        if parameter.choices:
            return f"_t.{parameter.annotation}"
        text = _STUB_TYPES[parameter.form]
        return f"{text} | None" if parameter.optional else text

    listed = (replace(p, default=None) if p.name in required else p for p in parameters(op))
    return _listed(listed, annotate)


def _stub_result(op: Op) -> str:
    if "all" in op.options:
        return "_b.bool"
    if op.signature.packing is Packing.SPARSE:
        return "_runtime.SparseRows"
    arrays = op.signature.packing.value.format(", ".join(map(_stub_array, op.signature.results)))
    return arrays if op.signature.packing is Packing.ARRAY else f"_b.{arrays}"


def _stub_array(element: Element) -> str:
    known = element.fixed and element.fixed[0].module == "numpy"
    return f"_npt.NDArray[{f'_np.{element.name}' if known else '_t.Any'}]"


def documentation(op: Op) -> str:
    """The docstring, in NumPy's style."""
    lines = [op.name + typed_signature(op)]
    for (variable, dtypes), backends in op.domains.items():
        lines.append(f"{variable} on {', '.join(backends)}: {', '.join(names(dtypes))}")
    for backend in op.backends:
        if backend.why:
            lines.append(
                f"Not on {backend.name}: {', '.join(names(backend.excluded))}. {backend.why}"
            )
    types = "\n".join(textwrap.fill(line, 88, subsequent_indent="    ") for line in lines)
    sections = [
        op.doc,
        f"Types\n-----\n{types}",
        op.examples and f"Examples\n--------\n{op.examples}",
    ]
    return "\n\n".join(filter(None, sections))
