"""Each solver against SciPy's value, and against the derivatives of a closed form."""

import importlib.util
import math

import numpy as np
import pytest
import scipy.optimize

import adinterface as ad
from adinterface.scipy import optimize
from support import assert_close

NATIVE = ad.AutoNumPy()
P = np.array([2.0, 3.0])
T = np.linspace(0, 1, 6)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def scalar(x, p):
    return x**2 - p[0] * p[1]


def system(x, p):
    return [x[0] * x[1] - p[0], x[1] ** 2 - p[0] / p[1]]


def bowl(x, p):
    return np.sum(x * x * x / 3 - p[0] * p[1] * x)


def root_of_product(p):
    return np.sqrt(p[0] * p[1])


# Each gives the square root of p[0] * p[1].
SOLVES = {
    "brentq": lambda o, p: o.brentq(lambda x: scalar(x, p), 0, p[1] + 2),
    "brenth": lambda o, p: o.brenth(scalar, 0, 5, args=(p,), full_output=True)[1].root,
    "bisect": lambda o, p: o.bisect(scalar, 0, 5, (p,)),
    "ridder": lambda o, p: o.ridder(scalar, 0, 5, args=p),
    "toms748": lambda o, p: o.toms748(scalar, 0, 5, args=(p,)),
    "newton": lambda o, p: o.newton(scalar, p[0], fprime=lambda x, p: 2 * x, args=(p,)),
    "newton from the root": lambda o, p: o.newton(scalar, root_of_product(p), args=(p,)),
    "newton on arrays": lambda o, p: o.newton(lambda x: x**2 - p, np.ones(2), tol=1e-12).prod(),
    "newton in the plane": lambda o, p: o.newton(lambda z: z**2 + p[0] * p[1], 1 + 1j).imag,
    "root_scalar": lambda o, p: o.root_scalar(scalar, args=(p,), bracket=[0, 5]).root,
    "root_scalar with a slope": lambda o, p: (
        o.root_scalar(lambda x: (scalar(x, p), 2 * x), x0=2, fprime=True).root
    ),
    "fixed_point": lambda o, p: o.fixed_point(lambda x: (x + p[0] * p[1] / x) / 2, 2.0),
    "fsolve": lambda o, p: o.fsolve(system, [2, 1], args=(p,))[0],
    "fsolve in full": lambda o, p: o.fsolve(system, [2, 1], args=(p,), full_output=True)[0][0],
    "root": lambda o, p: o.root(system, [2, 1], args=(p,)).x[0],
    "root with more equations": lambda o, p: o.root(lambda x: scalar(x, p) * (1 + T), [2], method="lm").x[0],
    "minimize": lambda o, p: o.minimize(bowl, [2], args=(p,), jac=scalar, tol=1e-7).x[0],
    "minimize's value": lambda o, p: np.cbrt(-1.5 * o.minimize(bowl, [2], args=(p,), bounds=[(0, None)]).fun),
    "minimize_scalar": lambda o, p: o.minimize_scalar(bowl, (1, 2), args=(p,)).x,
    "least_squares": lambda o, p: o.least_squares(scalar, [2], args=(p,), loss="huber", **TIGHT).x[0],
}
if importlib.util.find_spec("scipy.optimize.elementwise"):
    import scipy.optimize.elementwise

    SOLVES |= {
        "find_root": lambda o, p: o.elementwise.find_root(lambda x, c: x**2 - c, (0, 5), args=(p,)).x.prod(),
        "find_minimum": lambda o, p: o.elementwise.find_minimum(
            lambda x, c: x * x * x / 3 - c * x, (0, 1.5, 5), args=(p,)
        ).x.prod(),
    }

ROOT = math.sqrt(6)
GRADIENT = ROOT / (2 * P)
HESSIAN = ROOT / 4 * np.array([[-1 / 4, 1 / 6], [1 / 6, -1 / 9]])


@pytest.mark.parametrize("name", SOLVES)
def test_the_value_is_scipys_and_the_derivatives_are_the_solutions(name):
    value, gradient, hessian = ad.value_gradient_and_hessian(lambda p: SOLVES[name](optimize, p), NATIVE, P)
    assert_close(value, SOLVES[name](scipy.optimize, P), rtol=1e-13, atol=0)
    assert_close(gradient, GRADIENT, rtol=1e-5)
    assert_close(hessian, HESSIAN, rtol=1e-5)


@pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")
@pytest.mark.parametrize("name", ["brentq", "fsolve in full", "minimize's value"])
def test_on_every_engine(run, name):
    _, gradient, hessian = run(ad.value_gradient_and_hessian, lambda p: SOLVES[name](optimize, p), P)
    assert_close(gradient, GRADIENT, rtol=1e-5)
    assert_close(hessian, HESSIAN, rtol=1e-5)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_a_fit_with_a_residual_left_is_differentiated_in_its_data(loss):
    def fit(y, o=optimize):
        result = o.least_squares(
            lambda x: x[0] * np.exp(x[1] * T) - y, [1, 1], loss=loss, f_scale=0.1, **TIGHT
        )
        return result.x[1] + result.cost + result.fun[0]

    y, v = np.exp(T) + 0.1 * np.cos(9 * T), np.sin(5 * T)
    slope = (fit(y + 1e-3 * v, scipy.optimize) - fit(y - 1e-3 * v, scipy.optimize)) / 2e-3
    assert_close(ad.gradient(fit, NATIVE, y) @ v, slope, rtol=2e-4)


def test_a_failure_keeps_its_value_and_has_no_derivative(run):
    def f(p, o=optimize):
        result = o.root(lambda x: x**2 + p, [1.0, 1.0])
        return np.sum(result.x), result.success

    value, success = run(ad.evaluate, f, P)
    assert not success and np.isfinite(value)
    with pytest.raises(ad.ConvergenceError, match=r"optimize.root did not converge \(at .*test_optimize"):
        run(ad.gradient, f, P, has_aux=True)


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda p: optimize.minimize(bowl, [2], args=(p,)).hess_inv[0, 0], ad.TraceError, "hess_inv"),
        (
            lambda p: optimize.brentq(lambda x: math.ldexp(x, 1) - p[0], 0, 5),
            ad.TraceError,
            "must be portable",
        ),
        (lambda p: optimize.brentq(lambda x: x - 2 + np.sign(x - p[0]), 0, 5.1), ad.ConvergenceError, "far"),
        (lambda p: optimize.bisect(lambda x: np.sign(x - p[0]), 0, 5.1), ad.ConvergenceError, "singular"),
        (lambda p: optimize.brentq(scalar, 0, 1, args=(p,)), ValueError, "different signs"),
    ],
)
def test_what_has_no_derivative_is_refused(f, error, words):
    with pytest.raises(error, match=words):
        ad.gradient(f, NATIVE, P)


def test_a_solve_with_nothing_traced_may_be_any_code(run):
    gradient = run(ad.gradient, lambda p: p[0] * optimize.brentq(lambda x: math.exp(x) - 2, 0, 5), P)
    assert_close(gradient, [math.log(2), 0])


def test_a_prepared_solver_follows_its_arguments_and_nests():
    def f(p, upper):
        inner = lambda x: optimize.brentq(lambda y: y**2 - x * p[1], 0, upper)  # noqa: E731
        return optimize.brentq(lambda x: inner(x) - p[0], 0.1, upper)

    prepared = ad.prepare(ad.gradient, f, NATIVE, P, np.array(9.0))
    assert_close(prepared(P + 1, np.array(20.0)), [2 * 3 / 4, -9 / 16])
    assert prepared.info.compiled


def piecewise(x, p):
    result, is_low = np.zeros_like(x), x < 1.5
    result[is_low] = x[is_low] - p[is_low]
    result[~is_low] = x[~is_low] ** 2 - p[~is_low]
    return result


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_a_function_that_needs_values_is_differentiated_along_its_path_at_the_solution(run):
    def f(p):
        return np.sum(optimize.fsolve(lambda x: piecewise(x, p - 1 / 2), [1.0, 1.0], xtol=1e-12))

    _, gradient, hessian = run(ad.value_gradient_and_hessian, f, np.array([1.0, 4.5]))
    assert_close(gradient, [1, 1 / 4])
    assert_close(hessian, [[0, 0], [0, -1 / 32]])
