"""A fair timer for a noisy machine."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

Step = Callable[[], object]


def seconds(step: Step) -> float:
    """The time of one call."""
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def _sample(step: Step, duration: float, pause: float) -> float:
    time.sleep(pause)
    step()
    start, calls = time.perf_counter(), 0
    while calls < 1 or time.perf_counter() < start + duration:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls


def race(
    steps: Mapping[str, Step], *, same_threads: bool = False, rounds: int | None = None
) -> dict[str, float]:
    """The median time of a call of each step. The contenders take turns, so that noise reaches them all.

    A framework's worker threads spin for a while before they sleep, so each turn begins with a pause.
    Contenders that use the `same_threads` need none, and their turns can be many and short.
    """
    usual, duration, pause = (61, 0.015, 0) if same_threads else (9, 0.12, 0.15)
    samples = [
        {name: _sample(step, duration, pause) for name, step in steps.items()} for _ in range(rounds or usual)
    ]
    return {name: statistics.median(sample[name] for sample in samples) for name in steps}
