"""Prints the IR. A backend is a table of spellings, and a way to spell the leaves."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opforge_codegen.dtypes import DType
from opforge_codegen.language import library
from opforge_codegen.language.ir import COMPARISONS, Loop, Node

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
    **dict(zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True)),
}
#: What C and Cython spell alike. `to` is the result's dtype, and `source` the first argument's.
SPELLINGS = {
    **{op: f"({{0}} {symbol} {{1}})" for op, symbol in _INFIX.items()},
    "neg": "(-{0})",
    "power": "power({0}, {1})",
    "abs": "abs_{to}({0})",
    "widen": "widen_{source}({0})",
    "narrow": "narrow_{to}({0})",
    "round_to_odd": "round_to_odd({0})",
}
#: The operations whose integer results can leave their dtype.
WRAPPING = ("add", "sub", "mul", "neg", "shl")
#: A longer expression gets a line of its own.
_LINE = 56

#: A node's text from its arguments', in parentheses unless it binds tightly.
Spell = Callable[[Node, Sequence[str]], str]


@dataclass(frozen=True)
class Step:
    name: str
    node: Node
    expression: str

    @property
    def dtype(self) -> DType:
        return self.node.dtype


def calls(suffix: str) -> dict[str, str]:
    """The spellings of the C library's functions, whose names a backend may extend."""
    return {name: f"{name}{suffix}({', '.join(['{}'] * n)})" for name, n in library.ARITY.items()}


def name_steps(loop: Loop, spell: Spell) -> tuple[list[Step], dict[Node, str]]:
    """The assignments of a loop's body, and the text that then stands for each node."""
    nodes = loop.nodes
    uses = Counter(arg for node in nodes for arg in node.args)
    uses.update(part for parts in loop.results for part in parts)
    labels = dict(reversed(loop.labels))
    text: dict[Node, str] = {}
    steps: list[Step] = []
    for node in nodes:
        text[node] = spell(node, [text[arg] for arg in node.args])
        # A load or a call inside a conditional expression would keep a loop from vectorising.
        named = node in labels or "[" in text[node] or node.op in library.ARITY
        if node.op != "const" and (named or uses[node] > 1 or len(text[node]) > _LINE):
            steps.append(Step(labels.get(node, f"t{len(steps)}"), node, bare(text[node])))
            text[node] = steps[-1].name
    return steps, text


def live(steps: Sequence[Step], results: Iterable[str]) -> list[Step]:
    """Drops the steps that a backend's spellings have left unused."""
    needed = {name for result in results for name in re.findall(r"\w+", result)}
    kept = []
    for step in reversed(steps):
        if step.name in needed:
            kept.append(step)
            needed.update(re.findall(r"\w+", step.expression))
    return kept[::-1]


def expression(node: Node, operand: str, spell: Spell) -> str:
    """A small tree on one line, with `operand` in place of each load."""
    if node.op == "load":
        return operand
    return spell(node, [expression(arg, operand, spell) for arg in node.args])


def bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
