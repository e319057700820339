"""The typed IR: real scalars, explicit casts, and operations that every backend can spell.

Complex numbers, wide integers and 16-bit arithmetic are gone by the time code gets here.
"""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

from opforge_codegen.dtypes import BOOL, DType
from opforge_codegen.language.library import APPROXIMATE

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. Sharing is by identity, and `serial` orders arguments before their users.

    Leaves are `const` (`value` is the number), `load` (the operand's position and which part)
    and `attribute` (its position).
    """

    op: str
    dtype: DType
    args: tuple["Node", ...] = ()
    value: object = None
    serial: int = field(default_factory=itertools.count().__next__)


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: DType


@dataclass(frozen=True)
class Loop:
    """The work of an elementwise loop on one element."""

    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    #: Each output's parts.
    results: tuple[tuple[Node, ...], ...]
    #: What the author called some nodes.
    labels: tuple[tuple[Node, str], ...] = ()
    #: Stores nothing, but tells whether its one result held for every element.
    reduces: bool = False

    @cached_property
    def approximates(self) -> bool:
        """Whether it calls a function whose last bits depend on how the loop was vectorised."""
        return any(node.op in APPROXIMATE for node in self.nodes)

    @property
    def takes_uniform(self) -> bool:
        """Whether it has a version for either input being one element. More would multiply code."""
        return len(self.inputs) == 2 and not (self.reduces or self.approximates)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node that a result needs, arguments first."""
        pending = [part for parts in self.results for part in parts]
        seen = set()
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.args
        return sorted(seen, key=lambda node: node.serial)


def const(value: float, dtype: DType) -> Node:
    return Node("const", dtype, value=value)


def apply(op: str, *args: Node) -> Node:
    """An operation on nodes of one dtype; `select` takes a condition before them."""
    return Node(op, BOOL if op in COMPARISONS else args[-1].dtype, args)
