"""What `prepare` costs where it could be slow: masks, guards, nested descents and recursions."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, duration, ratio
from benchmarks.timing import race, seconds

_CALL, _PREPARATION = "Masks and guards: a prepared call", "Preparing, with an empty cache"
_BACKEND = ad.AutoNumPy()


def _masked(r2: Any) -> Any:
    r2[r2 > 0] = r2[r2 > 0] ** -1.5
    return r2


def _leapfrog(weights_of: Callable[[Any], Any], mass: Any, x: Any, v: Any) -> tuple[Any, Any]:
    apart = [x[:, axis] - x[:, axis, None] for axis in range(3)]
    weights = weights_of(apart[0] ** 2 + apart[1] ** 2 + apart[2] ** 2)
    v = v + 1e-3 * x.__array_namespace__().stack([(d * weights) @ mass for d in apart], axis=1)
    return x + 1e-3 * v, v


def masked_bodies(count: int = 100, steps: int = 100) -> Iterator[Figure]:
    """Gravity in a plain loop, where a mask leaves out each body's pull on itself."""
    import jax

    from benchmarks.contenders import require_agreement

    def where(r2: Any) -> Any:
        return jax.numpy.where(r2 > 0, jax.numpy.where(r2 > 0, r2, 1) ** -1.5, r2)

    def ours(x: Any, mass: Any) -> Any:
        v = np.zeros_like(x)
        for _ in range(steps):
            x, v = _leapfrog(_masked, mass, x, v)
        return np.sum(v**2)

    def theirs(x: Any, mass: Any) -> Any:
        end, _ = jax.lax.scan(lambda u, _: (_leapfrog(where, mass, *u), None), (x, 0 * x), length=steps)
        return jax.numpy.sum(end[1] ** 2)

    args = np.random.default_rng(0).normal(size=(count, 3)), np.full(count, 1 / count)
    for op, peer in (ad.evaluate, theirs), (ad.value_and_gradient, jax.value_and_grad(theirs)):
        jitted = functools.partial(jax.jit(peer), *jax.device_put(args))
        contenders = {
            "ours": functools.partial(ad.prepare(op, ours, _BACKEND), *args),
            "jax": lambda jitted=jitted: jax.block_until_ready(jitted()),
        }
        require_agreement(contenders)  # type: ignore[arg-type]
        times = race(contenders)  # type: ignore[arg-type]
        name = f"{count} bodies with a mask, {op.__name__}"
        yield ratio(_CALL, name, times["ours"], "jax.jit with where", times["jax"], 1.0)


def closed_over(size: int) -> Figure:
    """What a call costs for closing over an array, of which `f` reads one element."""
    memcmp = ctypes.CDLL(ctypes.util.find_library("c") or "msvcrt").memcmp
    table, short = np.random.default_rng(0).random(size), np.ones(1)
    copy = table.copy()
    calls = {
        label: functools.partial(ad.prepare(ad.gradient, f, _BACKEND, 1.0), 1.0)
        for label, f in {"long": lambda x: table[0] * x, "short": lambda x: short[0] * x}.items()
    }
    pair = [ctypes.c_void_p(array.ctypes.data) for array in (table, copy)]
    times = race(
        {**calls, "memcmp": functools.partial(memcmp, *pair, ctypes.c_size_t(table.nbytes))},
        same_threads=True,
    )
    name = f"comparing {size:,} closed-over floats"
    return ratio(_CALL, name, times["long"] - times["short"], "memcmp", times["memcmp"], 1.2)


def _descend(f: Callable[[Any], Any], start: Any) -> Any:
    """Gradient descent, with a step that is halved whenever it fails."""

    def step(state: Any) -> Any:
        x, value, slope, rate = state
        trial = x - rate * slope
        new_value, new_slope = ad.value_and_gradient(f, _BACKEND, trial)
        return ad.cond(
            new_value < value,
            lambda: (trial, new_value, new_slope, 1.1 * rate),
            lambda: (x, value, slope, rate / 2),
        )

    first = start, *ad.value_and_gradient(f, _BACKEND, start), 1e-5
    return ad.while_loop(lambda state: state[3] * np.linalg.norm(state[2]) > 1e-9, step, first)[0]


def saddle(start: Any) -> Any:
    """The minimum over `x` of a maximum over `y`, each by a descent."""

    def payoff(x: Any, y: Any) -> Any:
        return x @ x + x @ y - y @ y

    return _descend(lambda x: payoff(x, _descend(lambda y: -payoff(x, y), start)), start)


def _by_minors(rows: Sequence[Sequence[Any]]) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    minors = ([[*row[:j], *row[j + 1 :]] for row in rows[1:]] for j in range(len(rows)))
    return sum((-1) ** j * rows[0][j] * _by_minors(minor) for j, minor in enumerate(minors))


def determinant(a: Any) -> Any:
    """Its work grows as the factorial of the size, and most of that is repeated."""
    return _by_minors([list(row) for row in a])


def by_halves(x: Any, low: int = 0, high: int | None = None) -> Any:
    """A tree over the elements, in which nothing is repeated."""
    high = len(x) if high is None else high
    if high - low == 1:
        return x[low]
    left, right = by_halves(x, low, (low + high) // 2), by_halves(x, (low + high) // 2, high)
    return np.sin(left) * right + 0.5 * left


def _preparing(op: Any, f: Callable[[Any], Any], x: Any) -> float:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, ADINTERFACE_CACHE_DIR=cache):
        ad.prepare(ad.gradient, np.sum, _BACKEND, np.ones(2))
        p = ad.prepare(op, f, _BACKEND)
        with warnings.catch_warnings(action="ignore", category=ad.PerformanceWarning):
            time = seconds(lambda: p(x))
    if not p.info.compiled:
        raise SystemExit(f"{f.__name__} ran uncompiled, because {p.info.reason}")
    return time


def _growth(f: Callable[[Any], Any], shapes: Sequence[Any], work: int) -> Figure:
    short, long = (_preparing(ad.gradient, f, np.random.default_rng(0).random(shape)) for shape in shapes)
    detail = f"{duration(short)} to {duration(long)}"
    return Figure(_PREPARATION, f"{f.__name__} at {work} times the work", long / short, 1.2 * work, detail)


def preparing() -> Iterator[Figure]:
    yield from masked_bodies()
    yield from map(closed_over, [10**5, 10**7])
    yield Figure(_PREPARATION, "nested descents, in seconds", _preparing(ad.evaluate, saddle, np.ones(2)), 5)
    yield _growth(determinant, [(7, 7), (8, 8)], 8)
    yield _growth(by_halves, [300, 3000], 10)
