"""IR nodes with Python's operators, so that a rewrite reads as its formula."""

from dataclasses import dataclass

from opforge_codegen.dtypes import BOOL, DType
from opforge_codegen.language.ir import Node, apply, const


@dataclass(frozen=True, eq=False)
class Term:
    """A real scalar. A number beside it takes its dtype."""

    node: Node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def like(self, other: "Term | float") -> "Term":
        if isinstance(other, Term):
            return other
        return Term(const(float(other) if self.dtype.is_inexact else other, self.dtype))

    def then(self, op: str, *others: "Term | float") -> "Term":
        return Term(apply(op, self.node, *(self.like(other).node for other in others)))

    def __add__(self, other: "Term | float") -> "Term":
        return self.then("add", other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self.then("sub", other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self.then("mul", other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.then("div", other)

    def __lt__(self, other: "Term | float") -> "Term":
        return self.then("lt", other)

    def __gt__(self, other: "Term | float") -> "Term":
        return self.then("gt", other)

    def __and__(self, other: "Term | float") -> "Term":
        return self.then("and", other)

    def __or__(self, other: "Term") -> "Term":
        return self.then("or", other)

    def __xor__(self, other: "Term") -> "Term":
        return self.then("xor", other)

    def __invert__(self) -> "Term":
        values = self.dtype.values
        return self.then("xor", -1 if values.start else values.stop - 1)

    def __neg__(self) -> "Term":
        return self.then("neg")

    def __abs__(self) -> "Term":
        return self.then("abs")

    def equals(self, other: "Term | float") -> "Term":
        return self.then("eq", other)

    @property
    def is_infinite(self) -> "Term":
        return abs(self).equals(float("inf"))

    @property
    def is_finite(self) -> "Term":
        return abs(self) < float("inf")


def where(condition: Term, a: Term | float, b: Term | float) -> Term:
    assert condition.dtype == BOOL
    typed = a if isinstance(a, Term) else b
    assert isinstance(typed, Term)
    return Term(apply("select", condition.node, typed.like(a).node, typed.like(b).node))
