"""Programs whose traced value is right while their slope is not, and right programs that look like them."""

import math

import numpy as np
import pytest

import adinterface as ad
from adinterface.scipy.optimize import brentq
from support import assert_close

NATIVE = ad.AutoNumPy()
V = np.array([1.0, 2.0, 3.0])

pytestmark = pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning", "ignore::RuntimeWarning")


def special(p):
    return 1 + 0 * p if p == 0 else np.expm1(p) / p


def guarded(p):
    return np.where(p == 0, 1, np.expm1(p) / np.where(p == 0, 1, p))


def series(p):
    return 1 + p / 2 if p == 0 else np.expm1(p) / p


def rotated(w):
    angle = np.linalg.norm(w)
    axis = np.nan_to_num(w / angle)
    return V * np.cos(angle) + np.cross(axis, V) * np.sin(angle) + axis * (axis @ V) * (1 - np.cos(angle))


def rotated_by_sinc(w):
    half = np.sinc(np.linalg.norm(w) / (2 * np.pi))
    return V + np.sinc(np.linalg.norm(w) / np.pi) * np.cross(w, V) + half**2 / 2 * np.cross(w, np.cross(w, V))


def bisected(p):
    low, high = 0.0, 2.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if middle * middle > p else (middle, high)
    return low


def bisected_in_a_loop(p):
    def step(ends, _):
        middle = ends.mean()
        return np.where(middle * middle > p, np.stack([ends[0], middle]), np.stack([middle, ends[1]])), None

    return ad.scan(step, np.array([0.0, 2.0]), np.arange(50))[0][0]


def caught(x):
    try:
        return math.sin(x - 1.5)
    except Exception:
        return 0 * x


def caught_as_complex(x):
    try:
        return complex(x).real - 1.5
    except Exception:
        return 0 * x


def by_type(x):
    return x**2 if type(x) is float else x


LOST = {
    "a special value": (special, 0.0, "only at this point"),
    "a guarded argument": (guarded, 0.0, "only at this point"),
    "0/0": (rotated, np.zeros(3), "not finite at this point"),
    "bisection": (bisected, 2.0, "only through comparisons"),
    "a caught refusal": (caught, 1.5, "caught"),
    "type": (by_type, 1.5, "calls type"),
}
ALIKE = {
    "!=": (lambda p: np.expm1(p) / p if p != 0 else 1.0, 0.0, "only at this point"),
    "truth": (lambda p: np.expm1(p) / p if p else 1.0, 0.0, "only at this point"),
    "all": (lambda x: 0 * x if np.all(x == 1) else np.log(x), np.ones(2), "only at this point"),
    "allclose": (lambda x: 0 * x if np.allclose(x, 1) else np.log(x), np.ones(2), "only at this point"),
    "a small size": (lambda p: 1.0 if abs(p) < 1e-12 else np.expm1(p) / p, 0.0, "only at this point"),
    "a norm": (lambda w: rotated(w) if np.linalg.norm(w) > 0 else V, np.zeros(3), "only at this point"),
    "one element of x": (guarded, np.array([1.0, 0.0]), "only at this point"),
    "all of a product": (lambda x: guarded(V * x), np.zeros(3), "only at this point"),
    "a mask as a factor": (lambda x: (x != 1) * x + (x == 1), np.ones(2), "only at this point"),
    "cond": (lambda p: ad.cond(p == 0, lambda: 0 * p, lambda: np.sin(p)), 0.0, "only at this point"),
    "float32": (special, np.float32(0), "only at this point"),
    "a start at the solution": (lambda p: 1.5 if abs(p - 1.5) < 1e-9 else p, 1.5, "only at this point"),
    "a caught conversion": (caught_as_complex, 1.5, "__complex__"),
    "bisection in a loop": (bisected_in_a_loop, 2.0, "only through comparisons"),
    "type in a helper, with equal values": (lambda x: by_type(x), 1.0, "calls type"),
}


def assert_refused(call, f, x, words):
    with pytest.raises(ad.TraceError, match=words) as caught:
        call(ad.jacobian, f, x)
    assert "test_lost_slopes.py" in str(caught.value)


@pytest.mark.parametrize("name", LOST)
def test_a_lost_slope_is_refused(run, name):
    assert_refused(run, *LOST[name])


@pytest.mark.parametrize("name", ALIKE)
def test_its_kin_are_refused_too(name):
    assert_refused(lambda op, f, x: op(f, NATIVE, x), *ALIKE[name])


def test_a_mask_of_a_diagonal_costs_no_further_run():
    runs = []

    def energy(x):
        runs.append(None)
        gaps = x[:, None] - x
        return np.sum(np.where(gaps == 0, 0, np.log(np.abs(np.where(gaps == 0, 1, gaps)))))

    assert_close(ad.gradient(energy, NATIVE, V), [-3, 0, 3])
    assert len(runs) == 1


def test_each_remedy_works():
    assert ad.derivative(lambda p: np.where(p == 0, 1 + p / 2, guarded(p)), NATIVE, 0.0) == 0.5
    assert ad.derivative(series, NATIVE, 0.0) == 0.5
    assert_close(ad.jacobian(rotated_by_sinc, NATIVE, np.zeros(3))[0], [0, 3, -2])
    assert_close(ad.derivative(lambda p: brentq(lambda u: u * u - p, 0, 2), NATIVE, 2.0), 8**-0.5)
    assert ad.derivative(lambda p: p * bisected(ad.stop_gradient(p)), NATIVE, 2.0) == bisected(2.0)
    assert ad.derivative(lambda x: x**2 if isinstance(x, float) else x, NATIVE, 1.5) == 3


def test_a_prepared_operator_checks_each_path_once():
    plain = []

    def f(p):
        plain.append(p.__class__ is type(p))
        return series(p)

    slope = ad.prepare(ad.derivative, special, NATIVE, 1.0)
    with pytest.raises(ad.TraceError, match="only at this point"):
        slope(0.0)
    assert_close(slope(1.0), 1)
    slope = ad.prepare(ad.derivative, f, NATIVE, 0.0)
    count = len(plain)
    assert slope(0.0) == 0.5 and len(plain) == count


def test_a_lost_second_derivative_is_refused(engine):
    with pytest.raises(ad.TraceError, match="only at this point"):
        ad.second_derivative(series, engine, 0.0)


def test_it_takes_at_most_five_plain_runs():
    runs = []

    def f(p):
        runs.append(p)
        return special(p)

    with pytest.raises(ad.TraceError):
        ad.derivative(f, NATIVE, 0.0)
    assert [type(p) for p in runs].count(float) == 5
    runs.clear()
    ad.derivative(f, NATIVE, 1.0)
    assert len(runs) == 1


doubled = ad.custom_rule(lambda x: x + 0.0, lambda x, y, dy: 2 * dy)

RIGHT = {
    "a kink": (lambda p: 0 * p if p == 0 else abs(p), 0.0, 0),
    "a median": (lambda p: series(p) + np.median(np.stack([p, 0 * p, 3 * p, -p, 5 * p])), 0.0, 3.5),
    "a jump": (lambda p: 5 + 0 * p if p == 0 else p, 0.0, 0),
    "a step": (lambda p: 1.0 if p > 1 else 0.0, 1.00001, 0),
    "a flat point": (lambda p: 0 * p if p == 0 else p**3, 0.0, 0),
    "a large offset": (lambda p: 1e12 + series(p), 0.0, 0.5),
    "a small scale": (lambda p: np.sin(p * 1e9) if p == 1e-9 else np.sin(1e9 * p), 1e-9, 1e9 * np.cos(1)),
    "a rounded value": (lambda p: series(p).astype(np.float16), np.float64(0), 0.5),
    "the end of a domain": (lambda p: 0 * p if p == 0 else np.sqrt(p) ** 3, np.float64(0), 0),
    "stop_gradient": (lambda p: series(p) + ad.stop_gradient(p), 0.0, 0.5),
    "a custom rule": (lambda p: doubled(series(p)), 0.0, 1),
    "noise": (lambda p: series(p) + np.random.default_rng().normal(), 0.0, 0.5),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_program_is_not_refused(name):
    f, x, slope = RIGHT[name]
    assert_close(ad.gradient(f, NATIVE, x), slope)


def test_a_random_factor_of_zero_leaves_nothing_to_compare():
    slopes = ad.derivative(lambda p: (series(p) - 1) * np.random.default_rng().random(2000), NATIVE, 0.0)
    assert slopes.min() >= 0 and 0.4 < slopes.max() < 0.5


def test_a_harmless_use_of_type_costs_no_run():
    runs = []

    def f(pair):
        runs.append(f"{type(pair).__name__} or {type(pair[0])}")
        return sum(type(pair)(pair)) if type(pair) in (list, tuple) else pair

    assert ad.gradient(f, NATIVE, (1.0, 2.0)) == (1, 1) and len(runs) == 1


def test_aux_has_no_slope_to_compare():
    assert ad.gradient(lambda p: (series(p), special(p)), NATIVE, 0.0, has_aux=True) == (0.5, 1)


def test_the_check_uses_up_no_draws_and_allows_a_counter():
    rng, count = np.random.default_rng(0), np.zeros(1)

    def f(p, count):
        count += 1
        return series(p) * rng.random() * count[0]

    draws = np.random.default_rng(0).random(2)
    assert_close([ad.gradient(f, NATIVE, 0.0, count), rng.random(), count[0]], [draws[0] / 2, draws[1], 1])


def write_to_x(x, c):
    x[0] = 5
    return np.sum(c * x)


def write_to_constant(x, c):
    c[0] = 5
    return np.sum(c * x)


@pytest.mark.parametrize("f", [write_to_x, write_to_constant])
def test_a_write_to_shared_memory_is_refused(run, f):
    x = np.array([1.5, 2.5])
    with pytest.raises(ad.TraceError, match=r"shares its memory.* 13\.75, but it is 31\.25"):
        run(ad.gradient, f, x, x[:])


def test_memory_that_is_shared_only_at_a_later_call(engine):
    x = np.array([1.5, 2.5])
    slope = ad.prepare(ad.gradient, write_to_x, engine, x, x.copy())
    for c in x, x[::-1]:
        with pytest.raises(ad.TraceError, match="shares its memory"):
            slope(x, c)
    assert_close(slope(x, x.copy()), [0, 2.5])


def test_memory_that_is_shared_within_x():
    w = np.array([1.5, 2.5, 1.0])
    with pytest.raises(ad.TraceError, match="shares its memory"):
        ad.gradient(lambda p: write_to_x(*p), NATIVE, (w[1:], w[:2]))
    assert_close(ad.gradient(lambda p: write_to_x(*p), NATIVE, (w[:1], w[1:2])), [[0], [5]])


def test_shared_memory_that_does_no_harm():
    x = np.array([1.5, 2.5])
    assert_close(ad.gradient(lambda x, c: x @ c, NATIVE, x, x), x)
    assert_close(ad.gradient(lambda x, c: write_to_x(x, c[1]), NATIVE, x, x[:]), [0, 2.5])
    assert_close(ad.gradient(write_to_x, NATIVE, x, x.copy()), [0, 2.5])
