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


def _sample(step: Step, duration: float) -> float:
    # The last contender's worker threads spin for a while before they sleep.
    time.sleep(0.15)
    step()
    start, calls = time.perf_counter(), 0
    while calls < 3 or time.perf_counter() < start + duration:
        step()
        calls += 1
    return (time.perf_counter() - start) / calls


def race(steps: Mapping[str, Step], rounds: int = 5, duration: float = 0.12) -> dict[str, float]:
    """The median time of a call of each step. The contenders take turns, so that noise reaches them all."""
    samples = [{name: _sample(step, duration) for name, step in steps.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in steps}
