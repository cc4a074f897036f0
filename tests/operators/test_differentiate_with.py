import math

import numpy as np
import pytest

import adinterface as ad
from support import ENGINES, assert_close, numerical_gradient

X = np.array([0.5, 1.5, -0.7])
W = np.array([[1.0, 2.0], [0.5, -1.0], [0.3, 0.2]])


def layer(p, bias):
    return {"h": np.tanh(p["x"] @ p["w"] + bias), "width": 2}


def model(layer, x):
    y = layer({"x": np.sin(x), "w": x[0] * W}, np.array([0.1, 0.2]))
    return y["width"] * np.sum(y["h"] ** 2) + x[1]


@pytest.mark.parametrize("inner", [*ENGINES, ad.AutoFiniteDiff()], ids=repr)
def test_every_pair(engine, inner):
    moved = ad.differentiate_with(layer, inner)
    expected = numerical_gradient(lambda x: model(layer, x), X)
    value, gradient = ad.value_and_gradient(lambda x: model(moved, x), engine, X)
    assert_close(value, model(layer, X))
    assert_close(gradient, expected)
    assert_close(ad.pushforward(lambda x: model(moved, x), engine, X, X), expected @ X)


@pytest.mark.parametrize("inner", ENGINES, ids=repr)
def test_second_order_for_every_pair(engine, inner):
    sine = ad.differentiate_with(np.sin, inner)
    hessian = ad.hessian(lambda x: np.sum(sine(x) ** 2), engine, X)
    assert_close(hessian, np.diag(2 * np.cos(2 * X)))


@pytest.mark.parametrize("name", ["jax", "torch", "autograd"])
def test_forward_mode_on_either_side(name):
    forward, native = ad.backend(name, mode="forward"), ad.AutoNumPy()
    for outer, inner in (
        (forward, native),
        (native, forward),
        (ad.backend(name), forward),
        (forward, ad.AutoTorch()),
    ):
        sine = ad.differentiate_with(np.sin, inner)
        assert_close(ad.jacobian(lambda x, sine=sine: sine(x) ** 2, outer, X), np.diag(np.sin(2 * X)))
        assert_close(ad.hvp(lambda x, sine=sine: np.sum(sine(x) ** 2), outer, X, X), 2 * X * np.cos(2 * X))


def test_third_order():
    sine = ad.differentiate_with(np.sin, ad.AutoAutograd())
    second = lambda x: ad.second_derivative(sine, ad.AutoNumPy(), x)  # noqa: E731
    assert_close(ad.derivative(second, ad.AutoNumPy(), 0.5), -math.cos(0.5))


def test_the_other_backend_really_differentiates(engine):
    gamma = ad.differentiate_with(math.lgamma, ad.AutoFiniteDiff())
    assert_close(ad.gradient(lambda x: gamma(2 * x), engine, 0.5), -2 * np.euler_gamma)


def test_fn_runs_once_for_a_jacobian():
    runs = []
    moved = ad.differentiate_with(lambda x: runs.append(1) or x**2, ad.AutoAutograd())
    assert_close(ad.jacobian(moved, ad.AutoNumPy(), X), np.diag(2 * X))
    assert len(runs) == 1


@pytest.mark.parametrize(
    "outer", [ad.AutoJAX(), ad.AutoNumPy(), ad.AutoTorch(), ad.AutoFiniteDiff()], ids=repr
)
def test_a_torch_layer_in_portable_code(outer):
    import torch

    linear = torch.nn.Linear(3, 2).double()
    w, b = linear.weight.detach().numpy(), linear.bias.detach().numpy()
    for fn in linear, ad.raw(lambda x: linear(x)):
        moved = ad.differentiate_with(fn, ad.AutoTorch())
        f = lambda x, moved=moved: np.sum(moved(x) ** 2)  # noqa: E731
        assert_close(ad.gradient(f, outer, X), 2 * (w @ X + b) @ w)
    assert_close(ad.hessian(f, outer, X), 2 * w.T @ w, rtol=1e-5, atol=1e-6)
    assert linear.weight.grad is None


def test_a_torch_layer_and_its_parameters_in_raw_jax_code():
    import jax.numpy as jnp
    import torch

    linear = torch.nn.Linear(3, 2, bias=False)
    apply = ad.raw(lambda p: torch.func.functional_call(linear, {"weight": p["w"]}, p["x"]))
    moved = ad.differentiate_with(apply, ad.AutoTorch())
    p = {"w": jnp.asarray(W.T, jnp.float32), "x": jnp.asarray(X, jnp.float32)}
    gradient = ad.gradient(lambda p: jnp.sum(jnp.square(moved(p))), ad.AutoJAX(), p)
    assert gradient["w"].dtype == jnp.float32
    assert_close(gradient["w"], 2 * np.outer(X @ W, X), rtol=1e-5)
    assert_close(gradient["x"], 2 * W @ (X @ W), rtol=1e-5)


def test_jax_code_in_raw_torch_code():
    import jax.numpy as jnp
    import torch

    sine = ad.differentiate_with(ad.raw(jnp.sin), ad.AutoJAX())
    gradient = ad.gradient(lambda x: torch.sum(sine(x) ** 2), ad.AutoTorch(), torch.tensor(X))
    assert_close(gradient, np.sin(2 * X))
    with pytest.raises(ad.TraceError, match="closes over"):
        ad.jacobian(
            lambda x: ad.differentiate_with(lambda a: a * x, ad.AutoJAX())(x), ad.AutoTorch(), torch.tensor(X)
        )


@pytest.mark.parametrize(
    "inner", [ad.AutoNumPy(), ad.AutoAutograd(mode="reverse"), ad.AutoFiniteDiff()], ids=repr
)
def test_what_depends_on_x_must_be_in_x(inner):
    outer = ad.AutoAutograd()
    with pytest.raises(ad.TraceError, match="constant given to differentiate_with"):
        ad.jacobian(lambda x: ad.differentiate_with(np.multiply, inner)(x, x), outer, X)
    with pytest.raises(ad.TraceError, match="closes over"):
        ad.jacobian(lambda x: ad.differentiate_with(lambda a: a * x, inner)(x), outer, X)


def test_on_the_callers_own_backend_it_compiles():
    sine = ad.differentiate_with(np.sin, ad.AutoJAX())
    prepared = ad.prepare(ad.gradient, lambda x: np.sum(sine(x)), ad.AutoJAX(), X)
    assert_close(prepared(2 * X), np.cos(2 * X))
    assert prepared.info.compiled


@pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")
@pytest.mark.parametrize("outer", [ad.AutoNumPy(), ad.AutoJAX()], ids=repr)
def test_on_another_backend_it_compiles(outer):
    moved = ad.differentiate_with(layer, ad.AutoAutograd())
    prepared = ad.prepare(ad.gradient, lambda x: model(moved, x), outer, X)
    for x in X, 2 * X:
        assert_close(prepared(x), numerical_gradient(lambda x: model(layer, x), x))
    sine = ad.differentiate_with(np.sin, ad.AutoAutograd())
    second = ad.prepare(ad.hessian, lambda x: np.sum(sine(x) ** 2), outer, X)
    assert_close(second(2 * X), np.diag(2 * np.cos(4 * X)))
    assert prepared.info.compiled and second.info.compiled


def test_swapped_arguments():
    with pytest.raises(ad.StructureError, match="swapped"):
        ad.differentiate_with(ad.AutoNumPy(), np.sin)


def test_differences_for_the_second_order_of_a_rule():
    exp = ad.custom_rule(math.exp, lambda x, y, dy: y * dy)
    moved = ad.differentiate_with(exp, ad.SecondOrder(ad.AutoFiniteDiff(), ad.AutoNumPy()))
    assert_close(ad.hessian(lambda x: x * moved(x), ad.AutoAutograd(), 1.0), 3 * math.e)


def test_a_move_inside_a_move():
    inner = ad.differentiate_with(np.sin, ad.AutoTorch())
    outer = ad.differentiate_with(lambda x: x * inner(x), ad.AutoAutograd())
    assert_close(ad.gradient(outer, ad.AutoTorch(mode="forward"), 3.0), math.sin(3) + 3 * math.cos(3))
