"""Comparing a function's value and derivatives, in every mode, with plain NumPy and finite differences."""

import dataclasses

import numpy as np

import adinterface as ad
from support import assert_close, numerical_gradient


def normal(*shape, seed=0, dtype=float):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def in_mode(engine, mode):
    return dataclasses.replace(engine, mode=mode) if hasattr(engine, "mode") else engine


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def loss_of(f):
    """A real number that depends on every element of `f(x)`, and not linearly."""

    def loss(x):
        flat = np.concatenate([part.reshape(-1) for part in parts(f(x))])
        weighted = (flat * normal(flat.size, seed=7, dtype=flat.dtype)).real
        return np.sum(weighted + 0.25 * weighted * weighted)

    return loss


def directional(f, x, v, step=1e-3):
    return (f(x - 2 * step * v) - 8 * f(x - step * v) + 8 * f(x + step * v) - f(x + 2 * step * v)) / (
        12 * step
    )


def prepared(op, f, engine, *args):
    return ad.prepare(op, f, engine, *args)(*args)


def call(op, f, engine, *args):
    """An operator. JAX is prepared, since one compilation is quicker than one for each primitive."""
    return prepared(op, f, engine, *args) if engine.name == "jax" else op(f, engine, *args)


def assert_values(f, engine, x, reference=None, tolerance=1e-9):
    expected = parts((reference or f)(x))
    for actual, wanted in zip(call(ad.evaluate, lambda x: parts(f(x)), engine, x), expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert_close(actual, wanted, tolerance, tolerance)


def assert_derivatives(f, engine, x, reference=None):
    """The value, the gradient, the pushforward, and a Hessian product in both orders of the modes."""
    loss, plain = loss_of(f), loss_of(reference or f)
    v = 0.3 * normal(*x.shape, seed=8, dtype=x.dtype)
    gradient = numerical_gradient(plain, x)
    curvature = numerical_gradient(lambda x: directional(plain, x, v), x)
    scale = max(1, np.abs(gradient).max(), np.abs(curvature).max())
    forward, reverse = in_mode(engine, "forward"), in_mode(engine, "reverse")
    # JAX's reverse mode is the transpose of its forward mode, so the other order would show nothing new.
    outer_modes = [forward, reverse] if engine.name in ("torch", "autograd") else [forward]

    def derivatives(x, v):
        products = [ad.gradient_and_hvp(loss, ad.SecondOrder(outer, reverse), x, v) for outer in outer_modes]
        return ad.value_and_pushforward(loss, forward, x, v), products

    (value, slope), products = (
        prepared(ad.evaluate, derivatives, engine, x, v) if engine.name == "jax" else derivatives(x, v)
    )
    assert_close(value, plain(x), 1e-10)
    assert_close(slope, np.vdot(gradient, v).real, 0, 1e-8 * scale)
    for first, second in products:
        assert_close(first, gradient, 0, 1e-8 * scale)
        assert_close(second, curvature, 0, 1e-5 * scale)
