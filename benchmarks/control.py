"""`scan`, `checkpoint` and `vmap` beside JAX's own: a call, preparation, and memory."""

from __future__ import annotations

import functools
import math
import multiprocessing
import os
import resource
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, duration, ratio
from benchmarks.loop_workloads import SCANS, Array, Program, wave
from benchmarks.timing import Step, race, seconds

_T = TypeVar("_T")

# The steps of each workload, and the most that a call on AutoNumPy may take of JAX's time.
_TARGETS = {"kalman": (5000, 0.2), "wave": (2000, 0.5), "predators": (500, 0.1), "gated": (1000, 0.6)}
_CALL, _PREPARATION = "Loops on ad.scan: a prepared call", "Loops on ad.scan: preparation"
_FRUGAL = "wave at ten times the steps, checkpointed"
_frugal_scan = functools.partial(ad.scan, checkpoint=True)


def _jax() -> Any:
    """Imported late, so that a process that measures our memory does not hold JAX's."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def _ours(program: Program, backend: Any) -> Step:
    prepared = ad.prepare(ad.value_and_gradient, program.f, backend, program.x, *program.constants)
    return lambda: prepared(program.x, *program.constants)


def _jitted(f: Callable[..., Any], *args: Any) -> Step:
    jax = _jax()
    compiled, args = jax.jit(f), jax.device_put(args)
    return lambda: jax.block_until_ready(compiled(*args))


def _peer(program: Program) -> Step:
    return _jitted(_jax().value_and_grad(program.f), program.x, *program.constants)


def _agreeing(steps: dict[str, Step]) -> dict[str, Step]:
    from benchmarks.contenders import require_agreement

    require_agreement(steps)
    return steps


def _apart(function: Callable[..., _T], *args: Any) -> _T:
    """A call in a new process, which has compiled nothing and has not yet needed much memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *args).result()


def _preparation(name: str, steps: int) -> float:
    program = SCANS[name](steps, ad.scan)
    with tempfile.TemporaryDirectory() as empty:
        os.environ["ADINTERFACE_CACHE_DIR"] = empty
        ad.gradient(np.sin, ad.AutoNumPy(), 1.0)  # Neither side is charged for its imports.
        return seconds(lambda: _ours(program, ad.AutoNumPy()))


def _scans(scale: float) -> Iterator[Figure]:
    jax = _jax()
    _jitted(jax.grad(jax.numpy.sin), 1.0)()
    for name, (steps, target) in _TARGETS.items():
        steps = round(steps * scale)
        program, peer = SCANS[name](steps, ad.scan), _peer(SCANS[name](steps, jax.lax.scan, jax.numpy))
        theirs, short, long = (
            seconds(peer),
            _apart(_preparation, name, steps),
            _apart(_preparation, name, 10 * steps),
        )
        backends = {"AutoNumPy": ad.AutoNumPy(), "AutoJAX": ad.AutoJAX()}
        times = race(
            _agreeing({"jax.jit": peer} | {k: _ours(program, b) for k, b in backends.items()}), rounds=5
        )
        for backend, most in ("AutoNumPy", target), ("AutoJAX", 1.25):
            yield ratio(_CALL, f"{name} on {backend}", times[backend], "jax.jit", times["jax.jit"], most)
        yield ratio(_PREPARATION, name, short, "JAX's first call", theirs, 1.5)
        detail = f"{duration(short)} to {duration(long)}"
        yield Figure(_PREPARATION, f"{name} at ten times the steps", long / short, 1.5, detail)


def _peak() -> float:
    """The most megabytes that this process has held. macOS counts bytes, and Linux kilobytes."""
    unit = 1 if os.uname().sysname == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _added_memory(steps: int, is_prepared: bool) -> float:
    def run(program: Program) -> object:
        if is_prepared:
            return _ours(program, ad.AutoNumPy())()
        return ad.value_and_gradient(program.f, ad.AutoNumPy(), program.x, *program.constants)

    run(wave(4, _frugal_scan))
    before = _peak()
    run(wave(steps, _frugal_scan))
    return _peak() - before


def _nested_checkpoint(step: Callable[..., Any], state: Any, xs: Array) -> Any:
    jax = _jax()
    size = next(size for size in range(math.isqrt(len(xs)), 0, -1) if len(xs) % size == 0)
    stretch = jax.checkpoint(functools.partial(jax.lax.scan, step))
    return jax.lax.scan(stretch, state, xs.reshape(-1, size))


def _checkpoints(scale: float) -> Iterator[Figure]:
    steps = round(20_000 * scale)
    for name, is_prepared in ("prepared", True), ("unprepared", False):
        yield Figure(_FRUGAL, f"megabytes added, {name}", _apart(_added_memory, steps, is_prepared), 100)
    peer = _peer(wave(steps, _nested_checkpoint, _jax().numpy))
    times = race(
        _agreeing({"peer": peer, "ours": _ours(wave(steps, _frugal_scan), ad.AutoNumPy())}), rounds=2
    )
    yield ratio(_FRUGAL, "a prepared call", times["ours"], "JAX's nested checkpoint", times["peer"], 1)


def _per_sample() -> Figure:
    jax, rng, backend = _jax(), np.random.default_rng(0), ad.AutoNumPy()
    shapes = {"b1": (32,), "b2": (10,), "w1": (64, 32), "w2": (32, 10)}
    weights = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    args = weights, rng.normal(size=(256, 64)), np.eye(10)[rng.integers(10, size=256)]

    def loss(p: dict[str, Array], features: Array, label: Array, xp: Any = np) -> Array:
        scores = xp.tanh(features @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]
        return xp.log(xp.sum(xp.exp(scores))) - scores @ label

    batched = ad.vmap(lambda *one: ad.gradient(loss, backend, *one), (None, 0, 0))
    ours = ad.prepare(ad.evaluate, batched, backend, *args)
    peer = _jitted(jax.vmap(jax.grad(functools.partial(loss, xp=jax.numpy)), (None, 0, 0)), *args)
    times = race(_agreeing({"peer": peer, "ours": lambda: ours(*args)}), rounds=5)
    name = "per-sample gradients of a 64-32-10 network"
    return ratio("ad.vmap: a prepared call", name, times["ours"], "jax.vmap", times["peer"], 1)


def control(scale: float = 1) -> Iterator[Figure]:
    """`scale` multiplies the number of steps."""
    yield from _scans(scale)
    yield from _checkpoints(scale)
    yield _per_sample()
