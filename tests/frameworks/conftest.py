import pytest

from support import frameworks


@pytest.fixture
def torch():
    return frameworks.require("torch")


@pytest.fixture
def jax():
    return frameworks.require("jax")


@pytest.fixture
def paddle():
    return frameworks.require("paddle")


@pytest.fixture(params=["Torch", "Jax", "Paddle"])
def library(request):
    library = getattr(frameworks, request.param)()
    if request.param != "Jax":
        yield library
        return
    with library.module.enable_x64():
        yield library
