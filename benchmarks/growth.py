"""How the native engine's time and memory grow with the problem, and what a prepared call allocates."""

from __future__ import annotations

import functools
import gc
import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import adinterface as ad
from benchmarks import contenders, toolkits
from benchmarks.figures import Figure, duration
from benchmarks.timing import Step, seconds
from benchmarks.workloads import conv, rosenbrock

_MIB = 2**20
_GROWTH = "Growth at ten times the size"


def _peak(step: Step) -> int:
    """The most bytes that a step holds at once."""
    gc.collect()
    tracemalloc.start()
    try:
        step()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _gradient(f: Callable[..., Any], *args: Any) -> Step:
    return lambda: ad.gradient(f, ad.AutoNumPy(), *args)


def _leaves(count: int) -> Step:
    return _gradient(lambda x: sum(np.sum(leaf) for leaf in x), [np.ones(3) for _ in range(count)])


def _operations(count: int) -> Step:
    def f(x: Any) -> Any:
        for _ in range(count):
            x = np.sin(x)
        return np.sum(x)

    return _gradient(f, np.ones(3))


def _elements(count: int) -> Step:
    return contenders.unprepared(rosenbrock(count))


def _backward_of_a_loop(count: int) -> Step:
    def f(x: Any) -> Any:
        y = np.zeros_like(x)
        for i in range(count):
            y[i] = x[i] * x[i]
        return np.sum(y)

    pull = ad.vjp(f, ad.AutoNumPy(), np.ones(count))[1]
    return lambda: pull(1.0)


def _in_plain_numpy(count: int) -> Step:
    workload = rosenbrock(count)
    return functools.partial(workload.function(toolkits.portable()), workload.x)


def _time_growth(name: str, steps: tuple[Step, Step], sizes: str, target: float | None) -> Figure:
    # Ten small runs against one large, so that both last long enough to meet the same noise.
    turns = [(statistics.mean(seconds(steps[0]) for _ in range(10)), seconds(steps[1])) for _ in range(5)]
    small, large = map(statistics.median, zip(*turns, strict=True))
    detail = f"{sizes}: {duration(small)} to {duration(large)}"
    return Figure(_GROWTH, f"{name}: time", large / small, target, detail)


def growth() -> Iterator[Figure]:
    problems = {
        "leaves": (_leaves, 1000),
        "operations": (_operations, 10_000),
        "elements": (_elements, 1_000_000),
        "more elements": (_elements, 5_000_000),
        "y[i] = x[i] ** 2, backward": (_backward_of_a_loop, 2000),
    }
    for name, (build, size) in problems.items():
        steps = build(size), build(10 * size)
        sizes = f"{size:,} to {10 * size:,}"
        yield _time_growth(name, steps, sizes, 13)
        yield Figure(_GROWTH, f"{name}: memory", _peak(steps[1]) / _peak(steps[0]), 13, sizes)
    steps = _in_plain_numpy(1_000_000), _in_plain_numpy(10_000_000)
    yield _time_growth("for comparison, f in plain NumPy", steps, "1,000,000 to 10,000,000", None)


def memory() -> Iterator[Figure]:
    group, step = "Memory, in MiB", contenders.prepared(conv(), ad.AutoNumPy())
    step()
    yield Figure(group, "conv: a prepared call, once its buffers are made", _peak(step) / _MIB, 0.1)

    def iterate(u: Any, matrix: Any) -> Any:
        for _ in range(1000):
            u = matrix @ u
        return np.sum(u)

    peak = _peak(_gradient(iterate, np.ones(1000), np.full((1000, 1000), 1e-3)))
    yield Figure(group, "1,000 steps of A @ u, with A of 8 MB", peak / _MIB, 50e6 / _MIB)
