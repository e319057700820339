"""The CUDA backend amid PyTorch, CuPy and JAX: on a GPU, or else on the simulated driver."""

from importlib import import_module

import numpy as np
import pytest

import opforge as ops
from support import devices
from support.builders import samples
from support.compare import check
from support.devices import OnDevice
from support.suite import WITH_ARRAYS, each_op


@pytest.fixture(params=["simulated-cuda", "torch"])
def tensors(request):
    return devices.require(request.param)


@pytest.fixture(params=["simulated-cuda", "jax"])
def jax(request):
    devices.require(request.param)
    return import_module("jax")


def test_a_replay_is_not_taken_for_another_call(tensors):
    z = tensors.put(np.complex64([1 + 2j, 3]))
    for _ in range(3):
        assert ops.stack([z]).tolist() == [[1 + 2j, 3]]
        assert ops.stack([z.conj()]).tolist() == [[1 - 2j, 3]]
        assert ops.stack([z], 1).tolist() == [[1 + 2j], [3]]
        assert [ops.less_than(z.real, x).tolist()[0] for x in (1, 2, 1.0, 1.5)] == [0, 1, 0, 1]
        assert [part.tolist() for part in ops.stack_grad(z.imag)] == [2, 0]


def test_pytorchs_lazy_bits_gradients_and_versions(tensors):
    z = tensors.put(np.complex64([1 + 2j]))
    assert ops.stack([z.conj()]).tolist() == [[1 - 2j]]
    assert ops.stack([z.conj().imag]).tolist() == [[-2]]
    zeros = import_module("torch")._efficientzerotensor(3, device=z.device)
    assert ops.gather(zeros, [2]).tolist() == [0]
    ops.stack([z[0]], out=z.clone())
    with pytest.raises(ValueError, match="out is read-only"):
        ops.stack([z[0]], out=z.conj())
    leaf = z.clone().requires_grad_()
    ops.gather(leaf, [0, 0]).real.sum().backward()
    assert leaf.grad.tolist() == [2]
    before = z._version
    ops.gather(z, [0], out=z)
    assert z._version > before


def test_function_transforms(tensors):
    torch = pytest.importorskip("torch")
    table, ids = tensors.put(np.eye(3)), tensors.put(np.array([[2], [0]]))
    for _ in range(3):
        assert torch.vmap(lambda x: ops.embedding(x, table))(ids).equal(table[ids])
        # The first call has no argument that the transform has touched.
        _, back = torch.func.vjp(lambda x: ops.embedding(ids, table) + ops.embedding(ids, x), table)
        assert back(table[ids])[0].diagonal().tolist() == [1, 0, 1]


def test_a_sparse_tensor_is_refused_by_name(tensors):
    with pytest.raises(TypeError, match="gather: x: it is not a dense array"):
        ops.gather(tensors.put(np.eye(3)).to_sparse(), [0])


def test_jax_arrays(jax):
    table, ids = jax.numpy.arange(6, dtype="bfloat16").reshape(3, 2), jax.numpy.array([2, 2])
    results = [ops.embedding(index, table) for index in (ids, ids - 2)]
    assert all(isinstance(result, jax.Array) for result in results)
    assert [result.tolist() for result in results] == [[[4, 5]] * 2, [[0, 1]] * 2]
    assert ops.embedding_grad(results[0], ids, 3).tolist() == [[0, 0], [0, 0], [8, 10]]
    with pytest.raises(ValueError, match="out is read-only"):
        ops.embedding(ids, table, out=results[0])
    with pytest.raises(ops.DTypeError, match="jax_enable_x64"):
        ops.embedding_sparse_grad(results[0], ids, 3)


def test_a_jitted_function_may_call_an_op_on_arrays_that_it_closes_over(jax):
    table, ids = jax.numpy.eye(3), jax.numpy.array([2, 2])
    assert jax.jit(lambda x: x + ops.embedding(ids, table))(1).tolist() == [[1, 1, 2]] * 2


@each_op(WITH_ARRAYS)
def test_every_op_on_jax_arrays(jax, name):
    with jax.enable_x64(True):
        for call in samples(name, "float32", 2) * 2:
            check(OnDevice(devices.Jax(), call))


@pytest.mark.parametrize("calls_before", [0, 3])
@pytest.mark.parametrize("name", ["simulated-cuda", "torch", "cupy"])
def test_a_captured_graph_sees_new_ids_and_reports_bad_ones(name, rng, calls_before):
    """Work that went to any stream but the caller's would be missing from the graph."""
    host, values = devices.require(name), rng.integers(-9, 9, (300, 5 + calls_before))
    table, ids = host.put(values.astype("float32")), host.put(np.zeros(700, "int32"))

    def step(ids=ids, table=table):
        rows = ops.embedding(ids, table)
        return ops.embedding_grad(rows, ids, 300), ops.less_than(rows, 0)

    for _ in range(calls_before):
        step()
    with ops.deferred_index_checks():
        results, launch = host.capture(step)
    for drawn in rng.integers(300, size=(2, 700), dtype="int32"):
        ids[...] = host.put(drawn)
        launch()
        ops.synchronize()
        for got, want in zip(host.get(results), step(drawn, values.astype("float32")), strict=True):
            np.testing.assert_array_equal(got, want)
    ids[699] = 300
    launch()
    with pytest.raises(IndexError, match="embedding: ids"):
        ops.synchronize()


def test_more_than_2_to_the_31_items():
    """Only on a GPU, since it takes gigabytes."""
    host, side = devices.require("torch"), 46_349
    numbers = host.put(np.arange(side, dtype="int32"))
    below = ops.less_than(numbers, numbers[:, None])
    assert below.count_nonzero() == side * (side - 1) // 2
    assert below[-1].sum() == side - 1
    flipped = ops.gather(below, numbers.flip(0))
    assert ops.equal_all(flipped, ops.less_than(numbers, numbers.flip(0)[:, None]))
    assert ops.flatten(below.T)[-side - 2 :].nonzero().tolist() == [[1]]
