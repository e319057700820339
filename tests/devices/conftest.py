import os

import pytest

from opforge_runtime.device import call, indices, launch, maps, sums, weaving
from support import devices

# Otherwise the first process to load JAX takes most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=devices.NAMES)
def host(request):
    return devices.require(request.param)


@pytest.fixture
def opencl():
    return devices.require("opencl")


class Kernels(list):
    """The template and the static values of each kernel that a test's calls have planned."""

    def last(self, template):
        return [static for name, static in self if name == template][-1]


@pytest.fixture
def kernels(monkeypatch):
    planned, real = Kernels(), launch.launch

    def noting(device, template, *arguments, **static):
        planned.append((template, static))
        real(device, template, *arguments, **static)

    for module in (indices, maps, sums, weaving):
        monkeypatch.setattr(module, "launch", noting)
    # An earlier call's tape would stand in for the plan.
    monkeypatch.setattr(call, "_outline", lambda values: None)
    return planned
