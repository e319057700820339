"""Which typed loops a suite needs beside its ops' own: casts and sums."""

from dataclasses import dataclass

from opforge_codegen import dtypes
from opforge_codegen.dtypes import BOOL, FLOAT64, WIDE, DType
from opforge_codegen.families import FAMILIES
from opforge_codegen.language import cython, device, ir, printer, rewrites
from opforge_codegen.model import Op, Suite

#: The partial sums that stay in registers while a segment's rows go by: half of AVX2's.
_REGISTER_BYTES = 256
_VECTOR_BYTES = 64


def maps(suite: Suite) -> dict[str, list[ir.Loop]]:
    """The loops by module: one for an op and its gradient, so that an edit rebuilds little."""
    modules: dict[str, list[ir.Loop]] = {}
    for op in suite.ops:
        name = op.name.removesuffix("_grad") if op.differentiates else op.name
        for kernel in op.kernels if op.bodies else ():
            modules.setdefault(f"map_{name}", []).extend((kernel.loop, *kernel.summands))
    return modules


def device_functions(suite: Suite) -> list[device.Function]:
    """The ops' loops and the promotions. A plug-in may run any op, so none is left out."""
    loops = [
        cast for (source, to), cast in casts(suite).items() if to.holds(source) and to != source
    ]
    for kernel in (kernel for op in suite.ops if op.bodies for kernel in op.kernels):
        results = zip(kernel.summands, kernel.loop.outputs, strict=False)
        loops += [kernel.loop, *(device.in_compute_type(loop, x.dtype) for loop, x in results)]
    return [device.function(loop) for loop in loops]


def _dtypes_of(op: Op) -> set[DType]:
    declared = {dtype for domain in op.variables.values() for dtype in domain}
    loops = [kernel.loop for kernel in op.kernels]
    return declared | {x.dtype for loop in loops for x in loop.inputs + loop.outputs}


def casts(suite: Suite) -> dict[tuple[DType, DType], ir.Loop]:
    """Promotions, and each float to and from float64 for scalars, weights and long sums.

    A template of the project's also needs the way to and from what its dtypes compute in.
    """
    pairs: set[tuple[DType, DType]] = set()
    for op in suite.ops:
        used = _dtypes_of(op)
        if op.promotes:
            pairs |= {(source, to) for source in used for to in used if to.holds(source)}
        for dtype in used:
            if dtype.is_inexact:
                pairs |= {(dtype.part, FLOAT64), (FLOAT64, dtype.part)}
            if op.cores and dtype.computes_as:
                pairs |= {(dtype, dtype.compute), (dtype.compute, dtype)}
    order = (*dtypes.TABLE, WIDE)
    return {
        (source, to): _cast(source, to)
        for source in order
        for to in order
        if (source, to) in pairs and (source != to or to == FLOAT64)
    }


def _cast(source: DType, to: DType) -> ir.Loop:
    value = rewrites.convert(rewrites.load(0, source), to)
    operands = (ir.Operand("source", source),), (ir.Operand("out", to),)
    return ir.Loop(f"cast__{source}__{to}", *operands, (value.parts,))


@dataclass(frozen=True)
class Sum:
    """How one dtype is added up: in `compute` within a block, and in `total` across blocks."""

    lane: DType

    @property
    def compute(self) -> DType:
        return self.lane.compute

    @property
    def total(self) -> DType:
        return dtypes.total_of(self.lane)

    @property
    def strips(self) -> list[int]:
        """The widths, in lanes, that a segment is summed in: powers of two, the widest first."""
        widest = _REGISTER_BYTES // self.compute.size
        return [widest >> halvings for halvings in range(widest.bit_length())]

    @property
    def pieces(self) -> list[int]:
        """Those of the strips that fit one vector."""
        return [lanes for lanes in self.strips if lanes * self.compute.size <= _VECTOR_BYTES]

    @property
    def last_strips(self) -> list[tuple[int, int]]:
        """For what the widest strips leave: the lanes of a head and of a tail, the fewest first.

        The two may overlap, so any width takes one pass over the entries.
        """
        widest = self.strips[0]
        single = [(lanes, 0) for lanes in self.pieces]
        pairs = [(lanes, lanes) for lanes in self.strips[1:-2]]
        strips = [*single, (2, 1), *pairs, (widest // 2, widest // 4)]
        return sorted(strips, key=lambda strip: (sum(strip), strip[1]))

    @property
    def plus(self) -> str:
        return "|" if self.lane == BOOL else "+"

    def round(self, operand: str, source: DType) -> str:
        node = rewrites.cast(ir.Node("load", source), self.lane)
        return printer.expression(node, operand, cython.spell)

    @property
    def on_device(self) -> tuple[str | int, ...]:
        """The fields of the runtime's `Lanes`."""
        read = rewrites.convert(rewrites.load(0, self.lane), self.compute).node
        rounded = rewrites.cast(ir.Node("load", self.compute), self.lane)
        spelled = (printer.expression(node, "{}", device.spell) for node in (read, rounded))
        sizes = (self.lane.storage, self.lane.size, self.compute.storage, self.compute.size)
        return (*sizes, *spelled, self.plus)


def _lane(dtype: DType) -> DType:
    """Complex numbers add part by part, and signed integers wrap as unsigned ones do."""
    return dtypes.of_size("unsigned", dtype.size) if dtype.is_integer else dtype.part


def sums(suite: Suite) -> dict[DType, Sum]:
    summing = [op for op in suite.ops if op.family in FAMILIES and FAMILIES[op.family].sums]
    data = dtypes.in_order(d for op in summing for d in op.data)
    return {dtype: Sum(_lane(dtype)) for dtype in data}


def device_sums() -> dict[DType, Sum]:
    return {dtype: Sum(_lane(dtype)) for dtype in dtypes.TABLE}
