"""Checks a whole spec into the model: each op alone, then the ops together."""

import doctest
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from opforge_codegen import dtypes
from opforge_codegen.dtypes import SELECTORS, DType
from opforge_codegen.families import FAMILIES
from opforge_codegen.language.snippet import SnippetError
from opforge_codegen.model import BACKENDS, Backend, Form, Op, Signature, Suite
from opforge_codegen.spec import elementwise, gradients, names, own, templated
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.document import Document, Node
from opforge_codegen.spec.problems import unknown
from opforge_codegen.spec.schema import BackendEntry, OpEntry, SpecEntry, validate
from opforge_codegen.spec.signature import TYPE_NAMES, SignatureParser

MAX_WORK = 4 << 20

Variables = dict[str, tuple[DType, ...]]
#: Each backend's excluded dtypes, and why.
Narrowing = dict[str, tuple[tuple[DType, ...], str | None]]


def load(path: Path) -> Suite:
    """The model of the spec at `path`. Raises SpecError with all of its mistakes."""
    document = Document(path)
    root = document.root
    spec = validate(document, SpecEntry, root, root)
    default: Narrowing = {BACKENDS[0]: ((), None)}
    if spec:
        if cause := names.package_fault(spec.package):
            document.report(root["package"], cause)
        if not spec.ops:
            document.report(root["ops"], "a spec needs at least one op")
        default = _backends(document, root["backends"], spec.backends)
    listed = root["ops"] if "ops" in root.keys else Node(0, 0)
    checked, work = [], 0
    for name, key in listed.keys.items():
        if cause := names.op_fault(name):
            document.report(key, cause)
        if entry := validate(document, OpEntry, listed[name], key):
            context = OpContext(document, key, listed[name], entry)
            checked.append((context, _ops(context, default)))
            work += context.work
        if work > MAX_WORK:
            document.report(
                key,
                f"here the bodies, once for each dtype, pass the limit of {MAX_WORK} characters",
            )
            raise document.error()
    ops: dict[str, Op] = {}
    templated_ops = []
    for context, compiled in checked:
        key = context.name
        for op in compiled:
            if context.entry.template:
                templated_ops.append((context, op))
            # Docs pages are named after ops, and some file systems ignore case.
            if (other := ops.setdefault(op.name.lower(), op)) is not op:
                document.report(key, f"the op {op.name!r} clashes with the earlier {other.name!r}")
    # An op with a mistake is missing here, so a gradient that names it would be blamed too.
    by_name = {op.name: op for op in ops.values()}
    for context, op in templated_ops if not document.problems else ():
        ops[op.name.lower()] = gradients.link(context, op, by_name)
    if document.problems or spec is None:
        raise document.error()
    sources = dict.fromkeys(source for op in ops.values() for source in op.sources)
    return Suite(spec.package, spec.doc.strip(), tuple(ops.values()), tuple(sources))


def _select(document: Document, node: Node, selectors: list[str]) -> tuple[DType, ...]:
    for position, name in enumerate(selectors):
        if name not in SELECTORS:
            document.report(node[position], unknown("dtype", name, SELECTORS))
    return dtypes.in_order(dtype for name in selectors for dtype in SELECTORS.get(name, ()))


def _backends(
    document: Document, node: Node, entries: Mapping[str, BackendEntry | None]
) -> Narrowing:
    if not entries:
        document.report(node, "list at least one backend")
    narrowing: Narrowing = {}
    for position, (name, entry) in enumerate(entries.items()):
        key = node[position] if node.items else node.key(name)
        if name not in BACKENDS:
            document.report(key, unknown("backend", name, BACKENDS))
        entry = entry or BackendEntry()
        if entry.exclude and not entry.why:
            document.report(key, "a backend that excludes dtypes needs a 'why'")
        why = entry.why and " ".join(entry.why.split())
        narrowing[name] = _select(document, node[name]["exclude"], entry.exclude), why
    return narrowing


def _ops(context: OpContext, default: Narrowing) -> Iterable[Op]:
    """The op of one entry, with its gradient; nothing if the entry has a mistake."""
    entry, node, document = context.entry, context.node, context.document
    declared = {
        v: _select(document, node["dtypes"][v], listed) for v, listed in entry.dtypes.items()
    }
    narrowing = default
    if entry.backends is not None:
        narrowing = _backends(document, node["backends"], entry.backends)
    _check_notes(context)
    if (entry.elementwise is None) == (entry.template is None):
        context.report(context.name, "an op needs either 'elementwise' or 'template'")
    is_own = (entry.template or "").endswith(own.SUFFIX)
    if entry.template not in (None, *FAMILIES) and not is_own:
        cause = unknown("template", entry.template or "", FAMILIES)
        context.report(node["template"], f"{cause} (a file of your own ends in {own.SUFFIX})")
    signature = _signature(context)
    if signature is None:
        return []
    variables = _variables(context, signature, declared)
    backends = tuple(_narrow(context, variables, name, *rule) for name, rule in narrowing.items())
    if all(all(backend.dtypes.values()) for backend in backends):
        # What every backend excludes needs no kernel.
        variables = {
            v: dtypes.in_order(d for b in backends for d in b.dtypes[v]) for v in variables
        }
    draft = Op(
        context.name.text,
        entry.doc.strip(),
        signature,
        variables,
        backends,
        family="",
        roles={},
        options=(),
        has_out=False,
        reference=entry.reference,
        examples=entry.examples and entry.examples.strip(),
        equivalents={library: " ".join(x.split()) for library, x in entry.equivalents.items()},
        formulas={name: text.strip() for name, text in (entry.grad or {}).items()},
    )
    if entry.elementwise is not None:
        return elementwise.build(context, draft)
    if is_own:
        return own.build(context, draft)
    return templated.build(context, draft) if entry.template in FAMILIES else []


def _check_notes(context: OpContext) -> None:
    entry, node = context.entry, context.node
    if entry.reference and not re.fullmatch(r"\w+(\.\w+)*([.:]\w+)(\.\w+)*", entry.reference):
        context.document.report(node["reference"], "a reference looks like 'module:function'")
    try:
        if entry.examples and not doctest.DocTestParser().get_examples(entry.examples, "examples"):
            raise ValueError("no line starts with '>>> '")
    except ValueError as error:
        context.document.report(node["examples"], f"examples are doctests, but {error}")


def _signature(context: OpContext) -> Signature | None:
    entry = context.entry
    try:
        context.signature = SignatureParser(
            entry.signature, context.node["signature"], entry.dtypes
        )
    except SnippetError as error:
        context.in_snippet(error)
        return None
    signature = context.signature.parse()
    context.in_snippet(*context.signature.errors)
    if signature is None:
        elementwise.check_names(context)
    return signature


def _variables(context: OpContext, signature: Signature, declared: Variables) -> Variables:
    """The declared variables, then one for each parameter that names its own dtypes."""
    node = context.node["dtypes"]
    bound = {p.variable for p in signature.typed if p.element and not p.element.derive}
    for name in declared:
        if cause := names.fault(name):
            context.report(node.key(name), cause)
        elif name in TYPE_NAMES:
            context.report(node.key(name), f"{name!r} is a type already; try a name such as 'T'")
        elif name not in bound:
            context.report(node.key(name), f"no parameter has the type {name!r}")
        elif not context.entry.dtypes[name]:
            context.report(node[name], f"list at least one dtype for {name!r}")
    for element in signature.results:
        if len(element.fixed) > 1:
            context.at_result(f"a result has one dtype, but {element.name!r} is a group")
    variables = dict(declared)
    for parameter in signature.typed:
        if parameter.element and parameter.element.fixed:
            variables[parameter.name] = parameter.element.fixed
        allowed = [repr(dtype.name) for dtype in variables[parameter.variable or ""]]
        if parameter.form is Form.DTYPE and parameter.default not in (None, *allowed):
            context.at_parameter(parameter.name, f"the default {parameter.default} is not declared")
    return variables


def _narrow(
    context: OpContext,
    variables: Variables,
    name: str,
    excluded: tuple[DType, ...],
    why: str | None,
) -> Backend:
    """A backend's dtypes. It narrows the declared variables, and leaves indices alone."""
    declared = context.entry.dtypes or variables
    kept = {
        variable: tuple(d for d in domain if d not in excluded or variable not in declared)
        for variable, domain in variables.items()
    }
    if any(variables[variable] and not domain for variable, domain in kept.items()):
        context.report(context.name, f"the backend {name!r} excludes every dtype; leave it out")
    lost = dtypes.in_order(d for v, domain in variables.items() for d in domain if d not in kept[v])
    return Backend(name, kept, lost, why if lost else None)
