"""A NumPy loop called from JAX's and PyTorch's own programs, and the cost of attached results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import torch

import adinterface as ad
from benchmarks.figures import Figure, ratio
from benchmarks.loop_workloads import kalman
from benchmarks.timing import Step, race

_GROUP = "Inside PyTorch and JAX"


def _kalman(steps: int, rounds: int | None) -> Iterator[Figure]:
    f, x, (series,) = kalman(steps)
    prepared = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), x, series)
    inside = ad.differentiate_with(f, ad.AutoNumPy())
    tensors, data = {name: torch.tensor(a, requires_grad=True) for name, a in x.items()}, torch.tensor(series)
    with jax.enable_x64(True):
        arrays = jax.tree.map(jnp.asarray, (x, series))

        def jitted(function: Any) -> Step:
            compiled = jax.jit(jax.value_and_grad(function))
            return lambda: jax.block_until_ready(compiled(*arrays))

        calls = {
            "our prepared call": lambda: prepared(x, series),
            "lax.scan": jitted(kalman(steps, jax.lax.scan, jnp).f),
            "jax.jit": jitted(inside),
            ".backward()": lambda: inside(tensors, data).backward(),
        }
        for call in 2 * list(calls.values()):
            call()
        times = race(calls, rounds=rounds)
    for way in "jax.jit", ".backward()":
        for peer, target in ("our prepared call", 1.5), ("lax.scan", 0.1):
            name = f"kalman by differentiate_with under {way}, to {peer}"
            yield ratio(_GROUP, name, times[way], peer, times[peer], target)


def _attached(width: int, rounds: int | None) -> Iterator[Figure]:
    torch.manual_seed(0)
    model, batch = torch.nn.TransformerEncoderLayer(width, 4, dropout=0.0), torch.randn(64, 8, width)
    gradient = ad.prepare(
        ad.gradient, lambda model, x: model(x).square().mean(), ad.AutoTorch(), model, batch
    )
    calls = {
        "attached": lambda: gradient(model, batch),
        "detached": torch.no_grad()(lambda: gradient(model, batch)),
    }
    times = race(calls, same_threads=True, rounds=rounds)
    name = "a module's gradient, attached, to the same under no_grad"
    yield ratio(_GROUP, name, times["attached"], "no_grad", times["detached"], 1.05)


def _peak(step: Step) -> float:
    """The most megabytes of tensors that a step holds at once, beyond those that it began with."""
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes)) / 1e6


def _gpt2(width: int) -> Iterator[Figure]:
    nn, tokens = torch.nn, torch.randint(8 * width, (2, 64))
    options = {"activation": "gelu", "batch_first": True, "norm_first": True}
    blocks = [nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(8 * width, width), *blocks, nn.Linear(width, 8 * width, bias=False))
    model[-1].weight = model[0].weight

    def loss(model: Any, tokens: Any) -> Any:
        return nn.functional.cross_entropy(model(tokens).mT, tokens)

    step = ad.prepare(ad.value_and_gradient, loss, ad.AutoTorch())
    attached, detached = (
        _peak(lambda: step(model, tokens)),
        _peak(torch.no_grad()(lambda: step(model, tokens))),
    )
    name = "peak memory of a gradient through GPT-2's layers, attached, to the same under no_grad"
    yield Figure(_GROUP, name, attached / detached, 1.01, f"{attached:.3f} MB; no_grad {detached:.3f} MB")


def inside(steps: int = 5000, width: int = 128, rounds: int | None = None) -> Iterator[Figure]:
    yield from _kalman(steps, rounds)
    yield from _attached(width, rounds)
    yield from _gpt2(width)
