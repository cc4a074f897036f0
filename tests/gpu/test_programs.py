"""Loops, branches, callbacks and random draws on CuPy, against plain `f` and finite differences."""

import functools

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import adinterface as ad
from adinterface.scipy import sparse
from support import assert_close

pytestmark = pytest.mark.gpu

GPU = ad.AutoCuPy()
SIZES = [3, 1500]  # One block does all of the first, and the second takes a grid.


def filtered(x):
    def step(state, gain):
        state = np.tanh(gain * state + np.roll(x, 1)) - np.mean(state)
        return state, state[:2] * gain

    last, rows = ad.scan(step, x, np.linspace(0.5, 1.5, 7), reverse=True)
    return np.sum(last**2) + np.sum(rows * np.arange(7.0)[:, None])


def nested(x):
    def outer(state, row):
        return ad.scan(lambda s, w: (np.sin(s) * w + x, None), state, row)[0], np.sum(state)

    return np.sum(ad.scan(outer, x, np.linspace(0.2, 1, 6).reshape(2, 3))[1] ** 2)


def switching(x):
    def late(state, i):
        return ad.cond(i > 2, np.cos, lambda s: s * np.mean(s), state)

    def step(state, i):
        return ad.cond(i % 2 == 0, lambda s, i: np.sin(s) + x, late, state, i), None

    return np.sum(ad.scan(step, x, np.arange(5))[0] ** 2)


def counted(x):
    def step(table, i):
        table[i] = table[i - 1] * x + np.sin(table[i])
        return table, None

    return np.sum(ad.scan(step, np.stack([x] * 4), np.arange(1, 4))[0])


def shrinking(x):
    return np.sum(
        ad.while_loop(lambda s: np.max(np.abs(s)) > 0.2, lambda s: 0.5 * np.sin(s), x, max_steps=16)
    )


def with_a_library_call(x):
    def step(state, i):
        return ad.cond(i == 1, np.cumsum, np.sin, state) / len(x), None

    return np.sum(ad.scan(step, x, np.arange(3))[0]) * len(x) ** 2


def frugal(x):
    return np.sum(ad.checkpoint(lambda y: np.tanh(y) * np.sum(y))(x) * ad.vmap(np.sin)(x))


BESSEL = ad.custom_rule(
    lambda x: scipy.special.j0(x.tolist()), lambda x, y, dy: -scipy.special.j1(x.tolist()) * dy.tolist()
)


def with_a_rule(x):
    return np.sum(BESSEL(2 * x) * x)


PROGRAMS = [filtered, nested, switching, counted, shrinking, with_a_library_call, frugal, with_a_rule]


def point(size, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, size)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("f", PROGRAMS)
def test_the_value_and_the_gradient(on_gpu, cp, f, size):
    x, direction = point(size), point(size, 1)
    value, gradient = on_gpu(ad.value_and_gradient, f, cp.asarray(x))
    assert_close(value.get(), f(x), rtol=1e-10)
    assert_close(gradient.get() @ direction, (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6, 1e-6)


@pytest.mark.parametrize("f", [filtered, switching])
def test_the_second_derivative(on_gpu, cp, f):
    x, v = point(3), point(3, 1)
    curvature = (f(x + 1e-4 * v) - 2 * f(x) + f(x - 1e-4 * v)) / 1e-8
    assert_close(on_gpu(ad.hvp, f, cp.asarray(x), cp.asarray(v)).get() @ v, curvature, rtol=1e-5)


def branching(x):
    return np.sum(x**2) if x[0] > 0 else np.sum(x**3)


def test_a_guard_finds_the_other_path(cp):
    prepared = ad.prepare(ad.gradient, branching, GPU, cp.ones(3))
    for sign, slope in (1, 2), (-1, 3), (1, 2), (-1, 3):
        assert prepared(sign * cp.ones(3)).tolist() == [slope] * 3
    assert prepared.info.compiled


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_sparse_jacobian(cp, is_prepared):
    x, task = point(6), (lambda x: x[1:] * np.sin(x[:-1]), ad.AutoSparse(GPU))
    found = (ad.prepare(ad.jacobian, *task) if is_prepared else functools.partial(ad.jacobian, *task))(
        cp.asarray(x)
    )
    expected = np.eye(5, 6, 1) * np.sin(x[:-1, None]) + np.eye(5, 6) * (x[1:] * np.cos(x[:-1]))[:, None]
    assert found.nnz == 10
    assert_close(found.toarray(), expected)


def test_a_sparse_product_and_a_solve(on_gpu, cp):
    def f(x, H):
        return x @ (H @ sparse.linalg.spsolve(sparse.diags_array(x, format="csc"), np.ones(3)))

    x, H = point(3), np.triu(np.arange(9.0).reshape(3, 3))
    found = on_gpu(ad.gradient, f, cp.asarray(x), scipy.sparse.csr_array(H))
    assert_close(found.get(), H @ (1 / x) - x @ H / x**2)


def test_unused_elements_stay_out(on_gpu, cp):
    found = on_gpu(
        ad.gradient, lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), cp.asarray([-1.0, 0.0, 4.0])
    )
    assert found.tolist() == [0, 0, 0.25]


def noisy(x, rng):
    return np.sum(x * rng.normal(size=3))


def test_each_call_draws_afresh(cp):
    ours, plain = np.random.default_rng(0), np.random.default_rng(0)
    prepared = ad.prepare(ad.gradient, noisy, GPU, cp.ones(3), ours)
    for _ in range(3):
        assert_close(prepared(cp.ones(3), ours).get(), plain.normal(size=3))
    assert prepared.info.compiled
