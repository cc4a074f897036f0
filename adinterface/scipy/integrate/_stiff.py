"""SciPy's implicit solvers, on a compiled right-hand side and Jacobian."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.integrate

from adinterface._custom.host_functions import compiled
from adinterface._custom.linear import Jacobian
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array
from adinterface.scipy.integrate._trajectory import Trajectory

# LSODA's own interpolant may have degree 12, but within one step this one is as good.
DEGREES = {"Radau": 3, "BDF": 5, "LSODA": 7}

Field = Callable[[float, Array], Any]


def on_host(field: Function, captured: Arrays) -> Field:
    """A function of the time, the state and `captured`, as SciPy calls it."""
    run = compiled(field)
    return lambda t, y: run([np.asarray(t, float), y, *captured])[0]


def jacobian_of(field: Function, captured: Arrays, *, is_dense: bool) -> Field:
    jacobian = Jacobian.of(field, 1)
    entries = on_host(jacobian.entries, captured)

    def matrix(t: float, y: Array) -> Any:
        # It only guides Newton's method, and SciPy refuses an infinite slope.
        found = entries(t, y)
        found = jacobian.matrix(np.where(np.isfinite(found), found, 0))
        return found.toarray() if is_dense and jacobian.pattern is not None else found

    return matrix


def solve(
    field: Function,
    method: str,
    options: Mapping[str, Any],
    t0: Array,
    end: Array,
    y0: Array,
    captured: Arrays,
) -> Trajectory:
    """The solution of `y' = field(t, y, *captured)`."""
    # LSODA finds a band by differences at little cost.
    if options.get("lband") is None and options.get("uband") is None:
        options = {**options, "jac": jacobian_of(field, captured, is_dense=method == "LSODA")}
    result = scipy.integrate.solve_ivp(
        on_host(field, captured), (t0, end), y0, method, dense_output=True, **options
    )
    if t0 == end:
        result.t, result.y = result.t[:1], result.y[:, :1]
    return Trajectory.sampled(result, y0, DEGREES[method], -1.0 if end < t0 else 1.0)
