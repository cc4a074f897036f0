"""What being right costs: leaving unused elements out, following names, and watching for lost slopes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import adinterface as ad
from adinterface._call import slope_check
from adinterface._core import decisions
from benchmarks import contenders
from benchmarks.figures import Figure, duration, ratio
from benchmarks.timing import Step, race
from benchmarks.workloads import WORKLOADS, Array

_GROUP = "Safeguards, prepared on AutoNumPy"


def _prepared(f: Callable[[Array], Array], x: Array) -> Step:
    gradient = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), x)
    return lambda: gradient(x)


def _pairs(count: int = 500) -> Figure:
    points, pairs = np.random.default_rng(0).normal(size=(count, 3)), np.triu_indices(count, 1)

    def energy(guard: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: np.sum(1 / np.sqrt(guard(np.sum((x[:, None] - x[None]) ** 2, axis=-1)))[pairs])

    steps = {
        "careful": _prepared(energy(lambda squares: squares), points),
        "guarded": _prepared(energy(lambda squares: np.where(squares > 0, squares, 1)), points),
    }
    np.testing.assert_allclose(*(step()[1] for step in steps.values()), rtol=1e-9)
    times = race(steps, same_threads=True)
    return ratio(_GROUP, "pair energy, 500 points", times["careful"], "guarded by hand", times["guarded"], 2)


class _Valley:
    def __init__(self) -> None:
        self.steepness, self.centre = 100.0, 1.0

    def named(self, v: Array) -> Array:
        return np.sum(self.steepness * (v[1:] - v[:-1] ** 2) ** 2 + (self.centre - v[:-1]) ** 2)


def _names() -> Figure:
    """`tiny`, with its numbers as attributes, beside a function that names nothing at all."""
    x = np.random.default_rng(0).random(10)
    steps = {
        "named": _prepared(_Valley().named, x),
        "bare": _prepared(lambda v: (100.0 * (v[1:] - v[:-1] ** 2) ** 2 + (1.0 - v[:-1]) ** 2).sum(), x),
    }
    times = race(steps, same_threads=True)
    detail = f"{duration(times['named'])}; with no names {duration(times['bare'])}"
    return Figure(
        _GROUP, "following names in tiny: µs added", 1e6 * (times["named"] - times["bare"]), 1, detail
    )


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """Without the slope check, and the notes that it and the breaking of ties rest on."""
    idle = {
        decisions.note_kink: lambda y, *_: y,
        decisions.note_comparison: lambda *_: None,
        decisions.note_decision: lambda _: None,
        slope_check.check_run: lambda *_: None,
    }
    with contextlib.ExitStack() as stack:
        for name, module in [*sys.modules.items()]:
            for function, stand_in in idle.items() if name.startswith("adinterface.") else ():
                if vars(module).get(function.__name__) is function:
                    stack.enter_context(mock.patch.object(module, function.__name__, stand_in))
        yield


def _branching(x: Array) -> Array:
    """Small arrays, and a comparison or a kink in each line: the most notes for the least work."""
    for _ in range(10):
        x = np.where(x > 0, np.maximum(x, x * x / 2), np.abs(x) / 3) - 0.4 * np.max(x)
        x = x / 2 if x[0] > 1 else np.sin(x)
    return np.sum(x * x)


def routes(rounds: int = 61) -> Iterator[Figure]:
    """Programs that take no checked route and meet no tie, beside themselves with nothing watched."""
    x, backend = np.random.default_rng(0).normal(size=100), ad.AutoNumPy()

    def steps() -> dict[str, Step]:
        product = ad.prepare(ad.hvp, _branching, backend, x, x)
        return {
            **{name: contenders.unprepared(WORKLOADS[name]()) for name in ("tiny", "mlp", "ode")},
            "branches and kinks": lambda: ad.gradient(_branching, backend, x),
            "branches and kinks, hvp": lambda: ad.hvp(_branching, backend, x, x),
            "branches and kinks, prepared": _prepared(_branching, x),
            "branches and kinks, prepared hvp": lambda: product(x, x),
        }

    watched = steps()
    with _unwatched():
        unwatched = steps()
    for name, step in watched.items():
        ours, bare = [], []
        for _ in range(rounds):
            ours.append(race({name: step}, same_threads=True, rounds=1)[name])
            with _unwatched():
                bare.append(race({name: unwatched[name]}, same_threads=True, rounds=1)[name])
        yield ratio("Watching for lost slopes", name, np.median(ours), "unwatched", np.median(bare), 1.03)


def edges() -> Iterator[Figure]:
    yield _pairs()
    yield _names()
