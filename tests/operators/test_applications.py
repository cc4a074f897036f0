"""Operators at work: in SciPy's solvers, and on a model."""

from dataclasses import dataclass

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.optimize

import adinterface as ad
from support import assert_close

START = np.array([1.3, 0.7, 0.8, 1.9, 1.2])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_minimize(engine):
    both, hessian = (ad.prepare(op, rosenbrock, engine, START) for op in (ad.value_and_gradient, ad.hessian))
    product = ad.prepare(ad.hvp, rosenbrock, engine, START, START)
    assert_close(hessian(START + 1), scipy.optimize.rosen_hess(START + 1), rtol=1e-13)
    for method, second in (
        ("L-BFGS-B", {}),
        ("Newton-CG", {"hess": hessian}),
        ("Newton-CG", {"hessp": product}),
        ("trust-constr", {"hess": hessian}),
        ("trust-constr", {"hessp": product}),
    ):
        result = scipy.optimize.minimize(both, START, jac=True, method=method, tol=1e-10, **second)
        assert_close(result.x, np.ones(5), rtol=1e-5)


def test_least_squares(engine):
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 2, 20)
    data = t, 3 * np.exp(-0.7 * t)
    jacobian = ad.prepare(ad.jacobian, residuals, engine, np.ones(2), *data)
    assert_close(scipy.optimize.least_squares(residuals, np.ones(2), jacobian, args=data).x, [3, 0.7])


def test_a_stiff_solve(engine):
    matrix = np.array([[-1000.0, 1.0], [1.0, -2.0]])

    def rhs(u, t):
        return 2 * t * (matrix @ u)

    jacobian = ad.prepare(ad.jacobian, rhs, engine, np.ones(2), 0.0)
    solution = scipy.integrate.solve_ivp(
        lambda t, u: rhs(u, t),
        (0, 1),
        np.ones(2),
        "Radau",
        jac=lambda t, u: jacobian(u, t),
        rtol=1e-6,
        atol=1e-10,
    )
    assert solution.njev > 1
    assert_close(solution.y[:, -1], scipy.linalg.expm(matrix) @ np.ones(2), rtol=1e-5)


def test_jax_code_serves_scipy():
    import jax.numpy as jnp

    both = ad.prepare(
        ad.value_and_gradient, ad.raw(lambda x: jnp.sum((jnp.exp(x) - 2) ** 2)), ad.AutoJAX(), START
    )
    assert_close(scipy.optimize.minimize(both, START, jac=True, tol=1e-12).x, np.full(5, np.log(2)))


@dataclass
class Dense:
    w: np.ndarray
    b: np.ndarray


@dataclass
class Classifier:
    hidden: Dense
    output: Dense


def cross_entropy(model, images, labels):
    logits = np.tanh(images @ model.hidden.w + model.hidden.b) @ model.output.w + model.output.b
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(shifted), axis=1)) - shifted[np.arange(len(labels)), labels])


def test_a_dataclass_classifier(run):
    random = np.random.default_rng(0)
    arrays = [0.1 * random.standard_normal(shape, np.float32) for shape in [(784, 32), 32, (32, 10), 10]]
    images, labels = random.random((128, 784), np.float32), random.integers(10, size=128)

    def model_of(arrays):
        return Classifier(Dense(*arrays[:2]), Dense(*arrays[2:]))

    gradient = run(ad.gradient, cross_entropy, model_of(arrays), images, labels)
    found = [gradient.hidden.w, gradient.hidden.b, gradient.output.w, gradient.output.b]
    for position, leaf in enumerate(found):
        assert leaf.dtype == np.float32 and leaf.shape == arrays[position].shape
        for _ in range(3):
            direction, losses = random.standard_normal(leaf.shape), []
            for step in 1e-6, -1e-6:
                moved = [array.astype(float) for array in arrays]
                moved[position] += step * direction
                losses.append(cross_entropy(model_of(moved), images.astype(float), labels))
            difference = (losses[0] - losses[1]) / 2e-6
            assert_close(np.vdot(leaf, direction), difference, rtol=0, atol=1e-5 * np.linalg.norm(leaf))
