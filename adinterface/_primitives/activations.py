"""Activations and softmaxes. Each has a default in other primitives; a framework may have a faster kernel."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from adinterface._ir.primitive import Primitive, define, same_spec
from adinterface._libraries import Array, Shape
from adinterface._primitives import reductions
from adinterface._primitives.elementwise import stop_gradient
from adinterface._primitives.special import erfc, sigmoid


def _composite(function: Callable[..., Array]) -> Primitive:
    return define(function.__name__, same_spec, default=function)


@_composite
def relu(x: Array) -> Array:
    return np.where(x <= 0, 0, x)


@_composite
def softplus(x: Array) -> Array:
    return np.logaddexp(x, 0)


@_composite
def silu(x: Array) -> Array:
    return x * sigmoid(x)


@_composite
def gelu(x: Array, approximate: bool) -> Array:
    if approximate:
        # `1 + tanh` would cancel. The sigmoid is flat long before the bound, which keeps the slope finite.
        near = np.minimum(np.maximum(x, -30), 30)
        return x * sigmoid(math.sqrt(8 / math.pi) * near * (1 + 0.044715 * (near * near)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


def _peak(x: Array, axes: Shape) -> Array:
    return reductions.max(stop_gradient(x), axes=axes)


def _logsumexp(x: Array, axes: Shape) -> Array:
    peak = _peak(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = reductions.sum(np.exp(x - peak), axes=axes)
    # Where every term is impossible, no small change makes one possible, so the slope is zero.
    return np.where(total == 0, -math.inf, np.log(np.where(total == 0, 1, total)) + peak)


logsumexp = define("logsumexp", reductions.reduced, default=_logsumexp)


@_composite
def softmax(x: Array, axes: Shape) -> Array:
    weights = np.exp(x - _peak(x, axes))
    return weights / reductions.sum(weights, axes=axes)


@_composite
def log_softmax(x: Array, axes: Shape) -> Array:
    shifted = x - _peak(x, axes)
    return shifted - np.log(reductions.sum(np.exp(shifted), axes=axes))
