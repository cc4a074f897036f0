"""Scenarios on whole models, each with its loss."""

from __future__ import annotations

from typing import Any

import numpy as np

import adinterface as ad
from adinterface import ops
from adinterface_testsuite import layers as nn
from adinterface_testsuite._scenarios.family import Family
from adinterface_testsuite._scenarios.networks import WIDE, shaken


class _TransformerBlock(nn.Layer):
    def __init__(self, width: int, heads: int) -> None:
        self.norm = nn.LayerNorm(width, **WIDE)
        self.attention = nn.MultiHeadAttention(width, heads, bias=False, batch_first=True, **WIDE)
        self.feed_forward = nn.Chain(
            nn.LayerNorm(width, **WIDE),
            nn.Dense(width, 2, activation=ops.gelu, **WIDE),
            nn.Dense(2, width, **WIDE),
        )

    def forward(self, x: Any) -> Any:
        x = x + self.attention(self.norm(x), is_causal=True)
        return x + self.feed_forward(x)


def _reconstruction_error(p: Any, x: Any) -> Any:
    code = np.tanh(x @ p["encoder"]["weight"].T + p["encoder"]["bias"])
    return nn.mse_loss(code @ p["decoder"]["weight"] + p["decoder"]["bias"], x)


def _trajectory_error(field: nn.Layer, params: Any, state: Any, start: Any, targets: Any) -> Any:
    """The misfit of a neural ODE, solved by the classical Runge-Kutta method."""

    def slope(u: Any) -> Any:
        return nn.apply(field, u**3, params, state)[0]

    u, step, path = start, 0.25, []
    for _ in range(len(targets)):
        k1 = slope(u)
        k2 = slope(u + step / 2 * k1)
        k3 = slope(u + step / 2 * k2)
        k4 = slope(u + step * k3)
        u = u + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(u)
    return nn.mse_loss(np.stack(path), targets)


@Family
def _models(add: Family) -> None:
    normal = add.normal

    def both_styles(name: str, model: nn.Layer, loss: Any, x: Any, target: Any) -> None:
        def objective(params: Any, state: Any, x: Any, target: Any) -> Any:
            y, state = nn.apply(model, x, params, state)
            return loss(y, target), state

        params, state = nn.setup(add.rng, model)
        add(f"{name} (Flux)", lambda m, x, target: loss(m(x), target), shaken(add, model), x, target)
        add(f"{name} (Lux)", objective, shaken(add, params), state, x, target, has_aux=True)

    perceptron = nn.Chain(
        nn.Dense(2, 3, **WIDE), nn.BatchNorm(3, activation=ops.gelu, **WIDE), nn.Dense(3, 2, **WIDE)
    )
    both_styles("Dense-BatchNorm-Dense", perceptron, nn.mse_loss, normal(4, 2), normal(4, 2))
    convolutional = nn.Chain(
        nn.Conv(1, 2, 2, activation=ops.gelu, **WIDE),
        nn.GroupNorm(1, 2, **WIDE),
        nn.Conv(2, 2, 2, **WIDE),
        nn.BatchNorm(2, activation=ops.gelu, **WIDE),
        nn.MeanPool(2),
        nn.Flatten(),
        nn.Dense(2, 3, **WIDE),
    )
    labels = np.array([0, 2, 1])
    both_styles(
        "Conv-GroupNorm-Conv-BatchNorm", convolutional, nn.logit_cross_entropy, normal(3, 1, 4, 4), labels
    )
    both_styles("transformer block", _TransformerBlock(4, 2), nn.mse_loss, normal(1, 3, 4), normal(1, 3, 4))

    weight = normal(2, 3)
    tied = {
        "encoder": {"weight": weight, "bias": normal(2)},
        "decoder": {"weight": weight, "bias": normal(3)},
    }
    add("tied autoencoder", _reconstruction_error, tied, normal(4, 3))

    field = nn.Chain(nn.Dense(2, 3, activation=np.tanh, **WIDE), nn.Dense(3, 2, **WIDE))
    params, state = nn.setup(add.rng, field)
    vector, unravel = ad.tree.ravel(params)
    data = np.array([1.0, -0.5]), normal(2, 2)

    def from_vector(vector: Any, *data: Any) -> Any:
        return _trajectory_error(field, unravel(vector), state, *data)

    add("neural ODE", lambda p, *data: _trajectory_error(field, p, state, *data), params, *data)
    add("neural ODE from a vector", from_vector, vector, *data)
