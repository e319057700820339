"""The dtype table, its groups and NumPy's promotion."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

Kind = Literal["bool", "signed", "unsigned", "floating", "complex"]

_RANKS: dict[Kind, int] = {"bool": 0, "signed": 1, "unsigned": 1, "floating": 2, "complex": 3}


@dataclass(frozen=True, eq=False)
class DType:
    """One row of the table."""

    name: str
    kind: Kind
    size: int
    #: The C type in memory; of one part, for a dtype that has two.
    storage: str
    #: Binary digits that it holds exactly.
    digits: int
    exponent_bits: int = 0
    #: The dtype that arithmetic uses, where that is another.
    computes_as: str | None = None
    #: Whether processors convert it with instructions that a compiler will not vectorise itself.
    converts_in_runs: bool = False
    #: The dtype of each half of a pair.
    pair_of: str | None = None
    #: The module that has the scalar type.
    module: str | None = "numpy"

    def __str__(self) -> str:
        return self.name

    @cached_property
    def rank(self) -> int:
        """Orders the kinds: bool, integer, floating, complex."""
        return _RANKS[self.kind]

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @cached_property
    def is_inexact(self) -> bool:
        return self.kind in ("floating", "complex")

    @cached_property
    def compute(self) -> "DType":
        return BY_NAME[self.computes_as] if self.computes_as else self

    @cached_property
    def part(self) -> "DType":
        return BY_NAME[self.pair_of] if self.pair_of else self

    @cached_property
    def parts(self) -> int:
        return 2 if self.pair_of else 1

    @cached_property
    def values(self) -> range:
        """The values of an integer or bool dtype."""
        return range(-(1 << self.digits) if self.kind == "signed" else 0, 1 << self.digits)

    @cached_property
    def infinity(self) -> int:
        """The bits of +inf in a floating dtype."""
        return ((1 << self.exponent_bits) - 1) << (self.digits - 1)

    def holds(self, other: "DType") -> bool:
        """Whether NumPy calls the cast from `other` safe."""
        if self.rank < other.rank or (self.kind, other.kind) == ("unsigned", "signed"):
            return False
        if self.part == FLOAT64 and other.is_integer:
            return True
        return self.digits >= other.digits and self.exponent_bits >= other.exponent_bits


TABLE = (
    DType("bool", "bool", 1, "uint8_t", 1),
    DType("int8", "signed", 1, "int8_t", 7),
    DType("int16", "signed", 2, "int16_t", 15),
    DType("int32", "signed", 4, "int32_t", 31),
    DType("int64", "signed", 8, "int64_t", 63),
    DType("uint8", "unsigned", 1, "uint8_t", 8),
    DType("uint16", "unsigned", 2, "uint16_t", 16),
    DType("uint32", "unsigned", 4, "uint32_t", 32),
    DType("uint64", "unsigned", 8, "uint64_t", 64),
    DType(
        "float16", "floating", 2, "uint16_t", 11, 5, computes_as="float32", converts_in_runs=True
    ),
    DType("bfloat16", "floating", 2, "uint16_t", 8, 8, computes_as="float32", module="ml_dtypes"),
    DType("float32", "floating", 4, "float", 24, 8),
    DType("float64", "floating", 8, "double", 53, 11),
    DType("complex64", "complex", 8, "float", 24, 8, pair_of="float32"),
    DType("complex128", "complex", 16, "double", 53, 11, pair_of="float64"),
)

#: Holds every integer, for exact comparison: a high and a low word. No array has this dtype.
WIDE = DType("wide_integer", "signed", 16, "int64_t", 127, pair_of="int64", module=None)

BY_NAME = {dtype.name: dtype for dtype in TABLE}
BOOL, INT64, UINT64 = BY_NAME["bool"], BY_NAME["int64"], BY_NAME["uint64"]
FLOAT64, COMPLEX128 = BY_NAME["float64"], BY_NAME["complex128"]

GROUPS: dict[str, tuple[DType, ...]] = {
    "all": TABLE,
    "integer": tuple(dtype for dtype in TABLE if dtype.is_integer),
    **{kind: tuple(dtype for dtype in TABLE if dtype.kind == kind) for kind in _RANKS},
}

#: Everything that a spec may write where it lists dtypes.
SELECTORS = GROUPS | {dtype.name: (dtype,) for dtype in TABLE}

PROMOTION_ORDER = tuple(sorted(TABLE, key=lambda dtype: (dtype.rank, dtype.size)))


def in_order(dtypes: Iterable[DType]) -> tuple[DType, ...]:
    """Each of `dtypes` once, in the table's order."""
    chosen = set(dtypes)
    return tuple(dtype for dtype in (*TABLE, WIDE) if dtype in chosen)


def with_wide(domain: tuple[DType, ...]) -> tuple[DType, ...]:
    """What a variable ranges over under exact promotion, which compares any integers as WIDE."""
    return (*domain, WIDE) if any(dtype.rank <= WIDE.rank for dtype in domain) else domain


@cache
def promote(*dtypes: DType) -> DType:
    """NumPy's `result_type`: the first dtype that holds them all."""
    return next(to for to in PROMOTION_ORDER if all(to.holds(dtype) for dtype in dtypes))


def promotions(dtype: DType) -> tuple[DType, ...]:
    """The dtypes that hold `dtype`."""
    return tuple(to for to in TABLE if to.holds(dtype) and dtype != WIDE)


@cache
def of_size(kind: Kind, size: int) -> DType:
    return next(dtype for dtype in GROUPS[kind] if dtype.size == size)


def complex_of(part: DType) -> DType | None:
    return next((dtype for dtype in GROUPS["complex"] if dtype.part == part), None)


def total_of(dtype: DType) -> DType:
    """The dtype in which long sums of `dtype` are kept."""
    return promote(dtype, FLOAT64) if dtype.is_inexact else dtype
