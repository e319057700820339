"""The support matrix: what the registry declares works, and what it does not is refused."""

import inspect

import ml_dtypes
import numpy as np
import pytest

import opforge as ops
from support.builders import BUILDERS, samples
from support.call import parameters_of
from support.compare import assert_refused, assert_same_bits, check
from support.suite import DTYPES, OPS, WITH_OUT, cells, dtypes_of, each_op

FOREIGN = (object, "U2", "S4", "datetime64[s]", "timedelta64[s]", "V2", ml_dtypes.float8_e5m2)


def undeclared(name):
    return [dtype for dtype in DTYPES if dtype not in dtypes_of(name)]


@cells()
def test_declared_cell_matches_the_reference(name, dtype):
    assert ops.supports(name, dtype, "cpu") is True
    for call in samples(name, dtype, 6) + samples(name, dtype, 6, degenerate=True):
        check(call)


@cells(dtypes=undeclared)
def test_undeclared_cell_is_refused(name, dtype):
    assert ops.supports(name, dtype, "cpu") is False
    for call in samples(name, dtype, 3) + samples(name, dtype, 6, degenerate=True):
        assert_refused(call, ops.DTypeError, dtype, *dtypes_of(name))


@each_op()
def test_dtype_outside_the_suite_is_refused(name):
    extended = [t for t in (np.longdouble, np.clongdouble) if np.finfo(t).bits > 64]
    for dtype in (*FOREIGN, *extended):
        for call in samples(name, dtype, 2):
            assert_refused(call, ops.DTypeError, *dtypes_of(name))


def test_every_op_has_a_call_builder():
    assert set(ops.registry) == set(BUILDERS)


def test_the_matrix_has_the_promised_size():
    narrowed = {"complex": 2, "complex_grad": 2, "embedding_bag": 4, "embedding_bag_grad": 4}
    assert len(DTYPES) == 15
    assert {name: len(dtypes_of(name)) for name in OPS} == dict.fromkeys(OPS, 15) | narrowed


@each_op()
def test_registry_entry(name):
    entry = ops.registry[name]
    assert entry.name == name
    assert entry.reference == f"reference:{name}"
    assert "cpu" in entry.backends
    assert entry.dtypes() == entry.dtypes(backend="cpu")
    assert all(np.dtype(dtype).name == dtype for dtype in entry.dtypes())
    assert all(key in entry.signature for key in parameters_of(name).parameters)


@each_op()
def test_absent_backend_supports_nothing(name):
    assert ops.supports(name, dtypes_of(name)[0], "abacus") is False


@each_op()
def test_parameters_are_those_of_the_reference(name):
    def summary(signature):
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    out = [("out", inspect.Parameter.KEYWORD_ONLY, None)] if name in WITH_OUT else []
    assert summary(inspect.signature(getattr(ops, name))) == summary(parameters_of(name)) + out


@each_op()
def test_every_argument_may_be_a_keyword(name):
    for call in samples(name, count=3):
        assert_same_bits(getattr(ops, name)(**call.arguments), call.run())


@each_op()
def test_unknown_keyword_is_a_type_error(name):
    with pytest.raises(TypeError, match="colour"):
        samples(name, count=1)[0].run(colour=1)
