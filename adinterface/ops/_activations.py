"""Activations and softmaxes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._core.decisions import note_kink
from adinterface._frontend.array.operands import as_inexact
from adinterface._frontend.array.ufunc_methods import axes_of
from adinterface._frontend.functions.creation import as_real
from adinterface._frontend.functions.reducing import reduce
from adinterface._libraries import Array
from adinterface._primitives.half import in_single


def on_reals(name: str, function: Callable[[Array], Array], x: Any) -> Array:
    """`function(x)` as portable code, for the real argument of the op of that name."""
    return call_portably(lambda x: function(as_real(as_inexact(x), f"ops.{name}")), x)


def _elementwise(primitive: p.Primitive, x: Any, **params: Any) -> Array:
    def apply(x: Array) -> Array:
        result = primitive(x, **params)
        if primitive is p.relu:
            note_kink(result, x, 0)
        return result if result.shape else result[()]

    return on_reals(primitive.name, apply, x)


def _normalised(primitive: p.Primitive, x: Any, axis: Any) -> Array:
    def apply(x: Array) -> Array:
        if not x.size:
            return x.copy()
        axes = axes_of(x, axis)
        along = in_single(primitive.__call__)
        return along(x, axes=axes) if axes else along(x[..., None], axes=(x.ndim,))[..., 0]

    return on_reals(primitive.name, apply, x)


def relu(x: Array) -> Array:
    """`max(x, 0)`, with derivative 0 at 0.

    >>> ops.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    return _elementwise(p.relu, x)


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`, finite with its derivative at any `x`.

    >>> ops.sigmoid(np.array([-1000.0, 0.0]))
    array([0. , 0.5])
    """
    return _elementwise(p.sigmoid, x)


def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`, without overflow.

    >>> ops.softplus(np.array([1000.0]))
    array([1000.])
    """
    return _elementwise(p.softplus, x)


def gelu(x: Array, approximate: bool = False) -> Array:
    """`x` times the normal distribution function of `x`, or its tanh approximation.

    >>> ops.gelu(np.array([1.0])).round(4)
    array([0.8413])
    """
    if approximate not in (True, False):
        raise ValueError(f"approximate must be True or False, not {approximate!r}.")
    return _elementwise(p.gelu, x, approximate=bool(approximate))


def silu(x: Array) -> Array:
    """`x * sigmoid(x)`.

    >>> ops.silu(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7311])
    """
    return _elementwise(p.silu, x)


def erf(x: Array) -> Array:
    """The error function.

    >>> ops.erf(np.array([1.0])).round(4)
    array([0.8427])
    """
    return _elementwise(p.erf, x)


def logsumexp(x: Array, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x), axis))`, without overflow. By default it sums over every axis.

    >>> ops.logsumexp(np.array([[1000.0, -np.inf]]), axis=1)
    array([1000.])
    """

    def apply(x: Array) -> Array:
        if not x.size:
            return x.sum(axis, keepdims=keepdims) - float("inf")
        result = in_single(lambda x: reduce(p.logsumexp, x, axes_of(x, axis), keepdims))(x)
        return result if result.shape else result[()]

    return on_reals("logsumexp", apply, x)


def softmax(x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """`exp(x) / sum(exp(x), axis)`, without overflow. By default it normalises the last axis.

    >>> ops.softmax(np.array([[0.0, 0.0], [1000.0, 0.0]]))
    array([[0.5, 0.5],
           [1. , 0. ]])
    """
    return _normalised(p.softmax, x, axis)


def log_softmax(x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """`log(softmax(x, axis))`, without overflow.

    >>> ops.log_softmax(np.array([1000.0, 0.0]))
    array([    0., -1000.])
    """
    return _normalised(p.log_softmax, x, axis)
