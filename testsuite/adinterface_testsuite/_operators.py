"""The operators as the suite calls them, and the right value of each thing that they return."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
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


PARTS = {
    "value": Part(0, False, lambda r: Estimate(r.ys.point(r.values))),
    "loss": Part(0, False, lambda r: r.loss),
    "gradient": Part(1, True, lambda r: r.pulled().map(r.xs.tangent)),
    "pullback": Part(1, True, lambda r: r.pulled(r.dy).map(r.xs.tangent)),
    "pushforward": Part(1, False, lambda r: r.pushed(r.dx).map(r.ys.tangent)),
    "derivative": Part(1, False, lambda r: r.pushed(np.ones(1)).map(r.ys.tangent)),
    "jacobian": Part(1, False, lambda r: r.jacobian.map(lambda matrix: r.blocks(matrix, r.ys))),
    "hvp": Part(2, True, lambda r: r.curved(r.dx).map(r.xs.tangent)),
    "hessian": Part(2, False, Reference.hessian),
    "second_derivative": Part(2, False, lambda r: r.second_derivative().map(r.ys.tangent)),
}


@dataclass(frozen=True)
class Operator:
    """An operator, in its variant that also returns the lower orders.

    Attributes:
        parts: What `function` returns.
        tangent: Whether it takes a tangent like `x` or like `y`.
        suits: Whether it has a meaning, and a bearable cost, for a scenario.
    """

    name: str
    function: Callable[..., Any]
    parts: tuple[str, ...]
    tangent: Literal["x", "y"] | None = None
    suits: Callable[[Reference], bool] = lambda r: True

    @property
    def order(self) -> int:
        return PARTS[self.parts[-1]].order

    @property
    def brief(self) -> Operator:
        """The variant that returns only the last part. With none, this one."""
        if self.name != self.parts[-1]:
            return self
        return replace(self, function=getattr(ad, self.name), parts=(self.name,))

    def name_parts(self, result: Any, has_aux: bool) -> dict[str, Any]:
        """What `function` returned, by name."""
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
    Operator("evaluate", ad.evaluate, ("value",)),
    Operator("gradient", ad.value_and_gradient, ("loss", "gradient")),
    Operator("pullback", ad.value_and_pullback, ("value", "pullback"), "y"),
    Operator("vjp", _pull_again, ("value", "pullback"), "y"),
    Operator("pushforward", ad.value_and_pushforward, ("value", "pushforward"), "x"),
    Operator("derivative", ad.value_and_derivative, ("value", "derivative"), None, _is_number),
    Operator("jacobian", ad.value_and_jacobian, ("value", "jacobian"), None, _has_jacobian),
    Operator("hvp", ad.gradient_and_hvp, ("gradient", "hvp"), "x", lambda r: r.scenario.smooth),
    Operator("hessian", ad.value_gradient_and_hessian, ("loss", "gradient", "hessian"), None, _has_hessian),
    Operator(
        "second_derivative",
        ad.value_derivative_and_second_derivative,
        ("value", "derivative", "second_derivative"),
        suits=lambda r: r.scenario.smooth and _is_number(r),
    ),
]
OPERATORS = {operator.name: operator for operator in _ALL}

_GROUPS = {
    **{operator.function.__name__: [operator.name] for operator in _ALL if operator.brief is not operator},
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
