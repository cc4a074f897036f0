"""Sparse Jacobians and Hessians, prepared on the native engine, beside CasADi and asdex."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import adinterface as ad
from benchmarks.figures import Figure, duration, ratio
from benchmarks.timing import Step, race

_CALL, _PREPARATION = "Sparse derivatives: a call", "Sparse derivatives: preparation with an empty cache"
_GROWTH = "Sparse derivatives: growth at ten times the size"


def _reaction(xp: Any, x: Any) -> Any:
    """Two species on a periodic square grid: six entries a row."""
    side = round((len(x) / 2) ** 0.5)
    u, v = x.reshape(2, side, side)

    def spread(a: Any) -> Any:
        return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4 * a

    rates = 1 + u * u * v - 4.4 * u + spread(u), 3.4 * u - u * u * v + spread(v)
    return xp.concatenate([rate.ravel() for rate in rates])


def _pendulum(xp: Any, x: Any) -> Any:
    """An optimal-control problem with its dynamics as a penalty: a Hessian of bands."""
    angle, speed, force = x.reshape(3, -1)
    first = angle[1:] - angle[:-1] - 0.01 * speed[:-1]
    second = speed[1:] - speed[:-1] - 0.01 * (force[:-1] - xp.sin(angle[:-1]))
    return xp.sum(force**2) + 100 * xp.sum(first**2 + second**2)


def _bordered(xp: Any, x: Any) -> Any:
    """A band with a full row and a full column, which neither rows nor columns alone compress."""
    return xp.concatenate([x[:1] * xp.sin(x[2:]) - x[1:-1] ** 2, xp.sum(x**2, keepdims=True)])


class _Workload(NamedTuple):
    operator: str
    f: Callable[[Any, Any], Any]
    size: int
    tenfold: int


_WORKLOADS = {
    "reaction": _Workload("jacobian", _reaction, 2 * 100**2, 2 * 316**2),
    "pendulum": _Workload("hessian", _pendulum, 15_000, 150_000),
    "bordered": _Workload("jacobian", _bordered, 10_000, 100_000),
}


class _Built(NamedTuple):
    """A contender's call, and how to read what it returns as a SciPy matrix."""

    step: Step
    matrix: Callable[[Any], Any] = lambda result: result


def _point(size: int) -> Any:
    return np.random.default_rng(0).random(size)


def _ours(workload: _Workload, x: Any) -> _Built:
    f, backend = functools.partial(workload.f, np), ad.AutoSparse(ad.AutoNumPy())
    return _Built(functools.partial(ad.prepare(getattr(ad, workload.operator), f, backend, x), x))


def _casadi(workload: _Workload, x: Any) -> _Built:
    """CasADi's quickest call, which writes the nonzeros into one buffer and builds no matrix."""
    import casadi

    symbols = casadi.SX.sym("x", len(x))
    elements = np.empty(len(x), object)
    for i, element in enumerate(casadi.vertsplit(symbols)):
        elements[i] = element
    y = workload.f(np, elements)
    is_hessian = workload.operator == "hessian"
    matrix = casadi.hessian(y, symbols)[0] if is_hessian else casadi.jacobian(casadi.vertcat(*y), symbols)
    buffer, evaluate = casadi.Function("matrix", [symbols], [matrix]).buffer()
    data, (starts, rows) = np.empty(matrix.nnz()), matrix.sparsity().get_ccs()
    buffer.set_arg(0, memoryview(x))
    buffer.set_res(0, memoryview(data))
    return _Built(
        lambda: (evaluate(), buffer), lambda _: scipy.sparse.csc_array((data, rows, starts), matrix.shape)
    )


def _asdex(workload: _Workload, x: Any) -> _Built:
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    x = jax.numpy.asarray(x)
    jitted = jax.jit(getattr(asdex, workload.operator)(functools.partial(workload.f, jax.numpy), x))
    return _Built(
        lambda: jitted(x).block_until_ready(),
        lambda result: scipy.sparse.coo_array((result.data, np.asarray(result.indices).T), result.shape),
    )


def _first_call(name: str, size: int, what: str) -> None:
    """Print the seconds, or the most bytes, up to the end of a first call. It needs a new process."""
    x, build = _point(size), _asdex if what == "asdex" else _ours
    if what == "asdex":
        import asdex  # noqa: F401
    else:
        ad.sparsity(ad.jacobian, np.sin, 1.0)  # Imports are not counted.
    if what == "memory":
        tracemalloc.start()
    start = time.perf_counter()
    build(_WORKLOADS[name], x).step()
    print(tracemalloc.get_traced_memory()[1] if what == "memory" else time.perf_counter() - start)


def _cold(name: str, size: int, what: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        code = f"from benchmarks.sparse import _first_call; _first_call({name!r}, {size}, {what!r})"
        environment = {**os.environ, "ADINTERFACE_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def _call(name: str, peers: dict[str, Callable[[_Workload, Any], _Built]], target: float) -> Figure:
    workload = _WORKLOADS[name]
    x = _point(workload.size)
    built = {label: build(workload, x) for label, build in {"ours": _ours, **peers}.items()}
    ours, *others = (matrix(step()) for step, matrix in built.values())
    assert all(abs(other - ours).max() < 1e-9 for other in others), f"The contenders disagree on {name}."
    times = race({label: contender.step for label, contender in built.items()})
    peer = min(peers, key=times.__getitem__)
    return ratio(_CALL, name, times["ours"], peer, times[peer], target)


def sparse() -> Iterator[Figure]:
    for name in "reaction", "pendulum":
        yield _call(name, {"CasADi": _casadi, "asdex": _asdex}, 0.75)
    times = {name: _cold(name, workload.size, "time") for name, workload in _WORKLOADS.items()}
    for name in "reaction", "pendulum":
        yield ratio(_PREPARATION, name, times[name], "asdex", _cold(name, _WORKLOADS[name].size, "asdex"), 1)
    yield ratio(_PREPARATION, "bordered", times["bordered"], "reaction", times["reaction"], 1)
    for name, workload in _WORKLOADS.items():
        sizes = workload.size, workload.tenfold
        large = _cold(name, workload.tenfold, "time")
        detail = f"{duration(times[name])} to {duration(large)}"
        yield Figure(_GROWTH, f"{name}: preparation", large / times[name], 13, detail)
        low, high = (_cold(name, size, "memory") for size in sizes)
        yield Figure(_GROWTH, f"{name}: memory", high / low, 13, f"{low / 1e6:.0f} to {high / 1e6:.0f} MB")
        calls = race({str(size): _ours(workload, _point(size)).step for size in sizes}, same_threads=True)
        low, high = calls.values()
        yield Figure(_GROWTH, f"{name}: a call", high / low, 13, f"{duration(low)} to {duration(high)}")


def bordered() -> Iterator[Figure]:
    """Apart from the rest, since CasADi takes a minute to build it."""
    yield _call("bordered", {"CasADi": _casadi}, 1.5)
