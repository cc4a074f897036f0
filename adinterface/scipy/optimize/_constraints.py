"""Minima with bounds and constraints, which are roots of the Karush-Kuhn-Tucker (KKT) conditions."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from adinterface._core.errors import ConvergenceError
from adinterface._custom.host_functions import host_function
from adinterface._custom.linear import Jacobian, pulled
from adinterface._ir.building import joined
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import is_traced
from adinterface.scipy._solving import INTEGER, Options, TracedCallable, in_double, record_callable

_SOUND, _WEAK, _DEPENDENT, _UNSETTLED = range(4)
# The weakest of so many active constraints are tested.
_TESTED = 64


class Constraints:
    """The bounds of a problem, and then its constraints, as `lower <= values(x) <= upper`.

    Attributes:
        options: Those of SciPy's that take their place, whose functions are recorded.
    """

    def __init__(self, spec: Spec, start: Any, bounds: Sequence[Any], options: Options) -> None:
        given = options.get("constraints")
        given = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self.options: Options = {"constraints": [*map(copy.copy, given)]} if given else {}
        self.options |= {"bounds": options["bounds"]} if is_traced(bounds) else {}
        self._parts = [(record_callable(lambda x: [x], [spec], [start]), *bounds)]

        def recorded(f: Callable[..., Any], args: Sequence[Any], *more: Spec) -> TracedCallable:
            near = [start, *(np.zeros(*extra) for extra in more)]
            return record_callable(lambda *x: [_dense(for_traced(f)(*x, *args))], [spec, *more], near)

        for i, item in enumerate(self.options.get("constraints", ())):
            fields = item if isinstance(item, dict) else vars(item)
            args = fields.pop("args", ())
            if "A" in fields:
                part = record_callable(lambda x, A=item.A: [x @ A.T], [spec], [start])
                item.A = _dense(item.A) if is_traced(item.A) else item.A
            elif not callable(fields.get("fun")):
                raise ValueError(f"Constraint {i} has no function defined.")
            else:
                part = fields["fun"] = recorded(fields["fun"], args)
            if callable(fields.get("jac")):
                fields["jac"] = recorded(fields["jac"], args)
            if callable(fields.get("hess")):
                size = math.prod(part.function.output_specs[0].shape)
                item.hess = recorded(item.hess, (), Spec((size,), spec.dtype))
            if "lb" in fields:  # An object is a pytree only if it holds an array.
                fields["lb"] = in_double(fields["lb"])
            is_equality = str(fields.get("type")).lower() == "eq"
            upper = fields.get("ub", 0.0 if is_equality else np.inf)
            self._parts.append((part, fields.get("lb", 0.0), upper))

    def conditions(
        self, what: str, objective: TracedCallable, x: Array
    ) -> tuple[Function, Arrays, Arrays, Array]:
        """The conditions, as a function of `x` followed by its multipliers and then of some arrays; that
        vector; those arrays; and what `require_sound` must be given."""
        (cost, *parts), captured = joined([objective, *(part for part, _, _ in self._parts)], 1)
        shapes, size = [part.output_specs[0].shape for part in parts], x.size
        lower, upper = (
            np.concatenate(
                [_fitted(row[side], shape) for row, shape in zip(self._parts, shapes, strict=True)]
            )
            for side in (1, 2)
        )
        values = derive(
            lambda *args: [np.concatenate([f(*args)[0].reshape(-1) for f in parts])], cost.input_specs
        )

        def residual(z: Array, sides: Array, lower: Array, upper: Array, *rest: Array) -> Arrays:
            point, multipliers = [z[:size].reshape(x.shape), *rest], z[size:]
            (slope,) = pulled(cost, point, [0], [np.ones(*cost.output_specs[0])], masked=True)
            (push,) = pulled(values, point, [0], [np.where(sides == 0, 0, multipliers)], masked=True)
            slack = values(*point)[0] - np.where(sides < 0, lower, np.where(sides > 0, upper, 0))
            return [np.concatenate([(slope + push).reshape(-1), np.where(sides == 0, multipliers, slack)])]

        specs = [Spec((size + len(lower),), lower.dtype), Spec(lower.shape, INTEGER.dtype)]
        equations = derive(residual, [*specs, *specs_of([lower, upper, *captured])])
        find = functools.partial(_active_set, equations, values)
        host = HostCallback(what, [*specs, INTEGER._replace(shape=(2,))], find)
        z, sides, verdict = callback(x, lower, upper, *captured, host=host)
        return equations, [z], [sides, lower, upper, *captured], verdict


def _dense(value: Any) -> Any:
    return value.toarray() if scipy.sparse.issparse(value) else value


def _fitted(limit: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(in_double(limit).reshape(-1), (math.prod(shape),))


def _active_set(
    equations: Function, values: Function, x: Array, lower: Array, upper: Array, *rest: Array
) -> Arrays:
    """`x` with its multipliers, the side on which each constraint holds it or 0, and a verdict and its place.

    A solver stops short of a bound, or beside one that does not hold it. So Newton steps correct the set.
    """
    jacobian, size, is_equality = Jacobian.of(equations, 0, is_masked=True), x.size, lower == upper
    residual, entries, measure = map(host_function, (equations, jacobian.entries, values))
    z, found = np.concatenate([x.reshape(-1), np.zeros(len(lower))]), np.array(measure([x, *rest])[0])
    nearer = np.where(found - lower <= upper - found, -1, 1)
    room = np.minimum(found - lower, upper - found) / (1 + np.abs(found))
    sides = nearer * (is_equality | (room <= 1e-6))
    with np.errstate(all="ignore"):
        for attempt in range(30):
            point = [z, sides, lower, upper, *rest]
            if (inverse := jacobian.inverse(np.array(entries(point)[0]))) is None:
                if attempt == 0 and size > np.count_nonzero(sides):
                    # A linear cost needs all its constraints, and their curvature.
                    sides = nearer * (is_equality | (room <= 1e-3))
                    z[size:] = sides
                    continue
                return [z, sides, [_DEPENDENT, 0]]
            step = -inverse(np.array(residual(point)[0])[:, None], False)[:, 0]
            is_settled = np.all(np.abs(step[size:]) <= 1e-3 * np.abs(z[size:]).max())
            z[size:] += step[size:]
            moved = np.array(measure([x + step[:size].reshape(x.shape), *rest])[0])
            doubt = 1e-9 * np.abs(moved) + 1e-3 * np.abs(moved - found) + 1e-13 * np.abs(x).max()
            slack, forces = np.minimum(moved - lower, upper - moved), sides * z[size:]
            # How far each constraint would have to move to let go.
            held = np.flatnonzero((sides != 0) & ~is_equality)
            held = held[np.argsort(np.abs(forces[held]))[:_TESTED]]
            columns = (np.arange(len(z))[:, None] == size + held).astype(float)
            stiffness = np.abs(inverse(columns, False)[size + held, np.arange(len(held))]) if len(held) else 0
            is_weak = (sides == 0) & (np.abs(slack) <= doubt)
            is_weak[held] = np.abs(forces[held]) <= doubt[held] * stiffness + 1e-13 * np.abs(z[size:]).max()
            is_wrong = np.where(sides == 0, slack < 0, (forces < 0) & ~is_equality) & ~is_weak
            if is_settled and not is_wrong.any():
                return [z, sides, [_WEAK * is_weak.any(), np.argmax(is_weak)]]
            sides = np.where(is_wrong, np.where(sides == 0, np.where(moved < lower, -1, 1), 0), sides)
    return [z, sides, [_UNSETTLED, np.argmax(is_wrong)]]


def require_sound(where: str, size: int, verdict: Array, sides: Array) -> None:
    """Raise unless the conditions that hold at a minimum also hold around it."""

    def named(i: int) -> str:
        return f"the bound on x[{i}]" if i < size else f"element {i - size} of the constraints"

    if verdict[0] == _DEPENDENT:
        active = ", ".join(map(named, np.flatnonzero(sides)[-8:])) or "none"
        raise ConvergenceError(
            f"{where} has no derivative, because its active constraints ({active}) are dependent, or leave "
            "it free to move.\nRemove those that the others imply, or make the minimum unique."
        )
    if verdict[0] == _WEAK:
        raise ConvergenceError(
            f"{where} has no derivative, because {named(verdict[1])} is weakly active: it is met, and holds "
            "nothing back, so there is a kink.\nMove that limit a little, to the side that you mean."
        )
    if verdict[0] == _UNSETTLED:
        raise ConvergenceError(
            f"{where} has no derivative, because it is too far from a minimum to tell whether "
            f"{named(verdict[1])} is active.\nTighten the solver's tolerance."
        )
