"""Functions of `adinterface.scipy`. Most leave the backend for a value, and return for the derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

import adinterface as ad
from adinterface import scipy
from adinterface_testsuite._scenarios.family import Family


def _kepler(p: Any) -> Any:
    return scipy.optimize.brentq(lambda u: u - p[0] * np.sin(u) - p[1], 0, 3, xtol=1e-15)


def _decay(p: Any) -> Any:
    """A linear equation with a polynomial solution, on which the solver and its adjoint make no error."""
    solution = scipy.integrate.solve_ivp(
        lambda t, y: [p[0] * y[1], p[1] * t], (0, 1), [1, p[2]], t_eval=[0.5, 1], rtol=1e-12, atol=1e-12
    )
    return solution.y[0]


_cube_root = ad.implicit(lambda u, p: u**3 - p, np.cbrt)


def _cube_roots(p: Any) -> Any:
    return p * _cube_root(p)


@Family
def _scipy(add: Family) -> None:
    add("Bessel function", lambda x: x * scipy.special.jv(1.5, x), 1 + add.positive(3))
    add("root", _kepler, add.positive(2))
    add("implicit function", _cube_roots, add.positive(3))
    add("differential equation", _decay, add.positive(3))
    add("matrix exponential", lambda a: scipy.linalg.expm(a), 0.5 * add.normal(2, 2))
    add(
        "density",
        lambda p, x: scipy.stats.gamma.logpdf(x, p[0], scale=p[1]),
        add.positive(2),
        add.positive(3),
    )
    add("filter", lambda x: scipy.signal.lfilter(x[:2], [1, x[2]], x), add.positive(4))
