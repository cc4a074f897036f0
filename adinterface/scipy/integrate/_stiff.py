"""SciPy's implicit solvers, on a compiled right-hand side and Jacobian."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.integrate

from adinterface._custom.host_functions import compiled
from adinterface._custom.linear import Jacobian
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array
from adinterface.scipy.integrate._trajectory import Arguments, Stretch, report_of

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


@functools.cache
def _sampling(degree: int) -> tuple[Array, Array]:
    """Fractions of a step, and the matrix that maps the rises up to them to a polynomial's coefficients."""
    fractions = (1 - np.cos(np.linspace(0, np.pi, degree + 1)[1:])) / 2
    return fractions, np.linalg.inv(fractions[:, None] ** np.arange(1, degree + 1))


def steps(field: Function, method: str, options: dict[str, Any], given: Arguments) -> Iterator[Stretch]:
    """One step at a time. To follow `odeint`, the options have its `tcrit`, and `tout`, its next time."""
    t, y, end, slope = float(given.t0), given.y0, float(given.end), on_host(field, given.captured)
    # LSODA finds a band by differences at little cost. Differences also get away from an infinite slope.
    is_banded = options.get("lband") is not None or options.get("uband") is not None
    if not is_banded and np.isfinite(on_host(Jacobian.of(field, 1).entries, given.captured)(t, y)).all():
        options["jac"] = jacobian_of(field, given.captured, is_dense=method == "LSODA")
    critical = {stop for stop in np.ravel(options.pop("tcrit", ())) if (stop - t) * (stop - end) < 0}
    stops, (fractions, fit) = sorted({*critical, end}, reverse=end < t), _sampling(DEGREES[method])
    if (first := options.pop("tout", None)) is not None:
        # LSODA chooses its first step by that time, and all its other steps follow from the first.
        if not (size := abs(options.pop("first_step", 0))):
            (probe := scipy.integrate.LSODA(slope, t, y, first, **options)).step()
            size = probe.step_size or 0
        options["first_step"] = min(size, abs(stops[0] - t)) or None
    for stop in stops:
        solver = getattr(scipy.integrate, method)(slope, t, y, stop, **options)
        options.pop("first_step", None)
        while solver.status == "running":
            report = report_of(solver.step(), solver.nfev, solver.njev, solver.nlu)
            polynomials = np.empty((int(solver.t != t), len(fit) + 1, len(y)))
            for polynomial in polynomials:
                polynomial[0] = y
                polynomial[1:] = fit @ (solver.dense_output()(t + (solver.t - t) * fractions).T - y)
            knots, t, y = np.full(len(polynomials), t), solver.t, solver.y
            yield Stretch(knots, polynomials, t, y, report)
        if solver.status == "failed":
            return
