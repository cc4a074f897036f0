"""The value and gradient of each workload on a GPU, beside PyTorch and JAX: `python -m benchmarks.gpu`.

The arrays are on the GPU beforehand, and each timed call ends when the GPU has finished.
"""

from __future__ import annotations

import argparse
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import adinterface as ad
from benchmarks import toolkits
from benchmarks.timing import Step, race
from benchmarks.workloads import WORKLOADS, Workload


def _placed(workload: Workload, put: Callable[[Any], Any]) -> tuple[Any, ...]:
    return {name: put(array) for name, array in workload.x.items()}, *map(put, workload.constants)


def _waiting(call: Step, wait: Callable[[], object]) -> Step:
    def step() -> object:
        result = call()
        wait()
        return result

    return step


def native(workload: Workload) -> dict[str, Step]:
    import cupy

    f, backend, args = workload.function(toolkits.portable()), ad.AutoCuPy(), _placed(workload, cupy.asarray)
    prepared = ad.prepare(ad.value_and_gradient, f, backend, *args)
    if not prepared.info.compiled:
        raise SystemExit(f"AutoCuPy did not compile: {prepared.info.reason}")
    calls = {
        "AutoCuPy, prepared": functools.partial(prepared, *args),
        "AutoCuPy": functools.partial(ad.value_and_gradient, f, backend, *args),
    }
    return {name: _waiting(call, cupy.cuda.Device().synchronize) for name, call in calls.items()}


def pytorch(workload: Workload) -> Step:
    import torch

    torch.backends.cudnn.allow_tf32 = False  # Every contender keeps all the bits of float32.
    f = workload.function(toolkits.torch())
    x, *constants = _placed(workload, lambda array: torch.tensor(array, device="cuda"))
    leaves = [leaf.requires_grad_() for leaf in x.values()]

    def call() -> object:
        y = f(x, *constants)
        return y.detach(), dict(zip(x, torch.autograd.grad(y, leaves), strict=True))

    return _waiting(call, torch.cuda.synchronize)


def jax_jit(workload: Workload) -> Step:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    args = _placed(workload, lambda array: jax.device_put(array, jax.devices("gpu")[0]))
    call = jax.jit(jax.value_and_grad(workload.function(toolkits.jax())))
    return lambda: jax.block_until_ready(call(*args))


def _vector(result: Any) -> Any:
    value, gradient = result
    leaves = [value, *(gradient[name] for name in sorted(gradient))]
    return np.concatenate([np.ravel(leaf.tolist()) for leaf in leaves])


def _require_right(workload: Workload, steps: dict[str, Step]) -> None:
    """A fast wrong answer is no result."""
    f = workload.function(toolkits.portable())
    right = _vector(ad.value_and_gradient(f, ad.AutoNumPy(), workload.x, *workload.constants))
    for name, step in steps.items():
        if not np.linalg.norm(_vector(step()) - right) <= 1e-3 * np.linalg.norm(right):
            raise SystemExit(f"{name} disagrees with the CPU")


def _versions() -> str:
    import cupy
    import jax
    import torch

    runtime = cupy.cuda.runtime
    name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    packages = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, cupy, jax, torch))
    return f"{name}, CUDA driver {runtime.driverGetVersion()}; Python {platform.python_version()}, {packages}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write what is printed here")
    options, lines = parser.parse_args(), []

    def say(line: str) -> None:
        lines.append(line)
        if options.report:
            options.report.write_text("\n".join(lines) + "\n", encoding="utf-8")
        print(line, flush=True)

    # JAX would otherwise take most of the GPU's memory from the other two.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for backend in ad.AutoCuPy(), ad.AutoTorch(device="gpu"), ad.AutoJAX(device="gpu"):
        if (reason := backend.why_unavailable()) is not None:
            raise SystemExit(reason)
    say(_versions())
    for name in options.workloads:
        workload = WORKLOADS[name]()
        peers = {"PyTorch": pytorch(workload), "jax.jit": jax_jit(workload)}
        steps = native(workload) | peers
        _require_right(workload, steps)
        times = race(steps)
        fastest = min(times[peer] for peer in peers)
        say(f"\n{name}: microseconds a call, and the ratio to the faster of PyTorch and jax.jit")
        for contender, seconds in times.items():
            say(f"  {contender:<20}{seconds * 1e6:>12,.0f}{seconds / fastest:>8.2f}")


if __name__ == "__main__":
    main()
