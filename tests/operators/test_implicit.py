import math
import pickle

import numpy as np
import pytest

import adinterface as ad
from adinterface._jit import path_tracing
from support import assert_close, numerical_gradient

X = np.array([0.5, 1.5, 2.5])


def cubic(u, p):
    return u**3 - p


cube_root = ad.implicit(cubic, np.cbrt)


def test_derivatives_of_any_order(run, engine):
    def f(p):
        return np.sum(cube_root(p))

    assert_close(run(ad.gradient, f, X), X ** (-2 / 3) / 3)
    assert_close(run(ad.pushforward, cube_root, X, X), np.cbrt(X) / 3)
    assert_close(run(ad.hessian, f, X), np.diag(-2 / 9 * X ** (-5 / 3)))
    third = ad.derivative(lambda p: ad.second_derivative(cube_root, engine, p), engine, 2.0)
    assert_close(third, 10 / 27 * 2 ** (-8 / 3))


def test_outside_an_operator_it_is_the_solver_and_it_pickles():
    assert_close(pickle.loads(pickle.dumps(cube_root))(X), np.cbrt(X))


def test_structures_constants_and_complex_unknowns(run):
    def solve(p, shift):
        assert type(p["a"]) is np.ndarray
        z = np.linalg.solve(p["a"], np.array([1j, shift]))
        return {"z": z, "size": float(np.vdot(z, z).real), "steps": 3}

    def residual(u, p, shift):
        return p["a"] @ u["z"] - np.array([1j, 0]) - np.array([0, 1]) * shift, u["size"] - np.sum(
            abs(u["z"]) ** 2
        )

    def f(x, solver=ad.implicit(residual, solve)):  # noqa: B008
        u = solver({"a": np.diag(x[:2]) + np.array([[0, 1j], [2, 0]])}, x[2])
        return u["size"] * u["steps"] + u["z"][0].imag

    assert_close(run(ad.gradient, f, X), numerical_gradient(lambda x: f(x, solve), X), rtol=1e-6)


def test_a_residual_may_branch(run):
    def residual(u, p):
        if u < 0:
            raise ValueError("never reached")
        return u - p if u < 1 else u**2 - p

    root = ad.implicit(residual, lambda p: p if p < 1 else math.sqrt(p))
    assert_close(run(ad.gradient, lambda x: root(x[0]) + root(x[1]), X), [1, 0.5 / math.sqrt(1.5), 0])


@pytest.mark.parametrize(
    ("residual", "solve", "words"),
    [
        (cubic, np.sqrt, "far from a root"),
        (cubic, lambda p: p * np.nan, "far from a root"),
        (lambda u, p: (u - p) ** 2, np.copy, "singular"),
        (
            lambda u, p: np.array([0.1, 0.3, 0.7]) * np.sum((u - p) / np.array([3, 7, 11])),
            np.copy,
            "singular",
        ),
    ],
)
def test_no_derivative_without_a_regular_root(run, residual, solve, words):
    with pytest.raises(ad.ConvergenceError, match=rf"test_implicit.py.*{words}"):
        run(ad.gradient, lambda p: np.sum(ad.implicit(residual, solve)(p)), X)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"solve of ad\.implicit"):
        ad.implicit(cubic, 3)
    for residual, solve, words in [
        (lambda u, p: u[1:], np.copy, "2 real equations for 3 real unknowns"),
        (lambda u, p: "zero", np.copy, "the residual is a str"),
        (cubic, lambda p: None, "returned None"),
    ]:
        with pytest.raises(ad.StructureError, match=words):
            ad.jacobian(ad.implicit(residual, solve), ad.AutoNumPy(), X)


def test_in_a_scan_the_solver_sees_only_real_values(run):
    def solve(p):
        before, rate = p
        assert before > 0 and rate in X
        return (math.sqrt(1 + 4 * rate * before) - 1) / (2 * rate)

    def f(x, step=ad.implicit(lambda u, p: u - p[0] + p[1] * u**2, solve)):  # noqa: B008
        return ad.scan(lambda u, rate: (step((u, rate)), None), np.float64(2), x)[0]

    def plain(x):
        return f(x, lambda p: (np.sqrt(1 + 4 * p[0] * p[1]) - 1) / (2 * p[1]))

    assert_close(run(ad.gradient, f, X), numerical_gradient(plain, X))


def test_in_raw_code():
    import jax.numpy as jnp
    import torch

    for backend, x in (ad.AutoJAX(), jnp.asarray(X, jnp.float32)), (ad.AutoTorch(), torch.tensor(X)):
        root = ad.implicit(cubic, lambda p: p ** (1 / 3))
        gradient = ad.gradient(lambda p: root(p).sum(), backend, x)  # noqa: B023
        assert gradient.dtype == x.dtype
        assert_close(gradient, X ** (-2 / 3) / 3, rtol=1e-5)


def test_a_residual_may_need_values_and_leave_nan_unused():
    def residual(u, p):
        return np.where(u > 0, np.sqrt(u), u) - p[p != 7]

    root = ad.implicit(residual, lambda p: np.where(p > 0, p * p, p))
    with np.errstate(invalid="ignore"):
        assert_close(ad.jacobian(root, ad.AutoNumPy(), np.array([-2.0, 3])), np.diag([1, 6]))


def test_a_residual_that_needs_values_and_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(path_tracing, "MANY_OPERATIONS", 200)
    monkeypatch.setattr(path_tracing, "MOST_OPERATIONS", 1000)

    def residual(u, p):
        u = np.unique(u)
        for _ in range(2000):
            u = np.sin(u)
        return u - p

    with (
        pytest.warns(ad.PerformanceWarning, match="A solver's function has recorded"),
        pytest.raises(ad.UnsupportedError, match=r"ad\.scan"),
    ):
        ad.jacobian(ad.implicit(residual, np.copy), ad.AutoNumPy(), X)


@pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")
def test_a_large_sparse_system_needs_no_dense_matrix(run):
    """Its dense Jacobian would take 3.2 GB. It has a full column, and indices that are an argument."""
    size = 20_000
    previous = np.roll(np.arange(size), 1)

    def residual(u, p, previous):
        return u**3 + u - u[previous] + u[0] - p

    def f(p, previous):
        return np.sum(ad.implicit(residual, lambda p, _: np.ones(size))(p, previous))

    # The gradient solves the transposed system, with ones on the right.
    gradient = run(ad.gradient, f, np.full(size, 2.0), previous)
    assert_close((4 * gradient - np.roll(gradient, -1))[1:], np.ones(size - 1))
    assert_close(4 * gradient[0] - gradient[1] + gradient.sum(), 1, rtol=1e-8)
