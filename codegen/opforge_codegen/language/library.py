"""The real functions that every backend's C library has, and how the CPU's loops reach them."""

from dataclasses import dataclass

from opforge_codegen.dtypes import GROUPS, DType

#: Results that IEEE 754 defines to the bit, and that compilers turn into instructions.
EXACT = {"sqrt": 1, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "copysign": 2, "fmod": 2}
#: Results within a few ulp, whose last bits differ between a library's scalar and vector versions.
APPROXIMATE = {
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "erf", "erfc"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot"), 2),
}
#: Each function's number of arguments.
ARITY = EXACT | APPROXIMATE
#: Those that the runtime's maths.pxd has in float32.
_INLINE = ("exp", "tanh", "erf")


@dataclass(frozen=True)
class Binding:
    """One function for one dtype."""

    name: str
    dtype: DType

    @property
    def arity(self) -> int:
        return ARITY[self.name]

    @property
    def _symbol(self) -> str:
        return self.name + "f" * (self.dtype.storage == "float")

    @property
    def _parameters(self) -> str:
        return ", ".join([self.dtype.storage] * self.arity)

    @property
    def _in_c(self) -> str:
        return f"{'__builtin' if self.name in EXACT else 'opforge'}_{self._symbol}"

    @property
    def declaration(self) -> str | None:
        """In C, unless the compiler has the function built in."""
        heading = f"{self.dtype.storage} {self._in_c}({self._parameters})"
        return None if self.name in EXACT else f'{heading} OPFORGE_VECTORISED("{self._symbol}")'

    @property
    def prototype(self) -> str:
        """In Cython."""
        return f'{self.dtype.storage} {self.name}_{self.dtype} "{self._in_c}"({self._parameters})'


def bindings() -> list[Binding]:
    return [
        Binding(name, dtype)
        for name in ARITY
        for dtype in dict.fromkeys(dtype.compute for dtype in GROUPS["floating"])
        if name not in _INLINE or dtype.storage != "float"
    ]
