"""Fixtures and settings for all tests. opforge is imported late: generator tests run without it."""

import sys

import hypothesis
import numpy as np
import pytest

pytest.register_assert_rewrite("support")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def real_libraries():
    """The simulated GPU takes over PyTorch's and JAX's CPU arrays, for one test."""
    yield
    if libraries := sys.modules.get("opforge_runtime.foreign.libraries"):
        libraries.BY_CLASS.clear()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def set_threads():
    """`ops.set_num_threads`, undone after the test."""
    import opforge as ops

    before = ops.get_num_threads()
    yield ops.set_num_threads
    ops.set_num_threads(before)
