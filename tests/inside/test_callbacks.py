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
    return (c * x**3).sum()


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
    loss = ad.differentiate_with(lambda x, rng: np.sum(x) * rng.normal(), NUMPY)
    value, gradient = jax.jit(jax.value_and_grad(lambda x: loss(x, rng)))(X)
    assert_close(gradient, [value / 5] * 2, rtol=1e-6)


def test_a_loss_takes_one_compiled_run_for_its_value_and_its_gradient():
    runs = []
    counted = ad.custom_rule(lambda x: runs.append(1) or x, lambda x, y, dy: dy, traceable=True)
    f = ad.differentiate_with(lambda p: np.sum(counted(p["a"]) ** 3 * p["b"]), NUMPY)

    def in_torch():
        x = torch.tensor(X, requires_grad=True)
        x.register_hook(lambda gradient: gradient / 2)
        (4 * f({"a": x, "b": x})).backward()
        return x.grad

    def doubled(x):
        return 2 * f({"a": x, "b": x})

    jitted = jax.jit(jax.grad(doubled))
    for slope in in_torch, lambda: jitted(X):
        for _ in range(3):
            runs.clear()
            assert_close(slope(), 8 * X**3)
        assert len(runs) == 1
    batch = np.stack([X, 2 * X, X])
    assert_close(jax.jit(jax.vmap(jax.grad(doubled)))(batch), 8 * batch**3)


@pytest.mark.parametrize("reduce", [np.sum, np.cumsum])
def test_pytorchs_own_checks_of_both_modes_and_orders(reduce):
    f = ad.differentiate_with(lambda x: reduce(np.sin(x) * x[0]), NUMPY)
    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(f, x, check_forward_ad=True) and torch.autograd.gradgradcheck(f, x)


def test_a_result_that_is_a_loss_only_for_some_arguments():
    f = ad.differentiate_with(np.square, NUMPY)
    for values in 2.0, 2.0, 2.0, X, 3.0:
        x = torch.tensor(values, requires_grad=True)
        assert_close(torch.autograd.grad(f(x).sum(), x)[0], 2 * values)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_parameters_of_a_module_on_its_own_engine_are_trained(requires_grad):
    layer, x = torch.nn.Linear(2, 1), torch.tensor(X, requires_grad=requires_grad)
    ad.differentiate_with(layer, ad.AutoTorch())(x).sum().backward()
    assert_close(layer.weight.grad, [X])


@pytest.mark.parametrize("name", ["closure", "module", "rule", *WRAPPERS])
def test_a_backward_pass_that_wants_a_constant_or_a_closure_is_refused(name):
    w = torch.nn.Parameter(torch.tensor(X))
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data[:] = torch.tensor(3 * X**3)
    closing = {
        "closure": ad.differentiate_with(lambda x: weighted(x, w), NUMPY),
        "module": ad.differentiate_with(layer, ad.AutoFiniteDiff()),
        "rule": ad.custom_rule(lambda x: (w * x**3).sum(), lambda x, y, dy: 3 * dy * w.detach() * x**2),
    }
    f, constants = (closing[name], ()) if name in closing else (WRAPPERS[name](), (w,))
    x = torch.tensor(X, requires_grad=True)
    for given in x, x, x, x.detach() if name != "rule" else x:
        with pytest.raises(ad.TraceError, match="would get no derivative"):
            f(given, *constants).sum().backward()
    assert_close(torch.autograd.grad(f(x, *constants).sum(), x)[0], 3 * X**3, rtol=1e-3)
    for parameter in w, layer.weight:
        parameter.requires_grad_(False)
    f(x, *constants).sum().backward()


def test_a_method_that_names_its_module_and_takes_a_parameter_as_x():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.power = torch.nn.Parameter(torch.tensor(X)), 3
            self.simulator = ad.differentiate_with(self.simulate, NUMPY)

        def simulate(self, rate):
            return np.sum(rate**self.power)

    model = Model()
    for count in 1, 2, 3:
        model.simulator(model.rate).backward()
        assert_close(model.rate.grad, 3 * count * X**2)


def test_implicit_under_each_frameworks_transforms():
    root = ad.implicit(lambda u, p: u**2 - p, lambda p: np.sqrt(np.asarray(p)))
    assert_close(jax.jit(jax.vmap(jax.grad(root)))(X), 0.5 / np.sqrt(X), rtol=1e-6)
    assert_close(torch.func.vmap(torch.func.grad(root))(torch.tensor(X)), 0.5 / np.sqrt(X), rtol=1e-6)
