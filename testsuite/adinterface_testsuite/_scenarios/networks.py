"""Scenarios for every layer in both styles, and for every loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import adinterface as ad
from adinterface import ops
from adinterface_testsuite import layers as nn
from adinterface_testsuite._coordinates import map_leaves
from adinterface_testsuite._scenarios.family import Family

WIDE: dict[str, Any] = {"dtype": np.float64, "rng": 0}


def _used(model: nn.Layer, x: Any) -> nn.Layer:
    """A layer in test mode, whose running statistics are no longer 0 and 1."""
    return model.step(3 * x + 1)[1].eval()


def _each_layer(add: Family, case: Callable[..., None]) -> None:
    """Call `case(name, model, *inputs, **options)` for each layer."""
    normal = add.normal

    def dense(activation: Callable[[Any], Any] | None = None) -> nn.Dense:
        return nn.Dense(2, 2, activation=activation, **WIDE)

    batch, images, steps = normal(3, 2), normal(1, 2, 3, 3), normal(3, 1, 2)
    case("Conv", nn.Conv(2, 2, (2, 2), padding=1, stride=2, activation=np.tanh, **WIDE), images)
    case("Dropout", nn.Chain(dense(np.tanh), nn.Dropout(0.4, rng=0)), batch)
    case("Dense", nn.Dense(2, 3, activation=ops.gelu, **WIDE), batch)
    case("Scale", nn.Scale(2, activation=ops.sigmoid, **WIDE), batch)
    case("Bilinear", nn.Bilinear(2, 3, 2, **WIDE), batch, normal(3, 3))
    case("Embedding", nn.Embedding(4, 2, activation=np.tanh, **WIDE), np.array([[3, 0], [3, 1]]))
    case("Conv 1d grouped", nn.Conv(2, 4, (2,), dilation=2, groups=2, **WIDE), normal(2, 2, 4))
    case("Conv 3d", nn.Conv(1, 1, (2, 1, 2), bias=False, **WIDE), normal(1, 1, 3, 2, 2))
    case("ConvTranspose", nn.ConvTranspose(2, 1, 2, 2, 1, 1, **WIDE), images)
    case("MaxPool", nn.MaxPool(2, stride=1), images)
    case("MeanPool", nn.MeanPool(2, padding=1), images)
    case("GlobalMeanPool", nn.GlobalMeanPool(), images)
    case("Flatten", nn.Flatten(), steps)
    case("Chain", nn.Chain(dense(ops.relu), np.sin, dense()), batch)
    case("Parallel", nn.Parallel(np.multiply, dense(), dense(np.tanh)), batch)
    case("SkipConnection", nn.SkipConnection(dense(ops.softplus)), batch)
    case("Maxout", nn.Maxout(dense(), dense()), batch)
    case("BatchNorm", nn.BatchNorm(2, **WIDE), normal(2, 2, 3))
    case("BatchNorm test mode", _used(nn.BatchNorm(2, activation=np.tanh, **WIDE), batch), batch)
    case("GroupNorm", nn.GroupNorm(2, 4, **WIDE), normal(1, 4, 2))
    case("LayerNorm", nn.LayerNorm(4, **WIDE), normal(2, 4))
    case("InstanceNorm", nn.InstanceNorm(2, affine=True, **WIDE), images)
    case("RNNCell", nn.RNNCell(2, 2, **WIDE), batch, normal(3, 2))
    case("LSTMCell", nn.LSTMCell(2, 1, **WIDE), batch, (normal(3, 1), normal(3, 1)))
    case("GRUCell", nn.GRUCell(2, 1, **WIDE), batch, normal(3, 1))
    case("RNN", nn.RNN(2, 2, bidirectional=True, **WIDE), steps)
    case("LSTM", nn.LSTM(2, 2, **WIDE), steps[:2])
    case("GRU", nn.GRU(2, 2, **WIDE), steps[:2])
    mask = np.triu(np.ones((3, 3), bool), 1)
    case("MultiHeadAttention", nn.MultiHeadAttention(2, 2, **WIDE), steps, attn_mask=mask)


def shaken(add: Family, tree: Any) -> Any:
    """Parameters away from their initial ones and zeros, which would hide a wrong rule."""
    return ad.tree.map(lambda leaf: leaf + 0.3 * add.normal(*leaf.shape), tree)


@Family
def _flux_layers(add: Family) -> None:
    def case(name: str, model: nn.Layer, *inputs: Any, **options: Any) -> None:
        add(name, lambda p, options: p[0](*p[1], **options), (shaken(add, model), inputs), options)

    _each_layer(add, case)


@Family
def _lux_layers(add: Family) -> None:
    def case(name: str, model: nn.Layer, *inputs: Any, **options: Any) -> None:
        def f(p: Any, state: Any, options: Any) -> Any:
            return nn.apply(model, p[1], p[0], state, **options)

        params, state = nn.setup(add.rng, model)
        state = ad.tree.map(lambda leaf: leaf + add.positive(*leaf.shape), state)
        x = shaken(add, params), inputs
        later = map_leaves(lambda leaf: leaf + 1, state), options
        add(name, f, x, state, options, has_aux=True, other=(shaken(add, x), later))

    _each_layer(add, case)


@Family
def _losses(add: Family) -> None:
    normal = add.normal
    labels = np.array([2, 0])
    chosen = labels[:, None] == np.arange(3)
    add("logit cross-entropy", nn.logit_cross_entropy, normal(2, 3), chosen * 1.0)
    add(
        "cross-entropy of booleans",
        nn.cross_entropy,
        add.positive(2, 3),
        chosen,
        gradient=lambda p, t: -0.5 * t / p,
    )
    add(
        "cross-entropy of one-hot",
        lambda x, t: nn.cross_entropy(ops.softmax(x), t),
        normal(2, 3),
        chosen * 1.0,
    )
    add(
        "zero log zero",
        nn.cross_entropy,
        np.array([[0.25, 0.75, 0.0]]),
        np.array([[1.0, 0.0, 0.0]]),
        gradient=np.array([[-4.0, 0.0, 0.0]]),
        smooth=False,
    )
    add("logit cross-entropy of labels", nn.logit_cross_entropy, normal(2, 3), labels)
    add("mean squared error", nn.mse_loss, normal(2, 3), normal(2, 3), gradient=lambda y, t: (y - t) / 3)
    add(
        "huber",
        nn.huber_loss,
        np.array([-3.0, 0.2, 1.8]),
        0.1 * normal(3),
        gradient=lambda y, t: np.clip(y - t, -1, 1) / 3,
    )
    add("binary cross-entropy", nn.binary_cross_entropy, add.positive(2, 3), chosen)
    add(
        "logit binary cross-entropy",
        nn.logit_binary_cross_entropy,
        np.array([-40.0, 0.0, 0.5, 40.0]),
        np.array([True, False, True, False]),
        gradient=lambda z, t: (1 / (1 + np.exp(-z)) - t) / 4,
    )
