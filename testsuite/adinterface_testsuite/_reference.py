"""The right answers at one point, from a scenario's formulas or from plain NumPy in float64."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite._coordinates import (
    Coordinates,
    Flat,
    Vector,
    copied,
    is_array,
    like,
    map_leaves,
    untied,
)
from adinterface_testsuite._differences import BadScenario, Estimate, along, hessian_times, matrix_of
from adinterface_testsuite._scenario import Scenario, generator_for


@contextlib.contextmanager
def blaming_the_scenario() -> Iterator[None]:
    """For work in which no backend takes part."""
    try:
        with np.errstate(all="ignore"):
            yield
    except BadScenario:
        raise
    except Exception as error:
        raise BadScenario(f"on plain NumPy arrays it raised {type(error).__name__}: {error}") from error


def _recast(tree: Any, dtypes: Callable[[np.dtype[Any]], Any]) -> Any:
    def recast(leaf: Any) -> Any:
        if is_array(leaf):
            return copied(leaf, dtypes(leaf.dtype))
        return leaf.astype(dtypes(leaf.dtype)) if isinstance(leaf, np.inexact) else leaf

    return map_leaves(recast, tree)


def narrowed(tree: Any, dtype: str) -> Any:
    """A copy whose 64-bit floats, real or complex, have the width of `dtype`."""
    narrower = {"float64": dtype, "complex128": np.promote_types(dtype, np.complex64)}
    return _recast(tree, lambda old: narrower.get(old.name, old))


def widened(tree: Any) -> Any:
    return _recast(tree, lambda old: np.promote_types(old, np.float64) if old.kind in "fc" else old)


def other_point(scenario: Scenario) -> tuple[Any, tuple[Any, ...]]:
    """A second `(x, constants)` of the same form. No float changes its sign, so domains are mostly kept."""
    if scenario.other is not None:
        return scenario.other
    rng = generator_for(scenario.id + " moved")

    def moved(leaf: Any) -> Any:
        shift = rng.uniform(0.01, 0.05, np.shape(leaf))
        return like(leaf, np.where(leaf == 0, shift, leaf * (1 + shift)))

    def rolled(leaf: Any) -> Any:
        return np.roll(leaf, 1, 0) if is_array(leaf) and leaf.dtype.kind in "biu" and leaf.ndim else leaf

    return ad.tree.map(moved, scenario.x), map_leaves(rolled, ad.tree.map(moved, scenario.constants))


def random_direction(rng: np.random.Generator, size: int) -> Vector:
    """Entries far from zero, so that each matters, and exact in any dtype."""
    direction: Vector = rng.integers(16, 64, size) / 64 * rng.choice([-1, 1], size)
    return direction


class Reference:
    """A scenario at one point.

    Attributes:
        x: The point, in the dtypes under test. Nothing may write to it, or to `constants`.
        xs: The coordinates of `x`; `ys` has those of the result.
        dx: The tangent that operators are given; `dy` is the cotangent.
        is_scalar: Whether `f` returns one real number. If not, the loss is its inner product with `dy`.
        epsilon: The rounding unit of the narrowest float in sight.
        answers: The right results that were worked out so far, by name.
    """

    def __init__(self, scenario: Scenario, dtype: str, *, is_other: bool = False) -> None:
        self.scenario, self._is_other = scenario, is_other
        self.answers: dict[str, Estimate] = {}
        point = other_point(scenario) if is_other else (scenario.x, scenario.constants)
        self.x, self.constants = narrowed(point, dtype)
        self.xs = Coordinates(self.x, "x")
        self.y = untied(self.run(self.f))
        self.ys = Coordinates(self.y, "y")
        if not self.xs.leaves or not self.ys.leaves:
            raise BadScenario("both x and the result of f must hold a float or an array of floats")
        self.is_scalar = self.ys.leaves[0] is self.y and self.ys.size == 1 and not np.shape(self.y)
        rng = generator_for(scenario.id + " other" * is_other)
        self.dx, self.dy = random_direction(rng, self.xs.size), random_direction(rng, self.ys.size)
        self._weights = np.ones(1) if self.is_scalar else self.dy
        floats = [*self.xs.leaves, *self.ys.leaves, *ad.tree.leaves(self.constants)]
        self.epsilon = max(float(np.finfo(np.result_type(leaf)).eps) for leaf in floats)
        self._wide, self._wide_constants = Coordinates(widened(self.x), "x"), widened(self.constants)
        self._point = self.xs.join(self.xs.leaves)
        self.values = self._values_at(self._point)
        if not np.isfinite(self.values).all():
            raise BadScenario(f"f is not finite at {'the other point' if is_other else 'x'}")

    def f(self, x: Any, *constants: Any) -> Any:
        """The scenario's function without its aux."""
        y = self.scenario.f(x, *constants)
        return y[0] if self.scenario.has_aux else y

    def run(self, function: Callable[..., Any], *extra: Any) -> Any:
        """`function(x, *constants, *extra)` on plain NumPy arrays of its own."""
        x = map_leaves(lambda leaf: np.array(leaf) if is_array(leaf) else leaf, self.x)
        return function(x, *map_leaves(copied, self.constants), *extra)

    def _values_at(self, vector: Vector) -> Vector:
        return self.ys.join(self.ys.leaves_of(self.f(self._wide.point(vector), *self._wide_constants)))

    def _given(self, name: str) -> Any:
        given = getattr(self.scenario, name)
        if given is not None and name != "jacobian" and not self.is_scalar:
            raise BadScenario(f"it gives a {name}, but f does not return one real number")
        if callable(given) and not ad.tree.leaves(given):  # A model is callable too, and may be a gradient.
            return given(self._wide.point(self._point), *self._wide_constants)
        return None if self._is_other else given

    def _given_matrix(self, name: str, rows: Coordinates) -> Any:
        if (given := self._given(name)) is None:
            return None
        if any(self.xs.is_complex + rows.is_complex):
            raise BadScenario(f"a {name} can only be given where x and the result are real")
        blocks = []
        for y, row in zip(rows.leaves, rows.match(given, name), strict=True):
            pairs = zip(self.xs.leaves, self.xs.match(row, name), strict=True)
            blocks.append(
                [
                    _shaped(name, b, np.shape(y) + np.shape(x)).reshape(np.size(y), np.size(x))
                    for x, b in pairs
                ]
            )
        return np.block(blocks).astype(np.float64)

    @functools.cached_property
    def jacobian(self) -> Estimate:
        """The real Jacobian, between the coordinates of `x` and those of the result."""
        if (gradient := self._given("gradient")) is not None:
            pairs = zip(self.xs.leaves, self.xs.match(gradient, "gradient"), strict=True)
            return Estimate(self.xs.join([_shaped("gradient", g, np.shape(x)) for x, g in pairs])[None])
        if (matrix := self._given_matrix("jacobian", self.ys)) is not None:
            return Estimate(matrix)
        slope = functools.partial(along, self._values_at, self._point, self.values, order=1)
        return matrix_of(slope, self.ys.size, self.xs.size)

    @property
    def loss(self) -> Estimate:
        terms = self._weights * self.values
        dtype = np.result_type(*(np.asarray(leaf).real.dtype for leaf in self.ys.leaves))
        error = 0.0 if self.is_scalar else 32 * self.epsilon * np.abs(terms).sum()
        return Estimate(dtype.type(terms.sum()), error)

    def pulled(self, cotangent: Vector | None = None) -> Estimate:
        """A pullback; by default the gradient of the loss."""
        cotangent = self._weights if cotangent is None else cotangent
        return Estimate(
            cotangent @ self.jacobian.values, self.jacobian.error * float(np.linalg.norm(cotangent))
        )

    def pushed(self, tangent: Vector) -> Estimate:
        return Estimate(self.jacobian.values @ tangent, self.jacobian.error * float(np.linalg.norm(tangent)))

    def curved(self, tangent: Vector) -> Estimate:
        """The product of the Hessian of the loss with a tangent."""
        if (matrix := self._given_matrix("hessian", self.xs)) is not None:
            return Estimate(matrix @ tangent)
        return hessian_times(lambda point: self._weights[None] @ self._values_at(point), self._point, tangent)

    def hessian(self) -> Estimate:
        return matrix_of(self.curved, self.xs.size, self.xs.size).map(lambda h: self.blocks(h.T, self.xs))

    def second_derivative(self) -> Estimate:
        if self.scenario.hessian is not None:
            return self.curved(np.ones(1))
        return along(self._values_at, self._point, self.values, np.ones(1), 2)

    def blocks(self, matrix: Any, rows: Coordinates) -> Any:
        """A real matrix in the form that `ad.jacobian` returns."""
        result = []
        for i, y in enumerate(rows.leaves):
            responses = np.moveaxis(rows.part(i, matrix.T), 0, -1)
            row = []
            for j, x in enumerate(self.xs.leaves):
                if rows.is_complex[i]:
                    # For a holomorphic function, the response to the real parts is the derivative.
                    block = responses[..., self.xs.spans[j]][..., : np.size(x)].reshape(
                        np.shape(y) + np.shape(x)
                    )
                    row.append(block.astype(np.promote_types(np.result_type(x), np.complex64)))
                else:
                    row.append(self.xs.part(j, responses).astype(np.result_type(x)))
            result.append(self.xs.parameters.derivative(row))
        return rows.parameters.derivative(result)

    @property
    def has_complex_jacobian(self) -> bool:
        """Whether each complex result is holomorphic in each complex leaf of `x`."""
        for i in np.flatnonzero(self.ys.is_complex):
            for j in np.flatnonzero(self.xs.is_complex):
                responses = self.ys.part(int(i), self.jacobian.values.T[self.xs.spans[j]])
                real, imaginary = np.split(responses, 2)
                if not np.allclose(imaginary, 1j * real, rtol=1e-6, atol=10 * self.jacobian.error):
                    return False
        return True

    @property
    def has_ties(self) -> bool:
        arrays = [id(leaf) for leaf in Flat(self.x).leaves if is_array(leaf)]
        return len(set(arrays)) < len(arrays)


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    if np.shape(values) != shape or values is None:
        raise BadScenario(f"its {name} has a part of shape {np.shape(values)}, where {shape} is expected")
    return np.asarray(values)
