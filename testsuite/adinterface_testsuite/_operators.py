"""The operators as the suite calls them, and the right value of each thing that they return."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

import adinterface as ad
from adinterface_testsuite._differences import Estimate
from adinterface_testsuite._reference import Reference

# Dense matrices cost a pass, or a row of differences, for each coordinate.
_LARGEST_JACOBIAN = 600
_LARGEST_HESSIAN = 8


class Part(NamedTuple):
    """One thing that an operator returns: its order, whether it is like `x`, and its right value."""

    order: int
    is_like_x: bool
    right: Callable[[Reference], Estimate]


def _as(build: Callable[[Any], Any], estimate: Estimate) -> Estimate:
    return Estimate(build(estimate.values), estimate.error)


def _loss(r: Reference) -> Estimate:
    return _as(np.result_type(*(np.asarray(leaf).real.dtype for leaf in r.ys.leaves)).type, r.loss)


def _hessian(r: Reference) -> Estimate:
    rows = [r.curved(unit) for unit in np.eye(r.xs.size)]
    matrix = np.array([row.values for row in rows]).reshape(r.xs.size, r.xs.size)
    return Estimate(r.blocks(matrix, r.xs), max((row.error for row in rows), default=0.0))


PARTS = {
    "value": Part(0, False, lambda r: Estimate(r.ys.point(r.values))),
    "loss": Part(0, False, _loss),
    "gradient": Part(1, True, lambda r: _as(r.xs.tangent, r.pulled())),
    "pullback": Part(1, True, lambda r: _as(r.xs.tangent, r.pulled(r.dy))),
    "pushforward": Part(1, False, lambda r: _as(r.ys.tangent, r.pushed(r.dx))),
    "derivative": Part(1, False, lambda r: _as(r.ys.tangent, r.pushed(np.ones(1)))),
    "jacobian": Part(1, False, lambda r: _as(lambda matrix: r.blocks(matrix, r.ys), r.jacobian)),
    "hvp": Part(2, True, lambda r: _as(r.xs.tangent, r.curved(r.dx))),
    "hessian": Part(2, False, _hessian),
    "second_derivative": Part(2, False, lambda r: _as(r.ys.tangent, r.second_derivative())),
}


@dataclass(frozen=True)
class Operator:
    """An operator with its variant that also returns the lower orders.

    Attributes:
        parts: What `full` returns. `brief` returns the last of them.
        tangent: Whether it takes a tangent like `x` or like `y`.
        suits: Whether it has a meaning, and a bearable cost, for a scenario.
    """

    name: str
    brief: Callable[..., Any] | None
    full: Callable[..., Any]
    parts: tuple[str, ...]
    tangent: Literal["x", "y"] | None = None
    suits: Callable[[Reference], bool] = lambda r: True
    prepares: bool = True

    @property
    def order(self) -> int:
        return PARTS[self.parts[-1]].order

    @property
    def needs_loss(self) -> bool:
        return "gradient" in self.parts

    def name_parts(self, result: Any, has_aux: bool) -> dict[str, Any]:
        """What `full` returned, by name."""
        aux = None
        if has_aux and (len(self.parts) == 1 or PARTS[self.parts[0]].order):
            result, aux = result
        elif has_aux:
            (value, aux), *rest = result
            result = value, *rest
        named = dict(zip(self.parts, result if len(self.parts) > 1 else [result], strict=True))
        return {**named, "aux": aux} if has_aux else named


def _pull_again(
    f: Any, backend: Any, x: Any, dy: Any, *constants: Any, has_aux: bool = False, out: Any = None
) -> Any:
    """`value_and_pullback` from the second use of a `pull`."""
    value, pull = ad.vjp(f, backend, x, *constants, has_aux=has_aux)
    pull(ad.tree.map(ad.portable(lambda leaf: leaf * leaf), dy))
    return value, pull(dy, out=out)


def _is_number(r: Reference) -> bool:
    return r.xs.leaves[0] is r.x and r.xs.size == 1 and not np.shape(r.x)


def _has_jacobian(r: Reference) -> bool:
    return not r.is_scalar and r.xs.size * r.ys.size <= _LARGEST_JACOBIAN and r.has_complex_jacobian


def _has_hessian(r: Reference) -> bool:
    return r.scenario.smooth and r.xs.size <= _LARGEST_HESSIAN and not any(r.xs.is_complex)


_ALL = [
    Operator("evaluate", None, ad.evaluate, ("value",)),
    Operator("gradient", ad.gradient, ad.value_and_gradient, ("loss", "gradient")),
    Operator("pullback", ad.pullback, ad.value_and_pullback, ("value", "pullback"), "y"),
    Operator("vjp", None, _pull_again, ("value", "pullback"), "y", prepares=False),
    Operator("pushforward", ad.pushforward, ad.value_and_pushforward, ("value", "pushforward"), "x"),
    Operator("derivative", ad.derivative, ad.value_and_derivative, ("value", "derivative"), None, _is_number),
    Operator("jacobian", ad.jacobian, ad.value_and_jacobian, ("value", "jacobian"), None, _has_jacobian),
    Operator("hvp", ad.hvp, ad.gradient_and_hvp, ("gradient", "hvp"), "x", lambda r: r.scenario.smooth),
    Operator(
        "hessian",
        ad.hessian,
        ad.value_gradient_and_hessian,
        ("loss", "gradient", "hessian"),
        None,
        _has_hessian,
    ),
    Operator(
        "second_derivative",
        ad.second_derivative,
        ad.value_derivative_and_second_derivative,
        ("value", "derivative", "second_derivative"),
        suits=lambda r: r.scenario.smooth and _is_number(r),
    ),
]
OPERATORS = {operator.name: operator for operator in _ALL}

_GROUPS = {
    **{operator.full.__name__: [operator.name] for operator in _ALL if operator.brief},
    **{name: [name] for name in OPERATORS},
    "first_order": [operator.name for operator in _ALL if operator.order < 2],
    "second_order": [operator.name for operator in _ALL if operator.order == 2],
}


def operator_names(wanted: str | Iterable[str] | None) -> list[str]:
    """The operators that some names stand for, in the order in which they run."""
    chosen = set(OPERATORS) if wanted is None else set()
    for name in [wanted] if isinstance(wanted, str) else wanted or ():
        if name not in _GROUPS:
            known = ", ".join([*OPERATORS, "first_order", "second_order"])
            raise ValueError(f"No operator is called {name!r}. Choose from {known}.")
        chosen.update(_GROUPS[name])
    return [name for name in OPERATORS if name in chosen]
