"""Scenarios on real arrays and numbers: the primitives, dtypes, layouts and empty arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

import adinterface as ad
from adinterface import ops
from adinterface_testsuite._scenarios.family import Family


def _each(*functions: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One result a function, so that the path of a failure tells which is wrong."""
    return lambda x: {function.__name__: function(x) for function in functions}


def _rosenbrock(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _newton_root(x: Any) -> Any:
    root = x
    while np.max(np.abs(root * root - x)) > 1e-3:
        root = (root + x / root) / 2
    return root


def _recurrence(x: Any, steps: int) -> Any:
    for _ in range(steps):
        x = np.sin(x) + 0.5 * x[::-1]
    return x


def _integer_logic(x: Any) -> Any:
    n = (8 * x).astype(np.int64)
    return x * (((n << 2) ^ ~n) & 15 | (n >> 1)) + x * (x // 0.3) * np.signbit(x - 0.5) + x[np.argmin(x)]


def _cube_by_rule(x: Any) -> Any:
    cube = ad.custom_rule(
        lambda x: x**3, lambda x, y, dy: 3 * x**2 * dy, pushforward=lambda x, y, dx: 3 * x**2 * dx
    )
    return np.sin(cube(x))


@Family
def _arrays(add: Family) -> None:
    normal, positive = add.normal, add.positive
    add(
        "affine",
        lambda p, c: np.tanh(p[0] @ p[1] + p[2]) * c,
        (normal(2, 2), normal(2, 2), normal(2)),
        normal(2, 2),
    )
    add("broadcast", lambda p: p[0] * p[1] / (2 + p[2] ** 2), (normal(2, 1), normal(1, 3), normal(3)))
    add("rosenbrock", _rosenbrock, normal(4))
    add(
        "cubic",
        lambda x, c: np.sum(c * x**3),
        normal(3),
        normal(3),
        gradient=lambda x, c: 3 * c * x**2,
        hessian=lambda x, c: np.diag(6 * c * x),
    )
    add("linear map", lambda x, a: a @ x, normal(3), normal(4, 3), jacobian=lambda x, a: a)
    add("tiny slope", lambda x: 1e-20 * np.sum(np.sin(x)), normal(3), gradient=lambda x: 1e-20 * np.cos(x))
    add("identity", lambda x: x, normal(3), jacobian=lambda x: np.eye(3))
    add("exponentials", _each(np.exp, np.expm1, np.log, np.log1p, np.log2, np.exp2), positive(3))
    add("roots", _each(np.sqrt, np.cbrt, np.square, np.reciprocal, np.negative), positive(3))
    add("circular", _each(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan), positive(3))
    add("hyperbolic", _each(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arctanh), positive(3))
    add("arccosh", np.arccosh, 1.5 + positive(3))
    add("activations", _each(ops.relu, ops.sigmoid, ops.softplus, ops.gelu, ops.silu, ops.erf), normal(3))
    add("approximate gelu", lambda x: ops.gelu(x, approximate=True), normal(3))
    add("special", _each(scipy.special.erfc, scipy.special.gammaln, scipy.special.logit), positive(3))
    add(
        "softmax",
        lambda x: [ops.softmax(x), ops.log_softmax(x, axis=0), ops.logsumexp(x, axis=1)],
        normal(2, 3),
    )
    binary = np.power, np.arctan2, np.hypot, np.logaddexp, np.maximum, np.minimum, np.remainder, np.subtract
    add("binary", lambda p: {f.__name__: f(*p) for f in binary}, (positive(3), positive(3)))
    add(
        "steps",
        lambda x: x * (np.floor(x) + np.ceil(x) + np.sign(x) + np.round(x) + np.trunc(x)),
        np.array([-1.3, 0.3, 2.7]),
    )
    add(
        "where",
        lambda x, m: np.where(m | (x > 0), x**2, np.exp(x)),
        normal(4),
        np.array([True, False, False, False]),
    )
    add(
        "sums",
        lambda x: [x.sum(), np.sum(x * x, axis=0), np.mean(x, axis=(0, 2), keepdims=True)],
        normal(2, 3, 2),
    )
    add("moments", lambda x: [np.var(x, axis=0), np.std(x, axis=1, ddof=1)], normal(3, 3))
    add("extremes", lambda x: [np.max(x, axis=0) ** 2, x.min(), x[0, np.argmax(x[1])]], normal(2, 3))
    add(
        "products",
        lambda x: [np.prod(x, axis=1), np.cumprod(x, axis=1), np.cumsum(x, axis=0) ** 2],
        normal(2, 3),
    )
    add("sort", lambda x: np.sort(x, axis=1) ** 2, normal(2, 3))
    add("transpose", lambda x: np.sin(x.transpose(2, 0, 1).reshape(4, 2)), normal(2, 2, 2))
    add(
        "join",
        lambda x: np.concatenate([np.stack([x, x**2], axis=1), np.flip(x)[:, None]], axis=1),
        normal(3),
    )
    add(
        "repeat", lambda x: [np.tile(x, 2) * np.repeat(x, 2), np.roll(x, 1) * x, np.pad(x, (1, 2))], normal(3)
    )
    add("slices", lambda x: x[::-1, 1::2] * x[0, ::2] + x[-1, -1], normal(2, 4))
    add("gather", lambda x, i: x[i] ** 2 * x[0], normal(4, 2), np.array([3, 1, 1, -1, 0]))
    add(
        "gather pairs",
        lambda x, i, j: np.exp(x[i, j]),
        normal(2, 3),
        np.array([0, 1, 1]),
        np.array([2, 0, 0]),
    )
    add(
        "mask",
        lambda x: np.sum(x[x > 0] ** 3),
        np.array([1.0, -2.0, 3.0]),
        other=(np.array([-1.0, 2.0, -3.0]), ()),
    )
    add(
        "branch",
        lambda x: np.sum(x**2 if x[0] > 0 else np.sin(x)),
        np.array([1.0, 2.0]),
        other=(np.array([-1.0, 2.0]), ()),
    )
    add("while loop", _newton_root, np.array([2.0, 3.0]))
    add("for loop", _recurrence, normal(3), 4)
    add("integer logic", _integer_logic, np.array([0.4, 0.7, 1.05]))
    add("quantiles", _each(scipy.special.ndtri, scipy.special.digamma), positive(3))
    add("custom rule", _cube_by_rule, positive(3), smooth=False)
    add("read-only", lambda x: np.sum(x**3), np.broadcast_to(normal(3), (2, 3)))
    add("fortran order", lambda x, c: np.ravel(x) ** 2 * np.ravel(c), normal(3, 2).T, normal(3, 2).T)
    add("reversed", lambda x: np.cumsum(x) ** 2, normal(4)[::-1])
    add("stopped", lambda x: np.sum(x * ad.stop_gradient(x)), normal(3), gradient=lambda x: x, smooth=False)


@Family
def _numbers(add: Family) -> None:
    add("curve", lambda t, c: np.sin(t * c) * t, 0.7, add.normal(3))
    add("power", lambda t: t**3 / (1 + t), 1.5)
    add(
        "float constant",
        lambda t, rate: np.exp(rate * t),
        0.5,
        1.25,
        gradient=lambda t, rate: rate * np.exp(rate * t),
    )
    add("no axes", lambda t: {"square": t * t, "wave": np.cos(t)}, np.array(0.3))
    add("numpy scalar", lambda t: np.tanh(t) * t, np.float64(0.3))
    add("constant result", lambda x: 2.5, add.normal(2), gradient=lambda x: np.zeros(2))
    add(
        "ignored x",
        lambda x, c: np.sin(c),
        add.normal(2),
        add.normal(3),
        jacobian=lambda x, c: np.zeros((3, 2)),
    )


@Family
def _dtypes(add: Family) -> None:
    single = add.normal(4).astype(np.float32)
    add("float32", lambda x: np.mean(np.tanh(2.0 * x)) + 1, single)
    add("float32 with float64", lambda x, a: np.sin(x @ a), single, add.normal(4, 2))
    add(
        "precision",
        lambda x: (x - 1e8) ** 2,
        1e8 + 1,
        gradient=lambda x: 2 * (x - 1e8),
        hessian=lambda x: 2.0,
    )
    add("mixed leaves", lambda p: np.sum(p[0] ** 2 * p[1]), (single, add.normal(4)))
    add("weak number", lambda p: np.sin(p[0] * p[1]), (single, 0.5))
    add("integer constant", lambda x, n: x**2 * n / (n + 1), add.normal(3), np.array([1, 2, 3]))
    add("cast", lambda x: np.exp(x.astype(np.float64)), single)


@Family
def _empty(add: Family) -> None:
    nothing = np.zeros(0)
    add("empty leaf", lambda p: np.sum(np.concatenate(p) ** 2), (nothing, add.normal(2)))
    add(
        "empty product",
        lambda p: np.exp(p[0] @ p[1] + p[2]),
        (np.zeros((2, 0)), np.zeros((0, 3)), add.normal(3)),
    )
    add("empty x", lambda x: np.sum(x**2) + 1, nothing)
    add("empty result", lambda x: np.sin(x[:0]), add.normal(3))
    add(
        "empty batch",
        lambda w, batch: np.sum(np.tanh(batch @ w)) + np.sum(w**2),
        add.normal(3),
        np.zeros((0, 3)),
    )
    add("empty index", lambda x, i: np.sum(x[i]) + x[0] ** 2, add.normal(3), np.zeros(0, int))
    add("empty containers", lambda p: p["w"] ** 2, {"none": [], "w": add.normal(2), "more": {}})
