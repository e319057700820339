"""Random well-typed bodies against NumPy. `OPFORGE_FUZZ=seed:ops` runs others, or more."""

import os
import random
from typing import NamedTuple

import numpy as np
import pytest

from support import data, devices, packages

SEED, OPS = map(int, os.environ.get("OPFORGE_FUZZ", "0:8").split(":"))
RESULTS = 10
DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "float32", "float64"),
]
INFIX = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!="]
LITERALS = ["0", "1", "3", "(-2)", "100", "0.5", "(-1.25)", "True", "inf", "k", "flag"]
ATTRIBUTES = {"k": -0.75, "flag": True}
#: Each form in the language, and in NumPy.
FORMS = {
    **{f"({{0}} {op} {{1}})": f"({{0}} {op} {{1}})" for op in INFIX},
    **{f"{name}({{0}})": f"np.{name}({{0}})" for name in ("abs", "sign", "isnan", "isinf")},
    **{f"{name}({{0}})": f"whole(np.{name}, {{0}})" for name in ("floor", "ceil", "trunc")},
    "round({0})": "whole(np.rint, {0})",
    "sqrt({0})": "np.sqrt(floats({0}))",
    "(-{0})": "(-{0})",
    "(~{0})": "(~{0})",
    "(not {0})": "np.logical_not({0})",
    "({0} ** 2)": "({0} * ({0} + np.int8(0) if {0}.dtype == bool else {0}))",
    "({0} and {1})": "np.logical_and({0}, {1})",
    "({0} or {1})": "np.logical_or({0}, {1})",
    "({0} if {2} else {1})": "np.where({2}, {0}, {1})",
    # NumPy's own leave the sign of a zero to the processor.
    "max({0}, {1})": "np.where(({0} > {1}) | np.isnan({0}), {0}, {1})",
    "min({0}, {1})": "np.where(({0} < {1}) | np.isnan({0}), {0}, {1})",
}
#: These are only ever outermost, so that nothing magnifies their error.
APPROXIMATE = ["exp", "log", "sin", "tanh", "log1p", "atan"]
HELPERS = {
    "np": np,
    "inf": np.inf,
    "floats": lambda x: x if x.dtype.kind == "f" else x.astype("float64"),
    "whole": lambda function, x: function(x) if x.dtype.kind == "f" else x,
}

pytestmark = [pytest.mark.xdist_group("fuzz"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


class Term(NamedTuple):
    text: str
    value: object


def grow(dice, leaves, depth):
    """An expression that NumPy takes. Its first operand is always an array."""
    while depth:
        form, in_numpy = dice.choice(list(FORMS.items()))
        operands = [grow(dice, leaves, dice.randrange(depth)) for _ in range(3)]
        if dice.random() < 0.3:
            text = dice.choice(LITERALS)
            operands[1] = Term(text, eval(text, HELPERS | ATTRIBUTES))
            if "{1}" in form and dice.random() < 0.3:
                operands[:2] = operands[1::-1]
        values = {f"v{k}": operand.value for k, operand in enumerate(operands)}
        try:
            # np.where alone wraps a Python integer that does not fit.
            if "where" in in_numpy:
                np.add(values["v0"], values["v1"])
            value = eval(in_numpy.format(*values), HELPERS | values)
        except (TypeError, OverflowError):
            continue
        return Term(form.format(*(operand.text for operand in operands)), value)
    return dice.choice(leaves)


def draw(number):
    """An op's entry, its arguments, and what NumPy makes of each result."""
    dice, rng = random.Random(f"{SEED} {number}"), np.random.default_rng([SEED, number])
    arrays, leaves = {}, []
    for name in "abc":
        dtype = dice.choice(DTYPES)
        small = rng.integers(-9, 10, 100).astype(dtype)
        parts = [rng.choice(data.special(dtype), 100), data.random_bits(rng, (100,), dtype), small]
        x = arrays[name] = rng.permutation(np.concatenate(parts))
        half = x.itemsize == 2 and x.dtype.kind not in "iu"
        leaves.append(Term(name, x.astype("float32") if half else x != 0 if dtype == "bool" else x))
    lines = []
    for name in ("u", "v"):
        term = grow(dice, leaves, 2)
        lines.append(f"{name} = {term.text}")
        leaves.append(Term(name, term.value))
    terms = [grow(dice, leaves, 3) for _ in range(RESULTS)]
    if number % 2:
        name = dice.choice(APPROXIMATE)
        value = getattr(np, name)(HELPERS["floats"](terms[0].value))
        terms[0] = Term(f"{name}({terms[0].text})", value)
    parameters = ", ".join(f"{name}: {x.dtype}" for name, x in arrays.items())
    # A bare `bool` would be an attribute.
    parameters = parameters.replace("bool", "B")
    results = ", ".join(term.value.dtype.name for term in terms)
    entry = {
        "signature": f"({parameters}, *, k: float, flag: bool) -> tuple[{results}]",
        "dtypes": {"B": "bool"} if "B" in parameters else {},
        "elementwise": "\n".join([*lines, ", ".join(term.text for term in terms)]),
    }
    return entry, arrays, terms


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    ops = {f"op{number}": draw(number)[0] for number in range(OPS)}
    spec = {"package": "fuzzed", "backends": ["cpu", "opencl"], "ops": ops}
    return packages.build(tmp_path_factory.mktemp("fuzzed"), spec)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("number", range(OPS))
def test_a_random_body_matches_numpy(fuzzed, number, backend):
    entry, arrays, terms = draw(number)
    op = getattr(fuzzed, f"op{number}")
    if backend == "cpu":
        results = op(**arrays, **ATTRIBUTES)
    else:
        host = devices.require(backend)
        results = host.get(op(*map(host.put, arrays.values()), **ATTRIBUTES))
    for position, (got, (text, want)) in enumerate(zip(results, terms, strict=True)):
        right = (got == want) | ((got != got) & (want != want))
        if number % 2 and not position:
            right |= abs(got - want) <= 8 * np.spacing(abs(want))
        inputs = {name: x[~right][:3] for name, x in arrays.items()}
        assert right.all(), (text, entry, inputs, got[~right][:3], want[~right][:3])
