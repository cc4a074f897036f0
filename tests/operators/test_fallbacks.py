"""What the facade derives for a backend that gives little, and how often it runs `f`."""

from dataclasses import dataclass

import numpy as np
import pytest

import adinterface as ad
from adinterface import extend
from adinterface._call import calculus
from support import ENGINES, assert_close

X = np.array([1.0, -2.0, 0.5])
Autograd = ad.AutoAutograd().load()


class OnlyVjp(Autograd):
    jvp = extend.Backend.jvp


class OnlyJvp(Autograd):
    vjp = extend.Backend.vjp


class Neither(OnlyVjp):
    vjp = extend.Backend.vjp


class OnlyBuiltInKernels(Autograd):
    def kernel(self, primitive):
        return super().kernel(primitive) if primitive.name in extend.PRIMITIVES else None


@dataclass(frozen=True, kw_only=True)
class Limited(extend.Selector):
    name = "limited"
    engine: type
    mode: str | None = None

    def load(self):
        return self.engine


@pytest.mark.parametrize("engine", [OnlyVjp, OnlyJvp])
def test_one_mode_gives_every_operator(engine):
    backend, matrix = Limited(engine=engine), np.arange(6.0).reshape(2, 3)

    def f(x):
        return matrix @ x**3

    def total(x):
        return np.sum(np.abs(x) * x**2) + np.max(x)

    jacobian, hessian = matrix * 3 * X**2, np.diag(6 * np.abs(X))
    assert_close(ad.jacobian(f, backend, X), jacobian)
    assert_close(ad.pushforward(f, backend, X, X), jacobian @ X)
    assert_close(ad.pullback(f, backend, X, X[:2]), X[:2] @ jacobian)
    assert_close(ad.vjp(f, backend, X)[1](X[:2]), X[:2] @ jacobian)
    assert_close(ad.gradient(total, backend, X), 3 * X * np.abs(X) + [1, 0, 0])
    assert_close(ad.hessian(total, backend, X), hessian)
    assert_close(ad.hvp(total, backend, X, X), hessian @ X)
    assert_close(ad.second_derivative(lambda t: f(t * X), backend, 1.0), 6 * f(X))


def test_what_a_backend_cannot_give_raises():
    for selector in (
        Limited(engine=Neither),
        Limited(engine=OnlyVjp, mode="forward"),
        Limited(engine=OnlyJvp, mode="reverse"),
    ):
        with pytest.raises(ad.UnsupportedError, match="Limited"):
            ad.gradient(np.sum, selector, X)
    with pytest.raises(ad.UnsupportedError, match="no kernel for custom_rule"):
        ad.jacobian(ad.custom_rule(np.sin, lambda x, y, dy: dy), Limited(engine=OnlyBuiltInKernels), X)


@pytest.mark.parametrize(
    "backend", [*ENGINES, ad.AutoJAX(mode="forward"), ad.AutoTorch(mode="forward")], ids=repr
)
def test_f_runs_a_constant_number_of_times(backend, monkeypatch):
    if backend != ad.AutoTorch(mode="forward"):  # Its forward mode runs f once for each chunk.
        monkeypatch.setattr(calculus, "_BATCH_ELEMENTS", 100)
    x, runs = np.linspace(1, 2, 20), []

    def f(x):
        runs.append(1)
        return x**3

    for op, function, expected in (
        (ad.jacobian, f, np.diag(3 * x**2)),
        (ad.jacobian, lambda x: np.concatenate([f(x), x]), np.vstack([np.diag(3 * x**2), np.eye(20)])),
        (ad.hessian, lambda x: np.sum(f(x)), np.diag(6 * x)),
    ):
        runs.clear()
        assert_close(op(function, backend, x), expected)
        assert len(runs) <= 2


def test_a_jacobian_takes_the_cheaper_of_rows_and_columns(engine):
    products = []

    def product(x, y, d):
        products.append(1)
        return d

    identity = ad.custom_rule(np.copy, product, pushforward=product)
    for f, x in (
        (lambda x: identity(x * np.ones(50)), np.ones(1)),
        (lambda x: np.sum(identity(x)), np.ones(50)),
    ):
        products.clear()
        assert_close(np.ravel(ad.jacobian(f, engine, x)), np.ones(50))
        assert len(products) <= 2


def test_going_row_by_row_announces_itself():
    import torch

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, dy):
            return torch.from_numpy(2 * dy.numpy())

    with pytest.warns(ad.PerformanceWarning, match="row by row"):
        assert_close(ad.jacobian(Twice.apply, ad.AutoTorch(), torch.ones(300)), 2 * np.eye(300))
    for op, args, expected in (ad.jacobian, (), 2 * np.ones(3)), (ad.pushforward, (1.0,), 2 * np.ones(3)):
        assert_close(
            op(lambda t: Twice.apply(t * torch.ones(3)), ad.AutoTorch(), torch.tensor(1.0), *args), expected
        )
    twice = ad.custom_rule(lambda x: 2 * x, lambda x, y, dy: 2 * dy)
    with pytest.warns(ad.PerformanceWarning, match="300 pullbacks"):
        assert_close(ad.derivative(lambda t: twice(t * np.ones(300)), ad.AutoNumPy(), 1.0), np.full(300, 2.0))


def test_a_pullback_that_torch_cannot_differentiate_is_never_zero():
    import torch

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, dy):
            return 3 * context.saved_tensors[0] ** 2 * dy

    x = torch.tensor(X)
    assert_close(ad.pushforward(lambda x: Cube.apply(x) + x, ad.AutoTorch(), x, x), 3 * X**3 + X)
    with pytest.raises(ad.UnsupportedError, match="Cube"):
        ad.hessian(lambda x: (Cube.apply(x) + x**2).sum(), ad.AutoTorch(), x)

    class Detached(Cube):
        @staticmethod
        def backward(context, dy):
            return 3 * context.saved_tensors[0].detach() ** 2 * dy.detach()

    assert_close(ad.derivative(lambda t: Detached.apply(t * x) + t, ad.AutoTorch(), x[0]), 3 * X**3 + 1)
    with pytest.raises(ad.UnsupportedError, match="Detached"):
        ad.hessian(lambda x: (Detached.apply(x) ** 2).sum(), ad.AutoTorch(), x)


def test_raw_jax_code_with_one_mode():
    import jax
    import jax.numpy as jnp

    @jax.custom_vjp
    def twice(x):
        return 2 * x

    twice.defvjp(lambda x: (2 * x, None), lambda _, dy: (2 * dy,))
    x = jnp.asarray(X, jnp.float32)
    assert_close(ad.pushforward(twice, ad.AutoJAX(), x, x), 2 * X)
    assert_close(ad.hvp(lambda x: jnp.sum(twice(x) ** 2), ad.AutoJAX(), x, x), 8 * X)

    def loop(x):
        return jax.lax.while_loop(lambda y: y[0] < 5, lambda y: 2 * y, x)

    assert_close(ad.jacobian(loop, ad.AutoJAX(mode="forward"), x), 8 * np.eye(3))
    moved = ad.differentiate_with(loop, ad.AutoJAX(mode="forward"))
    assert_close(ad.gradient(lambda x: jnp.sum(moved(x)), ad.AutoJAX(), x), np.full(3, 8.0))
