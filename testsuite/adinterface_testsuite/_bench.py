"""Timing the prepared value and gradient of one scenario."""

from __future__ import annotations

import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import adinterface as ad
from adinterface_testsuite._calls import Problem
from adinterface_testsuite._checks import NOT_FOR_DIFFERENCES, Trial, describe_error, quietly
from adinterface_testsuite._operators import OPERATORS
from adinterface_testsuite._placement import fetch

_SECONDS = 0.05
_FEWEST_CALLS = 5


def _median_seconds(call: Callable[..., object], make_arguments: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        arguments = make_arguments()
        start = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _peak_of_process() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _peak_of_call(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _timings(trial: Trial) -> dict[str, Any]:
    subject = trial.subject
    problem = Problem(OPERATORS["gradient"], trial.here, subject)
    arguments = problem.arguments()
    start = time.perf_counter()
    prepared = problem.prepare(subject.selector, arguments)
    first = prepared(*arguments)
    preparation = time.perf_counter() - start
    problem.judge(first, arguments)

    def call(*arguments: Any) -> None:
        value, gradient = prepared(*arguments)
        if subject.device == "gpu":  # Reading results waits for the device.
            fetch(value)
            fetch(ad.tree.leaves(gradient)[-1])

    seconds = _median_seconds(call, lambda: arguments)
    # f may write into x, so each plain call gets its own.
    plain = _median_seconds(problem.plain_f, lambda: trial.here.run(lambda *fresh: fresh, *problem.weights))
    return {
        "status": "pass",
        "compiled": prepared.info.compiled,
        "prepare_seconds": preparation,
        "call_seconds": seconds,
        "f_seconds": plain,
        "ratio": seconds / plain,
        "call_peak_bytes": _peak_of_call(lambda: call(*arguments)),
        "process_peak_bytes": _peak_of_process(),
    }


def measure(trial: Trial) -> dict[str, Any]:
    """Times and memory, or why there are none. A wrong answer is not timed."""
    if not (trial.scenario.smooth or trial.subject.is_exact):
        return NOT_FOR_DIFFERENCES
    try:
        with quietly():
            return _timings(trial)
    except (Exception, SystemExit) as error:
        return describe_error(error)
