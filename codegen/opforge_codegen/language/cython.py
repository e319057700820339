"""Prints the IR as Cython. The backend itself is the table of spellings."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from opforge_codegen.dtypes import BOOL, DType, of_size
from opforge_codegen.language.ir import COMPARISONS, Loop, Node, Operand

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shr": ">>",
    **dict(zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True)),
}
_SPELLINGS = {
    **{op: f"({{0}} {symbol} {{1}})" for op, symbol in _INFIX.items()},
    "neg": "(-{0})",
    "select": "({1} if {0} else {2})",
    "cast": "(<{to}_t>{0})",
    "abs": "abs_{to}({0})",
    "widen": "widen_{source}({0})",
    "narrow": "narrow_{to}({0})",
    "round_to_odd": "round_to_odd({0})",
}
#: C widens small integers for these, so their results are cut back.
_WIDENING = ("add", "sub", "mul", "neg")
#: A longer expression gets a line of its own.
_LINE = 56


@dataclass(frozen=True)
class Step:
    name: str
    dtype: DType
    expression: str


@dataclass(frozen=True)
class Listing:
    """A loop's statements. Element `i` of operand `x` is `x__data[i]`."""

    loop: Loop
    #: Computed once, before the loop.
    setup: tuple[Step, ...]
    steps: tuple[Step, ...]
    #: Each place to store in, and its value.
    stores: tuple[tuple[str, str], ...]
    #: Inputs that are widened a block at a time, before the loop, into `x__block`.
    widened: tuple[Operand, ...]
    #: Outputs that the loop leaves in `x__block`, in these dtypes: bools as flags as wide as its
    #: lanes, and floats unrounded.
    blocks: tuple[tuple[Operand, DType], ...]


def listing(loop: Loop) -> Listing:
    nodes = loop.nodes()
    uses = Counter(arg for node in nodes for arg in node.args)
    uses.update(part for parts in loop.results for part in parts)
    labels = dict(reversed(loop.labels))
    text: dict[Node, str] = {}
    setup: list[Step] = []
    steps: list[Step] = []
    widened = []
    for node in nodes:
        text[node] = _spell(node, [text[arg] for arg in node.args], loop)
        # A load inside a conditional expression would keep the loop from vectorising.
        named = node in labels or node.op in ("load", "attribute")
        if (position := _input_widened_in_runs(node, loop)) is not None:
            widened.append(loop.inputs[position])
            index = f"0 if uniform == {position} else step" if loop.takes_uniform else "step"
            text[node], named = f"{widened[-1].name}__block[{index}]", True
        if node.op != "const" and (named or uses[node] > 1 or len(text[node]) > _LINE):
            step = Step(labels.get(node, f"t{len(setup + steps)}"), node.dtype, _bare(text[node]))
            (setup if node.op == "attribute" else steps).append(step)
            text[node] = step.name
    flag = of_size("signed", max(node.dtype.size for node in nodes))
    stores, blocks = [], []
    for output, parts in zip(loop.outputs, loop.results, strict=True):
        if output.dtype == BOOL and flag.size >= 4 and not loop.reduces:
            blocks.append((output, flag))
            stores.append((f"{output.name}__block[step]", f"-(<{flag}_t>{text[parts[0]]})"))
        elif output.dtype.converts_in_runs and parts[0].op == "narrow":
            blocks.append((output, output.dtype.compute))
            stores.append((f"{output.name}__block[step]", _bare(text[parts[0].args[0]])))
        else:
            stores += [(_element(output, "i", k), _bare(text[x])) for k, x in enumerate(parts)]
    inputs = tuple(dict.fromkeys(widened))
    return Listing(loop, tuple(setup), _live(steps, stores), tuple(stores), inputs, tuple(blocks))


def _input_widened_in_runs(node: Node, loop: Loop) -> int | None:
    match node:
        case Node("widen", _, (Node("load", dtype, _, (int() as position, _)),)):
            return position if dtype.converts_in_runs and not loop.reduces else None
    return None


def _live(steps: list[Step], stores: list[tuple[str, str]]) -> tuple[Step, ...]:
    """Drops the steps that converting in blocks has left unused."""
    needed = {name for _, value in stores for name in re.findall(r"\w+", value)}
    live = []
    for step in reversed(steps):
        if step.name in needed:
            live.append(step)
            needed.update(re.findall(r"\w+", step.expression))
    return tuple(reversed(live))


def expression(node: Node, operand: str) -> str:
    """A small tree on one line, with `operand` in place of each load."""

    def spell(node: Node) -> str:
        return operand if node.op == "load" else _spell(node, [spell(a) for a in node.args], None)

    return operand if node.op == "load" else _bare(spell(node))


def _spell(node: Node, args: list[str], loop: Loop | None) -> str:
    match node.op, node.value:
        case "const", int() | float() as number:
            return f"(<{node.dtype}_t>{_number(number)})"
        case "load", (int() as position, int() as part) if loop:
            index = f"(0 if uniform == {position} else i)" if loop.takes_uniform else "i"
            return _element(loop.inputs[position], index, part)
        case "attribute", position:
            return f"attributes[{position}].{'real' if node.dtype.is_inexact else 'integer'}"
    text = _SPELLINGS[node.op].format(*args, to=node.dtype, source=node.args[0].dtype)
    if node.op in _WIDENING and node.dtype.is_integer and node.dtype.size < 4:
        return f"(<{node.dtype}_t>{text})"
    return text


def _element(operand: Operand, index: str, part: int) -> str:
    index = f"2 * {index}{' + 1' * part}" if operand.dtype.parts == 2 else _bare(index)
    return f"{operand.name}__data[{index}]"


def _number(number: float) -> str:
    if isinstance(number, float):
        return "INFINITY" if math.isinf(number) else repr(number)
    # Without a suffix, Cython makes a Python object of a large literal.
    return str(number) if abs(number) < 2**31 else f"{number % 2**64:#x}ULL"


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
