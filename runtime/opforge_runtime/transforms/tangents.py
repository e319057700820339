"""Forward mode, which follows from an op's family and its gradient."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opforge_runtime.transforms.arguments import Place
from opforge_runtime.transforms.gradients import Rules


def push(
    rules: Rules,
    values: Sequence[Any],
    tangents: Mapping[Place, Any],
    ones: Callable[[], Any],
    library: Any,
) -> Any:
    """The tangent of the call on `values`, perhaps in another dtype than its result's.

    `ones` makes an array like that result. `library` has the arrays' functions, by PyTorch's names.
    """
    info = rules.info
    slots = {role: rules.slots[name] for role, name in info.roles.items()}
    if info.family == "own" or ("align" in slots and values[slots["align"]] not in (None, -1)):
        cause = "a template of its own" if info.family == "own" else f"{info.roles['align']} given"
        raise NotImplementedError(f"{info.name} has no forward mode, with {cause}")
    if info.family == "map":
        return _elementwise(rules, [*values], tangents, ones(), library)
    # The other families are linear in each array, but for what they fill in.
    arguments = dict(zip(rules.names, values, strict=False))
    arguments |= {info.roles["fill"]: 0} if "fill" in slots else {}
    terms = []
    for slot in sorted({slot for slot, _ in tangents}):
        rules.require(slot)
        if (tangent := tangents.get((slot, None))) is None:
            zeros = library.zeros_like(next(iter(tangents.values())))
            tangent = [tangents.get((slot, k), zeros) for k in range(len(values[slot]))]
        terms.append(rules.ops[info.name](**arguments | {rules.names[slot]: tangent}))
    return sum(terms[1:], terms[0])


def _elementwise(
    rules: Rules, values: list[Any], tangents: Mapping[Place, Any], ones: Any, library: Any
) -> Any:
    """Where nothing is summed, a real gradient for a tangent is its product with the slope.

    A float16 input of a float16 result goes that way, since it may not hold the slope alone. Others
    are multiplied by the library, which can then differentiate with respect to the tangent.
    """
    for slot, _ in tangents:
        rules.require(slot)
        values[slot] = library.broadcast_to(values[slot], ones.shape)
    kept = rules.keep(values)
    carried = {place: x for place, x in tangents.items() if _is_float16(x) and _is_float16(ones)}
    terms = [rules.pull([place], kept, x * ones)[0] for place, x in carried.items()]
    if rest := {place: x for place, x in tangents.items() if place not in carried}:
        terms.append(_by_slopes(rules, kept, rest, ones, library))
    return sum(terms[1:], terms[0])


def _by_slopes(
    rules: Rules, kept: Mapping[int, Any], tangents: Mapping[Place, Any], ones: Any, library: Any
) -> Any:
    """The gradient for a 1 is the slope of the result's real part."""
    zeros = library.zeros_like(ones.real)

    def in_full(place: Place, slope: Any, unit: Any) -> Any:
        """A slope beyond float16's range is taken again, scaled into that."""
        if not _is_float16(slope) or _is_float16(ones):
            return slope
        scale = library.where(abs(slope) < 2.0**-14, 2.0**24 * ones.real, ones.real)
        scale = library.where(abs(slope) == math.inf, 2.0**-24 * ones.real, scale)
        return rules.pull([place], kept, unit * scale)[0] / scale

    def part(unit: Any) -> Any:
        found = zip(tangents, rules.pull(tangents, kept, unit), strict=True)
        slopes = [in_full(place, slope, unit) for place, slope in found]
        # Where the result does not depend on a part, that part's infinite tangent must add no NaN.
        terms = [
            slope * library.where(slope == 0, zeros, tangent)
            for pair in zip(slopes, tangents.values(), strict=True)
            for slope, tangent in zip(*(_parts(x, library) for x in pair), strict=False)
        ]
        return sum(terms[1:], terms[0])

    if not _is_complex(ones):
        return part(ones)
    # Multiplying the imaginary part by 1j would put its infinities into the real part, as NaN.
    # `torch.complex` would do, but `vmap` fails on its backward pass for a lazy conjugate.
    return library.view_as_complex(library.stack([part(ones), part(1j * ones)], -1))


def _is_float16(x: Any) -> bool:
    return str(x.dtype).removeprefix("torch.") == "float16"


def _is_complex(x: Any) -> bool:
    return bool(x.real.dtype != x.dtype)


def _parts(x: Any, library: Any) -> tuple[Any, ...]:
    """`torch.vmap` cannot take the imaginary part of a lazy conjugate."""
    return (x.real, library.resolve_conj(x).imag) if _is_complex(x) else (x,)
