"""Exceptions are results: `f`'s own `except` runs, whichever side it was prepared on."""

import math
import sys
import types

import numpy as np
import pytest

import adinterface as ad
from adinterface.scipy import optimize


def _root(a):
    return math.sqrt(a)


def by_brentq(a):
    return optimize.brentq(lambda u: u * u - a, 0, 10, xtol=1e-14)


def by_implicit(a):
    return ad.implicit(lambda u, a: u * u - a, _root)(a)


def by_rule(a):
    return ad.custom_rule(_root, lambda a, y, dy: dy / (2 * y))(a)


def by_unused_result(a):
    by_rule(a)
    return np.sqrt(abs(a))


def before_a_branch(a):
    root = by_brentq(a)
    return root if root > 1 else 0 * root


def by_errstate(a):
    with np.errstate(all="raise"):
        return np.sqrt(a)


def by_math(a):
    return _adapted.root(a)


_adapted = types.ModuleType("adapted_roots")
exec("import math\ndef root(a):\n    return math.exp(math.log(a) / 2)", vars(_adapted))


def penalised(root):
    def f(a):
        try:
            return root(a) + 0 * a
        except (ValueError, FloatingPointError):
            return 1e10 + a

    return f


ANSWERS = {4.0: (2, 0.25), -4.0: (1e10 - 4, 1), 16.0: (4, 0.125)}


@pytest.mark.parametrize("points", [(4.0, -4.0, 16.0), (-4.0, 4.0, -4.0, 16.0)], ids=["inside", "outside"])
@pytest.mark.parametrize(
    "root", [by_brentq, by_implicit, by_rule, by_unused_result, before_a_branch, by_errstate, by_math]
)
def test_the_except_of_f_runs(engine, root, points, monkeypatch):
    monkeypatch.setitem(sys.modules, _adapted.__name__, _adapted)
    with ad.adapt(_adapted):
        f = penalised(root)
        p = ad.prepare(ad.value_and_gradient, f, engine, points[0])
        for a in points:
            assert np.allclose(p(a), ANSWERS[a], rtol=1e-9)
        assert p.info.compiled == (engine.name in ("numpy", "jax"))
        assert np.allclose(ad.value_and_gradient(f, engine, points[0]), ANSWERS[points[0]], rtol=1e-9)


def test_a_callback_that_the_gradient_does_not_need_still_raises(compiler):
    p = ad.prepare(ad.gradient, by_unused_result, compiler, 4.0)
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        p(-4.0)


@pytest.mark.parametrize(
    ("kind", "g", "bad"),
    [
        ("divide", np.log, 0.0),
        ("over", np.exp, 1e3),
        ("under", np.exp, -1e3),
        ("invalid", lambda x: x / x, 0.0),
    ],
)
def test_each_error_state_raises_only_its_own(run, kind, g, bad):
    def f(x, modes):
        with np.errstate(all="ignore"), np.errstate(**modes):
            return g(x)

    others = dict.fromkeys({"divide", "over", "under", "invalid"} - {kind}, "raise")
    x = np.array([bad, 1.0])
    assert np.allclose(run(ad.evaluate, f, x, others), f(x, {}), equal_nan=True)
    with pytest.raises(FloatingPointError, match=kind):
        run(ad.evaluate, f, x, {kind: "raise"})


@pytest.mark.parametrize("g", [np.prod, lambda x: x @ x, lambda x: np.add(x, x, out=x)[0], lambda x: x.sum()])
def test_functions_and_products_raise_too(engine, g):
    def f(x):
        with np.errstate(over="raise"):
            return g(x)

    p = ad.prepare(ad.evaluate, f, engine)
    assert p(np.full(2, 2.0)) == g(np.full(2, 2.0)) and p(np.full(2, np.inf)) == np.inf
    with pytest.raises(FloatingPointError, match="overflow"):
        p(np.full(2, 1e308))
