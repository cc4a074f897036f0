"""The time an element of every fused function and of its gradient, and clang's code beside gcc's."""

from __future__ import annotations

import functools
import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import scipy.special

import adinterface as ad
from benchmarks import contenders
from benchmarks.figures import Figure, ratio
from benchmarks.timing import Step, race
from benchmarks.workloads import CORE

# Few enough to stay in the cache and on one thread.
_ELEMENTS = 8192
_UNARY = "exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh sqrt"
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in _UNARY.split()},
    "arccosh": lambda x: np.arccosh(x + 1),
    **{name: getattr(scipy.special, name) for name in ("erf", "erfc", "expit")},
    **{
        name: lambda x, name=name: getattr(np, name)(x, 1 - x)
        for name in ("power", "arctan2", "hypot", "logaddexp")
    },
    "sin(x)**2": lambda x: np.sin(x) ** 2,
}


def _on_each(prepare: Callable[[], Step], compilers: list[str], rounds: int) -> dict[str, float]:
    steps = {}
    for compiler in compilers:
        with mock.patch.dict(os.environ, CC=compiler):
            steps[compiler] = prepare()
    contenders.require_agreement(steps)
    return race(steps, same_threads=True, rounds=rounds)


def _prepared(op: Callable[..., Any], f: Callable[[Any], Any]) -> Step:
    x = np.linspace(0.05, 0.95, _ELEMENTS)
    return functools.partial(ad.prepare(op, f, ad.AutoNumPy(), x), x)


def compilers() -> Iterator[Figure]:
    found = [name for name in ("gcc", "clang") if shutil.which(name)]
    ratios = []
    for name, f in _FUNCTIONS.items():
        forms = {name: (ad.evaluate, f), f"gradient of {name}": (ad.gradient, lambda x, f=f: np.sum(f(x)))}
        for title, form in forms.items():
            times = _on_each(functools.partial(_prepared, *form), found, 7)
            each = {compiler: seconds * 1e9 / _ELEMENTS for compiler, seconds in times.items()}
            detail = ", ".join(f"{compiler} {time:.2f}" for compiler, time in each.items())
            yield Figure("Nanoseconds a float64 element", title, each[found[0]], None, detail)
            ratios.append(times[found[-1]] / times[found[0]])
    if len(found) < 2:
        return
    group, workloads = "clang's code, to gcc's", []
    for name, build in CORE.items():
        times = _on_each(functools.partial(contenders.prepared, build(), ad.AutoNumPy()), found, 21)
        workloads.append(ratio(group, name, times["clang"], "gcc", times["gcc"], None))
    yield from workloads
    yield Figure(
        group, "geometric mean of the workloads", statistics.geometric_mean(f.value for f in workloads), 1.3
    )
    yield Figure(group, "geometric mean of the functions", statistics.geometric_mean(ratios), 1.3)
