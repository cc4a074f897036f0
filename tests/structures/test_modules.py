"""Each framework's modules, against that framework's own gradient."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import nn, nnx, torch
from support import assert_close

TORCH, JAX = ad.AutoTorch(), ad.AutoJAX()


def directly(op, f, backend, *args):
    return op(f, backend, *args)


def prepared(op, f, backend, *args):
    return ad.prepare(op, f, backend, *args)(*args)


both_ways = pytest.mark.parametrize("call", [directly, prepared])


def loss(model, data):
    return (model(data) ** 3).mean()


def network():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.BatchNorm1d(3), nn.Linear(3, 3)).double()
    model[3].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    return model, torch.randn(5, 3, dtype=torch.float64)


def assert_same_buffers(model, reference):
    for ours, theirs in zip(model.buffers(), reference.buffers(), strict=True):
        assert_close(ours, theirs)


@both_ways
@pytest.mark.parametrize("backend", [TORCH, ad.AutoFiniteDiff()], ids=lambda backend: backend.name)
def test_a_torch_module_with_frozen_and_tied_parameters_and_buffers(call, backend):
    model, data = network()
    reference, weight, mean = copy.deepcopy(model), model[0].weight, model[2].running_mean
    loss(reference, data).backward()
    g = call(ad.gradient, loss, backend, model, data)
    assert list(g) == [name for name, _ in model.named_parameters(remove_duplicate=False)]
    assert g["0.bias"] is None and g["0.weight"] is g["3.weight"]
    for name, parameter in reference.named_parameters():
        if parameter.requires_grad:
            assert_close(g[name], parameter.grad, rtol=1e-6, atol=1e-8)
    assert model[0].weight is weight and model[2].running_mean is mean
    assert all(parameter.grad is None for parameter in model.parameters())
    assert_same_buffers(model, reference)


def test_buffers_change_once_in_a_second_order_operator():
    model, data = network()
    reference = copy.deepcopy(model)
    direction = ad.tree.map(torch.ones_like, ad.tree.zeros_like(model))
    product = ad.hvp(loss, TORCH, model, direction, data)
    free = {name: p for name, p in reference.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(loss(reference, data), list(free.values()), create_graph=True)
    expected = torch.autograd.grad(sum(g.sum() for g in gradients), list(free.values()))
    for name, value in zip(free, expected, strict=True):
        assert_close(product[name], value)
    assert_same_buffers(model, reference)


@both_ways
def test_a_torch_module_as_a_constant(call):
    model, data = network()
    reference, watched = copy.deepcopy(model), data.clone().requires_grad_()
    loss(reference, watched).backward()
    assert_close(call(ad.gradient, lambda x, m: loss(m, x), TORCH, data, model), watched.grad)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert_same_buffers(model, reference)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 3, 2), nn.Linear(3, 1)
        head = self.head
        self.stages = [lambda x: head(x), self.scale]
        self.gain = nn.Parameter(torch.tensor(2.0))

    def scale(self, x):
        return x * self.gain

    def forward(self, x):
        x = self.lstm(x)[0]
        for stage in self.stages:
            x = stage(x)
        return x


@both_ways
def test_an_lstm_and_parts_reached_through_closures_and_methods(call):
    torch.manual_seed(0)
    model, data = Recurrent().double(), torch.randn(4, 2, 2, dtype=torch.float64)
    g = call(ad.gradient, loss, TORCH, model, data)
    loss(model, data).backward()
    for name, parameter in model.named_parameters():
        assert_close(g[name], parameter.grad, atol=1e-14)


def test_a_closure_that_has_a_variable_with_no_value_leads_to_the_copy():
    model, unset = nn.Linear(1, 1), None
    model.twice = lambda: 2 * model.bias.sum() if model else unset  # noqa: F821
    del unset
    assert ad.gradient(lambda model: model.twice(), TORCH, model)["bias"].tolist() == [2]


def test_the_tree_functions_on_a_torch_module():
    model, _ = network()
    assert ad.tree.paths(model) == ["0.weight", "2.weight", "2.bias", "3.bias"]
    vector, unravel = ad.tree.ravel(model)
    for doubled in unravel(2 * vector), ad.tree.map(lambda w: 2 * w, model):
        assert doubled[0].weight is doubled[3].weight and not doubled[0].bias.requires_grad
        assert isinstance(doubled[0].weight, nn.Parameter) and torch.equal(
            doubled[0].weight, 2 * model[0].weight
        )
        doubled.register_forward_hook(print)
    assert not vector.requires_grad and not model._forward_hooks


def test_a_module_on_another_framework_s_backend_is_refused():
    model, data = network()
    for call in directly, prepared:
        with pytest.raises(ad.UnsupportedError, match="AutoTorch"):
            call(ad.gradient, loss, ad.AutoNumPy(), model, data)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_and_lazy_modules_are_refused_but_a_scripted_constant_works():
    scripted, data = torch.jit.script(nn.Linear(2, 1)), torch.ones(2)
    for inner, message in (scripted, "at 0 is compiled with TorchScript"), (nn.LazyLinear(1), "at 0 is lazy"):
        with pytest.raises(ad.StructureError, match=message):
            ad.gradient(loss, TORCH, nn.Sequential(inner), data)
    for call in directly, prepared:
        assert torch.equal(
            call(ad.gradient, lambda x, m: m(x).sum(), TORCH, data, scripted), scripted.weight[0]
        )


def test_a_compiled_module_follows_its_mode_its_weights_and_its_buffers(monkeypatch):
    # The recorded graph is what is under test, and Inductor would take a minute.
    monkeypatch.setattr(torch, "compile", lambda graph, **options: graph)
    model, data = network()
    reference = copy.deepcopy(model)
    p = ad.prepare(ad.gradient, loss, ad.AutoTorch(compile=True), model, data)
    for training in True, True, False:
        for module in model, reference:
            module.train(training).zero_grad()
            module[2].weight.data += 0.5
        loss(reference, data).backward()
        assert_close(p(model, data)["0.weight"], reference[0].weight.grad)
        assert_same_buffers(model, reference)
    p(copy.deepcopy(model), data)
    assert p.info.compiled and p.info.preparations == 2


def assert_same_tree(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, rtol=1e-4, atol=1e-6)


class Scaled(eqx.Module):
    mlp: eqx.nn.MLP
    scale: float
    counts: jax.Array
    name: str = eqx.field(static=True, default="scaled")

    def __call__(self, x):
        return float(self.scale) * jax.vmap(self.mlp)(x) + self.counts


@both_ways
def test_an_equinox_module_gets_what_filter_grad_gives(call):
    model = Scaled(eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0)), 2.0, jnp.arange(2))
    data = jnp.asarray(np.random.default_rng(0).normal(size=(5, 3)), jnp.float32)
    assert_same_tree(call(ad.gradient, loss, JAX, model, data), eqx.filter_grad(loss)(model, data))


class Noisy(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear = self.again = nnx.Linear(3, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)

    def __call__(self, x):
        return self.again(self.dropout(self.norm(self.linear(x))))


@pytest.mark.parametrize("is_prepared", [False, True])
def test_an_nnx_module_gets_what_nnx_grad_gives_and_its_state_moves(is_prepared):
    model, reference = Noisy(), Noisy()
    data = jnp.asarray(np.random.default_rng(0).normal(size=(5, 3)), jnp.float32)
    p = ad.prepare(ad.gradient, loss, JAX, model, data) if is_prepared else None
    for _ in range(2):
        g = p(model, data) if p else ad.gradient(loss, JAX, model, data)
        assert_same_tree(g, nnx.grad(loss)(reference, data))
        assert_same_tree(nnx.state(model, nnx.BatchStat), nnx.state(reference, nnx.BatchStat))
    assert p is None or (p.info.compiled and p.info.preparations == 1)
