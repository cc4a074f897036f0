"""Bounds and constraints, and the judging of solutions, against closed forms and differences of SciPy's."""

import warnings

import numpy as np
import pytest
import scipy.optimize

import adinterface as ad
from adinterface.scipy import optimize, sparse
from adinterface.scipy.sparse.linalg import LinearOperator, cg
from support import assert_close

NATIVE = ad.AutoNumPy()
P = np.array([1.0, -2, 3])
POSITIVE = [(0, None)] * 3
ADDS_UP = {"type": "eq", "fun": lambda u: np.sum(u) - 1}
pytestmark = pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")


def nearest(p, **options):
    return optimize.minimize(lambda u: np.sum((u - p) ** 2), np.full(3, 0.4), **options).x


def test_an_active_bound(run):
    assert_close(run(ad.gradient, lambda p: nearest(p, bounds=POSITIVE).sum(), P), [1, 0, 1])


def test_a_constraint(run):
    assert_close(run(ad.gradient, lambda p: nearest(p, constraints=ADDS_UP)[0], P), [2 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize(
    "method", ["L-BFGS-B", "TNC", "SLSQP", "Powell", "Nelder-Mead", "trust-constr", "COBYLA"]
)
def test_bounds_that_move_with_each_method(method):
    def f(p):
        return nearest(
            p,
            bounds=optimize.Bounds(p[0] * np.array([0.1, 0.2, 0.3]), [5, 5, 2 * p[0]]),
            method=method,
            tol=1e-9,
        )

    with warnings.catch_warnings(action="ignore"):  # Of a start outside the bounds.
        assert_close(ad.jacobian(f, NATIVE, P), [[1, 0, 0], [0.2, 0, 0], [2, 0, 0]], atol=1e-7)


BALLS = {
    "dict": lambda r: {
        "type": "ineq",
        "fun": lambda u, r: r * r - u @ u,
        "jac": lambda u, r: -2 * u,
        "args": (r,),
    },
    "object": lambda r: [optimize.NonlinearConstraint(lambda u: [u @ u, u[0]], -9, [r * r, 9])],
}


@pytest.mark.parametrize("form", BALLS)
def test_a_linear_cost_on_a_ball_to_second_order(form):
    def f(p):
        return optimize.minimize(
            lambda u: -p @ u, np.full(3, 0.1), constraints=BALLS[form](p[2] / 2), tol=1e-13
        ).x[0]

    def exact(p):
        return p[2] / 2 * p[0] / np.linalg.norm(p)

    for ours, theirs in zip(*(ad.value_gradient_and_hessian(g, NATIVE, P) for g in (f, exact)), strict=True):
        assert_close(ours, theirs, rtol=1e-5, atol=1e-7)


def test_a_prepared_minimum_follows_its_active_set():
    def f(p):
        simplex = optimize.LinearConstraint(np.ones((1, 3)), 1, 1)
        return nearest(p, bounds=POSITIVE, constraints=simplex, tol=1e-12)[0]

    prepared = ad.prepare(ad.gradient, f, NATIVE, P)
    for p, slope in [(P, [0, 0, 0]), ([1, -2, 1.2], [0.5, 0, -0.5]), ([1, 1, 1], [2 / 3, -1 / 3, -1 / 3])]:
        assert_close(prepared(np.array(p, float)), slope)


def test_a_scalar_on_its_bound_and_one_beside_it():
    def f(p):
        return optimize.minimize_scalar(lambda u: (u - p[0]) ** 2, bounds=(0, p[1])).x

    assert_close(ad.gradient(f, NATIVE, np.array([2.0, 1])), [0, 1])
    assert_close(ad.gradient(f, NATIVE, np.array([1 - 1e-7, 1])), [1, 0])


T = np.linspace(0, 1, 7)
Y = 2 * np.exp(-T) + 0.05 * np.cos(9 * T)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
FITS = {
    "least_squares": lambda o, y: o.least_squares(
        lambda x: x[0] * np.exp(-x[1] * T) - y, [1, 0.1], bounds=(0, [9, 0.4 * y[0]]), **TIGHT
    ).x.sum(),
    "curve_fit": lambda o, y: o.curve_fit(
        lambda t, a, k: a * np.exp(-k * t), T, y, bounds=(0, [9, 0.8]), sigma=1 + T * y, **TIGHT
    )[0].sum(),
    "covariance": lambda o, y: o.curve_fit(
        lambda t, a, k: a * np.exp(-k * t),
        T,
        y,
        jac=lambda t, a, k: np.stack([np.exp(-k * t), -a * t * np.exp(-k * t)], 1),
        sigma=np.eye(7) + 0.1,
        **TIGHT,
    )[1].sum(),
}


@pytest.mark.parametrize("name", FITS)
def test_fits(name):
    fit, v = FITS[name], np.sin(5 * T + 1)
    prepared = ad.prepare(ad.value_and_gradient, lambda y: fit(optimize, y), NATIVE, Y)
    value, gradient = prepared(Y)
    assert_close(value, fit(scipy.optimize, Y), rtol=1e-6)
    slope = (fit(scipy.optimize, Y + 1e-3 * v) - fit(scipy.optimize, Y - 1e-3 * v)) / 2e-3
    assert_close(gradient @ v, slope, rtol=1e-4)


def test_a_weak_bound_is_refused_and_the_remedy_works():
    p = np.array([1.0, 0, 3])
    with pytest.raises(ad.ConvergenceError, match=r"test_constraints.*bound on x\[1\] is weakly active"):
        ad.gradient(lambda p: nearest(p, bounds=POSITIVE).sum(), NATIVE, p)
    for limit, slope in (1e-6, 0), (-1e-6, 1):
        assert_close(
            ad.gradient(lambda p, low: nearest(p, bounds=[(low, None)] * 3)[1], NATIVE, p, limit)[1], slope
        )


def test_dependent_constraints_are_refused_and_the_remedy_works():
    floor = {"type": "ineq", "fun": lambda u: 2 * u[1]}
    with pytest.raises(
        ad.ConvergenceError, match=r"bound on x\[1\], element 0 of the constraints\) are dependent"
    ):
        ad.gradient(lambda p: nearest(p, bounds=POSITIVE, constraints=floor).sum(), NATIVE, P)
    assert_close(ad.gradient(lambda p: nearest(p, constraints=floor).sum(), NATIVE, P), [1, 0, 1])


def test_a_bound_that_cannot_be_told_active_is_refused_and_the_remedy_works():
    def f(p, tol):
        # Newton's step goes uphill, to the wrong bound.
        return optimize.minimize(lambda u: -((u[0] + 1) ** 2), [0.5], bounds=[(0, p)], tol=tol).x[0]

    with pytest.raises(ad.ConvergenceError, match=r"whether the bound on x\[0\] is active"):
        ad.gradient(f, NATIVE, 1.0, 10.0)
    assert_close(ad.gradient(f, NATIVE, 1.0, 1e-9), 1)


def test_a_minimum_that_did_not_converge_names_its_element_and_the_remedy_works():
    def f(p, maxiter):
        def cost(u):
            return u[0] ** 2 + np.cosh(u[1] - p)

        return optimize.minimize(cost, np.zeros(2), options={"maxiter": maxiter}).x[1]

    with pytest.raises(ad.ConvergenceError, match=r"did not converge.*element 1 "):
        ad.gradient(f, NATIVE, 9.0, 1)
    assert_close(ad.gradient(f, NATIVE, 9.0, 99), 1)


@pytest.mark.parametrize("small", [0.3, 0.4999])
def test_a_coefficient_held_at_a_kink_is_refused(run, small):
    def lasso(p):
        return optimize.minimize(lambda u: np.sum((u - p) ** 2 + abs(u)), np.ones(2), method="Powell").x[1]

    with pytest.raises(ad.ConvergenceError, match=r"far from a root.* element 1 "):
        run(ad.gradient, lasso, np.array([300.0, small]))


def test_a_kink_written_as_a_bound():
    def lasso(p):
        def cost(u):
            return np.sum((u[:2] - u[2:] - p) ** 2) + u.sum()

        u = optimize.minimize(cost, np.ones(4), bounds=[(0, None)] * 4).x
        return u[:2] - u[2:]

    assert_close(ad.jacobian(lasso, NATIVE, np.array([3.0, 0.3])), [[1, 0], [0, 0]])


def test_each_element_of_a_root_is_judged(run):
    def total(p, error):
        return ad.implicit(lambda u, p: u * u - p, lambda p: np.sqrt(p) * [1, 1 + error])(p).sum()

    with pytest.raises(ad.ConvergenceError, match="element 1 is 2"):
        run(ad.gradient, lambda p: total(p, 1.0), np.array([1e8, 1]))
    assert_close(run(ad.gradient, lambda p: total(p, 0.0), np.array([1e8, 1])), [5e-5, 0.5])


SKEWED = np.array([[4.0, 0.3, 0], [-0.2, 5, 0.1], [0, 0.4, 3]])


def test_cg_on_a_matrix_that_is_not_symmetric(run):
    gradient = run(ad.gradient, lambda b: cg(sparse.csr_array(SKEWED), b, rtol=1e-6, maxiter=500)[0][0], P)
    assert_close(gradient, np.linalg.inv(SKEWED)[0], rtol=1e-4)


def test_cg_under_a_tiny_loss(run):
    A = (SKEWED + SKEWED.T).astype(np.float32)
    gradient = run(ad.gradient, lambda b: 1e-25 * cg(A, b)[0][0], P.astype(np.float32))
    assert_close(1e25 * np.asarray(gradient, float), np.linalg.inv(A)[0], rtol=1e-4)


def test_an_adjoint_solve_is_right_in_its_small_elements():
    diagonal, weights = np.arange(1.0, 5), np.array([1e8, 1, 1, 1])
    A = LinearOperator((4, 4), lambda v: diagonal * v, dtype=float)
    assert_close(
        ad.gradient(lambda b: weights @ cg(A, b)[0], NATIVE, np.ones(4)), weights / diagonal, rtol=1e-4
    )
