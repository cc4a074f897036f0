"""What being right costs: leaving unused elements out, and following the names that `f` uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, duration, ratio
from benchmarks.timing import Step, race
from benchmarks.workloads import Array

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


def edges() -> Iterator[Figure]:
    yield _pairs()
    yield _names()
