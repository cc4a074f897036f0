"""`custom_rule` and `differentiate_with` where a framework's own transform has the values, or has none."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close

NUMPY = ad.AutoNumPy()
X = np.array([2.0, 3.0], np.float32)


def weighted(x, c):
    return np.sum(c * x**3)


WRAPPERS = {
    "custom_rule": lambda: ad.custom_rule(weighted, lambda x, y, dy, c: 3 * dy * c * x**2),
    "differentiate_with": lambda: ad.differentiate_with(weighted, NUMPY),
    "differences": lambda: ad.differentiate_with(weighted, ad.AutoFiniteDiff()),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_traced_constant_is_data_until_its_derivative_is_wanted(name):
    f, batch = WRAPPERS[name](), np.stack([X, 2 * X])
    assert_close(jax.jit(jax.grad(f))(X, X), 3 * X**3, rtol=1e-3)
    assert_close(jax.vmap(lambda c: f(X, c))(batch), [97, 194], rtol=1e-6)
    assert_close(jax.jit(lambda y: y * f(jnp.asarray(X), X))(1.0), 97, rtol=1e-6)
    inner = ad.portable(lambda x, c: 2 * f(x, c))
    assert_close(jax.jit(lambda x, c: ad.gradient(inner, ad.AutoJAX(), x, c))(X, X), 6 * X**3, rtol=1e-3)
    for transform in jax.jit, lambda g: g:
        with pytest.raises(ad.TraceError, match="A constant"):
            transform(jax.grad(f, 1))(X, X)
        with pytest.raises(ad.TraceError, match="closes over"):
            transform(jax.grad(lambda x: ad.custom_rule(lambda u: u * x, lambda *_: X)(x).sum()))(X)


def above_one(x):
    if np.any(np.asarray(x) <= 1):
        raise ValueError("too small")
    return np.log(np.asarray(x) - 1)


def test_a_function_that_refuses_the_made_up_point_uses_that_of_an_earlier_call():
    f = ad.custom_rule(above_one, np.negative)
    with pytest.raises(ad.UnsupportedError, match=r"Under jax\.jit.*too small\nCall it once"):
        jax.jit(f)(X)
    with pytest.raises(ad.UnsupportedError, match=r"Under torch\.func"):
        torch.func.vmap(f)(torch.tensor(X[None]))
    f(X + 1)
    assert_close(jax.jit(f)(X), np.log(X - 1), rtol=1e-6)
    assert_close(pickle.loads(pickle.dumps(f))(X), np.log(X - 1), rtol=1e-6)


def test_a_simulator_is_compiled_and_follows_what_it_closes_over():
    runs, scale = [], 1.0

    def simulator(x):
        runs.append(1)
        return scale * np.sum(x**3)

    f, x = ad.differentiate_with(simulator, NUMPY), torch.tensor(X, requires_grad=True)
    slope = jax.jit(jax.grad(f))
    for _ in range(3):
        runs.clear()
        assert_close(slope(X), 3 * X**2)
        assert_close(torch.autograd.grad(f(x), x)[0], 3 * X**2)
    assert not runs
    first, scale = f(x), 10.0
    assert_close(torch.autograd.grad(first + f(x), x)[0], 33 * X**2)
    assert_close(slope(X), 3 * X**2)
    assert_close(jax.jit(jax.hessian(f))(X), np.diag(60 * X))


def test_a_random_simulator_has_the_derivative_of_its_value_or_is_refused():
    f, rng = ad.differentiate_with(lambda x, rng: x * rng.normal(size=2), NUMPY), np.random.default_rng(0)
    x = torch.tensor(X, requires_grad=True)
    for _ in range(3):
        y = f(x, rng)
        assert_close(torch.autograd.grad(y.sum(), x)[0], y / x, rtol=1e-6)
    with pytest.raises(Exception, match="other results when it ran again"):
        jax.jit(jax.grad(lambda x: f(x, rng).sum()))(X).block_until_ready()


def test_the_parameters_of_a_module_on_its_own_engine_are_trained():
    layer, x = torch.nn.Linear(2, 1), torch.tensor(X, requires_grad=True)
    ad.differentiate_with(layer, ad.AutoTorch())(x).sum().backward()
    assert_close(layer.weight.grad, [X])
    assert_close(x.grad, layer.weight[0])
