"""A whole training step on `mlp`, against a jitted JAX and Optax step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import optax

import adinterface as ad
from adinterface.training import Adam, TrainState, train_step
from benchmarks import toolkits
from benchmarks.contenders import on_jax
from benchmarks.figures import Figure, ratio
from benchmarks.timing import Step, race
from benchmarks.workloads import Workload, mlp

# Small enough that the loss stays far from zero, where subnormal numbers would decide the race.
_RATE = 1e-7


def _optax(workload: Workload) -> Step:
    loss, optimiser = workload.function(toolkits.jax()), optax.adam(_RATE)
    parameters, *data = on_jax(workload)
    carried = parameters, optimiser.init(parameters)

    @jax.jit
    def update(parameters: Any, moments: Any, data: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(parameters, *data)
        changes, moments = optimiser.update(gradients, moments)
        return value, (optax.apply_updates(parameters, changes), moments)

    def step() -> None:
        nonlocal carried
        value, carried = update(*carried, data)
        value.block_until_ready()

    return step


def _ours(workload: Workload, backend: Any, toolkit: Any, args: Any) -> Step:
    loss, (parameters, *data) = workload.function(toolkit), args
    state = TrainState.create(None, parameters, {}, Adam(_RATE))

    def objective(model: None, parameters: Any, state: Any, data: Any) -> Any:
        return loss(parameters, *data), state, {}

    def step() -> None:
        nonlocal state
        value, _, state = train_step(objective, backend, state, data)
        if isinstance(value, jax.Array):
            value.block_until_ready()

    return step


def training() -> Iterator[Figure]:
    workload = mlp()
    on_numpy = workload.x, *workload.constants
    ours = {
        "AutoNumPy": _ours(workload, ad.AutoNumPy(), toolkits.portable(), on_numpy),
        "AutoJAX, JAX arrays": _ours(workload, ad.AutoJAX(), toolkits.jax(), on_jax(workload)),
        "AutoJAX, NumPy arrays": _ours(workload, ad.AutoJAX(), toolkits.portable(), on_numpy),
    }
    times = race({"Optax": _optax(workload), **ours})
    for name in ours:
        yield ratio(
            "train_step on mlp, to jitted JAX and Optax", name, times[name], "Optax", times["Optax"], 1.25
        )
