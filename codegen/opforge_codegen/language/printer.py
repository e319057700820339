"""Prints the IR. A backend is a table of spellings, and a way to spell the leaves."""

import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from opforge_codegen.dtypes import DType
from opforge_codegen.language import library
from opforge_codegen.language.ir import COMPARISONS, Loop, Node, count_uses, serial_of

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


@dataclass(eq=False, slots=True)
class Step:
    name: str
    node: Node
    expression: str
    #: The steps that `expression` names.
    needs: Sequence["Step"]

    @property
    def dtype(self) -> DType:
        return self.node.dtype


def calls(suffix: str) -> dict[str, str]:
    """The spellings of the C library's functions, whose names a backend may extend."""
    return {name: f"{name}{suffix}({', '.join(['{}'] * n)})" for name, n in library.ARITY.items()}


class Namer:
    """Cuts a loop's nodes into assignments. A node keeps its name from one pass to the next."""

    def __init__(self, loop: Loop, spell: Spell) -> None:
        self.spell = spell
        self.names = dict(reversed(loop.labels))
        self.temporaries = itertools.count()

    def name(
        self, roots: Sequence[Node], leaves: Container[Node] = ()
    ) -> tuple[tuple[Step, ...], list[str]]:
        """The steps that compute `roots` from `leaves` and the operands, and each root's text."""
        uses = count_uses(roots, leaves)
        text: dict[Node, str] = {}
        #: The steps whose names stand in each node's text. One that reads memory has none.
        mentions: dict[Node, Sequence[Step]] = {}
        for node in sorted(uses, key=serial_of):
            texts: list[str] = []
            needs: list[Step] = []
            for arg in () if node in leaves else node.args:
                texts.append(text[arg])
                needs += mentions[arg]
            spelled = self.spell(node, texts)
            if reads := "[" in spelled:
                needs = []
            # A load inside a conditional expression would keep a loop from vectorising.
            named = reads or node in self.names or uses[node] > 1 or len(spelled) > _LINE
            if named and node.op != "const":
                if node not in self.names:
                    self.names[node] = f"t{next(self.temporaries)}"
                needs = [Step(self.names[node], node, bare(spelled), needs)]
                spelled = self.names[node]
            text[node], mentions[node] = spelled, needs
        live = {step: None for root in roots for step in mentions[root]}
        pending = list(live)
        while pending:
            fresh = [step for step in pending.pop().needs if step not in live]
            live.update(dict.fromkeys(fresh))
            pending += fresh
        steps = sorted(live, key=lambda step: step.node.serial)
        return tuple(steps), [text[root] for root in roots]


def expression(node: Node, operand: str, spell: Spell) -> str:
    """A small tree on one line, with `operand` in place of each load."""
    if node.op == "load":
        return operand
    return spell(node, [expression(arg, operand, spell) for arg in node.args])


def bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
