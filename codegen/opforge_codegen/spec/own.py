"""Checks an op whose kernel is a Jinja template of the project's, and renders it for each dtype."""

import itertools
import re
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import jinja2.sandbox

from opforge_codegen.dtypes import TABLE, DType
from opforge_codegen.language import ir, library
from opforge_codegen.language.operations import TypingError
from opforge_codegen.model import Core, Form, Kernel, Op, Packing
from opforge_codegen.spec import names, operands
from opforge_codegen.spec.context import OpContext

SUFFIX = ".j2"

_CORE = r"\(\s*(?:\w+\s*(?:,\s*\w+\s*)*,?\s*)?\)"
_SIDE = rf"\s*{_CORE}(?:\s*,\s*{_CORE})*\s*"
#: Jinja's statements and comments that leave no text where they stand.
_SILENT = re.compile(r"\{%(?![-+]?\s*include\b).*?%\}|\{#.*?#\}")
_OPENS_AT_END = re.compile(r"\{%[-+]?\s*(for|if|elif|else)\b((?!%\}).)*%\}$")


@dataclass(frozen=True)
class Type:
    """What a template sees of a type variable."""

    _dtype: DType

    def __str__(self) -> str:
        """The C type that the kernel has its elements in; of one part, for a complex dtype."""
        return f"{self._dtype.compute.part}_t"

    @property
    def name(self) -> str:
        return self._dtype.name

    @property
    def kind(self) -> str:
        return self._dtype.kind

    def __getattr__(self, function: str) -> str:
        if function not in (*library.ARITY, "abs") or not self._dtype.is_inexact:
            raise AttributeError(function)
        return f"{function}_{self._dtype.compute.part}"

    def __repr__(self) -> str:
        return self.name


class _Loader(jinja2.FileSystemLoader):
    """Remembers the files that it has read, as the spec would name them."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, encoding="utf-8-sig")
        self.root, self.read = root, list[str]()

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        source, _, is_current = super().get_source(environment, template)
        self.read.append("/".join(jinja2.loaders.split_template_path(template)))
        return "\n".join(map(_keep_end, source.split("\n"))), self.read[-1], is_current


def _keep_end(line: str) -> str:
    """`trim_blocks` joins a line that ends in a tag to the next. That suits only some lines."""
    if _OPENS_AT_END.search(line) or not _SILENT.sub("", line).strip():
        return line
    return re.sub(r"(?<![-+])([%#]\})$", r"+\1", line)


def build(context: OpContext, draft: Op) -> list[Op]:
    entry, node = context.entry, context.node
    context.forbid("an op of a kernel family", "roles", "options")
    context.forbid("an 'elementwise' op", "align", "reduce", "promote")
    operands.check(context, draft, "an op with its own template")
    backends = tuple(backend for backend in draft.backends if backend.name == "cpu")
    if not backends or (entry.backends and backends != draft.backends):
        context.report(
            node["backends"], "a template of your own is Cython, so it runs on cpu alone"
        )
    cores = _cores(context, draft)
    if context.failed:
        return []
    several = draft.signature.packing is Packing.TUPLE
    op = replace(
        draft,
        family="own",
        backends=backends,
        variables=backends[0].dtypes,
        cores=cores,
        options=("tuple",) * several,
        has_out=not several,
    )
    _check_names(context, op)
    loader = _Loader(Path(context.document.file).parent)
    try:
        kernels = tuple(_kernels(op, loader, entry.template or ""))
    except TypingError as error:
        context.at_result(str(error))
    except Exception as error:  # A template can raise whatever Python can.
        context.report(node["template"], _cause(error, loader))
    return [] if context.failed else [replace(op, kernels=kernels, sources=tuple(loader.read))]


def _cause(error: Exception, loader: _Loader) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return f"there is no template {error.name!r} in the spec's folder"
    if isinstance(error, UnicodeDecodeError):
        return "the template is not UTF-8; save it as UTF-8"
    frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename in loader.read]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    cause = getattr(error, "message", None) or repr(error)
    return place + cause.replace(f"{__name__}.Type object", "this dtype")


def _cores(context: OpContext, op: Op) -> tuple[Core, ...]:
    text, node = context.entry.shapes, context.node["shapes"]
    if text is None or not re.fullmatch(f"{_SIDE}->{_SIDE}", text, re.ASCII):
        cause = "the 'shapes' of an op with its own template look like '(m, n), (n) -> (m)'"
        context.report(context.name if text is None else node, cause)
        return ()
    inputs, outputs = (
        [
            tuple(int(x) if x.isdigit() and len(x) < 10 else x for x in re.findall(r"\w+", core))
            for core in re.findall(_CORE, side)
        ]
        for side in text.split("->")
    )
    wanted = len(op.signature.typed), len(op.signature.results)
    if (len(inputs), len(outputs)) != wanted:
        context.report(
            node, "the signature has {} in and {} out; give each a shape".format(*wanted)
        )
    integers = [p.name for p in op.attributes if p.form is Form.INT]
    known = {*itertools.chain(*inputs), *integers}
    for size in itertools.chain(*outputs):
        if isinstance(size, str) and size not in known:
            context.report(node, f"{size!r} is no size of an input, and no int parameter")
    return (*inputs, *outputs)


def _check_names(context: OpContext, op: Op) -> None:
    """Arguments and sizes are the kernel's variables, under their own names."""
    parameters = [p.name for p in op.signature.parameters]
    integers = [p.name for p in op.attributes if p.form is Form.INT]
    types = (f"{dtype}_{suffix}" for dtype in TABLE for suffix in ("t", "in", "out"))
    taken = {*names.CYTHON_WORDS, *op.result_names, *types}
    for name in taken.intersection(parameters):
        context.at_parameter(name, f"a template cannot have a variable named {name!r}")
    for size in {x for core in op.cores for x in core if isinstance(x, str)} - {*integers}:
        cause = (
            f"{size!r} cannot name a size" if size in (*taken, *parameters) else names.fault(size)
        )
        if cause:
            context.report(context.node["shapes"], cause)
    if len(op.attributes) + len(op.size_names) > operands.MAX_OPERANDS:
        cause = f"an op has at most {operands.MAX_OPERANDS} attributes and named sizes"
        context.report(context.node["shapes"], cause)


def _kernels(op: Op, loader: _Loader, path: str) -> Iterator[Kernel]:
    environment = jinja2.sandbox.SandboxedEnvironment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template(path)
    for binding in operands.bindings(op):
        choice = tuple(binding.values())
        results = (operands.dtype_of(element, binding) for element in op.signature.results)
        loop = ir.Loop(
            operands.loop_name(op, binding),
            operands.inputs_of(op, binding),
            tuple(map(ir.Operand, op.result_names, results)),
            results=(),
        )
        code = template.render({variable: Type(dtype) for variable, dtype in binding.items()})
        if not code.strip():
            raise jinja2.TemplateError(f"the template is empty for {choice[0]}")
        yield Kernel(choice, loop, code=code.expandtabs(4).strip("\n"))
