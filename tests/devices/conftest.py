import pytest

from support import devices


@pytest.fixture(params=devices.NAMES)
def host(request):
    return devices.require(request.param)


@pytest.fixture
def opencl():
    return devices.require("opencl")
