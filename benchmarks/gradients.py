"""The value and gradient of each workload: the native engine and the facade, against the peers."""

from __future__ import annotations

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from unittest import mock

import numpy as np

import adinterface as ad
from benchmarks import contenders
from benchmarks.figures import Figure, ratio
from benchmarks.timing import Step, race, seconds
from benchmarks.workloads import CORE, WORKLOADS

PREPARED = "Prepared AutoNumPy, to the fastest peer"
_TARGETS = {"mlp": 0.9, "matmul": 1.15, "conv": 1.25, "ode": 0.5, "rosenbrock": 0.8, "tiny": 1.0}
_FACADE_ALLOWANCE = 15e-6


def _with_mean(figures: list[Figure], target: float) -> list[Figure]:
    core = [figure.value for figure in figures if figure.name in CORE]
    if len(core) < len(CORE):
        return figures
    return [
        *figures,
        Figure(figures[0].group, "geometric mean of the first six", statistics.geometric_mean(core), target),
    ]


@functools.cache
def _jitted(name: str) -> tuple[Step, float]:
    """jax.jit on a workload, and the time of its first call."""
    step = contenders.jax_jit(WORKLOADS[name]())
    return step, seconds(step)


def native(names: Sequence[str]) -> Iterator[Figure]:
    figures, preparations = [], []
    for name in names:
        workload = WORKLOADS[name]()
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, ADINTERFACE_CACHE_DIR=empty):
            start = time.perf_counter()
            ours = contenders.prepared(workload, ad.AutoNumPy())
            preparation = time.perf_counter() - start
        jitted, first_call = _jitted(name)
        peers = {"jax.jit": jitted, "PyTorch": contenders.pytorch(workload)}
        if name != "ode":  # It would unroll the loop, and compile for many minutes.
            peers["torch.compile"] = contenders.torch_compile(workload)
        contenders.require_agreement({**peers, "AutoNumPy": ours})
        times = race({**peers, "ours": ours})
        best = min(peers, key=times.__getitem__)
        figures.append(ratio(PREPARED, name, times["ours"], best, times[best], _TARGETS.get(name)))
        group = "Preparing AutoNumPy with an empty cache, to jax.jit's first call"
        preparations.append(
            ratio(group, name, preparation, "jax.jit", first_call, 0.2 if name == "ode" else None)
        )
    yield from _with_mean(figures, 0.32) + preparations


def unprepared(names: Sequence[str]) -> Iterator[Figure]:
    figures = []
    for name in names:
        workload = WORKLOADS[name]()
        steps = {"autograd": contenders.hips_autograd(workload), "ours": contenders.unprepared(workload)}
        contenders.require_agreement(steps)
        times = race(steps, same_threads=True)
        target = 1.0 if name in CORE else None
        figures.append(
            ratio(
                "Unprepared AutoNumPy, to autograd",
                name,
                times["ours"],
                "autograd",
                times["autograd"],
                target,
            )
        )
    yield from _with_mean(figures, 0.6)
    if "matmul" in names:
        workload = WORKLOADS["matmul"]()
        w, (data,) = workload.x["w"], workload.constants

        def f(w: np.ndarray, data: np.ndarray) -> np.ndarray:
            return np.sum(w @ data)

        times = race({"f": lambda: f(w, data), "ours": lambda: ad.gradient(f, ad.AutoNumPy(), w, data)})
        yield ratio(
            "Unprepared AutoNumPy, to the function", "sum(w @ x)", times["ours"], "f", times["f"], 2.5
        )


def facade(names: Sequence[str]) -> Iterator[Figure]:
    for name in filter(CORE.__contains__, names):
        workload = WORKLOADS[name]()
        engines = [
            (ad.AutoJAX(), "jax.jit", _jitted(name)[0], contenders.raw_jax),
            (ad.AutoTorch(), "PyTorch", contenders.pytorch(workload), contenders.raw_torch),
        ]
        for backend, peer, direct, raw in engines:
            steps = {peer: direct, "raw": raw(workload)}
            if name in ("mlp", "matmul", "conv"):
                steps["portable"] = contenders.prepared(workload, backend)
            contenders.require_agreement(steps)
            times = race(steps, same_threads=True)
            targets = {"raw": 1.1 + _FACADE_ALLOWANCE / times[peer], "portable": 1.5}
            if name == "mlp":
                targets["portable"] = 1.3
            for style in list(steps)[1:]:
                group = f"Prepared {type(backend).__name__} on {style} code, to {peer}"
                yield ratio(group, name, times[style], peer, times[peer], targets[style])
