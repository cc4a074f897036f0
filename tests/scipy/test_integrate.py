"""Values against SciPy's, and derivatives against closed forms or differences of SciPy's tight solutions."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg

import adinterface as ad
from adinterface.scipy import integrate
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()
METHODS = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
COMPILES = pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")
X = np.array([1.3, 0.7, 0.4, 0.2, 1.1, 2.0])


def forced(t, y, rate, force):
    return [-rate * y[0] * y[0], force * t * y[0]]


def everything(x, method="RK45", lib=integrate):
    """A parameter, a closure, the first state, the first time, and two later ones."""
    rate, force, start, t0, middle, end = x

    def slope(t, y, rate):
        return forced(t, y, rate, force)

    if method == "odeint":
        y = lib.odeint(slope, [start, 0], [t0, middle, end], (rate,), tfirst=True, **TIGHT)[1:].T
    else:
        y = lib.solve_ivp(slope, (t0, end), [start, 0], method, [middle, end], args=(rate,), **TIGHT).y
    return y[0, 0] * y[1, 1]


def closed_form(x):
    rate, force, start, t0, middle, end = x
    c = 1 / start - rate * t0
    return force * ((end - t0) / rate - c / rate**2 * np.log((c + rate * end) * start)) / (c + rate * middle)


GRADIENT = numerical_gradient(closed_form, X)
HESSIAN = ad.hessian(closed_form, NATIVE, X)


@pytest.mark.parametrize("method", [*METHODS, "odeint"])
def test_each_method_in_everything(method):
    value, gradient = ad.value_and_gradient(everything, NATIVE, X, method)
    assert_close(value, everything(X, method, scipy.integrate), rtol=1e-12 if method in METHODS[:3] else 1e-8)
    assert_close(gradient, GRADIENT, rtol=1e-6)


@COMPILES
@pytest.mark.parametrize("method", ["RK45", "odeint"])
def test_to_second_order_on_every_engine(run, method):
    def f(x):
        return everything(x, method)

    v = np.cos(np.arange(6.0))
    assert_close(run(ad.gradient, f, X), GRADIENT, rtol=1e-6)
    assert_close(run(ad.pushforward, f, X, v), GRADIENT @ v, rtol=1e-6)
    assert_close(run(ad.hvp, f, X, v), HESSIAN @ v, rtol=1e-5)


def test_a_hessian_through_radau():
    assert_close(ad.hessian(everything, NATIVE, X, "Radau"), HESSIAN, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_the_steps_are_scipys_backwards_too(method):
    def solve(lib, rate):
        options = {"max_step": 0.3, "rtol": 1e-7, "atol": 1e-9}
        return lib.solve_ivp(forced, (2, 1), [0.4, 0], method, args=(rate, 0.7), **options)

    def f(rate):
        result = solve(integrate, rate)
        return result.y[0, -1], (result.t, result.y, result.message)

    slope, (t, y, message) = ad.gradient(f, NATIVE, 1.3, has_aux=True)
    expected = solve(scipy.integrate, 1.3)
    assert_close(t, expected.t, rtol=1e-5)
    assert_close(y, expected.y, rtol=1e-5)
    assert_close(slope, 1 / (2.5 - 1.3) ** 2, rtol=1e-4)
    assert message == expected.message


def robertson(k, method, end=100):
    def slope(t, u):
        du = np.empty_like(u)
        du[0] = k[2] * u[1] * u[2] - k[0] * u[0]
        du[2] = k[1] * u[1] ** 2
        du[1] = -du[0] - du[2]
        return du

    result = integrate.solve_ivp(slope, (0, end), [1, 0, 0], method, [0, 1, 10, end], rtol=1e-8, atol=1e-10)
    return np.sum(result.y[0] ** 2)


@pytest.mark.parametrize("method", METHODS[3:])
def test_a_stiff_problem(method):
    k, expected = np.array([0.04, 3e7, 1e4]), np.array([-12.515546, -5.750317e-9, 3.450599e-5])
    assert_close(ad.gradient(robertson, NATIVE, k, method), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
@pytest.mark.parametrize("op", [ad.gradient, ad.derivative])
@pytest.mark.parametrize("scale", [1e-12, 1.0])
def test_at_an_equilibrium_the_solvers_steps_are_too_long_for_the_sensitivities(method, op, scale):
    def f(force):
        result = integrate.solve_ivp(
            lambda t, y: force * np.cos(t) - 50 * y, (0, 9), [0.0], method, rtol=1e-6
        )
        return scale * result.y[0, -1]

    assert_close(op(f, NATIVE, 0.0) / scale, (50 * math.cos(9) + math.sin(9)) / 2501, rtol=1e-4)


@COMPILES
def test_the_last_state_and_the_dense_output_compile():
    def f(x):
        result = integrate.solve_ivp(lambda t, y: -x[0] * y, (0, x[1]), x[2:4], dense_output=True, **TIGHT)
        ends = result.y[:, -1].sum() + result.y[0][-1] + result.y.T[-1][1] + result.t[-1]
        return ends + np.sum(result.sol([x[3], 0.1])[0]) + result.sol(0.0)[1]

    def exact(x):
        return (
            2 * (x[2] + x[3]) * np.exp(-x[0] * x[1])
            + x[1]
            + x[2] * np.exp(-x[0] * np.array([x[3], 0.1])).sum()
            + x[3]
        )

    prepared = ad.prepare(ad.gradient, f, NATIVE, X)
    assert_close(prepared(1.1 * X), numerical_gradient(exact, 1.1 * X), rtol=1e-6)
    assert prepared.info.compiled


def test_all_the_steps_run_uncompiled():
    def f(rate):
        result = integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], max_step=0.01)
        return integrate.simpson(result.y[0], result.t)

    with pytest.warns(ad.PerformanceWarning, match="t_eval"):
        assert_close(ad.prepare(ad.gradient, f, NATIVE, 1.0)(1.0), 2 / math.e - 1, rtol=1e-6)


def test_a_complex_state():
    h = np.array([[0.0, 1], [1, 2]])

    def f(x):
        result = integrate.solve_ivp(lambda t, y: -1j * x[0] * (h @ y), (0, x[1]), [x[2] + 1j, 0], **TIGHT)
        return np.abs(result.y[1, -1] + 1) ** 2

    def exact(x):
        return abs(scipy.linalg.expm(-1j * x[0] * x[1] * h)[1, 0] * (x[2] + 1j) + 1) ** 2

    assert_close(ad.gradient(f, NATIVE, X[:3]), numerical_gradient(exact, X[:3]), rtol=1e-6)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_right_hand_side_may_branch_and_leave_nan_unused(method):
    def f(x):
        def slope(t, y):
            return (x[0] if t < 1 else 0.0) + np.where(y > 100, np.sqrt(y - 100), 0)

        return integrate.solve_ivp(slope, (0, 2), x[1:2], method, **TIGHT).y[0, -1]

    with np.errstate(invalid="ignore"):
        assert_close(ad.gradient(f, NATIVE, X[:2]), [1, 1], rtol=1e-6)


@COMPILES
def test_in_a_batch_and_a_loop():
    def left(rate, start):
        return integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [start], **TIGHT).y[0, -1]

    def f(x):
        return ad.vmap(left)(x, x).sum() + ad.scan(lambda y, rate: (left(rate, y), None), np.float64(1), x)[0]

    assert_close(ad.prepare(ad.gradient, f, NATIVE, X)(X), (1 - X) * np.exp(-X) - np.exp(-X.sum()), rtol=1e-6)


def blow_up(start, method="RK45", lib=integrate):
    return lib.solve_ivp(lambda t, y: y * y, (0, 2), [start], method, [0.5, 1.5])


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_a_failure_keeps_its_value_and_has_no_derivative(run):
    y, status = run(ad.evaluate, lambda x: (blow_up(x[0]).y, blow_up(x[0]).status), np.ones(1))
    assert_close(y, blow_up(1.0, lib=scipy.integrate).y)
    assert status == -1
    for op in ad.gradient, ad.jacobian:
        with pytest.raises(ad.ConvergenceError, match=r"solve_ivp \(at .*test_integrate.*failed"):
            run(op, lambda x: blow_up(x[0]).y[0, 0], np.ones(1))


def decay(rate, **options):
    return integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], **options)


@pytest.mark.filterwarnings(
    "ignore::scipy.integrate.ODEintWarning", "ignore::scipy.integrate.IntegrationWarning"
)
@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda p: decay(p, method=type("Own", (scipy.integrate.RK45,), {})).y, ad.TraceError, "method="),
        (lambda p: decay(p, dense_output=True).sol(2.0), ad.TraceError, "outside t_span"),
        (lambda p: decay(p, method="Euler").y, ValueError, "method"),
        (lambda p: decay(p, t_eval=[2]).y, ValueError, "not within"),
        (lambda p: decay(p, t_eval=[1, 0]).y, ValueError, "sorted"),
        (lambda p: decay(p, atol=[1, 1]).y, ValueError, "atol"),
        (lambda p: integrate.solve_ivp(lambda t, y: [math.ulp(t)], (0, 1), [p]).y, ad.TraceError, "portable"),
        (lambda p: integrate.solve_ivp(lambda t, y: [y[3]], (0, 1), [p]).y, IndexError, "out of bounds"),
        (lambda p: integrate.odeint(lambda y, t: -p * y, 1, [0, 9], mxstep=3), ad.ConvergenceError, "failed"),
        (lambda p: blow_up(p, "Radau").y, ad.ConvergenceError, "failed"),
        (lambda p: integrate.quad(lambda x: p / x, 0, 1)[0], ad.ConvergenceError, "did not converge"),
        (lambda p: integrate.quad(np.exp, 0, 1, weight="cos", wvar=p)[0], ad.TraceError, "wvar="),
        (lambda p: integrate.quad(math.ulp, 0, p)[0], ad.TraceError, "portable"),
    ],
)
def test_what_has_no_derivative_is_refused(f, error, words):
    with pytest.raises(error, match=words):
        ad.gradient(lambda p: np.sum(f(p)), NATIVE, 1.0)


def test_with_nothing_traced_it_is_scipy():
    def f(x):
        event = integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0], events=lambda t, y: y[0] - 0.5, **TIGHT)
        return x * event.t_events[0][0] * integrate.quad(math.exp, 0, 1)[0]

    assert_close(ad.gradient(f, NATIVE, 1.0), math.log(2) * (math.e - 1), rtol=1e-7)


def test_an_argument_may_go_unused():
    def f(x):
        left = integrate.solve_ivp(lambda t, y, _: -y, (0, 1), [1.0], args=(x,), **TIGHT).y[0, -1]
        again = integrate.odeint(lambda y, t, _: -y, 1.0, [0, 1], (x,), **TIGHT)[-1, 0]
        return x * (left + again + integrate.quad(lambda t, _: t, 0, 1, (x,))[0])

    assert_close(ad.gradient(f, NATIVE, 1.0), 2 / math.e + 0.5, rtol=1e-7)


GRID = np.array([0, 0.3, 0.5, 0.9, 1.0, 1.6])
INTEGRALS = {
    "quad": lambda i, x: i.quad(lambda t, a: np.exp(-a * t * t) * x[1], x[2], x[0], args=x[0])[0],
    "quad to infinity": lambda i, x: i.quad(lambda t: np.exp(-x[0] * t), x[1], np.inf, full_output=False)[0],
    "quad with a singular end": lambda i, x: i.quad(lambda t: t ** (x[1] - 1), 0, 1)[0],
    "quad with a weight": lambda i, x: i.quad(lambda t: np.exp(x[0] * t), 0, x[1], weight="cos", wvar=9)[0],
    "quad with a kink": lambda i, x: i.quad(
        lambda t: (t - x[1]) ** 3 if t > x[1] else 0, 0, 2, points=[x[1]]
    )[0],
    "quad in the plane": lambda i, x: (
        i.quad(lambda t: np.exp(1j * x[0] * t), 0, x[1], complex_func=True)[0].imag
    ),
    "quad in many": lambda i, x: i.quad(lambda t: np.sum(np.sin(t * np.outer(x, x))), 0, 1)[0],
    "quad_vec": lambda i, x: np.prod(i.quad_vec(lambda t: np.sin(t * x[:2]), x[2], 2)[0]),
    "dblquad": lambda i, x: i.dblquad(lambda v, u: np.sin(x[0] * u + v), 0, x[1], 0, lambda u: x[2] * u)[0],
    "fixed_quad": lambda i, x: i.fixed_quad(lambda t, a: np.sin(a * t), x[1], 2, (x[0],), n=3)[0],
    "trapezoid": lambda i, x: i.trapezoid(np.outer(GRID, x) ** 2, GRID * x[0], axis=0).prod(),
    "cumulative_trapezoid": lambda i, x: i.cumulative_trapezoid(np.outer(x, x), dx=x[0], axis=0, initial=0)[
        1:
    ].prod(),
    "simpson": lambda i, x: sum(
        i.simpson(np.sin(x[0] * GRID[:n]), x=GRID[:n] ** 2 * x[1]) for n in range(1, 7)
    ),
    "simpson, evenly": lambda i, x: i.simpson(np.sin(np.outer(GRID, x)), dx=x[0], axis=0).prod(),
}


def check_integral(run, name):
    x, v = X[:3], np.array([1, -0.5, 0.3])

    def plain(x):
        return INTEGRALS[name](scipy.integrate, x)

    def f(x):
        return INTEGRALS[name](integrate, x)

    value, gradient = run(ad.value_and_gradient, f, x)
    assert_close(value, plain(x), rtol=1e-12)
    assert_close(gradient, numerical_gradient(plain, x), rtol=1e-6, atol=1e-8)
    curvature = (plain(x + 2e-4 * v) - 2 * value + plain(x - 2e-4 * v)) / 4e-8
    assert_close(run(ad.hvp, f, x, v) @ v, curvature, rtol=1e-4)


@pytest.mark.parametrize("name", INTEGRALS)
def test_each_integral(name):
    check_integral(lambda op, f, *args: op(f, NATIVE, *args), name)


@pytest.mark.parametrize("shape", [(2,), (3,), (4,), (7,), (2, 5), (2, 6)])
def test_simpsons_rule_has_scipys_dtype(shape):
    y = np.linspace(1, 2, np.prod(shape), dtype=np.float32).reshape(shape) ** 3
    x = np.arange(shape[-1]) ** 2
    for options in {}, {"dx": np.float64(0.3)}, {"x": x}, {"x": x.astype(np.float32)}, {"x": x / 3}:
        found = ad.evaluate(lambda y, options=options: integrate.simpson(y, **options), NATIVE, y)
        np.testing.assert_allclose(found, scipy.integrate.simpson(y, **options), 1e-6, strict=True)


@COMPILES
@pytest.mark.parametrize("name", ["quad", "quad_vec"])
def test_integrals_on_every_engine(run, name):
    check_integral(run, name)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_a_large_stiff_system_has_a_sparse_jacobian(method):
    size = 200
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    rate = 2 * (1 - math.cos(np.pi / (size + 1))) * size**2

    def f(d):
        def heat(t, u):
            return d * size**2 * np.diff(u, 2, prepend=0, append=0)

        return integrate.solve_ivp(heat, (0, 0.1), mode, method, rtol=1e-6).y[:, -1] @ mode

    assert_close(ad.gradient(f, NATIVE, 1.0), -0.1 * rate * math.exp(-0.1 * rate) * mode @ mode, rtol=1e-4)
