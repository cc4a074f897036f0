"""Optax's optimisers as named functions, which pickle alike on every Python. The samples refer to these."""

import numpy as np
import optax

DATA = np.array([3.0, -1.0])
RULES = {
    "chain": optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(0.1)),
    "listed": optax.adamw(0.1, weight_decay=0.5, mask=[True, False]),
}


def init(name, params):
    return RULES[name].init(params)


def update(name, grads, state, params):
    return RULES[name].update(grads, state, params)


def parameters():
    w = np.array([1.0, 2.0])
    return {"w": w, "again": w, "fixed": np.ones(2), "b": np.array([0.5, -0.5])}


def objective(model, params, state, data):
    return (
        ((params["w"] * params["again"] + params["b"] * params["fixed"] - data) ** 2).sum(),
        state + 1,
        None,
    )
