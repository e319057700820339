"""The generator's own idea of dtypes is NumPy's."""

import itertools

import ml_dtypes
import numpy as np

from opforge_codegen import dtypes


def test_rows():
    for row in dtypes.TABLE:
        assert np.dtype(row.name).itemsize == row.size
        if row.is_inexact:
            info = ml_dtypes.finfo(row.name)
            assert (info.nmant + 1, info.nexp) == (row.digits, row.exponent_bits)
        elif row.is_integer:
            info = np.iinfo(row.name)
            assert row.values == range(info.min, info.max + 1)


def test_promotion_of_any_three():
    builtin = [row for row in dtypes.TABLE if row.module == "numpy"]
    for rows in itertools.product(builtin, repeat=3):
        assert dtypes.promote(*rows).name == np.result_type(*map(str, rows)).name
