"""The IR in Cython, as passes over a block of elements.

A library function gets a pass of its own. So it is vectorised whatever stands around it, and its
bits do not depend on the caller's loop.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opforge_codegen.dtypes import BOOL, DType, of_size
from opforge_codegen.language import library
from opforge_codegen.language.ir import Loop, Node, Operand
from opforge_codegen.language.printer import SPELLINGS, WRAPPING, Namer, Step, bare, calls

_SPELLINGS = {
    **SPELLINGS,
    **calls("_{to}"),
    "cast": "(<{to}_t>{0})",
    "quotient": "({0} // {1})",
    "select": "({1} if {0} else {2})",
}


@dataclass(frozen=True)
class Call:
    """A library function over whole `blocks`, one for each argument. The first gets the result."""

    function: library.Binding
    blocks: tuple[str, ...]


@dataclass(frozen=True)
class Pass:
    steps: tuple[Step, ...]
    #: Each place to store in, and its value.
    stores: tuple[tuple[str, str], ...]
    #: What follows it.
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Listing:
    """A loop's statements. Element `i` of operand `x` is `x__data[i]`."""

    loop: Loop
    #: Computed once, before the passes.
    setup: tuple[Step, ...]
    #: The names of each dtype's local variables.
    variables: Mapping[str, Sequence[str]]
    passes: tuple[Pass, ...]
    #: Inputs that are first widened a block at a time, into `x__block`.
    widened: tuple[Operand, ...]
    #: Inputs whose parts are taken apart likewise, into `x__block0` and `x__block1`.
    split: tuple[Operand, ...]
    #: Outputs that the last pass leaves in `x__block`, in these dtypes: bools as flags as wide as
    #: its lanes, and floats unrounded.
    blocks: tuple[tuple[Operand, DType], ...]

    @property
    def calls(self) -> list[Call]:
        return [call for each in self.passes for call in each.calls]


class _Lister:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.widened: dict[Operand, None] = {}
        self.split: dict[Operand, None] = {}
        self.blocks: list[tuple[Operand, DType]] = []
        self.calls: dict[Node, Call] = {}
        self.namer = Namer(loop, self._spell)

    def listing(self) -> Listing:
        passes = [*map(self._before, _in_rounds(self.loop)), self._last()]
        steps = {step.name: step for each in passes for step in each.steps}.values()
        variables: dict[str, list[str]] = {}
        for step in steps:
            if step.node.op != "attribute":
                variables.setdefault(step.dtype.name, []).append(step.name)
        return Listing(
            self.loop,
            tuple(step for step in steps if step.node.op == "attribute"),
            variables,
            tuple(
                Pass(tuple(s for s in x.steps if s.node.op != "attribute"), x.stores, x.calls)
                for x in passes
            ),
            tuple(self.widened),
            tuple(self.split),
            tuple(self.blocks),
        )

    def _before(self, nodes: Sequence[Node]) -> Pass:
        """The pass that computes the arguments of some calls."""
        steps, values = self.namer.name([arg for node in nodes for arg in node.args], self.calls)
        for node in nodes:
            name = f"{node.op}__{len(self.calls)}"
            blocks = (f"{name}__block", f"{name}__second")[: len(node.args)]
            self.calls[node] = Call(library.Binding(node.op, node.dtype), blocks)
        made = tuple(self.calls[node] for node in nodes)
        places = (f"{block}[step]" for call in made for block in call.blocks)
        return Pass(steps, tuple(zip(places, map(bare, values), strict=True)), made)

    def _last(self) -> Pass:
        loop = self.loop
        flag = of_size("signed", max(node.dtype.size for node in loop.nodes))
        roots, stores = [], []
        for output, parts in zip(loop.outputs, loop.results, strict=True):
            place = f"{output.name}__block[step]"
            if output.dtype == BOOL and flag.size >= 2 and not loop.reduces:
                self.blocks.append((output, flag))
                roots.append(Node("neg", flag, (Node("cast", flag, parts),)))
                stores.append(place)
            elif output.dtype.converts_in_runs and parts[0].op == "narrow":
                self.blocks.append((output, output.dtype.compute))
                roots.append(parts[0].args[0])
                stores.append(place)
            else:
                roots += parts
                stores += [_element(output, "i", part) for part in range(len(parts))]
        steps, values = self.namer.name(roots, self.calls)
        return Pass(steps, tuple(zip(stores, map(bare, values), strict=True)))

    def _index(self, position: int, name: str) -> str:
        return f"(0 if uniform == {position} else {name})" if self.loop.takes_uniform else name

    def _spell(self, node: Node, args: Sequence[str]) -> str:
        if node in self.calls:
            return f"{self.calls[node].blocks[0]}[step]"
        if node.op == "attribute":
            return f"attributes[{node.value}].{'real' if node.dtype.is_inexact else 'integer'}"
        source = node.args[0] if node.op == "widen" else node
        if source.op != "load":
            return spell(node, args)
        assert isinstance(source.value, tuple)
        position, part = source.value
        operand, staged = self.loop.inputs[position], self.loop.in_blocks
        if source is not node:
            if not (staged and operand.dtype.converts_in_runs):
                return spell(node, args)
            self.widened[operand] = None
            return f"{operand.name}__block[{bare(self._index(position, 'step'))}]"
        if staged and operand.dtype.pair_of == "float32":
            self.split[operand] = None
            return f"{operand.name}__block{part}[{bare(self._index(position, 'step'))}]"
        return _element(operand, self._index(position, "i"), part)


def listing(loop: Loop) -> Listing:
    return _Lister(loop).listing()


def _in_rounds(loop: Loop) -> list[list[Node]]:
    """The library calls, each in the round after those that its arguments need."""
    rounds: list[list[Node]] = []
    needs: dict[Node, int] = {}
    for node in loop.nodes if loop.approximates else ():
        needs[node] = max(map(needs.__getitem__, node.args), default=0)
        if node.op in library.APPROXIMATE:
            if needs[node] == len(rounds):
                rounds.append([])
            rounds[needs[node]].append(node)
            needs[node] += 1
    return rounds


def spell(node: Node, args: Sequence[str]) -> str:
    if node.op == "const":
        return f"as_{node.dtype.name}({_number(node.value)})"
    # Cython makes a Python object of a choice between a comparison and a number.
    if node.op == "select" and node.dtype == BOOL:
        args = [args[0], *(f"(<bool_t>{arg})" for arg in args[1:])]
    text = _SPELLINGS[node.op].format(*args, to=node.dtype.name, source=node.args[0].dtype.name)
    # C widens small integers, so results are cut back.
    if node.op in WRAPPING and node.dtype.size < 4 and node.dtype.is_integer:
        return f"(<{node.dtype}_t>{text})"
    return text


def _element(operand: Operand, index: str, part: int) -> str:
    index = f"2 * {index}{' + 1' * part}" if operand.dtype.parts == 2 else bare(index)
    return f"{operand.name}__data[{index}]"


def _number(number: object) -> str:
    if isinstance(number, int):
        # Without a suffix, Cython makes a Python object of a large literal.
        return str(number) if abs(number) < 2**31 else f"{number % 2**64:#x}ULL"
    return repr(number).replace("inf", "INFINITY").replace("nan", "NAN")
