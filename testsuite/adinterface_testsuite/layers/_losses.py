"""Losses. Each takes `reduction="mean"`, `"sum"` or `"none"`, as PyTorch's do."""

from __future__ import annotations

import numpy as np

import adinterface as ad
import adinterface.numpy as traced
from adinterface import ops
from adinterface_testsuite.layers._layer import Array


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
    return losses if reduction == "none" else np.mean(losses) if reduction == "mean" else np.sum(losses)


def _matched(prediction: Array, target: Array) -> Array:
    """The target as floats. Broadcasting `(n, 1)` against `(n,)` would give a wrong loss silently."""
    target = target if hasattr(target, "dtype") else np.asarray(target, prediction.dtype)
    if target.shape != prediction.shape:
        raise ValueError(
            f"The prediction has the shape {prediction.shape} and the target {target.shape}.\n"
            "Reshape one of them to the other's shape."
        )
    return target.astype(prediction.dtype) if target.dtype.kind in "biu" else target


def _weighted_log(weight: Array, probability: Array) -> Array:
    """`weight * log(probability)`, where 0 log 0 is 0 and has a finite derivative."""
    return weight * np.log(np.where((weight == 0) & (probability == 0), 1, probability))


def _class_axis(prediction: Array, axis: int | None) -> int:
    return min(1, prediction.ndim - 1) if axis is None else axis


def _class_weights(prediction: Array, target: Array, axis: int) -> Array:
    target = np.asarray(target) if isinstance(target, int | list) else target
    if target.dtype.kind in "iu" and target.ndim == prediction.ndim - 1:
        # The lookup refuses an index that is out of range, and a negative one is moved out of range.
        count = prediction.shape[axis]
        labels = traced.arange(count)[np.where(target < 0, count, target)]
        target = np.moveaxis(labels[..., None] == np.arange(count), -1, axis)
    return _matched(prediction, target)


@ad.portable
def mse_loss(prediction: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The squared error.

    >>> from adinterface_testsuite.layers import mse_loss
    >>> float(mse_loss(np.array([1.0, 3.0]), np.zeros(2)))
    5.0
    """
    error = prediction - _matched(prediction, target)
    return _reduced(np.real(error * np.conj(error)) if error.dtype.kind == "c" else error * error, reduction)


@ad.portable
def huber_loss(prediction: Array, target: Array, *, delta: float = 1.0, reduction: str = "mean") -> Array:
    """Half the squared error up to `delta`, and linear beyond.

    >>> from adinterface_testsuite.layers import huber_loss
    >>> huber_loss(np.array([0.5, 3.0]), np.zeros(2), reduction="none")
    array([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta!r}.")
    error = prediction - _matched(prediction, target)
    size = np.abs(error)
    return _reduced(np.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta)), reduction)


@ad.portable
def cross_entropy(
    probabilities: Array, target: Array, *, axis: int | None = None, reduction: str = "mean"
) -> Array:
    """`-sum(target * log(probabilities))` over the classes, with 0 log 0 = 0.

    The classes are on axis 1, or on the only axis. The target is one-hot, boolean, a distribution, or
    integer labels without that axis.

    >>> from adinterface_testsuite.layers import cross_entropy
    >>> round(float(cross_entropy(np.array([[0.5, 0.5, 0.0]]), np.array([[True, False, False]]))), 4)
    0.6931
    """
    axis = _class_axis(probabilities, axis)
    terms = _weighted_log(_class_weights(probabilities, target, axis), probabilities)
    return _reduced(-np.sum(terms, axis=axis), reduction)


@ad.portable
def logit_cross_entropy(
    logits: Array, target: Array, *, axis: int | None = None, reduction: str = "mean"
) -> Array:
    """`cross_entropy` of the softmax, without overflow. It is PyTorch's `cross_entropy`.

    >>> from adinterface_testsuite.layers import logit_cross_entropy
    >>> float(logit_cross_entropy(np.array([[1000.0, 0.0]]), np.array([1])))
    1000.0
    """
    axis = _class_axis(logits, axis)
    weights, logs = _class_weights(logits, target, axis), ops.log_softmax(logits, axis=axis)
    terms = weights * np.where((weights == 0) & (logs == -np.inf), 0, logs)
    return _reduced(-np.sum(terms, axis=axis), reduction)


@ad.portable
def binary_cross_entropy(probabilities: Array, target: Array, *, reduction: str = "mean") -> Array:
    """`-target * log(p) - (1 - target) * log(1 - p)`, with 0 log 0 = 0.

    >>> from adinterface_testsuite.layers import binary_cross_entropy
    >>> round(float(binary_cross_entropy(np.array([0.5, 0.0]), np.array([True, False]))), 4)
    0.3466
    """
    target = _matched(probabilities, target)
    terms = _weighted_log(target, probabilities) + _weighted_log(1 - target, 1 - probabilities)
    return _reduced(-terms, reduction)


@ad.portable
def logit_binary_cross_entropy(logits: Array, target: Array, *, reduction: str = "mean") -> Array:
    """`binary_cross_entropy` of the sigmoid, without overflow.

    >>> from adinterface_testsuite.layers import logit_binary_cross_entropy
    >>> float(logit_binary_cross_entropy(np.array([-1000.0]), np.array([True])))
    1000.0
    """
    return _reduced(ops.softplus(logits) - _matched(logits, target) * logits, reduction)
