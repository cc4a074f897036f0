"""The recipe of a language model: one update of many parameters, and a small transformer's training step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import torch

import adinterface as ad
from adinterface.training import AdamW, TrainState, setup, train_step, update
from benchmarks import toolkits
from benchmarks.figures import Figure, ratio
from benchmarks.timing import Step, race
from benchmarks.workloads import Array, Parameters, Toolkit

_CONTEXT, _WIDTH, _HEADS, _LAYERS, _BATCH, _ALPHABET = 32, 64, 4, 2, 16, 96
_DROPOUT, _RATE, _DECAY = 0.1, 1e-5, 0.1
_GROUP = "Training a transformer"


def _parameters(width: int, layers: int) -> Parameters:
    rng = np.random.default_rng(0)
    x = {"embedding": (_ALPHABET, width), "positions": (_CONTEXT, width), "gain": (width,)}
    for i in range(layers):
        for name, (before, after) in {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}.items():
            x |= {f"{name}{i}": (before * width, after * width), f"{name}_bias{i}": (after * width,)}
        x |= {f"first_gain{i}": (width,), f"second_gain{i}": (width,)}
    return {name: rng.normal("gain" in name, 0.02, shape).astype(np.float32) for name, shape in x.items()}


def _by_hand(t: Toolkit, softmax: Callable[[Array], Array], future: Array) -> dict[str, Any]:
    def normalised(x: Array, gain: Array) -> Array:
        centred = x - t.mean(x, (-1,))
        return gain * centred / t.sqrt(t.mean(centred * centred, (-1,)) + 1e-5)

    def attend(q: Array, k: Array, v: Array) -> Array:
        return softmax(q @ k.mT / math.sqrt(_WIDTH // _HEADS) + future) @ v

    return {"t": t, "normalised": normalised, "attend": attend}


def _loss(
    p: Parameters, tokens: Array, targets: Array, dropped: Any, t: Toolkit, normalised: Any, attend: Any
) -> Array:
    def dense(name: str, x: Array) -> Array:
        return x @ p[f"{name}{i}"] + p[f"{name}_bias{i}"]

    x = dropped(p["embedding"][tokens] + p["positions"])
    for i in range(_LAYERS):
        heads = dense("qkv", normalised(x, p[f"first_gain{i}"])).reshape(_BATCH, _CONTEXT, 3, _HEADS, -1)
        mixed = attend(*(heads[:, :, part].swapaxes(1, 2) for part in range(3)))
        x = x + dropped(dense("out", mixed.swapaxes(1, 2).reshape(x.shape)))
        x = x + dropped(dense("down", t.gelu(dense("up", normalised(x, p[f"second_gain{i}"])))))
    return -t.sum(targets * t.log_softmax(normalised(x, p["gain"]) @ p["embedding"].T)) / (_BATCH * _CONTEXT)


def _ours(x: Parameters, data: Any, future: Array) -> Step:
    parts = _by_hand(toolkits.portable(), ad.ops.softmax, future)

    def objective(model: None, p: Parameters, rng: np.random.Generator, data: Any) -> Any:
        def dropped(h: Array) -> Array:
            return h * (rng.random(h.shape, np.float32) >= _DROPOUT) / (1 - _DROPOUT)

        return _loss(p, *data, dropped, **parts), rng, None

    optimizer = AdamW(_RATE, weight_decay=lambda path: _DECAY * (x[path].ndim > 1), clip_norm=1.0)
    state = TrainState.create(None, x, np.random.default_rng(0), optimizer)

    def step() -> object:
        nonlocal state
        loss, _, state = train_step(objective, ad.AutoNumPy(), state, data)
        return loss

    return step


def _pytorch(x: Parameters, data: Any) -> Step:
    functional, data = torch.nn.functional, [torch.tensor(array) for array in data]
    p = {name: torch.tensor(array, requires_grad=True) for name, array in x.items()}
    groups = [
        {"params": [leaf for leaf in p.values() if leaf.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0), (2, _DECAY))
    ]
    optimizer = torch.optim.AdamW(groups, _RATE)
    parts = {
        "t": toolkits.torch(),
        "normalised": lambda h, gain: functional.layer_norm(h, gain.shape, gain),
        "attend": lambda *heads: functional.scaled_dot_product_attention(*heads, is_causal=True),
    }

    def step() -> object:
        optimizer.zero_grad()
        loss = _loss(p, *data, lambda h: functional.dropout(h, _DROPOUT), **parts)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(p.values(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def _jax(x: Parameters, data: Any, future: Array) -> Step:
    parts, data = _by_hand(toolkits.jax(), jax.nn.softmax, future), jax.device_put(data)
    decays = {name: array.ndim > 1 for name, array in x.items()}
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(_RATE, weight_decay=_DECAY, mask=decays)
    )
    carried = jax.device_put(x), optimizer.init(x), jax.random.key(0)

    @jax.jit
    def advance(p: Parameters, moments: Any, key: Array, data: Any) -> Any:
        key, *keys = jax.random.split(key, 2 + 2 * _LAYERS)

        def dropped(h: Array) -> Array:
            return h * (jax.random.uniform(keys.pop(), h.shape, h.dtype) >= _DROPOUT) / (1 - _DROPOUT)

        loss, gradients = jax.value_and_grad(_loss)(p, *data, dropped, **parts)
        changes, moments = optimizer.update(gradients, moments, p)
        return loss, (optax.apply_updates(p, changes), moments, key)

    def step() -> object:
        nonlocal carried
        loss, carried = jax.block_until_ready(advance(*carried, data))
        return loss

    return step


def _training_step() -> Figure:
    x, tokens = (
        _parameters(_WIDTH, _LAYERS),
        np.random.default_rng(0).integers(_ALPHABET, size=(2, _BATCH, _CONTEXT)),
    )
    data = tokens[0], np.eye(_ALPHABET, dtype=np.float32)[tokens[1]]
    future = np.where(np.tri(_CONTEXT), 0, -np.inf).astype(np.float32)
    peers = {"PyTorch": _pytorch(x, data), "jax.jit": _jax(x, data, future)}
    steps = {**peers, "ours": _ours(x, data, future)}
    # Each has its own dropout masks, so their losses are only close.
    if np.ptp([float(step()) for step in steps.values()]) > 0.05:
        raise SystemExit("The transformers disagree")
    times = race(steps)
    best = min(peers, key=times.__getitem__)
    return ratio(_GROUP, "train_step on AutoNumPy", times["ours"], best, times[best], 0.7)


def _updates() -> Iterator[Figure]:
    x = _parameters(512, 6)
    leaves = [torch.tensor(array, requires_grad=True) for array in x.values()]
    for leaf in leaves:
        leaf.grad = leaf.detach().clone()
    steps: dict[str, Step] = {"torch.optim": torch.optim.AdamW(leaves, _RATE).step}
    for name, convert in {"NumPy arrays": np.array, "tensors": torch.tensor}.items():
        model, grads = ad.tree.map(convert, x), ad.tree.map(convert, x)
        steps[name] = functools.partial(update, setup(AdamW(_RATE), model), model, grads, inplace=True)
    times = race(steps)
    for name in list(steps)[1:]:
        title = f"AdamW in place on 19 million parameters, {name}"
        yield ratio(_GROUP, title, times[name], "torch.optim", times["torch.optim"], 1.2)


def _gpt2() -> Iterator[Figure]:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config()).eval()
    tokens = torch.randint(1000, (1, 32))

    def loss(model: Any, tokens: Any) -> Any:
        return model(tokens, labels=tokens).loss

    def backward() -> None:
        loss(model, tokens).backward()
        model.zero_grad()  # Each contender frees its half gigabyte of gradients within its own turn.

    prepared = ad.prepare(ad.gradient, loss, ad.AutoTorch(), model, tokens)
    peers: dict[str, Step] = {
        "torch.autograd.grad": lambda: torch.autograd.grad(loss(model, tokens), list(model.parameters())),
        "backward": backward,
    }
    times = race({**peers, "ours": lambda: prepared(model, tokens)}, rounds=7)
    for peer in peers:
        yield ratio(_GROUP, f"GPT-2 on AutoTorch, to {peer}", times["ours"], peer, times[peer], 1.1)


def transformer() -> Iterator[Figure]:
    yield _training_step()
    yield from _updates()
    yield from _gpt2()
