"""The native engine's forward mode, against formulas and finite differences."""

import tracemalloc

import numpy as np
import pytest

import adinterface as ad
from adinterface._primitives import PRIMITIVES
from adinterface._transforms.tape import Tape

NATIVE = ad.AutoNumPy()


@pytest.fixture
def no_tape(monkeypatch):
    monkeypatch.setattr(Tape, "watch", lambda *_: pytest.fail("reverse mode was used"))


def slope(f, x, v, step=1e-4):
    return (f(x - 2 * step * v) - 8 * f(x - step * v) + 8 * f(x + step * v) - f(x + 2 * step * v)) / (
        12 * step
    )


def test_every_primitive_with_a_vjp_rule_has_a_jvp_rule():
    assert [
        n for n, p in PRIMITIVES.items() if p.has_rule and not (p.linear or p.elementwise or p._jvp)
    ] == []


def gram(a):
    return a.conj().mT @ a + np.eye(a.shape[-1])


def polar_factor(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (u * np.log(s)[..., None, :]) @ vh


def leading_projector(a):
    u = np.linalg.svd(a)[0][..., :1]
    return u @ u.conj().mT


def matrix_log(a):
    w, v = np.linalg.eigh(gram(a))
    return (v * np.log(w)[..., None, :]) @ v.conj().mT


def square(a):
    return a[..., :4, :4]


MATRIX_FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(square(a), a[..., :4, :2] ** 2),
    "cholesky": lambda a: np.linalg.cholesky(gram(a)),
    "q": lambda a: np.linalg.qr(a)[0],
    "r": lambda a: np.linalg.qr(a)[1],
    "det": lambda a: np.linalg.det(square(a)),
    "small det": lambda a: np.linalg.det(a[..., :3, :3]),
    "slogdet": lambda a: np.multiply(*np.linalg.slogdet(square(a))),
    "eigh": matrix_log,
    "svd": polar_factor,
    "full svd": leading_projector,
    "pinv": np.linalg.pinv,
    "max": lambda a: np.max(a.real, -1) * np.min(a.real, -1),
}


@pytest.mark.parametrize("shape", [(4, 4), (2, 6, 4), (4, 5)])
@pytest.mark.parametrize("unit", [0, 1j])
@pytest.mark.parametrize("name", MATRIX_FUNCTIONS)
def test_the_jvp_of_a_matrix_function(no_tape, name, unit, shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, *shape))
    f, (a, v) = MATRIX_FUNCTIONS[name], real + unit * imaginary
    np.testing.assert_allclose(ad.pushforward(f, NATIVE, a, v), slope(f, a, v), rtol=1e-6, atol=1e-7)


def by_while(x):
    return ad.while_loop(lambda s: s[0] < 7, lambda s: (s[0] + 1, np.sin(s[1]) + x), (0, x * x))[1]


def by_scan(x):
    def step(state, item):
        a, b = state
        return (b * item, np.cos(a) + x), a @ b

    (a, b), ys = ad.scan(step, (np.ones(3), np.zeros(3)), x**2)
    return a + b + ys


def by_cond(x):
    return ad.cond(x[0] > 0, lambda u: u * x[1], lambda u: np.ones(3), np.exp(x))


def by_checkpoint(x):
    return ad.checkpoint(lambda u: np.tanh(u) * x)(x**2)


@pytest.mark.parametrize("f", [by_while, by_scan, by_cond, by_checkpoint])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_jvp_of_control_flow(no_tape, f, sign):
    x, v = sign * np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])
    prepared = ad.prepare(ad.pushforward, f, NATIVE, x, v)
    for found in ad.pushforward(f, NATIVE, x, v), prepared(x, v):
        np.testing.assert_allclose(found, slope(f, x, v), atol=1e-8)
    assert prepared.info.compiled


def test_a_pushforward_keeps_no_step():
    def peak(steps):
        def f(u):
            for _ in range(steps):
                u = np.sin(u) * u + 0.5
            return u

        x = np.linspace(0, 1, 10_000)
        tracemalloc.start()
        try:
            ad.pushforward(f, NATIVE, x, x)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) < 1.5 * peak(3)


def test_an_array_filled_in_place_leaves_its_old_versions_intact(no_tape):
    def f(x):
        u = x * x
        u[0] = x[1]
        old = u.copy()
        for i in range(1, 6):
            u[i] = u[i - 1] * x[i]
        return u * old

    x, v = np.random.default_rng(0).normal(size=(2, 600))
    np.testing.assert_allclose(ad.pushforward(f, NATIVE, x, v), slope(f, x, v), atol=1e-8)


def test_a_tall_jacobian_runs_f_once():
    runs = []

    def f(x):
        runs.append(x)
        return np.outer(np.arange(50.0), x).reshape(-1) * x[0]

    found = ad.jacobian(f, NATIVE, np.array([2.0, 3.0]))
    assert len(runs) == 1
    np.testing.assert_allclose(found, np.kron(np.arange(50.0)[:, None], [[4, 0], [3, 2]]))


def test_nested_derivatives_keep_their_perturbations_apart(no_tape):
    def f(x):
        return x * ad.derivative(lambda y: x + y * y * x, NATIVE, x)

    assert ad.derivative(f, NATIVE, 2.0) == ad.prepare(ad.derivative, f, NATIVE, 2.0)(2.0) == 24
