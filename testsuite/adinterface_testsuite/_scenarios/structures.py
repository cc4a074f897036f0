"""Scenarios on structures, tied arrays and mutation."""

from __future__ import annotations

import collections
import types
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from adinterface_testsuite._scenarios.family import Family


class _Line(NamedTuple):
    slope: Any
    offset: Any


@dataclass(frozen=True, slots=True)
class _Spring:
    stiffness: Any
    rest: float
    damping: float = field(metadata={"static": True})


class _Polynomial:
    def __init__(self, coefficients: Any) -> None:
        self.coefficients, self.degree = coefficients, len(coefficients) - 1

    def __call__(self, t: Any) -> Any:
        return sum(self.coefficients[k] * t**k for k in range(self.degree + 1))


def _in_order(p: dict[str, Any]) -> Any:
    u, v = p.values()
    return u + 10 * v


@Family
def _structures(add: Family) -> None:
    normal = add.normal
    add(
        "mixed leaves",
        lambda p: np.sum(p["f"](p["w"][p["rows"]] * p["scale"]) ** p["power"]),
        {
            "w": normal(3),
            "scale": 0.5,
            "power": 2,
            "rows": np.array([0, 2]),
            "f": np.tanh,
            "name": "a",
            "unused": normal(2),
            "none": None,
        },
    )
    add(
        "structured result",
        lambda p: {"sum": p[0] + p[1], "more": [p[0] * p[1], (np.sum(p[0] ** 2), 3)]},
        [normal(2), normal(2)],
    )
    add("dict order", _in_order, {"z": 1.0, "a": 2.0}, gradient=lambda p: {"z": 1.0, "a": 10.0})
    add("odd keys", lambda p: p[1] * np.sin(p["1"]) + p[0, 1], {1: normal(2), "1": normal(2), (0, 1): 2.0})
    add("nested", lambda p: p["a"][0]["b"] * np.exp(p["a"][1][0]), {"a": [{"b": normal(2)}, (normal(2),)]})
    add("named tuple", lambda p, t: _Line(p.slope * t, np.sin(p.offset)), _Line(normal(2), 0.5), normal(2))
    add(
        "dataclass",
        lambda s, u: s.damping * np.sum(s.stiffness * (u - s.rest) ** 2),
        _Spring(normal(2), 0.25, 0.5),
        normal(2),
    )
    add("plain object", lambda p, t: p(t) ** 2, _Polynomial(normal(3)), normal(2))
    add("namespace", lambda p: p.a * p.b, types.SimpleNamespace(a=normal(2), b=normal(2)))
    add(
        "ordered dict",
        lambda p: np.sum(p["b"] / p["a"]),
        collections.OrderedDict(b=normal(2), a=add.positive(2)),
    )
    add(
        "structured constant",
        lambda x, c: np.sin(x * c["line"].slope)[c["rows"]],
        normal(3),
        {"line": _Line(normal(3), None), "rows": np.array([2, 0])},
    )
    add(
        "many leaves",
        lambda p: sum(a * b for a, b in zip(p, p[::-1], strict=True)),
        [normal(1) for _ in range(20)],
    )
    add(
        "equal gradients",
        lambda p: np.sum(p[0] + p[1]),
        (normal(2), normal(2)),
        gradient=lambda p: (np.ones(2), np.ones(2)),
    )
    add(
        "aux",
        lambda x: (np.sum(x**2), {"line": _Line(2 * x, 3), "best": np.argmax(x)}),
        normal(3),
        has_aux=True,
    )


@Family
def _ties(add: Family) -> None:
    s, w, buffer = np.array([1.0, 2.0]), add.normal(2, 2), add.normal(3)
    add(
        "total",
        lambda p: np.sum(p["a"] + p["b"] + p["c"]),
        {"a": s, "b": s, "c": s.copy()},
        gradient=lambda p: {"a": np.full(2, 2.0), "b": np.full(2, 2.0), "c": np.ones(2)},
    )
    add(
        "shared weights",
        lambda p, x: np.tanh(x @ p[0]["w"]) @ p[1]["w"].T,
        [{"w": w}, {"w": w}],
        add.normal(2),
    )
    add("pair", lambda p: np.sum(p[0] * p[1]), (s, s), gradient=lambda p: (2 * p[0], 2 * p[0]))
    add("x as constant", lambda x, c: np.sum(x * c), s, s, gradient=lambda x, c: c)
    add("views are not tied", lambda p: p[0] ** 2 * p[1], (buffer[:2], buffer[1:]))
    add(
        "numbers are not tied",
        lambda p: p[0] * p[1] ** 2,
        (1.5, 1.5),
        gradient=lambda p: (p[1] ** 2, 2 * p[0] * p[1]),
    )
    add("one result twice", lambda x: [y := np.sin(x), y], add.normal(2))


def _fill(u: Any) -> Any:
    du = np.zeros_like(u)
    du[0] = u[0] * u[1]
    du[1:] = np.sin(u[:-1])
    return du


def _alias(x: Any) -> Any:
    a = 2 * x
    b = a
    a += x
    return np.sum(b)


def _write_into_x(x: Any) -> Any:
    x[0] = x[1] * x[2]
    x *= x
    return x


def _write_through_view(x: Any) -> Any:
    a = x * x
    row = a.T[0]
    row *= x[1]
    return a


def _stale_view(x: Any) -> Any:
    a = np.exp(x)
    head = a[:2]
    a[1] = x[2] ** 2
    return head


def _scratch(x: Any) -> Any:
    c = np.array([2.0])
    y = np.sum(x * c)
    c[0] = 9
    return y


def _store_at(x: Any, rows: Any) -> Any:
    a = np.cos(x)
    a[rows] = x[:3] ** 2
    return a


def _store_where(x: Any) -> Any:
    a = x**3
    a[x < 0] = 0.5
    return a


def _add_at(x: Any, rows: Any) -> Any:
    a = x[:3] * 2
    np.add.at(a, rows, x**2)
    return a


def _ufunc_out(x: Any) -> Any:
    a = np.empty_like(x)
    np.multiply(x, x[::-1], out=a)
    return np.exp(a, out=a)


def _heat(u: Any) -> Any:
    for _ in range(3):
        u[1:-1] += 0.2 * u[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


@Family
def _mutation(add: Family) -> None:
    normal = add.normal
    add("write into x", _write_into_x, normal(3))
    add("repeated index", _store_at, normal(4), np.array([1, 3, 1]))
    add("fill", _fill, normal(3))
    add("alias", _alias, normal(2), gradient=lambda x: np.full(2, 3.0))
    add("write through a view", _write_through_view, normal(2, 2))
    add("view sees a write", _stale_view, normal(3))
    add("scratch buffer", _scratch, normal(1), gradient=lambda x: np.array([2.0]))
    add("masked store", _store_where, np.array([1.0, -2.0, 0.5]))
    add("add at", _add_at, normal(4), np.array([0, 2, 0, 0]))
    add("ufunc out", _ufunc_out, normal(3))
    add("stencil", _heat, add.positive(5))
