"""A Jacobian and a Hessian of size 100."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import autograd
import autograd.numpy as anp
import jax
import numpy as np

import adinterface as ad
from benchmarks.contenders import require_agreement
from benchmarks.figures import Figure, ratio
from benchmarks.timing import race

_SIZE = 100


def _layer(xp: Any, x: Any, weights: Any) -> Any:
    return xp.tanh(weights @ x) * x


def _energy(xp: Any, x: Any, weights: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + xp.sum(xp.tanh(weights @ x))


def _compare(name: str, f: Any) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    args = rng.random(_SIZE), rng.normal(0, 0.1, (_SIZE, _SIZE))
    on_jax = [jax.numpy.asarray(arg) for arg in args]
    jitted = jax.jit(getattr(jax, name)(functools.partial(f, jax.numpy)))
    through_jax = ad.prepare(getattr(ad, name), functools.partial(f, jax.numpy), ad.AutoJAX(), *on_jax)
    native = ad.prepare(getattr(ad, name), functools.partial(f, np), ad.AutoNumPy(), *args)
    by_autograd = getattr(autograd, name)(functools.partial(f, anp))
    steps = {
        "jax.jit": lambda: jitted(*on_jax).block_until_ready(),
        "AutoJAX": lambda: through_jax(*on_jax).block_until_ready(),
        "autograd": lambda: by_autograd(*args),
        "AutoNumPy": lambda: native(*args),
    }
    require_agreement(steps)
    times = race(steps)
    for ours, peer, target in ("AutoJAX", "jax.jit", 1.5), ("AutoNumPy", "autograd", 0.1):
        yield ratio(
            "Prepared matrices of size 100", f"{name} on {ours}", times[ours], peer, times[peer], target
        )


def matrices() -> Iterator[Figure]:
    yield from _compare("jacobian", _layer)
    yield from _compare("hessian", _energy)
