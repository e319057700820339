"""Random calls of every op against the reference. A failure names its seed, which repeats it."""

import functools
import os
import random

import numpy as np
from numpy.lib.array_utils import byte_bounds

from support import builders, data, layouts
from support.compare import assert_refused, assert_same_bits, check, noting
from support.sized import sized_call
from support.suite import COMPARISONS, DTYPES, OPS, WITH_OUT, dtypes_of, each_op, of_kind

CASES = int(os.environ.get("OPFORGE_TESTS_FUZZ_CASES", 6000))
#: The elements that a call has room for, and how often. Threads join in from about 2^16.
ROOMS = {2**7: 240, 2**12: 50, 2**16: 8, 2**19: 2}
INPUT_LAYOUTS = [layout for layout in layouts.ALL if layout is not layouts.memory_mapped]
OUT_LAYOUTS = [layout for layout in layouts.WRITABLE if layout in INPUT_LAYOUTS]
NO_INTEGERS = ("1", 1.0, True, np.zeros(2, int))
REFUSALS = (TypeError, ValueError, IndexError)

special = functools.cache(data.special)


class Picker(builders.Picker):
    """Has sides of any length, whose product stays near `room`, and skewed indices."""

    def __init__(self, name, seed):
        self.random = random.Random(f"{name} {seed}")
        super().__init__(self.random.randint, degenerate=True)
        (self.room,) = self.random.choices([*ROOMS], ROOMS.values())
        # These make a square of one side.
        self.longest = self.room**0.5 if name in ("diag", "diag_grad", "eye") else self.room

    def one_in(self, count):
        return self.integer(1, count) == 1

    def side(self):
        length = min(self.room, self.longest) ** min(1, self.random.uniform(0, 1.2))
        beside_a_power = 2 ** (int(length).bit_length() - 1) + self.integer(-1, 1)
        side = self.one_of(int(length), int(length), beside_a_power, self.integer(1, 4))
        self.room = max(self.room // max(side, 1), 1)
        return side

    width = side

    def indices(self, low, high, shape, dtype):
        index = super().indices(low, high, shape, dtype)
        if index.size:
            ids = self.one_of(*data.ID_DISTRIBUTIONS)(self.rng, index.size, high - low)
            index[...] = low + ids.reshape(shape)
        other = index.astype(self.one_of(dtype, self.one_of(*of_kind("iu"))))
        return other if np.array_equal(other, index) else index

    def operand(self, shape):
        """Awkward values of any dtype."""
        return np.asarray(self.rng.choice(special(self.one_of(*DTYPES)), shape))


def valid_call(name, pick):
    if pick.room > min(ROOMS) and pick.one_in(3):
        elements, width = pick.room, pick.side() + 1
        dtype = pick.one_of(*dtypes_of(name))
        return sized_call(name, dtype, elements // width + 3, width, pick.rng)
    call = builders.build(name, pick)
    if name in (*COMPARISONS, "equal_all") and pick.one_in(2):
        return call.map(lambda x: pick.operand(x.shape))
    if name == "stack" and pick.one_in(3):
        return call.map(lambda x: pick.array(data.coarse, x.shape, pick.one_of(x.dtype, "int8")))
    return call


def spoiled(call, pick):
    """`call` with one argument changed, which mostly makes it invalid."""
    if call.name == "stack":
        # A change of dtype makes it convert, and processors differ in what that does to a NaN.
        call = call.map(lambda x: pick.array(data.coarse, x.shape, x.dtype))
    index = call.arguments.get(call.index_key)
    if index is not None and index.size and pick.one_in(2):
        index = index.copy()
        index.flat[pick.integer(0, index.size - 1)] = pick.one_of(*special(index.dtype.name))
        return call.replace(**{call.index_key: index})
    if call.integer_keys and pick.one_in(4):
        return call.replace(**{pick.one_of(*call.integer_keys): pick.one_of(*NO_INTEGERS)})
    # With another shape, long operands may broadcast to billions of elements.
    if call.name in (*COMPARISONS, "complex", "complex_grad") and any(
        x.size > 2**11 for x in call.arrays()
    ):
        return call
    return builders.perturbed(call, pick)


def extent(x):
    low, high = byte_bounds(x)
    return high - low if x.size else 0


def moved(x, buffer, start):
    """`x` with its strides, in the bytes of `buffer` from `start` on."""
    if not x.size:
        return x
    raw = x.view(f"V{x.itemsize}")
    offset = start + x.ctypes.data - byte_bounds(x)[0]
    result = layouts.placed(raw, buffer, offset, x.strides).view(x.dtype)
    result.flags.writeable = x.flags.writeable
    return result


def laid_out(x, pick):
    """In any layout, and ending where its memory does, so that ASan sees a step too far."""
    if pick.one_in(2):
        return x
    x = pick.one_of(*INPUT_LAYOUTS)(x)
    skew = x.ctypes.data % 16
    return moved(x, np.empty(skew + extent(x), np.uint8), skew)


def check_out(call, want, pick):
    """`out` is filled and no other byte is, even if it lies across an input."""
    out = pick.one_of(*OUT_LAYOUTS)(data.random_bits(pick.rng, want.shape, want.dtype))
    shared = pick.one_of(None, *call.arrays())
    starts = [pick.one_of(0, 0, 16, pick.integer(0, 64)) for _ in range(2)]
    size = max(extent(out), 0 if shared is None else extent(shared)) + 128
    buffer = np.full(size, layouts.FILLER, np.uint8)
    out = moved(out, buffer, starts[0])
    call = call.map(lambda x: moved(x, buffer, starts[1]) if x is shared else x)
    bytes_before, out_before = buffer.tobytes(), out.copy()
    with noting(f"{call} into strides {out.strides}, at bytes {starts}"):
        assert call.run(out=out) is out
        assert_same_bits(out, want)
        out[...] = out_before
        unchanged = buffer.tobytes() == bytes_before
        assert unchanged, "memory outside out was written"


def run_case(name, pick):
    """Returns whether the call was valid."""
    call = valid_call(name, pick)
    if bad := pick.one_in(4):
        call = spoiled(call, pick)
    call = call.map(lambda x: laid_out(x, pick))
    if bad:
        try:
            call.expected()
        except REFUSALS:
            # One change can break two rules, or make the result huge too. Either may be reported.
            assert_refused(call, (*REFUSALS, MemoryError))
            return False
    result = check(call)
    if name in WITH_OUT and pick.one_in(2):
        check_out(call, result, pick)
    return True


@each_op()
def test_random_calls(name, set_threads):
    outcomes = set()
    for seed in range(OPS.index(name), CASES, len(OPS)):
        pick = Picker(name, seed)
        set_threads(pick.integer(1, 4))
        with noting(f"seed {seed}"):
            outcomes.add(run_case(name, pick))
    assert outcomes == {False, True} or name == "equal_all"
