"""A scenario: a function, a point and, optionally, the right derivatives."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")

_QUICK_PER_FAMILY = 2


@dataclass(frozen=True, eq=False)
class Scenario:
    """`f(x, *constants)` in portable code, at a point made of NumPy arrays and Python numbers.

    A right derivative has the form that the operator of its name returns. Give its value at `x`, or a
    function of `(x, *constants)`. What is not given comes from finite differences of `f` in float64.

    Attributes:
        family: The row of the report that it counts in.
        gradient: The right gradient, if `f` returns one real number.
        jacobian: The right Jacobian, if `x` and the result are real.
        hessian: The right Hessian, if `x` is real and `f` returns one real number.
        has_aux: Whether `f` returns `(y, aux)`.
        smooth: False where the derivative is a convention, as at a kink. Second derivatives are then not
            checked, and neither is a backend that takes differences.
        other: A second `(x, constants)` for prepared operators. By default the floats grow by a few percent
            and the integer and boolean arrays among the constants are rolled.
        compiles: Whether a backend that has a compiler fails if the prepared operator runs uncompiled.

    >>> from adinterface_testsuite import Scenario
    >>> Scenario("cube", lambda x: np.sum(x**3), np.array([1.0, 2.0]), gradient=lambda x: 3 * x**2).id
    'user/cube'
    """

    name: str
    f: Callable[..., Any]
    x: Any
    constants: tuple[Any, ...] = ()
    _: KW_ONLY
    family: str = "user"
    gradient: Any = None
    jacobian: Any = None
    hessian: Any = None
    has_aux: bool = False
    smooth: bool = True
    other: tuple[Any, tuple[Any, ...]] | None = None
    compiles: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) and text for text in (self.name, self.family)) or not callable(
            self.f
        ):
            raise TypeError("A scenario needs a name and a function: Scenario(name, f, x, constants).")
        if not isinstance(self.constants, tuple):
            raise TypeError(f"The constants of {self.name!r} must be a tuple. For one constant, write (c,).")
        other = self.other
        if other is not None and not (
            isinstance(other, tuple) and len(other) == 2 and type(other[1]) is tuple
        ):
            raise TypeError(f"The other point of {self.name!r} must be (x, constants), both in one tuple.")
        if self.gradient is not None and self.jacobian is not None:
            raise ValueError(f"{self.name!r} has both a gradient and a Jacobian. Give one of them.")

    @property
    def id(self) -> str:
        """`family/name`, which `-k` searches."""
        return f"{self.family}/{self.name}"


def generator_for(text: str) -> np.random.Generator:
    """Random numbers that depend on a name alone, so that a check repeats exactly when it runs alone."""
    return np.random.default_rng(zlib.crc32(text.encode(errors="backslashreplace")))


def select(scenarios: Iterable[Scenario], text: str | None = None, quick: bool = False) -> list[Scenario]:
    """Those whose id is `text`, or else contains it. With `quick`, the first few of each family."""
    chosen = list(scenarios)
    for scenario in chosen:
        if not isinstance(scenario, Scenario):
            raise TypeError(
                f"Expected scenarios, but one is a {type(scenario).__name__}. Wrap it in Scenario."
            )
    for name, alike in grouped_by(chosen, lambda scenario: scenario.id).items():
        if len(alike) > 1:
            raise ValueError(f"{len(alike)} scenarios are called {name!r}. Give each a name of its own.")
    if text is not None:
        chosen = [s for s in chosen if s.id == text] or [s for s in chosen if text.lower() in s.id.lower()]
    families = grouped_by(chosen, lambda scenario: scenario.family).values()
    return [scenario for members in families for scenario in members[:_QUICK_PER_FAMILY]] if quick else chosen


def grouped_by(items: Iterable[_T], key: Callable[[_T], Any]) -> dict[Any, list[_T]]:
    groups: dict[Any, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
