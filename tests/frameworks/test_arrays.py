"""Other libraries' arrays on the CPU."""

import gc
import resource
import sys
import types
import weakref

import numpy as np
import pytest

import opforge as ops
from support.builders import samples
from support.compare import check
from support.processes import script
from support.suite import dtypes_of, each_op

pytestmark = pytest.mark.xdist_group("frameworks")


@each_op()
def test_every_cell_returns_the_same_kind(library, name):
    for dtype in dtypes_of(name):
        if dtype not in library.lacks:
            for call in samples(name, dtype, 2) + samples(name, dtype, 2, degenerate=True):
                if call.arrays() or name == "eye":
                    check(library.call(call))


def test_numpy_arrays_and_scalars_mix_in(library):
    table = library.put(np.float32([[1, 2], [3, 4]]))
    assert library.get(ops.embedding(np.array([1]), table)).tolist() == [[3, 4]]
    assert library.get(ops.embedding(library.put(np.array([0])), np.eye(2))).tolist() == [[1, 0]]
    assert library.get(ops.less_than(2.5, table)).tolist() == [[False, False], [True, True]]
    assert library.get(ops.stack([table[0], [5, 6]])).tolist() == [[1, 2], [5, 6]]
    assert library.get(ops.stack(table, 1)).tolist() == [[1, 3], [2, 4]]
    assert library.get(ops.flatten(table.T)).tolist() == [1, 3, 2, 4]
    sparse = ops.embedding_sparse_grad(table, [2, 2], 3)
    assert library.get(sparse.to_dense()).tolist() == [[0, 0], [0, 0], [4, 6]]
    assert ops.infer("gather", table, ops.Spec((5,), "int8")) == ops.Spec((5, 2), "float32")
    assert library.get(ops.infer("flatten", table).value).tolist() == [1, 2, 3, 4]
    with pytest.raises(IndexError, match=r"ids\[0\] is 2"):
        ops.embedding(library.put(np.array([2])), table)


def test_arrays_inside_lists(library):
    x = library.put(np.array([3], "bfloat16"))
    got = library.get(ops.gather([[x], [x]], 1))
    assert (got.tolist(), got.dtype) == ([[3]], "bfloat16")
    assert ops.diag(np.ones(2), 0, x[0]).tolist() == [[1, 3], [3, 1]]
    endless = [x]
    endless += [endless, endless]
    with pytest.raises(ValueError, match="gather: x nests too deeply"):
        ops.gather(endless, 0)


def test_jax_results_stay_on_their_device(jax):
    printed = script(
        """
        import jax, opforge as ops
        x = jax.device_put(jax.numpy.ones(2), jax.devices()[1])
        free = ops.gather(jax.numpy.ones(2), [0])
        print(ops.gather(x, [0]).device.id, (free + x).device.id)
        """,
        JAX_NUM_CPU_DEVICES=2,
    )
    assert printed == "1 1"


def test_jax_results_skip_device_put_unless_transfers_are_guarded(jax, monkeypatch):
    x = jax.numpy.arange(3.0)
    with jax.transfer_guard("disallow"):
        guarded = ops.gather(x, [2])
    monkeypatch.delattr(jax, "device_put")
    quick = ops.gather(x, [2])
    assert quick.tolist() == guarded.tolist() == [2]
    assert (quick.aval, quick.sharding, quick.committed) == (guarded.aval, guarded.sharding, False)


def test_a_view_of_a_jax_array_outlives_its_donation(jax):
    double = jax.jit(lambda x: x + x, donate_argnums=0)
    x = jax.numpy.ones((300, 300))
    flat = ops.flatten(x)
    assert double(ops.flatten(x)).min() == 2 and x.max() == 1
    assert double(x).min() == 2 and flat.max() == 1


@pytest.mark.parametrize("ndim", [0, 4, 5, 25])
def test_any_rank_and_any_strides(torch, ndim):
    x = torch.arange(2.0 ** min(ndim, 6)).view([2] * min(ndim, 6) + [1] * max(ndim - 6, 0))
    for y in (x, x.permute([*reversed(range(ndim))]), x[None].expand(3, *x.shape), x[None][:0]):
        assert torch.equal(ops.stack([y, y]), torch.stack([y, y]))
        assert torch.equal(ops.flatten(y), y.flatten())
        assert torch.equal(ops.less_than(y, 5), y < 5)
    with pytest.raises(TypeError, match="less_than: x: it is too big"):
        ops.less_than(torch.ones(1).expand(2**62), 0)


def test_a_small_result_is_freed_with_its_tensor(torch):
    x = torch.ones(15_000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # A leak would be 3 GB.
    assert all(ops.stack([x]).shape == (1, 15_000) for _ in range(50_000))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**20


def test_nothing_is_copied(library):
    from opforge_runtime.foreign.libraries import library_of

    lender, array = library_of(library.put(np.zeros(1))), ops.eye(512, dtype="bfloat16")
    theirs = lender.wrap(array)
    assert lender.borrow(theirs).ctypes.data == array.ctypes.data
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    del theirs
    gc.collect()
    assert alive() is None


def test_out(torch, jax):
    x, out = torch.tensor([1.0, 2.0]), torch.zeros(4)
    view, before = out[::2], out._version
    assert ops.gather(x, [1, 0], out=view) is view
    assert out.tolist() == [2, 0, 1, 0] and out._version > before
    array = np.zeros(2, "float32")
    assert ops.gather(x, [1, 1], out=array) is array and array.tolist() == [2, 2]
    with pytest.raises(ValueError, match="out is read-only"):
        ops.gather(array, [0, 1], out=jax.numpy.zeros(2))
    with pytest.raises(ValueError, match="overlaps itself"):
        ops.gather(x, [0, 1], out=torch.zeros(1).expand(2))


def test_out_of_paddles(paddle):
    out = paddle.zeros([2])
    assert ops.gather(np.float32([1, 2]), [1, 0], out=out) is out
    assert out.tolist() == [2, 1] and out.inplace_version > 0


def test_a_write_to_a_saved_tensor_is_noticed(torch):
    leaf, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (leaf * saved).sum()
    ops.gather(torch.zeros(2), [0, 1], out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lazy_conjugates_negations_and_zeros(torch):
    z = torch.tensor([[1 + 2j]])
    assert ops.stack([z.conj()]).tolist() == [[[1 - 2j]]]
    assert ops.gather(z.conj().imag, [0]).tolist() == [[-2]]
    assert ops.flatten(z.conj()).tolist() == [1 - 2j]
    assert ops.flatten(z.repeat(2, 3)[:, :2].conj()).tolist() == [1 - 2j] * 4
    assert ops.equal_all(z.conj(), np.complex64([[1 - 2j]]))
    assert ops.gather(torch.ones(1), torch._neg_view(torch.tensor([1]))).tolist() == [1]
    assert ops.gather(torch._efficientzerotensor(3), [2]).tolist() == [0]
    with pytest.raises(ValueError, match="out is read-only"):
        ops.gather(z, [0], out=z.conj())


def test_tensors_without_data(torch):
    from torch._subclasses import FakeTensorMode

    result = ops.embedding([[0, 1]], torch.empty(4, 3, device="meta", dtype=torch.bfloat16))
    assert (result.shape, result.dtype, result.is_meta) == ((1, 2, 3), torch.bfloat16, True)
    with FakeTensorMode():
        fake = torch.empty(4, 3)
    assert type(ops.less_than(fake, 0.5)) is type(fake)
    with pytest.raises(TypeError, match="gather: x is not a dense array"):
        ops.gather(torch.eye(2).to_sparse(), [0])


def test_a_view_is_pytorchs_own(torch):
    x = torch.zeros(2, 3)
    assert ops.flatten(x)._base is x and ops.flatten_grad(torch.ones(1), ()).shape == ()
    assert ops.flatten2(x[:, ::2])._base is x and ops.flatten(x[:, :1])._base is x
    negated = torch._neg_view(torch.ones(2, 1))
    assert ops.flatten(negated).tolist() == ops.flatten2(negated, 0)[0].tolist() == [-1, -1]


def test_a_dtype_is_never_narrowed(torch, jax):
    with pytest.raises(ops.DTypeError, match=r"gather: .* float64, .* jax_enable_x64"):
        ops.gather(np.ones(2), jax.numpy.array([0]))
    with pytest.raises(ops.DTypeError, match=r"gather: x: .*float8_e5m2"):
        ops.gather(torch.ones(2).to(torch.float8_e5m2), [0])
    assert ops.eye(1, dtype=torch.bfloat16, like=torch.ones(1)).dtype == torch.bfloat16


def test_paddles_dtypes(paddle):
    with pytest.raises(ops.DTypeError, match=r"gather: .* uint16, which Paddle"):
        ops.gather(np.ones(2, "uint16"), paddle.to_tensor([0]))
    assert ops.eye(1, dtype=paddle.float16, like=paddle.ones([1])).dtype == paddle.float16


@pytest.mark.filterwarnings("ignore")
def test_paddles_gradients_and_static_graphs_are_refused(paddle):
    x = paddle.ones([2])
    x.stop_gradient = False
    with pytest.raises(TypeError, match="gather: x expects a gradient"):
        ops.gather(x, [0])
    with pytest.raises(TypeError, match="diag: padding_value expects a gradient"):
        ops.diag(np.ones(2), 0, x[0])
    assert ops.less_than(x, 2).tolist() == [True, True]
    with paddle.no_grad():
        assert ops.gather(x, [0]).tolist() == [1]

    def first(x):
        return ops.gather(2 * x, [0])

    assert paddle.jit.to_static(first, full_graph=False)(x.detach()).tolist() == [2]
    with pytest.raises(TypeError, match="gather: x: it has no values in a static graph"):
        paddle.jit.to_static(first, full_graph=True)(x.detach())


def test_two_libraries_or_two_places_are_refused(torch, jax):
    from support import devices

    with pytest.raises(ValueError, match="x has an array of torch and y is one of jax"):
        ops.equal(torch.ones(1), jax.numpy.ones(1))
    with pytest.raises(ValueError, match="x is on cpu and y is on opencl"):
        ops.equal(torch.ones(1), devices.require("opencl").put(np.ones(1)))


class Lent:
    """All that it has is DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def test_anything_with_dlpack(monkeypatch):
    x = np.arange(6.0).reshape(2, 3)[::-1, ::2]
    assert ops.flatten(Lent(x)).tolist() == [3, 5, 0, 2]
    own = type("Own", (Lent,), {"__module__": "homely.arrays"})
    home = types.SimpleNamespace(__name__="homely", from_dlpack=lambda x: own(np.from_dlpack(x)))
    monkeypatch.setitem(sys.modules, "homely", home)
    result = ops.gather(own(x), [1])
    assert type(result) is own and np.from_dlpack(result).tolist() == [[0, 2]]
    x.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        ops.gather(x, [0, 1], out=own(x))


def test_no_framework_is_imported():
    printed = script("""
        import sys, array, opforge as ops
        ops.gather(array.array("d", [1]), [0])
        print({"torch", "jax", "paddle", "mpi4py"} & set(sys.modules))
    """)
    assert printed == "set()"
