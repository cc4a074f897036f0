"""Every function's value against SciPy's, and its derivatives against finite differences of SciPy's.

Many calls share one program. Each has its own row of `x`, so that one gradient holds all of theirs.
"""

import functools
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
from adinterface.scipy._registry import RULES
from sampling import in_turn, turn
from scipy_calls import FAMILIES, POINT, find

DIRECTION = np.array([0.7, -0.4, 0.5, 0.9])


def is_offered(name):
    """Whether this SciPy has the function, and it is not a method for which a distribution has no formula."""
    try:
        find(name, "adinterface."), find(name)
    except AttributeError:
        return False
    return not name.startswith("stats.") or name.count(".") == 1 or name in RULES


CALLS = {name: call for family in FAMILIES.values() for name, call in family.items() if is_offered(name)}


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def summary(results):
    """One real number that depends on every finite element."""
    total = 0.0
    for i, y in enumerate(results):
        if np.result_type(y).kind in "fc":
            weights = np.cos(np.arange(np.size(y)) + i + 0.3).reshape(np.shape(y))
            y = y.real + 0.7 * y.imag if np.iscomplexobj(y) else y
            total = total + np.sum(weights * np.where(np.isfinite(y), y, 0))
    return total


def difference(f, x, direction, step):
    """A central difference of the fourth order."""
    ahead = [f(x + k * step * direction) for k in (-2, -1, 1, 2)]
    return (ahead[0] - 8 * ahead[1] + 8 * ahead[2] - ahead[3]) / (12 * step)


@functools.cache
def expected(name):
    """From SciPy alone: the results, the gradient of their summary, and its curvature along `DIRECTION`."""
    call, function, step = CALLS[name], find(name), 2e-4

    def f(x):
        return summary(leaves(call(function, x)))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        slopes = [difference(f, POINT, axis, step) for axis in np.eye(4)]
        line = [f(POINT + k * step * DIRECTION) for k in range(-2, 3)]
        curvature = np.dot([-1, 16, -30, 16, -1], line) / (12 * step**2)
        return leaves(call(function, POINT.copy())), np.array(slopes), curvature, max(1, abs(line[2]))


def faults(names, backend, *, prepared=False, forward=False):
    """What is wrong with these calls, in words."""
    functions = [find(name, "adinterface.") for name in names]

    def results(x):
        return [leaves(CALLS[name](f, row)) for name, f, row in zip(names, functions, x, strict=True)]

    def total(x):
        found = results(x)
        return sum(map(summary, found)) + 0 * x[0, 0], found

    def along(x):
        (_, found), slopes = ad.value_and_gradient(total, backend, x, has_aux=True)
        return np.sum(slopes * DIRECTION), (found, slopes)

    x = np.tile(POINT, (len(names), 1))
    if prepared:
        run = ad.prepare(ad.value_and_gradient, along, backend, x, has_aux=True)
        (_, (values, slopes)), bends = run(x)
        assert run.info.compiled
    else:
        (_, (values, slopes)), bends = ad.value_and_gradient(along, backend, x, has_aux=True)
    for name, ours, slope, bend in zip(names, values, slopes, bends, strict=True):
        theirs, gradient, curvature, size = expected(name)
        kinds = [[(np.shape(y), np.asarray(y).dtype) for y in side] for side in (ours, theirs)]
        if kinds[0] != kinds[1]:
            yield f"{name} gives {kinds[0]}, not {kinds[1]}"
        elif not all(np.allclose(a, b, 1e-9, 1e-11, True) for a, b in zip(ours, theirs, strict=True)):
            yield f"{name} gives {ours}, not {theirs}"
        elif not np.allclose(slope, gradient, 1e-7, 1e-8 * size):
            yield f"{name} has the gradient {slope}, not {gradient}"
        elif not np.allclose(bend @ DIRECTION, curvature, 1e-5, 1e-5 * size):
            yield f"{name} has the curvature {bend @ DIRECTION}, not {curvature}"
    if forward:
        summaries = lambda x: np.stack([summary(y) + 0 * x[0, 0] for y in results(x)])  # noqa: E731
        pushed = ad.pushforward(summaries, backend, x, np.tile(DIRECTION, (len(names), 1)))
        for name, slope in zip(names, pushed, strict=True):
            _, gradient, _, size = expected(name)
            if not np.allclose(slope, gradient @ DIRECTION, 1e-7, 1e-7 * size):
                yield f"{name} has the tangent {slope}, not {gradient @ DIRECTION}"


def names_in(family):
    return [name for name in FAMILIES[family] if name in CALLS]


@pytest.mark.parametrize("family", FAMILIES)
def test_on_each_engine(family, engine):
    """JAX compiles each primitive at each shape, so it gets a sample."""
    names = in_turn(names_in(family), 100) if engine.name == "jax" else names_in(family)
    # One call that meets a tie makes its whole program run again.
    for start in range(0, len(names), 8):
        found = faults(names[start : start + 8], engine, forward=engine.name == "numpy")
        assert [*found] == [], f"on turn {turn()}"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_sample_compiles(family):
    for name in in_turn(names_in(family), 80 if family == "stats" else 20):
        assert [*faults([name], ad.AutoNumPy(), prepared=True)] == [], f"on turn {turn()}"


def test_the_draws_of_scipys_logarithm_are_not_those_of_f():
    assert [*faults(["linalg.logm"], ad.AutoNumPy(), prepared=True)] == []


@pytest.mark.parametrize("name", ["CubicSpline", "PchipInterpolator", "interp1d", "make_interp_spline"])
def test_an_interpolator_of_plain_data_compiles(name):
    knots, points = np.linspace(0, 1, 7), np.array([0.21, 0.66])
    ours, theirs = (
        find(f"interpolate.{name}", side)(knots, np.sin(3 * knots)) for side in ("adinterface.", "")
    )
    slopes = ad.prepare(ad.gradient, lambda x: np.sum(ours(x)), ad.AutoNumPy(), points + 0.2)
    np.testing.assert_allclose(slopes(points), difference(theirs, points, 1, 1e-4), 1e-7)
    assert slopes.info.compiled


def test_it_covers_most_of_what_jax_offers():
    def is_in_jax(name):
        try:
            return callable(find(name, "jax."))
        except (AttributeError, ImportError):
            return False

    functions = {name.partition("__")[0] for name in CALLS if not name.startswith("numpy.")}
    assert sum(map(is_in_jax, functions)) >= 180, sum(map(is_in_jax, functions))


def test_the_manual_lists_the_registry():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/list_functions.py"))
    assert script["SCIPY_PAGE"].read_text() == script["scipy_page"](), "Run `python docs/list_functions.py`."
