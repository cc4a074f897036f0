"""The slope of `f` along one seeded direction: as we differentiate it, and by differences of plain `f`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call.comparing import Difference, Numbers, epsilon_of
from adinterface._call.outputs import gathered
from adinterface._call.running import run_watched
from adinterface._call.wrapping import wrap_x
from adinterface._core.backend import Value, Values
from adinterface._core.scope import Scope, known, value_for
from adinterface._core.selectors import AutoNumPy, resolve
from adinterface._core.traced import TracedArray, scope_of, value_of
from adinterface._ir.function import functions_in
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.tracing import beneath
from adinterface._libraries import Array, is_half, is_inexact, like_of
from adinterface._primitives.reductions import argsort
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._transforms.jvp import JVP

# The short step is no power of two of the long one, so that their roundings are unrelated.
_SHORTER = 0.137


def _wide(array: Array) -> Array:
    return np.asarray(array, complex if np.iscomplexobj(array) else float)


def direction_at(leaves: Sequence[Any]) -> list[Array]:
    """A move of each element by about its own size, or if it is zero, by that of its array."""
    random, moves = np.random.default_rng(0), []
    for leaf in leaves:
        sizes = np.nan_to_num(np.abs(_wide(leaf)), posinf=0)
        draws = random.uniform(-0.5, 0.5, (2, *sizes.shape))
        draws += np.copysign(0.5, draws)
        sizes = np.where(sizes, sizes, sizes.max(initial=0) or 1)
        moves.append(sizes * (draws[0] + 1j * draws[1] if np.iscomplexobj(leaf) else draws[0]))
    return moves


class _Probe(JVP):
    """Forward mode that gives up at a custom rule or a solver, whose slope need not be that of its value."""

    has_given_up = False

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        # The median of equal elements is straight along each line, so differences miss that it has a kink.
        if primitive is argsort and type(x := beneath(args[0])) is np.ndarray:
            self.has_given_up |= bool((np.diff(np.sort(x)) == 0).any())
        return super().process(primitive, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        is_own = operation.name == "callback" and not params["host"].elementwise
        if is_own or any(body.calls_back for body in functions_in(params)):
            self.has_given_up = True
            return self.interpreter.operate(operation, [*map(self.lower, args)], params)
        return super().operate(operation, args, params)


def traced_run(
    f: Callable[..., Any], x: Any, constants: Sequence[Any], direction: Sequence[Array] | None
) -> tuple[Any, Numbers | None]:
    """What `f` gives when it is traced, and the slopes of that by path; `None` for what cannot be had."""
    backend: Any = resolve(AutoNumPy(), "cpu")
    parameters, probe = Parameters.of(x), _Probe(backend)
    likes = list(map(like_of, parameters.leaves))
    with Scope(backend, differentiates=direction is not None) as scope, np.errstate(all="ignore"):
        scope.trace_state.is_probe = True
        values = [value_for(backend, leaf, copy=True) for leaf in parameters.leaves]
        if direction is not None:
            values = [probe.paired(v, np.asarray(d, v.dtype)) for v, d in zip(values, direction, strict=True)]
        try:
            y, _ = run_watched(
                f, lambda: [wrap_x(parameters, likes, values, scope, False), *constants], scope
            )
            flat, slopes = gathered(y, "y"), {}
            for place, (path, leaf) in enumerate(zip(flat.paths(), flat.leaves, strict=True)):
                if type(leaf) is TracedArray:
                    flat.leaves[place] = scope_of(leaf).backend.to_numpy(known(leaf))
                    if (tangent := probe.tangent(value_of(leaf))) is not None:
                        slopes[path] = np.array(backend.pinned(tangent))
        except Exception:  # f may need its own backend, and then there is nothing to compare.
            return None, None
    is_exact = direction is not None and not probe.has_given_up and not scope.trace_state.stops_gradient
    return flat.build(flat.leaves), slopes if is_exact else None


def moved(x: Any, direction: Sequence[Array], step: float) -> Any:
    """`x` a step further along a direction. An array moves in place, to keep its layout and memory."""
    parameters, leaves = Parameters.of(x), []
    for leaf, move in zip(parameters.leaves, direction, strict=True):
        if type(leaf) is np.ndarray:
            leaf = leaf if leaf.flags.writeable else leaf.copy()
            leaf[...] = leaf + step * move
        leaves.append(leaf if type(leaf) is np.ndarray else type(leaf)(leaf + step * move))
    return parameters.replace(leaves)


def slope_difference(
    plain_at: Callable[[float], Numbers | None], base: Numbers, ours: Numbers, leaves: Sequence[Any]
) -> Difference | None:
    """Where plain `f` is smooth, and has another slope than `ours`. It takes at most four runs.

    `plain_at(step)` is the result that far along the direction, and `base` the part of it to compare, at 0.
    """
    arrays = {
        path: array for path, array in base.items() if is_inexact(array.dtype) and not is_half(array.dtype)
    }
    epsilon = max(epsilon_of(spec_of(array).dtype) for array in (*leaves, *arrays.values()))
    long = epsilon**0.25
    steps = _SHORTER * long, -_SHORTER * long, long, -long
    quotients: dict[str, list[Array]] = {path: [] for path in arrays}
    for step in steps:
        if (found := plain_at(step)) is None:
            return None
        wrong = {}
        for path, array in arrays.items():
            if path not in found or found[path].shape != array.shape:
                return None
            quotients[path].append((_wide(found[path]) - _wide(array)) / step)
            sides = np.stack(quotients[path])
            slope, claimed = sides[:2].mean(0), _wide(ours.get(path, np.zeros(array.shape)))
            # At a kink or a jump, the sides are as far apart as any convention is from them.
            spread = np.abs(sides[:, None] - sides).max((0, 1))
            rounding = 8 * epsilon * np.abs(_wide(array)).max(initial=0, where=np.isfinite(array)) / steps[0]
            allowed = 4 * spread + rounding + max(1e-3, steps[0]) * np.abs(slope)
            # A result that stays just as it is may have been rounded, as by a cast to half precision.
            is_wrong = (np.abs(claimed - slope) > allowed) & np.isfinite(claimed) & (slope != 0)
            if is_wrong.any():
                wrong[path] = tuple(map(int, np.argwhere(is_wrong)[0])), claimed, slope
        if not wrong:
            return None
    path, (at, claimed, slope) = next(iter(wrong.items()))
    return Difference(path + (str(list(at)) if at else ""), f"{claimed[at]:.4g}", f"{slope[at]:.4g}")
