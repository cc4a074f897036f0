"""`check_gradient`: a gradient against differences along random directions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._call.arguments import Argument, map_distinct
from adinterface._call.call import Call
from adinterface._call.comparing import (
    Reference,
    doubled,
    epsilon_of,
    numbers_in,
    ordinary,
    random_move,
    warn_inconsistent,
)
from adinterface._call.constant_proxies import with_proxies
from adinterface._call.styles import forced_style, in_style_of
from adinterface._core.scope import suspended
from adinterface._core.selectors import AutoFiniteDiff, Selector, check_arguments
from adinterface._libraries import Array, is_inexact, library_of, like_of
from adinterface._operators.reverse import evaluate, value_and_gradient
from adinterface._operators.stopping import HeldValues
from adinterface._pytree.parameters import Parameters, dtype_of, spec_of

_DIRECTIONS = 2
# Multiples of the usual step. A wrong gradient fails at all of them; a nearby kink spoils only the long ones.
_STEPS = 1, 2**-4, 2**-8, 2**-12, 2**4
# With more leaves than this, they move in groups, and only a group that fails is split.
_GROUPS = 64


@dataclass(frozen=True)
class GradientReport:
    """How a gradient compares with finite differences. It is true if it is `ok`.

    Attributes:
        ok: Whether every leaf's error is within its tolerance.
        errors: The worst error of each leaf, by its path, relative to the size of the leaf's gradient.
        worst: The path of the leaf with the largest error.
        failed: The paths of the leaves that are out of tolerance, worst first.
    """

    ok: bool
    errors: Mapping[str, float]
    worst: str
    failed: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            error = self.errors[self.worst]
            return f"The gradient agrees with finite differences (worst: {error:.1e}, in {self.worst})."
        lines = [f"  {path}: relative error {self.errors[path]:.1e}" for path in self.failed[:20]]
        count = f"{len(self.failed)} of {len(self.errors)} leaves"
        return "\n".join([f"The gradient differs from finite differences in {count}:", *lines])


def _widened(leaf: Any) -> Any:
    """A float array in double precision."""
    dtype = dtype_of(leaf)
    if dtype is None or not is_inexact(dtype) or dtype.char in "dD" or library_of(leaf) is None:
        return leaf
    return like_of(leaf).make(doubled(leaf))


class _Differences:
    """`f` near `x`, on ordinary arrays."""

    def __init__(self, f: Callable[..., Any], x: Any, *constants: Any) -> None:
        self._call, self._held = Call(f, AutoFiniteDiff(), x, constants, False), HeldValues()
        self._random = np.random.default_rng(0)
        self.point = self._call.inputs()
        self._base, self._output_epsilon = self._at({})

    def _at(self, moved: Mapping[int, Array]) -> tuple[float, float]:
        with self._call.context(), self._held.run(), np.errstate(all="ignore"):
            outputs, _ = self._call.function([moved.get(slot, x) for slot, x in enumerate(self.point)])
        if len(outputs) != 1 or outputs[0].size != 1:
            return 0.0, 0.0  # Either f is constant, or gradient says what is wrong with it.
        return float(outputs[0].real.item()), epsilon_of(outputs[0].dtype)

    def _direction(self, x: Array) -> Array:
        return np.maximum(1, np.abs(doubled(x))) * random_move(self._random, x, 1 + (x.dtype.kind == "c"))

    def _moved(self, directions: Mapping[int, Array], step: float) -> dict[int, Array]:
        return {i: np.asarray(self.point[i] + step * d, self.point[i].dtype) for i, d in directions.items()}

    def epsilon(self, slots: Sequence[int]) -> float:
        return max(self._output_epsilon, *(epsilon_of(self.point[slot].dtype) for slot in slots))

    def error(self, gradients: Mapping[int, Array], precision: float, norm: float) -> float:
        """The relative error of some leaves' gradients along one random direction.

        The whole gradient has the size `norm`, and was computed with the machine epsilon `precision`.
        """
        tolerance = precision ** (1 / 3)
        directions = {slot: self._direction(self.point[slot]) for slot in gradients}
        size = math.sqrt(sum(np.sum(np.abs(g * directions[slot]) ** 2) for slot, g in gradients.items()))
        epsilon = self.epsilon(list(gradients))
        usual = epsilon ** (1 / 3)
        rounding = 4 * epsilon * abs(self._base)
        scale, best = None, math.inf
        for step in (usual * multiple for multiple in _STEPS):
            if step < 8 * epsilon:
                continue
            above, below = self._moved(directions, step), self._moved(directions, -step)
            high, low = self._at(above)[0], self._at(below)[0]
            if not math.isfinite(change := high - low):
                continue
            claimed = sum(
                np.vdot(g, doubled(above[s]) - doubled(below[s])).real for s, g in gradients.items()
            )
            if scale is None:
                # Where a gradient should vanish, rounding leaves a trace of its neighbours and of x's error.
                curvature = abs(high + low - 2 * self._base) / step**2
                noise = rounding / usual + 16 * precision * (norm + curvature)
                scale = max(size, abs(change) / (2 * step), noise / tolerance, 1e-300)
            # A short step agrees with anything once rounding swamps it, so that counts against it.
            uncertainty = max(0.0, rounding / step - rounding / usual)
            best = min(best, (abs(change - claimed) / (2 * step) + uncertainty) / scale)
            if best <= tolerance:
                break
        return float(best)


def _differences(f: Callable[..., Any], backend: Selector, opened: Sequence[Argument]) -> _Differences:
    def function(x: Any, *constants: Any) -> Any:
        return evaluate(f, backend, x, *constants)

    plain = function if forced_style(f)[1] == "raw" else f
    try:
        return _Differences(plain, *(arg.map(_widened) for arg in opened))
    except Exception:  # The user's f may insist on its own precision. Any other fault comes again.
        return _Differences(plain, *(arg.tree for arg in opened))


def _compare(f: Callable[..., Any], opened: Sequence[Argument], y: Any) -> None:
    """Warn if portable `f`, which gave `y` when it was traced, gives another value on ordinary arrays."""
    if any(arg.modules for arg in opened):
        return
    reference = Reference(f, [leaf for arg in opened for leaf in arg.leaves])
    plain = reference.plain([arg.build(map_distinct(ordinary, arg.leaves)) for arg in opened])
    if plain is not None and (difference := reference.difference(numbers_in(y), plain)):
        warn_inconsistent("check_gradient", difference)


def check_gradient(f: Callable[..., Any], backend: Selector, x: Any, *constants: Any) -> GradientReport:
    """Compare the gradient that `backend` gives with finite differences, leaf by leaf.

    Each leaf moves along a few random directions, so the number of runs of `f` does not grow with its size.
    The differences are taken in double precision where `f` allows it. If portable `f` has another value when
    it is traced than on ordinary arrays, it gives a `ConsistencyWarning`.

    >>> square = ad.custom_rule(np.square, lambda x, y, dy: dy * x)  # The factor 2 is missing.
    >>> x = {"a": np.ones(3), "b": np.ones(3)}
    >>> report = ad.check_gradient(lambda p: np.sum(p["a"] + square(p["b"])), ad.AutoNumPy(), x)
    >>> report.ok, report.worst
    (False, 'b')
    """
    check_arguments(f, backend)
    # Every run draws the same numbers from a generator among the constants.
    opened = [*map(Argument, (x, *constants))]
    if (drawing := with_proxies(bare := forced_style(f)[0], opened[1:])) is not bare:
        f = in_style_of(f, drawing)
    with suspended():
        differences = _differences(f, backend, opened)
        parameters = Parameters.of(x)
        y, slopes = value_and_gradient(f, backend, x, *constants)
        if Call(f, backend, x, constants, False).style == "portable":
            _compare(f, opened, y)
        found = parameters.match(slopes, "gradient")
        gradients = [doubled(places[0][1]) for places in found]
        precisions = [epsilon_of(spec_of(leaf).dtype) for leaf in parameters.leaves]
        norm = math.sqrt(sum(np.sum(np.abs(g[np.isfinite(g)]) ** 2) for g in gradients))
        count = len(gradients)
        errors = [0.0] * count
        failed: list[int] = []
        pending = [part.tolist() for part in np.array_split(np.arange(count), min(count, _GROUPS))]
        while pending:
            slots = pending.pop()
            precision = max(differences.epsilon(slots), *(precisions[slot] for slot in slots))
            tolerance = precision ** (1 / 3)
            group = {slot: gradients[slot] for slot in slots}
            error = math.inf
            if all(np.isfinite(g).all() for g in group.values()):
                error = max(differences.error(group, precision, norm) for _ in range(_DIRECTIONS))
            if error > tolerance and len(slots) > 1:
                pending += slots[: len(slots) // 2], slots[len(slots) // 2 :]
                continue
            failed += slots if error > tolerance else []
            for slot in slots:
                errors[slot] = error
    paths = [path or "x" for path in parameters.paths()]
    failed.sort(key=lambda slot: -errors[slot])
    worst = failed[0] if failed else int(np.argmax(errors))
    return GradientReport(
        not failed, dict(zip(paths, errors, strict=True)), paths[worst], tuple(paths[slot] for slot in failed)
    )
