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
from adinterface.scipy.integrate._events import Events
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
    events: Events | None,
) -> Trajectory:
    """The solution of `y' = field(t, y, *captured)`."""
    # LSODA finds a band by differences at little cost. Differences also get away from an infinite slope.
    is_banded = options.get("lband") is not None or options.get("uband") is not None
    if not is_banded and np.isfinite(on_host(Jacobian.of(field, 1).entries, captured)(t0, y0)).all():
        options = {**options, "jac": jacobian_of(field, captured, is_dense=method == "LSODA")}
    options, direction, paths = dict(options), -1.0 if end < t0 else 1.0, list[Trajectory]()
    # What `odeint` may not step across, this may not either.
    stops = [t for t in np.ravel(options.pop("tcrit", ())) if (t - t0) * (t - end) < 0]
    for stop in *sorted(set(stops), reverse=direction < 0), end:
        result = scipy.integrate.solve_ivp(
            on_host(field, captured),
            (t0, stop),
            y0,
            method,
            dense_output=True,
            events=events and events.for_scipy(captured),
            **options,
        )
        if t0 == stop:
            result.t, result.y = result.t[:1], result.y[:, :1]
        paths.append(path := Trajectory.sampled(result, y0, DEGREES[method], direction))
        t0, y0 = stop, result.y[:, -1]
        if result.status:
            break
    path.knots = np.concatenate([*(earlier.knots[:-1] for earlier in paths[:-1]), path.knots])
    path.polynomials = np.concatenate(
        [*(earlier.polynomials[:-1] for earlier in paths[:-1]), path.polynomials]
    )
    return path
