"""Gradients through ODE solves beside diffrax's, and what one custom rule adds to a prepared call."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

import adinterface as ad
from adinterface.scipy.integrate import solve_ivp
from adinterface.scipy.interpolate import CubicSpline
from benchmarks import toolkits
from benchmarks.figures import Figure, duration, ratio
from benchmarks.timing import Step, race, seconds
from benchmarks.workloads import Array, mlp

_GROUP = "Solvers and custom rules, prepared on AutoNumPy"
_TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def _predators(u: Array, p: Array) -> list[Array]:
    return [u[0] * (p[0] - p[1] * u[1]), u[1] * (p[3] * u[0] - p[2])]


def _robertson(u: Array, k: Array) -> list[Array]:
    slow, fast, back = k[0] * u[0], k[1] * u[1] ** 2, k[2] * u[1] * u[2]
    return [back - slow, slow - fast - back, fast]


class _Problem(NamedTuple):
    """The sum of squares of the first state at `times`, as a function of `rates`."""

    slope: Callable[[Array, Array], list[Array]]
    rates: list[float]
    start: list[float]
    times: Array
    method: str
    peer: str
    call_target: float
    preparation_target: float | None


_PROBLEMS = {
    "Lotka-Volterra": _Problem(
        _predators, [1.5, 1, 3, 1], [1, 1], np.linspace(0, 10, 50), "RK45", "Dopri5", 0.1, 1
    ),
    "Robertson": _Problem(
        _robertson, [0.04, 3e7, 1e4], [1, 0, 0], np.array([0.0, 1, 10, 100]), "Radau", "Kvaerno5", 1, None
    ),
}


def _ours(problem: _Problem) -> Step:
    def f(p: Array) -> Array:
        span, times = problem.times[[0, -1]], problem.times
        result = solve_ivp(
            lambda t, u: problem.slope(u, p), span, problem.start, problem.method, times, **_TOLERANCES
        )
        return np.sum(result.y[0] ** 2)

    rates = np.array(problem.rates)
    prepared = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), rates)
    return lambda: prepared(rates)


def _diffrax(problem: _Problem) -> Step:
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def f(p: Array) -> Array:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, u, p: jnp.stack(problem.slope(u, p))),
            getattr(diffrax, problem.peer)(),
            *problem.times[[0, -1]],
            None,
            jnp.array(problem.start, float),
            p,
            saveat=diffrax.SaveAt(ts=problem.times),
            stepsize_controller=diffrax.PIDController(**_TOLERANCES),
        )
        return jnp.sum(solution.ys[:, 0] ** 2)

    compiled, rates = jax.jit(jax.value_and_grad(f)), jnp.array(problem.rates)
    return lambda: jax.block_until_ready(compiled(rates))


def _first_call(name: str) -> float:
    """Preparation and one call, with nothing in the compiler's cache."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ["ADINTERFACE_CACHE_DIR"] = empty
        return seconds(lambda: _ours(_PROBLEMS[name])())


def _ode(name: str) -> Iterator[Figure]:
    problem = _PROBLEMS[name]
    steps = {"ours": _ours(problem), "diffrax": _diffrax(problem)}
    compilation = seconds(steps["diffrax"])
    ours, theirs = (np.hstack(step()) for step in steps.values())
    error = float(np.max(np.abs(ours / theirs - 1)))
    yield Figure(
        _GROUP, f"{name}: the gradient's relative error, in millionths", 1e6 * error, 10, "against diffrax"
    )
    times = race(steps)
    yield ratio(_GROUP, f"{name}: a call", times["ours"], "diffrax", times["diffrax"], problem.call_target)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        first = pool.submit(_first_call, name).result()
    yield ratio(_GROUP, f"{name}: the first call", first, "diffrax", compilation, problem.preparation_target)


def _bounces(x: Array, count: int, solve: Callable[..., Any]) -> Array:
    """When a ball lands for the last time, given gravity, its restitution and its height."""

    def ground(t: float, y: Array) -> Array:
        return y[0]

    vars(ground).update(terminal=True, direction=-1)
    t, y = 0.0, [x[2], 0.0]
    for _ in range(count):
        result = solve(lambda t, y: [y[1], -x[0]], (t, 100.0), y, events=ground, **_TOLERANCES)
        t, y = result.t_events[0][0], [0.0, -x[1] * result.y_events[0][0, 1]]
    return t


def _bounces_by_diffrax(x: Array, count: int) -> Step:
    import diffrax
    import jax
    import jax.numpy as jnp
    import optimistix

    jax.config.update("jax_enable_x64", True)
    ground = diffrax.Event(lambda t, y, args, **_: y[0], optimistix.Newton(1e-10, 1e-10), direction=False)

    def f(x: Array) -> Array:
        def flight(start: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            found = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, x: jnp.stack([y[1], -x[0]])),
                diffrax.Dopri5(),
                start[0],
                100.0,
                None,
                start[1],
                x,
                event=ground,
                stepsize_controller=diffrax.PIDController(**_TOLERANCES),
            )
            return (found.ts[-1], jnp.stack([0.0, -x[1] * found.ys[-1, 1]])), None

        return jax.lax.scan(flight, (jnp.zeros(()), jnp.stack([x[2], 0.0])), length=count)[0][0]

    compiled, point = jax.jit(jax.value_and_grad(f)), jnp.array(x)
    return lambda: jax.block_until_ready(compiled(point))


def _ball(count: int = 20) -> Iterator[Figure]:
    x, name = np.array([9.8, 0.95, 10.0]), f"A ball that bounces {count} times"
    prepared = ad.prepare(ad.value_and_gradient, lambda x: _bounces(x, count, solve_ivp), ad.AutoNumPy(), x)
    steps: dict[str, Step] = {"ours": lambda: prepared(x), "diffrax": _bounces_by_diffrax(x, count)}
    ours, theirs = (np.hstack(step()) for step in steps.values())
    error = 1e6 * float(np.max(np.abs(ours / theirs - 1)))
    yield Figure(
        _GROUP, f"{name}: the gradient's relative error, in millionths", error, 10, "against diffrax"
    )
    # A solve with events that calls Python is remembered, so each call has another point than the last.
    points = itertools.cycle([x, 1.001 * x])
    steps["ours"] = lambda: prepared(next(points))
    times = race(steps | {"SciPy's solves alone": lambda: _bounces(x, count, scipy.integrate.solve_ivp)})
    for peer, target in ("diffrax", 0.5), ("SciPy's solves alone", 1):
        yield ratio(_GROUP, f"{name}: a call, to {peer}", times["ours"], peer, times[peer], target)


def _periodic_spline(size: int = 10_000) -> Figure:
    def gradient(size: int) -> Step:
        knots = np.linspace(0, 1, size + 1)

        def f(y: Array) -> Array:
            return np.sum(CubicSpline(knots, np.append(y, y[0]), bc_type="periodic")(knots**2))

        return lambda: ad.gradient(f, ad.AutoNumPy(), np.sin(knots[1:]))

    times = race({"long": gradient(size), "short": gradient(size // 10)}, rounds=5)
    name = f"A periodic spline of {size:,} knots, unprepared"
    return ratio(_GROUP, name, times["long"], "a tenth as many", times["short"], 12)


def _custom_rule() -> Figure:
    workload = mlp()
    loss = workload.function(toolkits.portable())

    def prepared(sine: Callable[[Array], Array]) -> Step:
        def f(p: dict[str, Any], *data: Array) -> Array:
            return loss(p | {"b2": sine(p["b2"])}, *data)

        call = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), workload.x, *workload.constants)
        if not call.info.compiled:
            raise SystemExit("mlp did not compile")
        return lambda: call(workload.x, *workload.constants)

    rule = ad.custom_rule(np.sin, lambda x, y, dy: dy * np.cos(x))
    times = race({"with": prepared(rule), "without": prepared(np.sin)}, same_threads=True)
    detail = f"{duration(times['with'])}; without it {duration(times['without'])}"
    return Figure(
        _GROUP, "One custom rule in mlp: µs added", 1e6 * (times["with"] - times["without"]), 30, detail
    )


def solvers() -> Iterator[Figure]:
    yield _custom_rule()
    for name in _PROBLEMS:
        yield from _ode(name)
    yield from _ball()
    yield _periodic_spline()
