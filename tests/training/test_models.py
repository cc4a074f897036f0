"""Real models on the four engines, against the same training in PyTorch alone."""

import copy
import functools
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import adinterface as ad
from adinterface import ops
from adinterface.training import SGD, Adam, TrainState, setup, train_step, update
from adinterface_testsuite import layers
from frameworks import nn, nnx, torch
from support import assert_close


def train(objective, backend, ts, data, steps):
    losses = []
    for _ in range(steps):
        loss, stats, ts = train_step(objective, backend, ts, data)
        losses.append(loss)
    return np.array(losses), stats, ts


def torch_curve(loss, parameters, lr, steps):
    optimizer, losses = torch.optim.Adam(parameters, lr), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss())
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach().numpy()


def dense(rng, sizes, dtype):
    pairs = itertools.pairwise(sizes)
    return [a.astype(dtype) for m, n in pairs for a in (rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n))]


def classify(activation, params, state, data):
    (w1, b1, w2, b2), (inputs, labels) = params, data
    logits = activation(inputs @ w1 + b1) @ w2 + b2
    loss = -np.mean(ops.log_softmax(logits)[np.arange(len(labels)), labels])
    return loss, state, np.mean(np.argmax(logits, axis=1) == labels)


def classifier_curve(activation, params, data, lr, steps):
    w1, b1, w2, b2 = tensors = [torch.tensor(array, requires_grad=True) for array in params]
    inputs, labels = map(torch.tensor, data)
    return torch_curve(
        lambda: nn.functional.cross_entropy(activation(inputs @ w1 + b1) @ w2 + b2, labels),
        tensors,
        lr,
        steps,
    )


def test_the_mlp_fits_random_samples(engine):
    rng = np.random.default_rng(0)
    params = dense(rng, (784, 32, 10), np.float32)
    data = rng.normal(size=(128, 784)).astype(np.float32), rng.integers(0, 10, 128)
    losses, accuracy, _ = train(
        classify, engine, TrainState.create(ops.relu, params, None, Adam(1e-3)), data, 100
    )
    assert accuracy == 1.0 and losses.dtype == np.float32
    assert_close(losses, classifier_curve(torch.relu, params, data, 1e-3, 100), rtol=1e-3)


def test_a_small_tanh_network_learns_noisy_xor(engine):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 2, (200, 2))
    params, data = (
        dense(rng, (2, 3, 2), float),
        (corners + 0.1 * rng.normal(size=(200, 2)), corners.sum(1) % 2),
    )
    losses, accuracy, _ = train(
        classify, engine, TrainState.create(np.tanh, params, None, Adam(0.1)), data, 80
    )
    assert accuracy >= 0.99
    assert_close(losses, classifier_curve(torch.tanh, params, data, 0.1, 80))


def test_a_convolutional_model_trains_and_its_running_statistics_move(engine):
    rng = np.random.default_rng(0)
    model = layers.Chain(
        layers.Conv(1, 4, 3, padding=1, dtype=float),
        layers.GroupNorm(2, 4, dtype=float, activation=np.tanh),
        layers.Conv(4, 2, 3, padding=1, bias=False, dtype=float),
        layers.BatchNorm(2, dtype=float),
    )
    params, state = layers.setup(0, model)
    images = rng.normal(size=(4, 1, 6, 6))
    targets = np.concatenate([images, -images], axis=1)

    def objective(model, params, state, data):
        outputs, state = layers.apply(model, data[0], params, state)
        return np.mean((outputs - data[1]) ** 2), state, None

    reference = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.GroupNorm(2, 4),
        nn.Tanh(),
        nn.Conv2d(4, 2, 3, padding=1, bias=False),
        nn.BatchNorm2d(2),
    ).double()
    nn.utils.vector_to_parameters(torch.tensor(ad.tree.ravel(params)[0]), reference.parameters())
    inputs, wanted = torch.tensor(images), torch.tensor(targets)
    expected = torch_curve(
        lambda: ((reference(inputs) - wanted) ** 2).mean(), reference.parameters(), 0.03, 20
    )
    losses, _, ts = train(
        objective, engine, TrainState.create(model, params, state, Adam(0.03)), (images, targets), 20
    )
    assert losses[-1] < losses[0] / 4
    assert_close(losses, expected)
    for old, new, theirs in zip(
        ad.tree.leaves(state), ad.tree.leaves(ts.state), reference.buffers(), strict=False
    ):
        assert np.all(old != new)
        assert_close(new, theirs)


def trajectory(rate, start):
    points, dt = [start], 0.5
    for _ in range(4):
        u = points[-1]
        a = rate(u)
        b = rate(u + dt / 2 * a)
        c = rate(u + dt / 2 * b)
        points.append(u + dt / 6 * (a + 2 * b + 2 * c + rate(u + dt * c)))
    return points


def ode_loss(p, path, tanh=np.tanh):
    """Known decay plus a network, integrated with RK4."""
    points = trajectory(lambda u: tanh(u @ p[0] + p[1]) @ p[2] + p[3] - 0.5 * u, path[0])
    return sum(((point - seen) ** 2).sum() for point, seen in zip(points[1:], path[1:], strict=True))


@functools.cache
def ode_problem():
    path = np.array(trajectory(lambda u: np.array([u[1], -np.sin(u[0])]) - 0.5 * u, np.array([1.0, 0.0])))
    return [0.3 * array for array in dense(np.random.default_rng(0), (2, 5, 2), float)], path


def test_a_neural_ode_is_fitted_by_adam(engine):
    params, path = ode_problem()
    ts = TrainState.create(None, params, None, Adam(0.05))
    losses = train(lambda _, p, state, data: (ode_loss(p, data), state, None), engine, ts, path, 60)[0]
    tensors = [torch.tensor(array, requires_grad=True) for array in params]
    assert losses[-1] < losses[0] / 50
    assert_close(
        losses, torch_curve(lambda: ode_loss(tensors, torch.tensor(path), torch.tanh), tensors, 0.05, 60)
    )


def test_a_neural_ode_is_fitted_by_scipy(engine):
    params, path = ode_problem()
    vector, unravel = ad.tree.ravel(params)
    p = ad.prepare(ad.value_and_gradient, lambda v: ode_loss(unravel(v), path), engine, vector)
    found = scipy.optimize.minimize(p, vector, jac=True, method="BFGS", options={"maxiter": 80})
    assert ode_loss(unravel(found.x), path) < 1e-4 * ode_loss(params, path)


def squared_error(model, data):
    return ((model(data[0]) - data[1]) ** 2).mean()


def regression(make):
    inputs = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    return make(inputs), make(np.sin(inputs[:, :2]))


def module_objective(loss):
    return lambda _, module, state, data: (loss(module, data), state, None)


def test_an_equinox_model_trains_through_optax_and_through_train_step():
    def loss(model, data):
        return squared_error(jax.vmap(model), data)

    start, data = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0)), regression(jnp.asarray)
    optimizer = optax.adam(0.05)

    @eqx.filter_jit
    def apply(model, state, grads):
        updates, state = optimizer.update(grads, state)
        return eqx.apply_updates(model, updates), state

    def trained(gradient):
        model, state = start, optimizer.init(eqx.filter(start, eqx.is_inexact_array))
        for _ in range(10):
            model, state = apply(model, state, gradient(model, data))
        return ad.tree.ravel(model)[0]

    expected = trained(eqx.filter_jit(eqx.filter_grad(loss)))
    assert not np.allclose(expected, ad.tree.ravel(start)[0], atol=0.1)
    assert_close(
        trained(lambda model, data: ad.gradient(loss, ad.AutoJAX(), model, data)), expected, atol=1e-5
    )
    ts = train(
        module_objective(loss), ad.AutoJAX(), TrainState.create(None, start, None, Adam(0.05)), data, 10
    )[2]
    assert_close(ad.tree.ravel(ts.params)[0], expected, atol=1e-4)


def test_an_nnx_model_trains_through_train_step():
    def make():
        return nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), nnx.BatchNorm(2, rngs=nnx.Rngs(0)))

    reference, data, runs = make(), regression(jnp.asarray), []
    optimizer = nnx.Optimizer(reference, optax.sgd(0.1), wrt=nnx.Param)
    step = nnx.jit(lambda model, optimizer: optimizer.update(model, nnx.grad(squared_error)(model, data)))
    for _ in range(5):
        step(reference, optimizer)
    objective = module_objective(lambda model, data: runs.append(1) or squared_error(model, data))
    ts = train(objective, ad.AutoJAX(), TrainState.create(None, make(), None, SGD(0.1)), data, 5)[2]
    for ours, theirs in zip(*(jax.tree.leaves(nnx.state(m)) for m in (ts.params, reference)), strict=True):
        assert_close(ours, theirs, atol=1e-5)
    assert len(runs) == 1


@pytest.mark.parametrize("way", ["torch.optim", "update", "update in place", "train_step"])
def test_a_torch_module_trains_as_in_its_own_loop(way):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(3, 3), nn.Tanh(), nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Linear(3, 2)
    ).double()
    model[3].weight = model[0].weight
    model[4].bias.requires_grad_(False)
    reference, data = copy.deepcopy(model), regression(lambda array: torch.tensor(array).double())
    torch_curve(lambda: squared_error(reference, data), reference.parameters(), 0.05, 10)
    if way == "train_step":
        ts = TrainState.create(None, model, None, Adam(0.05))
        model = train(module_objective(squared_error), ad.AutoTorch(), ts, data, 10)[2].params
    optimizer, opt = torch.optim.Adam(model.parameters(), 0.05), setup(Adam(0.05), model)
    for _ in range(0 if way == "train_step" else 10):
        grads = ad.gradient(squared_error, ad.AutoTorch(), model, data)
        if way == "torch.optim":
            for name, parameter in model.named_parameters():
                parameter.grad = grads[name]
            optimizer.step()
        else:
            opt, model = update(opt, model, grads, inplace=way == "update in place")
    assert model[3].weight is model[0].weight and isinstance(model[0].weight, nn.Parameter)
    for name, value in reference.state_dict().items():
        assert_close(model.state_dict()[name], value, rtol=0, atol=1e-10)
