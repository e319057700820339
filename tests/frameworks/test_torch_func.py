"""The ops under `torch.func`'s transforms, and in forward mode."""

from itertools import product

import numpy as np
import pytest

import opforge as ops
from support import frameworks
from support.compare import parts
from support.suite import DIFFERENTIABLE, OPS, each_op

pytestmark = pytest.mark.xdist_group("frameworks")


@each_op(DIFFERENTIABLE)
def test_function_transforms_agree_with_autograd(torch, host, name):
    func = torch.func
    for call, keys in host.smooth(name, "float64", 2):
        key = keys[0]
        first, *others = x if type(x := call.arguments[key]) is list else [x]

        def function(x, call=call, key=key, others=others):
            result = call.replace(**{key: [x, *others] if name == "stack" else x}).run()
            return torch.cat([part.abs().square().flatten() for part in parts(result)])

        def loss(x, function=function):
            return function(x).sin().sum()

        x = first.detach()
        batch = torch.stack([x, 2 * x])
        want = [torch.autograd.functional.jacobian(loss, example) for example in batch]
        torch.testing.assert_close(func.grad(loss)(x), want[0])
        torch.testing.assert_close(func.jvp(loss, (x,), (x,))[1], (want[0] * x).sum())
        torch.testing.assert_close(func.vjp(loss, x)[1](x.new_ones(()))[0], want[0])
        torch.testing.assert_close(func.vmap(func.grad(loss))(batch), torch.stack(want))
        summed = func.grad(lambda xs, loss=loss: func.vmap(loss)(xs).sum())
        torch.testing.assert_close(summed(batch), torch.stack(want))
        if name != "complex":
            _, want = torch.autograd.functional.vhp(loss, x, x)
            torch.testing.assert_close(func.vjp(func.grad(loss), x)[1](x)[0], want)


@each_op([name for name in OPS if name not in ("eye", "equal_all", "embedding_sparse_grad")])
def test_vmap_over_any_arguments(torch, host, name):
    for call, batches, want in frameworks.batches(name):
        call = host.call(call).moved()

        def function(batch, call=call):
            return parts(call.replace(**batch).run())

        got = torch.vmap(function, -1)(torch.utils._pytree.tree_map(host.put, batches))
        for part, wanted in zip(got, want, strict=True):
            np.testing.assert_allclose(host.get(part), wanted, 1e-9, 1e-12, strict=True)


def test_vmap_over_ids_makes_one_call(torch):
    table = torch.ones(5, 2, requires_grad=True)
    with torch.profiler.profile() as profile:
        torch.vmap(lambda ids: ops.embedding(ids, table))(torch.arange(4)).sum().backward()
    assert [event.name for event in profile.events()].count("embeddingBackward") == 1
    assert table.grad[:, 0].tolist() == [1, 1, 1, 1, 0]


def test_a_transformed_function_may_close_over_a_parameter(torch):
    table, ids = torch.nn.Parameter(torch.ones(2)), torch.tensor([1, 1])

    def loss(x):
        return (ops.gather(ops.flatten(table), ids) * ops.flatten(x[None])).sum()

    for transform in (torch.func.grad, torch.func.vmap, torch.func.functionalize):
        (gradient,) = torch.autograd.grad(transform(loss)(torch.ones(2)).sum(), table)
        assert gradient.tolist() == [0, 4 if transform is torch.func.vmap else 2]


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_scalar_loses_no_derivative_at_any_level(torch, library):
    func, forward, one = torch.func, torch.autograd.forward_ad, torch.ones(())
    x = np.ones(2, "float32") if library == "numpy" else torch.ones(2)

    def padded(padding):
        return torch.as_tensor(ops.diag(x, 0, padding)).sum()

    def inner(padding):
        return func.grad(lambda y: ops.diag(y, 0, padding * 1).sum() * y.sum())(torch.ones(2)).sum()

    def dual(function):
        with forward.dual_level():
            function(forward.make_dual(one, one))

    for function in (padded, inner):
        for transform in (lambda f: func.jvp(f, (one,), (one,)), lambda f: func.grad(f)(one), dual):
            with pytest.raises(TypeError, match="diag: padding_value expects a gradient"):
                transform(function)
    assert func.grad(lambda p: padded(p.detach()) * p)(one) == 4
    assert func.jvp(lambda p: padded(p.detach()) * p, (one,), (one,))[1] == 4
    for nested in (lambda p: ops.diag([[p]]), lambda p: ops.stack([[p, p], x])):
        with pytest.raises(TypeError, match="expects a gradient"):
            dual(nested)


def test_function_transforms_compile_and_never_drop_a_tangent(torch):
    def loss(table):
        return ops.stack([ops.embedding([1, 1], table), table]).square().sum()

    table = torch.ones(2, 1)
    compiled = torch.compile(torch.func.grad(loss), fullgraph=True, backend="aot_eager")
    assert compiled(table).tolist() == [[2], [6]]
    along = torch.compile(
        lambda x: torch.func.jvp(loss, (x,), (x,))[1], fullgraph=True, backend="aot_eager"
    )
    assert along(table) == 8
    for outer, inner in product((torch.func.jacrev, torch.func.jacfwd), repeat=2):
        assert outer(inner(loss))(table).flatten().tolist() == [2, 0, 0, 6]
        with pytest.raises(NotImplementedError, match="complex_grad has no gradient"):
            outer(inner(lambda x: ops.complex(x, x).abs()))(table)


def test_tangents_of_some_operands(torch):
    x, other = torch.tensor([1.0, 2.0]), torch.ones(3, 1)

    def tangent(function):
        return torch.func.jvp(function, (x,), (x,))[1]

    assert tangent(lambda x: ops.diag(x, 0, 7)).tolist() == [[1, 0], [0, 2]]
    assert tangent(lambda x: ops.complex(other, x)).tolist() == [[1j, 2j]] * 3
    assert tangent(lambda x: ops.complex(x, 5)).tolist() == [1, 2]
    stacked = tangent(lambda x: ops.stack([np.ones(2), x]))
    assert (stacked.tolist(), stacked.dtype) == ([[0, 0], [1, 2]], torch.float64)


def test_an_infinite_tangent_stays_in_its_part(torch):
    x, odd = torch.ones(4), torch.tensor([np.inf, -np.inf, np.nan, 2])
    for tangents in ((x, odd), (odd, x)):
        got, want = (torch.func.jvp(f, (x, x), tangents)[1] for f in (ops.complex, torch.complex))
        np.testing.assert_array_equal(torch.view_as_real(got), torch.view_as_real(want))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 3])
def test_vmap_takes_and_gives_lists(torch, count):
    xs, shared = torch.arange(2.0 * count).view(2, count), torch.ones(2)
    got = torch.vmap(lambda x: ops.stack([x, shared], 1), 1)(xs)
    torch.testing.assert_close(got, torch.stack([xs.T, shared.expand(count, 2)], 2))
    torch.testing.assert_close(torch.vmap(ops.stack_grad)(got), got.unbind(1))
    torch.testing.assert_close(torch.vmap(lambda x: ops.stack(x, 1))(got), got.mT)
    torch.vmap(ops.diag, 1)(xs.requires_grad_()).sum().backward()
    assert xs.grad.tolist() == [[1] * count] * 2


def test_vmap_over_results_whose_size_depends_on_the_data(torch):
    merged = torch.vmap(lambda grad, ids: ops.embedding_sparse_grad(grad, ids, 5).values)
    assert merged(torch.ones(0, 2, 3), torch.ones(0, 2).long()).shape == (0, 0, 3)
    with pytest.raises(ValueError, match=r"embedding_sparse_grad.* give \(1,\) and \(2,\)"):
        merged(torch.ones(2, 2, 3), torch.tensor([[0, 0], [1, 2]]))


def test_vmap_can_be_exported(torch):
    class Model(torch.nn.Module):
        def forward(self, ids, table):
            return torch.vmap(ops.embedding, (1, None))(ids, table)

    table, ids = torch.randn(5, 3), torch.tensor([[0, 4, 1], [2, 2, 3]])
    exported = torch.export.export(Model(), (torch.zeros_like(ids), table)).module()
    assert exported(ids, table).equal(table[ids.T])


def test_a_second_derivative_of_a_broadcast_input_says_what_it_is(torch):
    hessian = torch.func.hessian(lambda x: ops.complex(x, torch.ones(3, 2)).abs().sum())
    with pytest.raises(NotImplementedError, match="it is a second derivative"):
        hessian(torch.ones(2))


def test_what_vmap_cannot_batch_is_named(torch):
    with pytest.raises(TypeError, match="less_than: x is a list of tensors that vmap has batched"):
        torch.vmap(lambda row: ops.less_than([row[0], row[1]], 0.0))(torch.ones(3, 2))
    with pytest.raises(RuntimeError, match="diag: padding_value cannot be read as a number"):
        torch.vmap(lambda fill: ops.diag(torch.ones(2), 0, fill))(torch.ones(3))


def test_a_loop_over_examples_under_autocast(torch):
    tables = torch.arange(8).half().view(2, 2, 2)
    with torch.autocast("cpu", torch.bfloat16):
        rows = torch.vmap(lambda table: ops.embedding(1, table))(tables)
    torch.testing.assert_close(rows, tables[:, 1])
