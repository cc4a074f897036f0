"""The right answers for one case of a primitive, along random directions, so that its size costs little."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._libraries import Array
from adinterface.extend import PRIMITIVES
from adinterface_testsuite._comparison import Mismatch, Tolerance, compare, compare_form
from adinterface_testsuite._coordinates import Coordinates, Vector
from adinterface_testsuite._differences import Estimate, along
from adinterface_testsuite._placement import fetch
from adinterface_testsuite._reference import blaming_the_scenario, narrowed, random_direction, widened
from adinterface_testsuite._scenario import generator_for
from adinterface_testsuite._table import Case

_DIRECTIONS_PER_ARGUMENT = 2


def bent(y: Array) -> Array:
    """What gives a loss curvature even where the primitive is linear."""
    return y + y * y / 4


class CaseReference:
    """A case in one dtype. Each `require_` raises `Mismatch` unless what it is given is right.

    Attributes:
        is_smooth: Whether the result is floating and some argument is varied. Only then has it the rest.
        dx: A tangent for each varied argument.
        dy: Two cotangents.
    """

    def __init__(self, case: Case, dtype: str, is_exact: bool) -> None:
        self.case, self._is_exact = case, is_exact
        args = narrowed(list(case.args), dtype)
        self._wide = widened(args)
        # A cast to a narrower float would turn differences into noise.
        self._smooth = case.but(params={k: _wider(v) for k, v in case.params.items()})
        like = np.asarray(case(*args))
        self.y = np.asarray(self._smooth(*self._wide)).astype(like.dtype)
        self.is_smooth = bool(case.varied) and like.dtype.kind in "fc"
        floats = [array.dtype for array in (like, *args) if array.dtype.kind in "fc"]
        self._epsilon = max((float(np.finfo(kind).eps) for kind in floats), default=1e-16)
        self._size = float(np.max(np.abs(self.y * 1.0), initial=0, where=np.isfinite(self.y)))
        rng = generator_for(str(case))
        self.x = [args[i] for i in case.varied]
        self._xs = Coordinates(self.x, "x")
        self._dx = random_direction(rng, self._xs.size)
        self.dx = self._xs.split(self._dx)
        if self.is_smooth:
            self._ys = Coordinates([self.y], "y")
            self._dy = [random_direction(rng, self._ys.size) for _ in range(2)]
            self.dy = [self._ys.split(dy)[0] for dy in self._dy]
            self._point = self._xs.join(self.x)
            self._probes: list[tuple[int, Vector]] = []
            for slot, span in enumerate(self._xs.spans):
                for direction in np.zeros((_DIRECTIONS_PER_ARGUMENT, self._xs.size)):
                    direction[span] = random_direction(rng, span.stop - span.start)
                    self._probes.append((slot, direction))

    def _result_at(self, point: Vector) -> Array:
        args = list(self._wide)
        for slot, position in enumerate(self.case.varied):
            args[position] = self._xs.part(slot, point)
        return self._smooth(*args)

    def _along(self, direction: Vector, order: int) -> Estimate:
        """The slope of the result, or the curvature of the `bent` result."""

        def function(point: Vector) -> Vector:
            y = self._result_at(point)
            return self._ys.join([y if order == 1 else bent(y)])

        with blaming_the_scenario():
            centre = function(self._point)
            if not PRIMITIVES[self.case.primitive].differentiable:
                return Estimate(np.zeros_like(centre))
            return along(function, self._point, centre, direction, order)

    @functools.cached_property
    def _slopes(self) -> list[Estimate]:
        return [self._along(direction, 1) for _, direction in self._probes]

    def _curvature(self, direction: Vector) -> Estimate:
        """`4 <H dx, v>` is the curvature along `v + dx` less that along `v - dx`. These are its two terms."""
        plus, minus = (self._along(direction + sign * self._dx, 2) for sign in (1, -1))
        return Estimate(np.stack([plus.values, -minus.values]) / 4, (plus.error + minus.error) / 4)

    def require_value(self, y: Any) -> None:
        compare("value", y, self.y, Tolerance.of(self._epsilon, 0, self._is_exact))

    def require_derivative(self, operator: str, found: Any) -> None:
        if operator == "pushforward":
            right, tolerance = self._along(self._dx, 1), Tolerance.of(self._epsilon, 1, self._is_exact)
            # A slope may be what is left of terms as large as the value, as in 1 - tanh(x)**2.
            error = right.error + tolerance.shared * self._size
            compare(operator, found, self._ys.split(right.values)[0], tolerance._replace(error=error))
        elif operator == "jacobian":
            for row, dy in enumerate(self._dy):
                self._require_projections(operator, [block[row, ...] for block in found], dy)
        else:
            self._require_projections(operator, found, self._dy[0])

    def _require_projections(self, name: str, parts: Sequence[Any], dy: Vector) -> None:
        """Along each probe `v`, `<parts, v>` must be the inner product of `dy` with the derivative."""
        if name == "hvp":
            order, size = 2, self._size * (1 + self._size)
            rights = [self._curvature(direction) for _, direction in self._probes]
        else:
            order, size, rights = 1, self._size, self._slopes
        tolerance = Tolerance.of(self._epsilon, order, self._is_exact)
        paths = [f"{name} of argument {position}" for position in self.case.varied]
        for path, part, x in zip(paths, parts, self.x, strict=True):
            compare_form(path, part, x)
            if not np.isfinite(fetch(part)).all():
                raise Mismatch("is NaN or infinite", path, "finite numbers", fetch(part))
        found = self._xs.join([fetch(part) for part in parts])
        for (slot, direction), right in zip(self._probes, rights, strict=True):
            actual, expected = found * direction, dy * right.values
            scale = max(np.linalg.norm(actual), np.linalg.norm(expected))
            allowed = tolerance.relative * scale + tolerance.shared * size + right.error * np.linalg.norm(dy)
            if not abs(actual.sum() - expected.sum()) <= allowed:
                raise Mismatch("is wrong along a random direction", paths[slot], expected.sum(), actual.sum())


def _wider(value: object) -> object:
    return (
        np.promote_types(value, np.float64) if isinstance(value, np.dtype) and value.kind in "fc" else value
    )
