"""`opforge.nn` beside `torch.nn`."""

import copy
import inspect
import itertools

import pytest

import opforge as ops

pytestmark = pytest.mark.xdist_group("frameworks")


def twins(torch, kind, **options):
    """Ours and PyTorch's, with one state, whose padding row is not zero."""
    theirs, ours = (getattr(x.nn, kind)(9, 5, dtype=torch.float64, **options) for x in (torch, ops))
    torch.nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_alike(torch, layers, *inputs):
    seen = []
    for layer in layers:
        result = layer(*inputs)
        leaves = [layer.weight, *(x for x in inputs if x is not None and x.requires_grad)]
        grad = torch.arange(result.numel(), dtype=result.dtype).view_as(result).sin()
        gradients = torch.autograd.grad(result, leaves, grad)
        seen.append([result, *(x.to_dense() for x in gradients)])
        assert gradients[0].is_sparse == layer.sparse
        with torch.no_grad():
            assert torch.equal(layer(*inputs), result)
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize(("padding", "sparse"), [*itertools.product([None, 0, -2], [False, True])])
def test_embedding(torch, padding, sparse):
    layers = twins(torch, "Embedding", padding_idx=padding, sparse=sparse)
    for ids in (
        torch.tensor([[0, 7, 7], [3, 0, 8]]).T,
        torch.tensor([7]).int(),
        torch.ones(0).long(),
    ):
        assert_alike(torch, layers, ids)


@pytest.mark.parametrize(("padding", "sparse"), [*itertools.product([None, 0, -2], [False, True])])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("last", [False, True])
def test_bags(torch, padding, sparse, mode, last):
    options = {"padding_idx": padding, "sparse": sparse, "include_last_offset": last}
    layers = twins(torch, "EmbeddingBag", mode=mode, **options)
    ids = torch.tensor([0, 7, 7, 3, 0, 8])
    for shape, offsets in (((2, 3), None), ((6,), torch.tensor([0, 1, 1, 4, 6]))):
        weights = torch.randn(shape, dtype=torch.float64)
        for factors in (None, weights, weights.clone().requires_grad_())[
            : 3 if mode == "sum" else 1
        ]:
            assert_alike(torch, layers, ids.view(shape), offsets, factors)


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_the_interface_is_pytorchs(torch, kind):
    ours, theirs = getattr(ops.nn, kind), getattr(torch.nn, kind)
    for method in ("__init__", "forward"):
        a, b = (inspect.signature(getattr(x, method)).parameters for x in (ours, theirs))
        assert list(a) == list(b)
    layer = copy.deepcopy(ours.from_pretrained(torch.eye(3), padding_idx=1))
    assert type(layer) is ours and not layer(torch.tensor([[1]])).requires_grad
    for option in ({"max_norm": 1.0}, {"scale_grad_by_freq": True}):
        with pytest.raises(NotImplementedError, match=next(iter(option))):
            ours(3, 2, **option)
    with pytest.raises(NotImplementedError, match="mode='max'"):
        ops.nn.EmbeddingBag(3, 2, mode="max")


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_second_derivatives_and_compiling(torch, kind):
    ours, theirs = twins(torch, kind, padding_idx=0)
    ids = torch.tensor([[0, 7, 7], [3, 1, 8]])

    def of_weight(weight):
        return torch.func.functional_call(ours, {"weight": weight}, ids[1:])

    assert torch.autograd.gradgradcheck(of_weight, ours.weight, fast_mode=True)
    ours.compile(fullgraph=True, backend="aot_eager")
    assert_alike(torch, (ours, theirs), ids)


def test_sparse_optimisers_take_the_same_steps(torch):
    layers = twins(torch, "Embedding", sparse=True, padding_idx=0)
    for layer in layers:
        optimiser = torch.optim.SparseAdam(layer.parameters(), 0.1)
        for ids in ([1, 1, 0], [2, 1]):
            optimiser.zero_grad()
            layer(torch.tensor(ids)).square().sum().backward()
            optimiser.step()
    torch.testing.assert_close(*(layer.weight for layer in layers))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_exported_and_traced_layers_keep_their_gradient(torch, kind):
    ours, theirs = twins(torch, kind, padding_idx=0)
    ids, model = torch.tensor([[0, 7, 7], [3, 1, 8]]), torch.nn.Sequential(ours)
    (want,) = torch.autograd.grad(theirs(ids).sum(), theirs.weight)
    for module in (
        *(torch.export.export(model, (ids,), strict=strict).module() for strict in (False, True)),
        torch.jit._trace.trace(model, ids),
        torch.fx.symbolic_trace(model) if kind == "Embedding" else model,
        torch.jit._script.script(copy.deepcopy(model)),
    ):
        (got,) = torch.autograd.grad(module(ids).sum(), [*module.parameters()])
        torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.vmap(ours)(ids[None])[0], theirs(ids))


def test_factors_get_their_own_bags_gradient_with_narrow_offsets(torch):
    factors = torch.ones(300, requires_grad=True)
    layer = ops.nn.EmbeddingBag.from_pretrained(torch.ones(1, 1), mode="sum")
    layer(torch.zeros(300).long(), torch.tensor([0, 200]).byte(), factors)[1].sum().backward()
    assert factors.grad.tolist() == [0] * 200 + [1] * 100


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_sparse_gradient_is_marked_as_merged_only_while_it_is(torch, kind):
    options = {"mode": "sum"} if kind == "EmbeddingBag" else {}
    layer = getattr(ops.nn, kind)(9, 2, sparse=True, **options)
    first, second = torch.tensor([[5, 1, 5]]), torch.tensor([[7, 1, 0]])

    def merged():
        gradient = layer.weight.grad.coalesce()
        return gradient.indices()[0].tolist(), gradient.values()[:, 0].tolist()

    layer(first).sum().backward()
    assert layer.weight.grad.is_coalesced() and merged() == ([1, 5], [1, 2])
    layer(second).sum().backward()
    assert merged() == ([0, 1, 5, 7], [1, 2, 2, 1])
    layer.weight.grad = None
    (layer(first).sum() + layer(second).sum()).backward()
    assert merged() == ([0, 1, 5, 7], [1, 2, 2, 1])
    layer.weight.grad = None
    torch.autograd.grad(layer(first).sum(), layer.weight)
    assert layer.weight.grad is None


def test_forward_mode_is_pytorchs(torch):
    forward_ad, tangents = torch.autograd.forward_ad, []
    for layer in twins(torch, "Embedding", padding_idx=0):
        with forward_ad.dual_level():
            weight = forward_ad.make_dual(layer.weight, layer.weight.detach() * 2)
            result = torch.func.functional_call(layer, {"weight": weight}, torch.tensor([1, 0]))
            tangents.append(forward_ad.unpack_dual(result).tangent)
    assert tangents[0].any() and torch.equal(*tangents)


def test_an_option_that_is_set_later_is_refused(torch):
    layer = ops.nn.EmbeddingBag(3, 2)
    layer.mode = "max"
    with pytest.raises(NotImplementedError, match="mode='max'"):
        layer(torch.tensor([[0]]))


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_weight_of_a_subclass_has_its_say(torch, kind):
    class Halved(torch.Tensor):
        """As a quantised table does, it stores other numbers than it stands for."""

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return 2 * result if function.__name__ in ("embedding", "embedding_bag") else result

    layer = getattr(ops.nn, kind).from_pretrained(torch.ones(1, 1).as_subclass(Halved))
    assert layer(torch.tensor([[0]])).item() == 2
    del layer.weight
    layer.register_buffer("weight", torch.ones(1, 1).as_subclass(Halved))
    assert layer(torch.tensor([[0]])).item() == 2


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_sparse_gradient_accumulates_after_an_empty_one(torch, kind):
    layers = twins(torch, kind, padding_idx=0, sparse=True)
    for layer, ids in itertools.product(layers, ([0], [2, 3])):
        layer(torch.tensor([ids])).sum().backward()
    torch.testing.assert_close(*(layer.weight.grad.to_dense() for layer in layers))


def test_tables_of_single_bytes(torch):
    layer = ops.nn.Embedding.from_pretrained(torch.eye(2).char())
    assert layer(torch.tensor(1).short()).tolist() == [0, 1]
    layer = ops.nn.Embedding.from_pretrained(torch.eye(2).to(torch.float8_e4m3fn))
    assert layer(torch.tensor(1)).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_autocast_leaves_the_factors_gradient_exact(torch, dtype):
    layer = ops.nn.EmbeddingBag.from_pretrained(torch.tensor([[1001.0, -1000.0]]), mode="sum")
    factors = torch.ones(1, 1, requires_grad=True)
    with torch.autocast("cpu", getattr(torch, dtype)):
        (layer(torch.tensor([[0]]), None, factors).sum() * 2**17).backward()
    assert factors.grad.item() == 2**17


def test_a_padded_ids_factor_gets_zero_from_an_infinite_gradient(torch):
    layer = ops.nn.EmbeddingBag.from_pretrained(torch.ones(300, 1), mode="sum", padding_idx=256)
    for ids, first in ((torch.tensor([[256, 1]]), 0), (torch.tensor([[0, 1]]).byte(), torch.inf)):
        factors = torch.ones(1, 2, requires_grad=True)
        layer(ids, None, factors).backward(torch.tensor([[torch.inf]]))
        assert factors.grad.tolist() == [[first, torch.inf]]


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_tracing_with_ids_that_are_a_buffer(torch, kind):
    class Positions(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = getattr(ops.nn, kind)(4, 3, padding_idx=0)
            self.register_buffer("ids", torch.arange(4)[None])

        def forward(self, x):
            return x + self.table(self.ids)

    model, x = Positions(), torch.ones(3)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_mode_may_watch_one_pass_of_a_checkpoint(torch, kind, sparse):
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode

    layers = twins(torch, kind, padding_idx=0, sparse=sparse)
    for layer in layers:
        model = torch.nn.Sequential(layer, torch.nn.Tanh())
        with FlopCounterMode(display=False):
            result = checkpoint(model, torch.tensor([[0, 7, 7]]), use_reentrant=False)
        result.sum().backward()
        result = checkpoint(model, torch.tensor([[1, 7]]), use_reentrant=False)
        with FlopCounterMode(display=False):
            result.sum().backward()
    torch.testing.assert_close(*(layer.weight.grad.to_dense() for layer in layers))


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_sparse_layer_on_the_meta_device(torch, kind):
    layer = getattr(ops.nn, kind)(4, 2, sparse=True, device="meta")
    layer(torch.tensor([[0, 1]], device="meta")).sum().backward()
    assert layer.weight.grad.shape == (4, 2)


@pytest.mark.filterwarnings("ignore")
def test_compiled_transforms_and_nested_inputs(torch):
    ours, theirs = twins(torch, "Embedding", padding_idx=0)
    ids = torch.tensor([[0, 0, 7], [3, 1, 8]])
    jagged = torch.nested.nested_tensor([ids[0], ids[1, :1]], layout=torch.jagged)

    def uses(layer):
        def loss(weight):
            return torch.func.functional_call(layer, {"weight": weight}, ids).sum()

        yield torch.func.grad(loss), layer.weight.detach()
        yield torch.vmap(lambda x: layer(x)), ids
        yield lambda x: layer(x).values(), jagged

    for (function, x), (reference, _) in zip(uses(ours), uses(theirs), strict=True):
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(x), reference(x))


@pytest.mark.filterwarnings("ignore")
def test_scripting_keeps_a_subclasss_forward_and_leaves_the_model_alone(torch):
    class Negated(ops.nn.Embedding):
        def forward(self, input):
            return -torch.embedding(self.weight, input)

    model, ids = torch.nn.Sequential(Negated(3, 2)), torch.tensor([1])
    assert torch.jit._script.script(model)(ids).equal(-model[0].weight[ids])
    assert type(model[0]) is Negated


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_sparse_layer_under_compiled_autograd(torch, kind):
    layers = twins(torch, kind, sparse=True)
    losses = [layer(torch.tensor([[5, 1, 5]])).sum() for layer in layers]
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        losses[0].backward()
    losses[1].backward()
    torch.testing.assert_close(*(layer.weight.grad.to_dense() for layer in layers))
