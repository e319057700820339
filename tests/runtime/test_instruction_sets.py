"""The op tests again on each other instruction set that this machine has."""

import pytest

from opforge_runtime import isa
from support.processes import ROOT, python, script

OTHERS = [name for name in isa.AVAILABLE if name != isa.ACTIVE]


@pytest.mark.parametrize("name", OTHERS)
def test_the_op_tests_pass(name):
    done = python("-m", "pytest", "-q", "-x", "tests/ops", cwd=ROOT, OPFORGE_ISA=name)
    assert " passed" in done.stdout


@pytest.mark.parametrize("name", OTHERS)
def test_sums_have_the_same_bits(name):
    source = """
        import zlib, numpy as np
        from support import compare, sized, suite
        rng = np.random.default_rng(0)
        def normal(rng, shape, dtype):
            return rng.normal(size=shape).astype(dtype)
        for name in suite.SUMS:
            for dtype in sorted(set(suite.dtypes_of(name)) & set(suite.of_kind("f"))):
                for width in (1, 77):
                    result = sized.sized_call(name, dtype, 3001, width, rng, normal).run()
                    print([zlib.crc32(np.asarray(x).tobytes()) for x in compare.parts(result)])
    """
    ours, other = (
        script(source, cwd=ROOT / "tests", OPFORGE_ISA=each) for each in (isa.ACTIVE, name)
    )
    assert ours == other != ""
