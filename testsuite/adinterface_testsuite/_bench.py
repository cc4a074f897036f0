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
from adinterface_testsuite._checks import Trial, describe_error, quietly
from adinterface_testsuite._operators import OPERATORS
from adinterface_testsuite._placement import Place, fetch

_SECONDS = 0.05
_FEWEST_CALLS = 5


def _median_seconds(call: Callable[[Any], object], make_arguments: Callable[[], Any]) -> float:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        arguments = make_arguments()
        start = time.perf_counter()
        call(arguments)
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
    operator, subject = OPERATORS["gradient"], trial.subject
    problem = Problem(operator, trial.here, subject.is_exact)
    arguments = problem.arguments(subject.place)
    start = time.perf_counter()
    prepared = ad.prepare(operator.full, problem.function(subject.place, False), subject.selector, *arguments)
    first = prepared(*arguments)
    preparation = time.perf_counter() - start
    problem.judge(operator.name_parts(first, False), arguments, subject.place)

    def call(arguments: Any) -> None:
        value, gradient = prepared(*arguments)
        if subject.device == "gpu":  # Reading results waits for the device.
            fetch(value)
            fetch(ad.tree.leaves(gradient)[-1])

    f, reference = problem.plain_function(False), trial.here
    seconds = _median_seconds(call, lambda: arguments)
    # f may write into x, so each plain call gets its own.
    plain = _median_seconds(
        lambda arguments: f(*arguments),
        lambda: [reference.run(lambda x, *_: x), *problem.arguments(Place())[1:]],
    )
    return {
        "status": "pass",
        "compiled": prepared.info.compiled,
        "prepare_seconds": preparation,
        "call_seconds": seconds,
        "f_seconds": plain,
        "ratio": seconds / plain,
        "call_peak_bytes": _peak_of_call(lambda: call(arguments)),
        "process_peak_bytes": _peak_of_process(),
    }


def measure(trial: Trial) -> dict[str, Any]:
    """Times and memory, or why there are none. A wrong answer is not timed."""
    if not (trial.scenario.smooth or trial.subject.is_exact):
        return {"status": "skip", "message": "Conventions do not bind differences."}
    try:
        with quietly():
            return _timings(trial)
    except (Exception, SystemExit) as error:
        return describe_error(error)
