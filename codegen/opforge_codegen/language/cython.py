"""The IR in Cython, as the body of a loop over a block of elements."""

from collections.abc import Sequence
from dataclasses import dataclass

from opforge_codegen.dtypes import BOOL, DType, of_size
from opforge_codegen.language.ir import Loop, Node, Operand
from opforge_codegen.language.printer import (
    SPELLINGS,
    WRAPPING,
    Step,
    bare,
    calls,
    live,
    name_steps,
)

_SPELLINGS = {
    **SPELLINGS,
    **calls("_{to}"),
    "cast": "(<{to}_t>{0})",
    "quotient": "({0} // {1})",
    "select": "({1} if {0} else {2})",
}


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
    #: Inputs whose parts are taken apart likewise, into `x__block0` and `x__block1`.
    split: tuple[Operand, ...]
    #: Outputs that the loop leaves in `x__block`, in these dtypes: bools as flags as wide as its
    #: lanes, and floats unrounded.
    blocks: tuple[tuple[Operand, DType], ...]


def listing(loop: Loop) -> Listing:
    widened, split = [], []

    def index(position: int, name: str) -> str:
        return f"(0 if uniform == {position} else {name})" if loop.takes_uniform else name

    def spell_in_loop(node: Node, args: Sequence[str]) -> str:
        match node:
            case Node("load", _, _, (int() as position, int() as part)):
                operand = loop.inputs[position]
                if operand.dtype.pair_of == "float32" and not loop.reduces:
                    split.append(operand)
                    return f"{operand.name}__block{part}[{bare(index(position, 'step'))}]"
                return _element(operand, index(position, "i"), part)
            case Node("select", dtype) if loop.approximates and dtype.is_inexact:
                return f"blend_{dtype}({', '.join(map(bare, args))})"
            case Node("attribute", dtype, _, position):
                return f"attributes[{position}].{'real' if dtype.is_inexact else 'integer'}"
            case Node("widen", _, (Node("load", dtype, _, (int() as position, _)),)):
                if dtype.converts_in_runs and not loop.reduces:
                    widened.append(loop.inputs[position])
                    return f"{widened[-1].name}__block[{bare(index(position, 'step'))}]"
        return spell(node, args)

    steps, text = name_steps(loop, spell_in_loop)
    flag = of_size("signed", max(node.dtype.size for node in text))
    stores, blocks = [], []
    for output, parts in zip(loop.outputs, loop.results, strict=True):
        if output.dtype == BOOL and flag.size >= 4 and not loop.reduces:
            blocks.append((output, flag))
            stores.append((f"{output.name}__block[step]", f"-(<{flag}_t>{text[parts[0]]})"))
        elif output.dtype.converts_in_runs and parts[0].op == "narrow":
            blocks.append((output, output.dtype.compute))
            stores.append((f"{output.name}__block[step]", bare(text[parts[0].args[0]])))
        else:
            stores += [(_element(output, "i", k), bare(text[x])) for k, x in enumerate(parts)]
    steps = live(steps, (value for _, value in stores))
    return Listing(
        loop,
        tuple(step for step in steps if step.node.op == "attribute"),
        tuple(step for step in steps if step.node.op != "attribute"),
        tuple(stores),
        tuple(dict.fromkeys(widened)),
        tuple(dict.fromkeys(split)),
        tuple(blocks),
    )


def spell(node: Node, args: Sequence[str]) -> str:
    if node.op == "const":
        return f"(<{node.dtype}_t>{_number(node.value)})"
    text = _SPELLINGS[node.op].format(*args, to=node.dtype, source=node.args[0].dtype)
    # C widens small integers, so results are cut back.
    if node.op in WRAPPING and node.dtype.is_integer and node.dtype.size < 4:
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
