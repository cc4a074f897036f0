"""Forward mode on the native engine: its memory, and its time beside that of the value alone."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, ratio
from benchmarks.growth import _peak
from benchmarks.timing import race

_GROUP = "Forward mode on AutoNumPy"


def _step(u: Any, rate: Any) -> Any:
    return u + 0.01 * (rate * np.sin(u) - u * u * u)


def _in_python(rate: Any, steps: int) -> Any:
    u = rate
    for _ in range(steps):
        u = _step(u, rate)
    return u


def _by_while(rate: Any, steps: Any) -> Any:
    return ad.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, _step(s[1], rate)), (0, rate))[1]


def forward() -> Iterator[Figure]:
    backend, x = ad.AutoNumPy(), np.linspace(0.1, 1, 10_000)
    ad.pushforward(_in_python, backend, x, x, 1)  # Imports are not charged to it.
    short, long = (
        _peak(functools.partial(ad.pushforward, _in_python, backend, x, x, n)) for n in (100, 1000)
    )
    detail = f"{short / 1e6:.2f} MB to {long / 1e6:.2f} MB"
    yield Figure(_GROUP, "memory of a pushforward at ten times the steps", long / short, 1.1, detail)
    for size in 1, 100, 10_000:
        x, steps = np.linspace(0.1, 1, size), np.asarray(2000)
        value = ad.prepare(ad.evaluate, _by_while, backend, x, steps)
        push = ad.prepare(ad.pushforward, _by_while, backend, x, x, steps)
        calls = {"value": functools.partial(value, x, steps), "push": functools.partial(push, x, x, steps)}
        times = race(calls, same_threads=True, rounds=15)
        name = f"prepared, through while_loop, a state of {size:,}"
        yield ratio(_GROUP, name, times["push"], "the value", times["value"], 3)
