"""Modules whose parameters, state or random numbers are not where a simple one has them."""

import copy
import functools
import os
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import adinterface as ad
from adinterface.training import SGD, setup, update
from frameworks import nn, nnx, torch
from support import assert_close

TORCH, JAX = ad.AutoTorch(), ad.AutoJAX()
DATA = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3) ** 2


class Helper:
    __slots__ = "layers", "owner"


class Hiding(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.tensor([1.0, 2.0]))
        self.namespace, self.helper = types.SimpleNamespace(w=self.w), Helper()
        self.helper.owner, self.helper.layers = self.helper, [{"again": (self.namespace, lambda: self.w)}]
        self.unrelated = types.SimpleNamespace(calls=[])

    def forward(self):
        self.unrelated.calls.append(1)
        namespace, read = self.helper.owner.layers[0]["again"]
        return (self.w + self.namespace.w**2 + namespace.w * read() ** 2).sum()


@pytest.mark.parametrize("backend", [TORCH, ad.AutoTorch(mode="forward"), ad.AutoFiniteDiff()], ids=str)
def test_a_parameter_behind_plain_objects(backend):
    model = Hiding()
    gradient = ad.gradient(lambda model: model(), backend, model)
    assert_close(gradient["w"].detach(), [6, 17], rtol=1e-3)
    assert model.unrelated.calls and model.namespace.w is model.w
    moved = update(setup(SGD(1.0), model), model, gradient)[1]
    assert moved.namespace.w is moved.w is moved.helper.layers[0]["again"][1]() is not model.w


def test_a_parameter_that_a_module_reaches_where_no_copy_can_follow_is_refused():
    model = Hiding()
    model.bag = {model.w}
    with pytest.raises(ad.TraceError, match=r"reaches x\.w by another way"):
        ad.gradient(lambda model: model() + next(iter(model.bag)).sum(), TORCH, model)


def keras_model(kind):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    torch.manual_seed(0)
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [
        layers.Dense(5, "tanh"),
        layers.BatchNormalization(),
        layers.Dropout(0.3, seed=1),
        layers.Dense(1),
    ]
    if kind == "sequential":
        return keras.Sequential([keras.Input((3,)), *stack])
    hidden = inputs = keras.Input((3,))
    for layer in stack:
        hidden = layer(hidden)
    return keras.Model(inputs, hidden + stack[3](stack[0](inputs)))


@pytest.mark.parametrize("kind", ["sequential", "functional"])
def test_keras_trains_as_it_does_by_backward(kind):
    model, reference, data = keras_model(kind), keras_model(kind), torch.tensor(DATA)

    def loss(model):
        return (model(data, training=True) ** 2).mean()

    opt, theirs = setup(SGD(0.1), model), torch.optim.SGD(reference.parameters(), 0.1)
    for _ in range(3):
        opt, model = update(opt, model, ad.gradient(loss, TORCH, model))
        theirs.zero_grad()
        loss(reference).backward()
        theirs.step()
    for found, expected in zip(model.variables, reference.variables, strict=True):
        assert_close(found.value.detach(), expected.value.detach(), rtol=1e-4, atol=1e-5)


def test_each_lane_draws_its_own_numbers():
    for draw in lambda row: nn.functional.dropout(row, 0.5), lambda row: row * torch.randn(64):
        assert len(torch.unique(ad.vmap(draw)(torch.ones(4, 64)), dim=0)) == 4
    assert len(np.unique(ad.vmap(lambda x: x + torch.randn(()).item())(np.zeros(4)))) == 4


@pytest.mark.parametrize("mode", [None, "forward"])
def test_a_jacobian_of_dropout_has_the_mask_of_its_value(mode):
    value, jacobian = ad.value_and_jacobian(nn.Dropout(0.5), ad.AutoTorch(mode=mode), torch.ones(40))
    assert 0 < value.count_nonzero() < 40
    assert_close(jacobian, np.diag(value))


@pytest.mark.parametrize("mode", [None, "forward"])
@pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")  # As for a backward pass an output.
@pytest.mark.parametrize("is_training", [True, False])
def test_second_order_and_forward_mode_through_attention(mode, is_training):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).double().train(is_training)
    layer.requires_grad_(False)
    (x, v), backend = torch.randn(2, 2, 20, 8, dtype=torch.float64), ad.AutoTorch(mode=mode)

    def loss(x):
        return layer(x).sin().sum()

    def slope(x):
        return torch.autograd.grad(loss(x.requires_grad_()), x)[0]

    def along(f):
        return (f(x + 1e-5 * v) - f(x - 1e-5 * v)) / 2e-5

    assert_close(ad.pushforward(layer, backend, x, v), along(layer), atol=1e-6)
    assert_close(ad.hvp(loss, backend, x, v), along(slope), atol=1e-6)
    assert torch.backends.cuda.flash_sdp_enabled() and torch.backends.mha.get_fastpath_enabled()


def test_a_long_gather_makes_no_float64_on_apples_gpu():
    from adinterface_torch._kernels import KERNELS

    seen = []

    class OnMps(torch.Tensor):
        device = torch.device("mps")

        def to(self, dtype):
            seen.append(dtype)
            return super().to(dtype)

    KERNELS["take"](torch.ones(3).as_subclass(OnMps), torch.zeros(2000, dtype=torch.int64))
    assert set(seen) == {torch.float32}


@pytest.fixture(params=["unprepared", "prepared"])
def gradient(request):
    if request.param == "unprepared":
        return lambda f: lambda *args: ad.gradient(f, JAX, *args)
    return lambda f: ad.prepare(ad.gradient, f, JAX)


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_nnx_sow(gradient):
    class Sowing(nnx.Module):
        def __init__(self):
            self.w = nnx.Param(jnp.array([1.0, 2.0]))

        def __call__(self):
            self.sow(nnx.Intermediate, "squares", self.w[...] ** 2)
            return jnp.sum(self.w[...] ** 3)

    model, slope = Sowing(), gradient(lambda model: model())
    for count in 1, 2:
        assert_close(slope(model)["w"][...], [3, 12])
        assert_close(model.squares.get_value(), [[1, 4]] * count)


def test_nnx_streams_and_metrics_as_constants(gradient):
    def loss(w, rngs, metric):
        metric.update(values=(noisy := w * jax.random.normal(rngs.noise(), (2,))))
        return jnp.sum(noisy)

    ours = nnx.Rngs(noise=0), nnx.metrics.Average()
    theirs, w, slope = copy.deepcopy(ours), jnp.array([1.0, 2.0]), gradient(loss)
    for _ in range(3):
        assert_close(slope(w, *ours), nnx.grad(loss)(w, *theirs), rtol=1e-6)
    assert_close(ours[1].compute(), theirs[1].compute(), rtol=1e-6)


def test_a_prepared_operator_follows_an_nnx_model_that_it_closes_over():
    model, x = nnx.Linear(3, 1, rngs=nnx.Rngs(0)), jnp.ones(3)
    slope = ad.prepare(ad.gradient, lambda x: model(x).sum(), JAX, x)
    nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param).update(model, nnx.grad(lambda m: m(x).sum())(model))
    assert_close(slope(x), model.kernel[...][:, 0])
    model.kernel[...] = jnp.full((3, 1), 7.0)
    assert_close(slope(x), [7, 7, 7])


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_backward_pass_through_a_gradient_of_fused_attention(is_prepared):
    q, k = torch.randn(2, 1, 2, 4, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    k.requires_grad_()

    def loss(q):
        return nn.functional.scaled_dot_product_attention(q, k, k).sin().sum()

    both = functools.partial(ad.value_and_gradient, loss, TORCH)
    both = ad.prepare(ad.value_and_gradient, loss, TORCH) if is_prepared else both
    assert_close(torch.autograd.grad(both(q)[0], k), torch.autograd.grad(loss(q), k))
    with pytest.raises(ad.UnsupportedError, match=r"(?s)\.backward\(\).*fused attention.*sdpa_kernel"):
        both(q)[1].sum().backward()
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        slope = both(q)[1]
    formula = torch.func.grad(lambda q: ((q @ k.mT / 8**0.5).softmax(-1) @ k).sin().sum())(q)
    assert_close(torch.autograd.grad(slope.sum(), k), torch.autograd.grad(formula.sum(), k))


def test_a_vectorized_jacobian_through_a_rule_names_its_remedies():
    x, jacobian = torch.tensor([1.0, 2.0], dtype=torch.float64), torch.autograd.functional.jacobian
    sine = ad.custom_rule(torch.sin, lambda x, y, dy: dy * x.cos())
    with pytest.raises(ad.UnsupportedError, match=r"(?s)vectorize=True.*torch\.func\.jacrev"):
        jacobian(sine, x, vectorize=True)
    assert_close(jacobian(sine, x), x.cos().diag())
    assert_close(torch.func.jacrev(sine)(x), x.cos().diag())
