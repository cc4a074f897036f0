"""Data of many lengths on AutoNumPy: what a new length costs, and what kernels for any size lose."""

from __future__ import annotations

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import adinterface as ad
from adinterface_native.cpu import sizes, toolchain
from benchmarks.figures import Figure, duration, ratio
from benchmarks.plain_loops import _peak_megabytes
from benchmarks.timing import race, seconds

_GROUP = "Many lengths"
_X = np.array([2.0, 0.6, 0.2, 0.5, 0.3])


def _fit(x: Any, t: Any, y: Any) -> Any:
    """A peak on a decaying background."""
    return np.mean((x[0] * np.exp(-(((t - x[1]) / x[2]) ** 2)) + x[3] * np.exp(-x[4] * t) - y) ** 2)


def _line(x: Any, t: Any, y: Any) -> Any:
    return np.mean((x[0] * t - y) ** 2)


def _features(x: Any, t: Any, y: Any) -> Any:
    return np.sum((np.tanh(t[:, None] * x).sum(axis=1) - y) ** 2)


def _smoothed(x: Any, t: Any, y: Any) -> Any:
    levels = ad.scan(lambda level, item: (level + x[1] * (item - level), level), x[0], t)[1]
    return np.mean((levels - y) ** 2)


def _arguments(length: int) -> tuple[Any, ...]:
    return _X, *np.random.default_rng(length).random((2, length))


def _sweep(lengths: Sequence[int], calls: int, what: str) -> None:
    """Print the runs of the compiler, and each length's seconds or megabytes. It needs a new process."""
    warnings.simplefilter("ignore", ad.PerformanceWarning)
    f = _line if what == "memory" else _fit
    step: Any = functools.partial(ad.gradient, f, ad.AutoNumPy())
    step(*_arguments(5))  # Imports are not counted.
    step = step if what == "unprepared" else ad.prepare(ad.gradient, f, ad.AutoNumPy())
    found, runs, compile_ = [], [], toolchain._compile
    with mock.patch.object(toolchain, "_compile", lambda *args: (runs.append(1), compile_(*args))[1]):
        for length in lengths:
            call = functools.partial(step, *_arguments(length))
            time = sum(seconds(call) for _ in range(calls))
            found.append(_peak_megabytes() if what == "memory" else time)
    print(json.dumps([len(runs), found]))


def _cold(lengths: Sequence[int], calls: int = 1, what: str = "prepared") -> tuple[int, list[float], int]:
    """What `_sweep` prints with an empty cache, and the entries that it leaves there."""
    with tempfile.TemporaryDirectory() as cache:
        code = f"from benchmarks.lengths import _sweep; _sweep({lengths!r}, {calls}, {what!r})"
        printed = subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "ADINTERFACE_CACHE_DIR": cache}
        )
        runs, found = json.loads(printed)
        return runs, found, len(list(Path(cache).iterdir()))


def _any_size(f: Any, length: int) -> Figure:
    prepared = {}
    for label, earlier in {"one size": [], "any size": [length + 11, length + 29]}.items():
        with mock.patch.object(sizes, "_HISTORIES", {}):
            p = ad.prepare(ad.gradient, f, ad.AutoNumPy())
            for n in *earlier, length:
                p(*_arguments(n))
        prepared[label] = functools.partial(p, *_arguments(length))
    times = race(prepared, same_threads=True, rounds=21)
    name = f"{f.__name__[1:]} at {length:,}, by kernels for any size"
    return ratio(_GROUP, name, times["any size"], "one size", times["one size"], 1.2)


def lengths() -> Iterator[Figure]:
    runs, times, _ = _cold([*range(1, 300), *np.geomspace(300, 1e6, 120).round().astype(int).tolist()])
    yield Figure(_GROUP, "runs of the compiler for lengths from 1 to a million", runs, 6, "the runtime's too")
    usual = statistics.median(times[:300])
    yield Figure(_GROUP, "milliseconds for a new length", 1000 * usual, 15, duration(usual))
    for calls, target in (5, 8), (100, 0.5):
        ours, theirs = (
            sum(_cold(range(200, 2200, 50), calls, what)[1]) for what in ("prepared", "unprepared")
        )
        yield ratio(_GROUP, f"forty lengths, {calls} calls each, cold", ours, "unprepared", theirs, target)
    yield from (
        _any_size(f, length) for f in (_fit, _features, _smoothed) for length in (100, 10_000, 300_000)
    )


def bounded(count: int = 10_000) -> Iterator[Figure]:
    """What the process and the cache hold after many lengths."""
    _, held, entries = _cold(range(10, 10 + count), what="memory")
    early, late = held[count // 10], held[-1]
    detail = f"{early:.0f} MB after a tenth of them, and {late:.0f} MB at the end"
    yield Figure(_GROUP, f"megabytes gained over {count:,} lengths", late - early, 20, detail)
    yield Figure(_GROUP, f"entries in the cache after {count:,} lengths", entries, 6)
