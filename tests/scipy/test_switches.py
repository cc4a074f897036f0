"""Switches and narrow slopes in ODEs and integrals, against closed forms and split ranges."""

import math

import numpy as np
import pytest
import scipy.integrate
from scipy.special import expit

import adinterface as ad
from adinterface._ir.primitive import PRIMITIVES
from adinterface._primitives import switching
from adinterface._primitives.switching import _SWITCHES, is_declared
from adinterface.scipy.integrate import dblquad, odeint, quad, quad_vec, solve_ivp
from sampling import IS_WHOLE, in_turn
from solver_models import METHODS, TIGHT, drop, event
from support import assert_close

NATIVE = ad.AutoNumPy()


def final(slope, end, start, method="RK45", t0=0.0, **options):
    if method == "odeint":
        return odeint(slope, start, [t0, end], tfirst=True, **TIGHT)[-1, 0]
    return solve_ivp(slope, (t0, end), start, method, **(options or TIGHT)).y[0, -1]


def step(t, p):
    return np.where(t < p, 1.0, 0.0)


def dosed(p, dose=lambda t, p: 10.0 if t > p else 0.0, method="RK45"):
    return final(lambda t, y: dose(t, p) - 0.2 * y, 5, [0.0], method)


def rubbing(p, sign=lambda v: v / abs(v), method="RK45"):
    return final(lambda t, y: [y[1], -y[0] - 0.1 * sign(y[1])], 4, [p, 0.5], method)


def rubbing_by_hand(p):
    """Half turns about -0.1 and 0.1."""
    radius, first = np.hypot(p + 0.1, 0.5), np.arctan2(0.5, p + 0.1)
    return -0.1 + (radius - 0.4) * np.cos(4 - first)


def split_at_the_switch(p):
    def slope(t, y):
        return step(t, p)

    return final(slope, 2.0, [final(slope, p, [0.0])], t0=p)


def root_at_the_start(k, solve=solve_ivp):
    def slope(t, y):
        return [1 - y[0], np.sqrt(y[0]) / (np.sqrt(k) + np.sqrt(y[0])) - y[1]]

    return solve(slope, (0, 2), [0.0, 0.0], "Radau", rtol=1e-7, atol=1e-9).y[1, -1]


def by_integral(k):
    def slope(t):
        root = math.sqrt(-math.expm1(-t))
        return -math.exp(t - 2) * root / (math.sqrt(k) + root) ** 2 / (2 * math.sqrt(k))

    return scipy.integrate.quad(slope, 0, 2)[0]


def fermi(mu):
    return quad(lambda e: np.sqrt(e) * expit((mu - e) / 0.025), 0, 100)[0]


DOSED = -10 * math.exp(-0.74)
# A function, its point, its slope there, and the relative tolerance.
SLOPES = {
    "a narrow slope in an integral": (fermi, 7.0, math.sqrt(7) * (1 - (math.pi * 0.025 / 7) ** 2 / 24), 1e-7),
    "a narrow slope in an ODE": (
        lambda p: final(lambda t, y: expit((p - t) / 1e-3) - 0.1 * y, 10, [0.0], rtol=1e-3),
        3.9,
        math.exp(-0.61),
        3e-3,
    ),
    "a small derivative": (
        lambda w: 1e12 * quad(lambda t: np.sin(w * 1e-9 * t) ** 2 * np.exp(-t / 10), 0, 50)[0],
        3e9,
        1e3 * ((np.exp(50 * (z := 6j - 0.1)) * (50 * z - 1) + 1) / z**2).imag,
        1e-6,
    ),
    "if": (dosed, 1.3, DOSED, 1e-7),
    "heaviside": (lambda p: dosed(p, lambda t, p: 10 * np.heaviside(t - p, 0.5)), 1.3, DOSED, 1e-7),
    "searchsorted": (
        lambda p: dosed(p, lambda t, p: (np.array([0, 10.0]) + 0 * p)[np.searchsorted(p * np.ones(1), t)]),
        1.3,
        DOSED,
        1e-7,
    ),
    "friction": (rubbing, 2.0, ad.derivative(rubbing_by_hand, NATIVE, 2.0), 1e-6),
    "nested": (lambda p: quad(ad.checkpoint(lambda t: step(t, p)), 0, 1)[0], 0.39, 1, 1e-9),
    "at a limit": (lambda p: quad(lambda t: step(t, p), 0, p)[0], 0.39, 1, 1e-9),
    "an ODE split at its switch": (split_at_the_switch, 0.39, 1, 1e-7),
    "an event": (lambda g: drop([g, 100.0]).t_events[0][0], 9.8, -math.sqrt(50 / 9.8**3), 1e-8),
    "far out": (
        lambda p: quad(lambda x: x**3 / np.expm1(x / p), 0, np.inf)[0],
        1.5,
        4 * 1.5**3 * math.pi**4 / 15,
        1e-8,
    ),
    "an infinite slope at the start": (root_at_the_start, 0.5, by_integral(0.5), 1e-5),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SLOPES)
def test_each_slope_on_every_engine(run, name):
    f, x, slope, rtol = SLOPES[name]
    assert_close(run(ad.gradient, f, x), slope, rtol=rtol)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", in_turn(SLOPES, 3))
def test_each_slope_forwards(name):
    f, x, slope, rtol = SLOPES[name]
    assert_close(ad.derivative(f, NATIVE, x), slope, rtol=rtol)


def drained(c):
    return final(lambda t, y: -np.minimum(y, c), 4, [3.0])


CURVATURES = {
    "integral": (lambda p: quad(lambda t: np.maximum(t - p, 0), 0, 1)[0], 0.39, 1),
    "ODE": (drained, 1.1, ad.second_derivative(lambda c: c * np.exp(3 / c - 5), NATIVE, 1.1)),
}


@pytest.mark.parametrize("name", CURVATURES)
def test_a_kink_is_a_jump_at_second_order(run, name):
    f, x, curvature = CURVATURES[name]
    assert_close(run(ad.hvp, f, x, 1.0), curvature, rtol=1e-6)


def test_complex_limits_in_either_order(run):
    def f(p, quad=quad):
        return quad(lambda t: np.exp(1j * p * t), 1, 0, complex_func=True)[0].imag

    slope = (f(0.7 + 1e-5, scipy.integrate.quad) - f(0.7 - 1e-5, scipy.integrate.quad)) / 2e-5
    assert_close(run(ad.gradient, f, 0.7), slope, rtol=1e-7)


def both_orders(f, x):
    """The slope in each mode, and the curvature in each."""
    return [op(f, NATIVE, x) for op in (ad.gradient, ad.derivative, ad.hessian, ad.second_derivative)]


@pytest.mark.parametrize("method", [*METHODS, "odeint"])
def test_a_switch_in_the_state_with_each_method(method):
    def f(p):
        return rubbing(p, np.sign, method)

    expected = both_orders(rubbing_by_hand, 2.0)
    assert_close(ad.gradient(f, NATIVE, 2.0), expected[0], rtol=1e-5)
    if method in in_turn([*METHODS, "odeint"], 7):
        assert_close(both_orders(f, 2.0), expected, rtol=1e-5)


def looped(t, p):
    return ad.while_loop(lambda s: s[0] < t, lambda s: (s[0] + p, s[1] + 1.0), (p, 0.0 * p))[1]


# Each changes its piece only where t is p, within (0.5, 1).
NOT_SMOOTH = {
    "less": lambda t, p: t < p,
    "less_equal": lambda t, p: t <= p,
    "sign": lambda t, p: np.sign(t - p),
    "signbit": lambda t, p: np.signbit(t - p),
    "floor": lambda t, p: np.floor(t / p),
    "ceil": lambda t, p: np.ceil(t / p),
    "trunc": lambda t, p: np.trunc(t / p),
    "round": lambda t, p: np.rint(t / p / 2),
    "floor_divide": lambda t, p: t // p,
    "remainder": lambda t, p: t % p,
    "astype": lambda t, p: (t / p * np.ones(1)).astype(int)[0],
    "atan2": lambda t, p: np.arctan2(t - p, -1.0),
    "argmax": lambda t, p: np.argmax(np.stack([t, p, 0 * p])),
    "argmin": lambda t, p: np.argmin(np.stack([t, p, 9 * p])),
    "argsort": lambda t, p: np.argsort(np.stack([t, 9 * p, p]))[0],
    "slogdet": lambda t, p: np.linalg.slogdet(np.diag(np.stack([t - p, p])))[0],
    "log": lambda t, p: np.log(-1 + 1j * (t - p)).imag,
    "sqrt": lambda t, p: np.sqrt(-1 + 1j * (t - p)).imag,
    **{
        name: lambda t, p, name=name: getattr(np, name.replace("a", "arc", 1))(-2 + 1j * (t - p)).imag
        for name in ["log1p", "asin", "acos", "acosh", "atanh"]
    },
    "atan": lambda t, p: np.arctan(t - p + 2j).real,
    "asinh": lambda t, p: np.arcsinh(t - p + 2j).real,
    "pow": lambda t, p: ((-1 + 1j * (t - p)) ** 0.3).imag,
    "abs": lambda t, p: abs(t - p),
    "relu": lambda t, p: ad.ops.relu(t - p),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "max": lambda t, p: np.max(np.stack([t, p, 0 * p])),
    "min": lambda t, p: np.min(np.stack([t, p, 9 * p])),
    "equal": lambda t, p: np.maximum(t, p) == p,
    "not_equal": lambda t, p: np.maximum(t, p) != p,
    "multiply": lambda t, p: (d := t - p) / np.sqrt(d * d),
    "matmul": lambda t, p: (d := (t - p) * np.ones(2))[0] / np.sqrt(d @ d),
    "divide": lambda t, p: np.arctan(1 / (t - p)),
    "square": lambda t, p: (t - p) / np.sqrt(np.square(t - p)),
    "hypot": lambda t, p: (t - p) / np.hypot(t - p, 0),
    "norm": lambda t, p: (t - p) / np.linalg.norm(np.stack([t - p, 2 * (t - p)])),
    "cond": lambda t, p: ad.cond(t > 0.55, lambda: step(t, p), lambda: 1 + 0 * p),
    "scan": lambda t, p: ad.scan(lambda s, k: (s + step(t, k * p), None), 0 * p, np.array([1.0, 3.0]))[0],
    "while_loop": looped,
}


def by_hand(name, p):
    def total(p):
        x, weights = np.polynomial.legendre.leggauss(20)
        parts = [((a + b) / 2 + (b - a) / 2 * x, (b - a) / 2 * weights) for a, b in [(0.5, p), (p, 1)]]
        return sum(
            w @ [np.exp(t * p) * float(NOT_SMOOTH[name](t, np.float64(p))) for t in ts] for ts, w in parts
        )

    line = [total(p + 2e-3 * k) for k in range(-2, 3)]
    return np.dot([1, -8, 0, 8, -1], line) / 24e-3, np.dot([-1, 16, -30, 16, -1], line) / 48e-6


@pytest.mark.parametrize("name", NOT_SMOOTH)
def test_each_primitive_that_is_not_smooth(name):
    p = np.random.default_rng(list(name.encode())).uniform(0.6, 0.9)
    slope, curvature = by_hand(name, p)

    def integrand(t, p):
        return np.exp(t * p) * NOT_SMOOTH[name](t, p)

    def solved(p):
        # The switch is in the state, whose second element is the time.
        return final(lambda t, y: [integrand(y[1], p), 1], 0.5, [0.0, 0.5])

    def integral(p):
        return quad(integrand, 0.5, 1, args=(p,))[0]

    # Each ODE runs the C compiler, so those take turns, and so do the second derivatives.
    for f in [integral, solved][: 1 + (name in in_turn(NOT_SMOOTH, 14))]:
        assert_close(ad.gradient(f, NATIVE, p), slope, rtol=1e-6, atol=1e-7)
        # The second derivative of v / |v| is rounding error divided by v**2.
        is_due = IS_WHOLE or (f is integral and name in in_turn(NOT_SMOOTH, 7))
        if is_due and name not in ("square", "hypot", "norm", "multiply", "matmul"):
            assert_close(ad.hessian(f, NATIVE, p), curvature, rtol=1e-4, atol=1e-5)


def test_every_primitive_says_where_it_is_smooth():
    assert [name for name, primitive in PRIMITIVES.items() if not is_declared(primitive)] == []
    assert _SWITCHES.keys() <= NOT_SMOOTH.keys()


def test_a_primitive_that_does_not_say_is_refused_and_the_remedy_works(monkeypatch):
    monkeypatch.setattr(switching, "_SMOOTH", switching._SMOOTH - {"tan"})
    with pytest.raises(ad.TraceError, match="uses tan, which does not say"):
        ad.gradient(lambda p: quad(lambda t: p * np.tan(t), 0, 1)[0], NATIVE, 1.0)
    slope = ad.gradient(lambda p: quad(lambda t: p * np.sin(t) / np.cos(t), 0, 1)[0], NATIVE, 1.0)
    assert_close(slope, -math.log(math.cos(1)))


@pytest.mark.parametrize("op", [ad.gradient, ad.derivative])
def test_a_dose_of_zero_is_seen(op):
    def f(size):
        return final(lambda t, y: (size if 1 < t < 1.5 else 0.0) - y, 3, [0.0], rtol=1e-3)

    assert_close(op(f, NATIVE, 0.0), math.exp(-1.5) - math.exp(-2), rtol=1e-3)


@pytest.mark.parametrize(
    ("integral", "slope"),
    [
        (lambda p: quad(lambda t: np.sqrt(t - p) if t > p else 0.0, 0, 1), -math.sqrt(0.4)),
        (lambda p: quad(lambda t: p / np.sqrt(1 - t * t), -1, 1), math.pi),
        (
            lambda p: quad(lambda t: abs(t - 0.5) ** (-p / 2), 0, 1, points=[0.5]),
            0.5**0.7 * (math.log(2) / 0.7 + 1 / 0.49),
        ),
        (lambda p: quad(lambda t: np.sqrt(p - t), 0, p), math.sqrt(0.6)),
        (lambda p: quad(lambda t: np.sqrt(np.maximum(p * p - t * t, 0)), -1, 1), 0.6 * math.pi),
    ],
)
def test_an_infinite_slope_at_an_edge(integral, slope):
    assert_close(ad.gradient(lambda p: integral(p)[0], NATIVE, 0.6), slope, rtol=1e-5)


def test_jumps_that_defeat_scipy_leave_the_derivative_sound():
    with pytest.warns(scipy.integrate.IntegrationWarning):
        slope = ad.gradient(lambda p: quad(lambda t: np.floor(t / p), 0, 1, limit=9)[0], NATIVE, 0.13)
    assert_close(slope, -sum(range(8)))


def test_switches_that_coincide():
    sizes = np.array([1.0, 2, 4])

    def solved(p):
        return final(lambda t, y: sizes @ (t > p) + 8 * (t > 1) - y, 2, [0.0])

    for op in ad.gradient, ad.jacobian:
        assert_close(op(solved, NATIVE, np.ones(3)), -sizes / math.e, rtol=1e-7)
    assert_close(ad.gradient(lambda p: quad(lambda t: sizes @ (t > p), 0, 2)[0], NATIVE, np.ones(3)), -sizes)


def test_a_state_that_stays_at_its_switch():
    def f(k):
        return solve_ivp(lambda t, y: [-k * (y[0] > 0), 1.0 * (y[0] > 0)], (0, 3), [1.0, 0], **TIGHT).y[:, -1]

    assert_close(ad.derivative(f, NATIVE, 0.5), [0, -4], rtol=1e-6, atol=1e-8)


def test_a_slope_far_narrower_than_the_steps():
    def f(p):
        return final(lambda t, y: np.tanh((p - t) / 1e-7) - 0.1 * y, 10, [5.0], rtol=1e-3)

    assert_close(both_orders(f, 3.9)[:2], [2 * math.exp(-0.61)] * 2, rtol=1e-2)


def test_vectors_double_integrals_and_reversed_ranges():
    def vector(p):
        return quad_vec(lambda t: t * (t < p * np.array([1, 2.0])), 1, 0)[0].sum()

    def area(p):
        return dblquad(lambda y, x: x * (y < p * x), 0.5, 1, 0, 1, epsabs=0.1, epsrel=1e-3)[0]

    assert_close(both_orders(vector, 0.3), [-1.5, -1.5, -5, -5], rtol=1e-7)
    assert_close(ad.gradient(area, NATIVE, 0.6), 7 / 24, rtol=1e-6)
    assert_close(
        ad.gradient(lambda p: final(lambda t, y: step(t, p) + 0 * y, -1, [0.0], t0=1), NATIVE, 0.3), -1
    )


def test_odeints_derivative_sees_what_tcrit_showed_it():
    def f(p):
        pulse = lambda y, t: p * np.exp(-(((t - 5) / 1e-2) ** 2))  # noqa: E731
        return odeint(pulse, [0.0], [0, 5, 10], tcrit=[5.0, 10.0])[-1, 0]

    assert_close(ad.value_and_gradient(f, NATIVE, 1.0), [0.01 * math.sqrt(math.pi)] * 2, rtol=1e-4)


def test_odeints_derivative_sees_each_pulse_that_its_steps_happened_on():
    def f(p, centre):
        return odeint(lambda y, t: p * np.exp(-(((t - centre) / 0.03) ** 2)), [0.0], np.arange(101) / 10)[
            -1, 0
        ]

    found = np.array([ad.value_and_gradient(f, NATIVE, 1.0, centre) for centre in np.arange(0.3, 4, 0.21)])
    seen = found[found[:, 0] > 0.05]
    assert 0 < len(seen) < len(found)
    assert_close(seen[:, 1], seen[:, 0], rtol=1e-4)


@pytest.mark.parametrize("op", [ad.gradient, ad.derivative])
def test_chattering_is_refused_and_its_remedies_work(op):
    def f(p, sign=np.sign, **options):
        return solve_ivp(lambda t, y: [-sign(y[0]), y[0]], (0, 1), [p, 0], atol=1e-4, **options).y[1, -1]

    with pytest.raises(ad.ConvergenceError, match=r"test_switches.* at 0\.7[45]\d* it chatters"):
        op(f, NATIVE, 0.75)
    assert_close(op(lambda p: f(p, lambda y: np.tanh(y / 1e-2)), NATIVE, 0.75), 0.75, rtol=2e-2)
    assert_close(op(lambda p: f(p, events=event(lambda t, y: y[0] - 1e-3)), NATIVE, 0.75), 0.75, rtol=2e-2)


def test_a_tangential_crossing_is_refused_and_its_remedy_works():
    def above(p, rtol):
        def slope(t, y):
            return [1.0 * (y[1] > p), y[2], -2]

        return final(slope, 2, [0, 0, 2.0], rtol=rtol, atol=1e-12, max_step=2e-3)

    def arrival(p, rtol):
        found = solve_ivp(
            lambda t, y: [y[1], -2], (0, 2), [0, 2.0], events=lambda t, y: y[0] - p, rtol=rtol, max_step=2e-3
        )
        return found.t_events[0][0]

    for f, slope in (above, -100), (arrival, 50):
        with pytest.raises(ad.ConvergenceError, match=r"test_switches.* at 0\.99.* at a tangent"):
            ad.gradient(f, NATIVE, 1 - 1e-4, 1e-3)
        assert_close(ad.gradient(f, NATIVE, 1 - 1e-4, 1e-9), slope, rtol=1e-4)


def test_a_jump_that_no_switch_shows_is_refused():
    root = ad.implicit(lambda u, s: u * u - 1 + 0 * s, lambda s: math.copysign(1, s))
    with pytest.raises(ad.TraceError, match=r"test_switches.* jumps at 0\.39,"):
        ad.gradient(lambda p: quad(lambda t: root(t - p), 0, 1)[0], NATIVE, 0.39)
    slope = ad.gradient(lambda p: quad(lambda t: np.where(t < p, -1, 1) * root(p), 0, 1)[0], NATIVE, 0.39)
    assert_close(slope, -2)


def stiff(p, method):
    return solve_ivp(lambda t, y: 1e17 * (p * t - y), (1, 2), [p], method).y[0, -1]


# What fails, the words of its error, what follows the remedy, and the slope of that at 1.
REMEDIES = {
    "end the interval": (
        lambda p: final(lambda t, y: y * y, 2, [p], rtol=1e-6),
        r"failed at t = (1|0\.999)",
        lambda p: final(lambda t, y: y * y, 0.5, [p], rtol=1e-6),
        4,
    ),
    "Radau": (lambda p: stiff(p, "RK45"), "failed at t = 1", lambda p: stiff(p, "Radau"), 2),
    "mxstep": (
        lambda p: odeint(lambda y, t: -y, p, [0, 1e-9, 1], mxstep=9)[-1, 0],
        r"failed at t = \d\.\d+e-0",
        lambda p: odeint(lambda y, t: -y, p, [0, 1e-9, 1], mxstep=999)[-1, 0],
        1 / math.e,
    ),
    "limit": (
        lambda p: quad(lambda t: p * np.cos(99 * t), 0, 1, limit=2)[0],
        "between 0 and 1",
        lambda p: quad(lambda t: p * np.cos(99 * t), 0, 1, limit=99)[0],
        math.sin(99) / 99,
    ),
    "points": (
        lambda p: quad(lambda t: p * abs(t - 0.37129) ** -0.5, 0, 1)[0],
        "between 0 and 1",
        lambda p: quad(lambda t: p * abs(t - 0.37129) ** -0.5, 0, 1, points=[0.37129])[0],
        2 * (0.37129**0.5 + 0.62871**0.5),
    ),
    "the variable": (
        lambda p: quad(lambda t: p / t / np.log(t) ** 2, 0, 0.5)[0],
        "between 0 and 0.5",
        lambda p: quad(lambda u: p / u**2, math.log(2), np.inf)[0],
        1 / math.log(2),
    ),
}


@pytest.mark.filterwarnings(
    "ignore::scipy.integrate.ODEintWarning", "ignore::scipy.integrate.IntegrationWarning"
)
@pytest.mark.parametrize("name", REMEDIES)
def test_each_remedy_for_a_failed_solve(name):
    failing, words, mended, slope = REMEDIES[name]
    with pytest.raises(ad.ConvergenceError, match=f"(?s){words}.*(?i:{name})"):
        ad.gradient(failing, NATIVE, 1.0)
    assert_close(ad.gradient(mended, NATIVE, 1.0), slope, rtol=1e-4)


def test_the_dense_output_has_scipys_attributes():
    def f(rate, solve=solve_ivp):
        found = solve(lambda t, y: -rate * y, (1, 0), [1.0], dense_output=True).sol
        return [found.ts, found.ts_sorted, found.n_segments, found.ascending, found.side == "left"]

    ours = ad.gradient(lambda rate: (rate, f(rate)), NATIVE, 2.0, has_aux=True)[1]
    for found, expected in zip(ours, f(2.0, scipy.integrate.solve_ivp), strict=True):
        assert_close(found, expected)
