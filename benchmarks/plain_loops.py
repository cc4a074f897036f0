"""Plain Python loops, prepared with an empty cache: the time that takes, its memory, its growth, and a call.

    python -m benchmarks.plain_loops

To compare with another checkout, measure that first, and then name the file:

    PYTHONPATH=OLD:OLD/backends python -m benchmarks.plain_loops --save old.json
    python -m benchmarks.plain_loops --baseline old.json
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from rich.console import Console

from benchmarks import loop_workloads
from benchmarks.figures import Figure, duration, ratio, tables
from benchmarks.timing import race, seconds

_T = TypeVar("_T")
_BUILDERS = {**loop_workloads.SCANS, **loop_workloads.IRREGULAR}
# The sizes with a tenth of the usual turns. `relaxation` has 12² for 38².
_TENTHS = {"kalman": 500, "wave": 200, "predators": 50, "gated": 100, "substitution": 100, "relaxation": 14}
_TO_PLAIN = {"assembly": 2.0, "newton": 1.0}
_MEGABYTES = {"kalman": 400.0}


class Measured(NamedTuple):
    """One program in a process of its own. The times are in seconds."""

    preparation: float
    megabytes: float
    call: float
    plain: float
    compiled: bool


def _apart(measure: Callable[..., _T], *args: object) -> _T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *args).result()


def _peak_megabytes() -> float:
    """On Linux. `ru_maxrss` would count what the parent process had used."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _measure(name: str, size: int | None, cache: str) -> Measured:
    os.environ["ADINTERFACE_CACHE_DIR"] = cache
    # `python -m` puts this checkout first.
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    import adinterface as ad

    warnings.simplefilter("ignore", ad.PerformanceWarning)
    f, x, constants = _BUILDERS[name]() if size is None else _BUILDERS[name](size)
    start = time.perf_counter()
    step = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), x, *constants)
    preparation = time.perf_counter() - start
    value, expected = step(x, *constants)[0], f(x.copy(), *constants)
    if not abs(value - expected) <= 1e-8 * abs(expected):
        raise SystemExit(f"{name} is {value} when prepared, and {expected} on ordinary arrays")
    peak = _peak_megabytes()
    own = x.copy()  # f may write into it.
    steps = {"call": lambda: step(x, *constants), "plain": lambda: f(own, *constants)}
    times = race(steps, same_threads=True, rounds=5 if size is None else 1)
    return Measured(preparation, peak, times["call"], times["plain"], step.info.compiled)


def measured(name: str, size: int | None = None) -> Measured:
    with tempfile.TemporaryDirectory() as cache:
        return _apart(_measure, name, size, cache)


def _beside(ours: Mapping[str, Measured], baseline: Mapping[str, Measured]) -> Iterator[Figure]:
    names, group = [name for name in _TENTHS if name in ours and name in baseline], "to the baseline"
    preparations = [
        ratio(f"Preparing, {group}", name, ours[name].preparation, "before", baseline[name].preparation, 0.25)
        for name in names
    ]
    yield from preparations
    if len(names) == len(_TENTHS):
        mean = statistics.geometric_mean(figure.value for figure in preparations)
        yield Figure(f"Preparing, {group}", "geometric mean", mean, 0.125)
    for name in names:
        yield ratio(f"A call, {group}", name, ours[name].call, "before", baseline[name].call, 1.25)


def _first_call_on_jax(is_ours: bool) -> float:
    import adinterface as ad
    from benchmarks import contenders, workloads

    workload = workloads.ode()
    if is_ours:
        return seconds(lambda: contenders.prepared(workload, ad.AutoJAX())())
    return seconds(contenders.jax_jit(workload))


def plain_loops(names: Sequence[str] = tuple(_BUILDERS), baseline: Path | None = None) -> Iterator[Figure]:
    results = {name: measured(name) for name in names}
    for name, full in results.items():
        yield Figure("Preparing a plain loop, in seconds", name, full.preparation, None)
        yield Figure("The peak of the process, in MB", name, full.megabytes, _MEGABYTES.get(name))
        title = name if full.compiled else f"{name} (uncompiled)"
        yield ratio("Value and gradient, to plain f", title, full.call, "f", full.plain, _TO_PLAIN.get(name))
        if name in _TENTHS:
            short = measured(name, _TENTHS[name]).preparation
            detail = f"{duration(short)} to {duration(full.preparation)}"
            yield Figure("Preparing at ten times the turns", name, full.preparation / short, 12, detail)
    if baseline is not None:
        saved = json.loads(baseline.read_text())
        yield from _beside(results, {name: Measured(**fields) for name, fields in saved.items()})


def on_jax() -> Iterator[Figure]:
    ours, theirs = _apart(_first_call_on_jax, True), _apart(_first_call_on_jax, False)
    yield ratio("Preparing AutoJAX, to jax.jit's first call", "ode", ours, "jax.jit", theirs, 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-w", "--workloads", nargs="+", choices=[*_BUILDERS, "ode"])
    parser.add_argument("--save", type=Path, metavar="FILE", help="only measure, for use as a baseline")
    parser.add_argument("--baseline", type=Path, metavar="FILE", help="compare with what --save wrote")
    options = parser.parse_args()
    chosen = options.workloads or [*_BUILDERS, "ode"]
    names = [name for name in chosen if name != "ode"]
    if options.save:
        options.save.write_text(json.dumps({name: measured(name)._asdict() for name in names}, indent=2))
        return
    figures = [*plain_loops(names, options.baseline), *(on_jax() if "ode" in chosen else ())]
    for table in tables(figures):
        Console(width=120, highlight=False).print(table, "")


if __name__ == "__main__":
    main()
