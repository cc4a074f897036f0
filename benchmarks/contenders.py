"""The value and gradient of a workload, as a step to time: by each framework directly, and by adinterface."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import autograd
import jax
import numpy as np
import torch

import adinterface as ad
from benchmarks import toolkits
from benchmarks.timing import Step
from benchmarks.workloads import Workload

jax.config.update("jax_enable_x64", True)


def on_jax(workload: Workload) -> Any:
    return jax.tree.map(jax.numpy.asarray, (workload.x, *workload.constants))


def on_torch(workload: Workload) -> Any:
    return jax.tree.map(torch.tensor, (workload.x, *workload.constants))


def jax_jit(workload: Workload) -> Step:
    step, args = jax.jit(jax.value_and_grad(workload.function(toolkits.jax()))), on_jax(workload)
    return lambda: jax.block_until_ready(step(*args))


def pytorch(workload: Workload, wrap: Callable[[Any], Any] = lambda f: f) -> Step:
    f, (x, *constants) = wrap(workload.function(toolkits.torch())), on_torch(workload)
    leaves = [leaf.requires_grad_() for leaf in x.values()]

    def step() -> object:
        y = f(x, *constants)
        return y.detach(), dict(zip(x, torch.autograd.grad(y, leaves), strict=True))

    return step


def torch_compile(workload: Workload) -> Step:
    torch.compiler.reset()
    return pytorch(workload, lambda f: torch.compile(f, dynamic=False))


def hips_autograd(workload: Workload) -> Step:
    step = autograd.value_and_grad(workload.function(toolkits.autograd()))
    return lambda: step(workload.x, *workload.constants)


def unprepared(workload: Workload) -> Step:
    f, backend = workload.function(toolkits.portable()), ad.AutoNumPy()
    return lambda: ad.value_and_gradient(f, backend, workload.x, *workload.constants)


def prepared(workload: Workload, backend: Any) -> Step:
    """Portable code on NumPy arrays."""
    args = workload.x, *workload.constants
    step = ad.prepare(ad.value_and_gradient, workload.function(toolkits.portable()), backend, *args)
    return lambda: step(*args)


def raw_jax(workload: Workload) -> Step:
    args = on_jax(workload)
    step = ad.prepare(ad.value_and_gradient, workload.function(toolkits.jax()), ad.AutoJAX(), *args)
    return lambda: jax.block_until_ready(step(*args))


def raw_torch(workload: Workload) -> Step:
    args = on_torch(workload)
    step = ad.prepare(ad.value_and_gradient, workload.function(toolkits.torch()), ad.AutoTorch(), *args)
    return lambda: step(*args)


def require_agreement(steps: dict[str, Step]) -> None:
    """Run each step once. A fast wrong answer is no result."""
    first, *others = (
        np.concatenate([np.ravel(np.asarray(leaf)) for leaf in jax.tree.leaves(step())])
        for step in steps.values()
    )
    for name, other in zip(list(steps)[1:], others, strict=True):
        if not np.linalg.norm(other - first) <= 1e-3 * np.linalg.norm(first):
            raise SystemExit(f"{name} disagrees with {next(iter(steps))}")
