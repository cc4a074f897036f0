"""The large workloads, timed beside their peers and counted for a GPU: `python -m benchmarks.large`."""

from __future__ import annotations

import argparse
import functools
import statistics
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import Console

import adinterface as ad
from adinterface import ops
from benchmarks import schedules
from benchmarks.figures import Figure, duration, ratio, tables
from benchmarks.large_workloads import LARGE
from benchmarks.timing import Step, seconds
from benchmarks.workloads import Workload

_CPU_TARGETS = {"dense": 1.0, "transformer": 0.75, "convnet": 0.65, "process": 0.8}
_CPU_TARGETS |= {"waves": 0.2, "ensemble": 0.13, "bodies": 0.12}
_MEAN_TARGET = 0.28
_COUNTED = {"launches": 1, "library calls": 1, "GB of traffic": 1e9, "MB of scratch": 1e6}
GPU_TARGETS: dict[str, dict[str, float]] = {
    "ensemble": {"launches": 10},
    "waves": {"launches": 1600, "GB of traffic": 25},
    "recurrent": {"launches": 1100, "library calls": 1100},
    "transformer": {"launches": 140, "GB of traffic": 16},
    "bodies": {"MB of scratch": 20},
    "springs": {"library calls": 0, "MB of scratch": 100},
    "optics": {"library calls": 4},
}
# torch.compile unrolls a loop, which for these takes many minutes.
_SCANS = "waves", "recurrent", "ensemble"


def _namespace(module: Any, **more: Any) -> Any:
    names = "exp log sqrt tanh real imag sum mean roll permute_dims take_along_axis linalg fft"
    return types.SimpleNamespace(**{name: getattr(module, name) for name in names.split()}, **more)


def portable(workload: Workload) -> Callable[..., Any]:
    xp = _namespace(
        np,
        **{name: getattr(ops, name) for name in ("gelu", "sigmoid", "softmax", "log_softmax", "conv")},
        logsumexp=lambda x: ops.logsumexp(x, axis=-1),
        solve_lower=lambda a, b: ops.solve_triangular(a, b, lower=True),
        scan=lambda step, state, xs, length: ad.scan(step, state, xs, length=length),
    )
    return workload.function(xp)


def _native(workload: Workload, on_gpu: bool) -> Step:
    if not on_gpu:
        args = workload.x, *workload.constants
        step = ad.prepare(ad.value_and_gradient, portable(workload), ad.AutoNumPy(), *args)
        return lambda: step(*args)
    import cupy

    args = {name: cupy.asarray(a) for name, a in workload.x.items()}, *map(cupy.asarray, workload.constants)
    step = ad.prepare(ad.value_and_gradient, portable(workload), ad.AutoCuPy(), *args)
    return lambda: (step(*args), cupy.cuda.Device().synchronize())[0]


def _jax(workload: Workload, on_gpu: bool) -> Step:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    xp = _namespace(
        jax.numpy,
        **{name: getattr(jax.nn, name) for name in ("sigmoid", "softmax", "log_softmax")},
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        logsumexp=lambda x: jax.nn.logsumexp(x, axis=-1),
        conv=lambda x, filters: jax.lax.conv(x, filters, (1, 1), "VALID"),
        solve_lower=lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True),
        scan=jax.lax.scan,
    )
    step = jax.jit(jax.value_and_grad(workload.function(xp)))
    args = jax.device_put((workload.x, *workload.constants), jax.devices("gpu" if on_gpu else "cpu")[0])
    return lambda: jax.block_until_ready(step(*args))


def _python_scan(step: Callable[..., Any], state: Any, xs: Any, length: int) -> tuple[Any, None]:
    for row in (None,) * length if xs is None else xs:
        state = step(state, row)[0]
    return state, None


def _pytorch(workload: Workload, on_gpu: bool, compiles: bool = False) -> Step:
    import array_api_compat.torch
    import torch

    torch.backends.cudnn.allow_tf32 = False
    xp = _namespace(
        array_api_compat.torch,
        **{n: functools.partial(getattr(torch, n), dim=-1) for n in ("softmax", "log_softmax", "logsumexp")},
        gelu=torch.nn.functional.gelu,
        sigmoid=torch.sigmoid,
        conv=torch.nn.functional.conv2d,
        solve_lower=lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        scan=_python_scan,
    )
    device, f = "cuda" if on_gpu else "cpu", workload.function(xp)
    x = {name: torch.tensor(a, device=device, requires_grad=True) for name, a in workload.x.items()}
    constants = [torch.tensor(a, device=device) for a in workload.constants]
    if compiles:
        torch.compiler.reset()
        f = torch.compile(f, dynamic=False)

    def step() -> object:
        value = f(x, *constants)
        parts = torch.autograd.grad(value, list(x.values()))
        if on_gpu:
            torch.cuda.synchronize()
        return value.detach(), dict(zip(x, parts, strict=True))

    return step


def _summary(step: Step) -> Any:
    """The value, and the norm of each leaf of the gradient."""
    value, gradient = step()  # type: ignore[misc]
    return np.array([float(value), *(float((gradient[k] ** 2).sum()) ** 0.5 for k in sorted(gradient))])


def _round(step: Step) -> float:
    """The median call, after the last contender's threads have gone to sleep and this one's have woken."""
    time.sleep(0.15)
    times = [seconds(step)]
    while len(times) < 2 or (sum(times) < 0.4 and len(times) < 40):
        times.append(seconds(step))
    return statistics.median(times[1:])


def timed(
    names: Sequence[str] = (*LARGE,),
    shrink: int = 4,
    rounds: int = 3,
    compiles: bool = False,
    on_gpu: bool = False,
) -> Iterator[Figure]:
    """Each contender's best round, with `torch.compile` beside them if it `compiles`."""
    group = f"Large workloads on the {'GPU' if on_gpu else 'CPU'}, to the faster of jax.jit and PyTorch"
    has_targets, ratios = shrink == 4 and not on_gpu, []
    for name in names:
        workload = LARGE[name](shrink)
        makers = {"ours": _native, "jax.jit": _jax, "PyTorch": _pytorch}
        steps = {contender: make(workload, on_gpu) for contender, make in makers.items()}
        if compiles and name not in _SCANS:
            steps["torch.compile"] = _pytorch(workload, on_gpu, compiles=True)
        ours, *others = map(_summary, steps.values())
        if not all(np.allclose(ours, other, rtol=5e-3, atol=0) for other in others):
            raise SystemExit(f"The contenders disagree on {name}: {ours}, {others}")
        samples = [{contender: _round(step) for contender, step in steps.items()} for _ in range(rounds)]
        best = {contender: min(sample[contender] for sample in samples) for contender in steps}
        peer = min(("jax.jit", "PyTorch"), key=best.__getitem__)
        figure = ratio(
            group, name, best["ours"], peer, best[peer], _CPU_TARGETS.get(name) if has_targets else None
        )
        if "torch.compile" in best:
            figure = figure._replace(
                detail=f"{figure.detail}; torch.compile {duration(best['torch.compile'])}"
            )
        ratios.append(figure.value)
        yield figure
    target = _MEAN_TARGET if has_targets and len(names) == len(LARGE) else None
    yield Figure(group, "geometric mean", statistics.geometric_mean(ratios), target)


def counted(names: Sequence[str] = (*LARGE,), shrink: int = 1) -> Iterator[Figure]:
    for name in names:
        workload = LARGE[name](shrink)
        found = schedules.counts(schedules.staged(portable(workload), workload.x, *workload.constants))
        for (what, unit), count in zip(_COUNTED.items(), found, strict=True):
            target = GPU_TARGETS.get(name, {}).get(what) if shrink == 1 else None
            yield Figure("The GPU's schedule, counted and not run", f"{name}: {what}", count / unit, target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("parts", nargs="*", help="cpu, schedule or gpu; by default, gpu if there is one")
    parser.add_argument("-w", "--workloads", nargs="+", choices=list(LARGE), default=list(LARGE))
    parser.add_argument("--shrink", type=int, help="by default 4 on the CPU, and otherwise 1")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-torch-compile", action="store_true", help="leave out the slowest peer to build")
    options = parser.parse_args()
    names, shrink, compiles = options.workloads, options.shrink, not options.no_torch_compile
    parts = {
        "cpu": lambda: timed(names, shrink or 4, options.rounds, compiles),
        "gpu": lambda: timed(names, shrink or 1, options.rounds, compiles, on_gpu=True),
        "schedule": lambda: counted(names, shrink or 1),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")
    for part in options.parts or (["schedule", "cpu"] if ad.AutoCuPy().why_unavailable() else ["gpu"]):
        Console(width=120, highlight=False).print(*tables(list(parts[part]())))


if __name__ == "__main__":
    main()
