"""The slope check: after a route that is wrong for a few programs, compare with `f` on plain arrays."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adinterface._call import shared_memory
from adinterface._call.comparing import (
    Difference,
    Numbers,
    Reference,
    direction_at,
    doubled,
    epsilon_of,
    numbers_in,
    ordinary,
    warn_inconsistent,
)
from adinterface._call.masked_backend import MaskedBackend
from adinterface._call.outputs import Origin, gathered
from adinterface._call.running import run_watched
from adinterface._call.wrapping import wrap_x
from adinterface._compat.frames import user_line
from adinterface._compat.type_calls import line_calling_type
from adinterface._core.backend import Value, Values
from adinterface._core.context import setting
from adinterface._core.errors import TraceError
from adinterface._core.reruns import Rerun
from adinterface._core.scope import Scope, is_transformed, known, suspended, value_for
from adinterface._core.selectors import AutoNumPy, resolve
from adinterface._core.trace_state import CrossCheck
from adinterface._core.traced import TracedArray, scope_of, value_of, writes_to
from adinterface._ir.function import functions_in
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.tracing import beneath
from adinterface._libraries import Array, is_half, is_inexact, like_of
from adinterface._primitives.reductions import argsort
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import Flat, build
from adinterface._transforms.jvp import JVP

if TYPE_CHECKING:
    from adinterface._call.call import Call

_T = TypeVar("_T")

_MOST_NAMED, _MOST_STEPS = 3, 2048
# The short step is no power of two of the long one, so that their roundings are unrelated.
_SHORTER = 0.137
_IS_ASIDE: ContextVar[bool] = ContextVar("adinterface_near_x", default=False)

_EQUALITY = CrossCheck(
    "made a decision that holds only at this point",
    "",
    "Give that branch the right slope too, as the first terms of a series do (1 + p / 2 for expm1(p) / p).",
)
_MASKED = CrossCheck(
    "left out an element that is not finite at this point alone",
    "",
    "Write the formula so that it is finite there, as with np.sinc or the first terms of a series.",
)
_COMPARED = CrossCheck(
    "has a result that depends on x only through comparisons",
    "",
    "If it solves an equation, use adinterface.scipy.optimize.brentq or ad.implicit. If no derivative is "
    "wanted, compare ad.stop_gradient(x).",
)
_TYPE = CrossCheck("calls type, which tells a traced value from a real one", "", "Use isinstance.")
_SHARED = CrossCheck(
    "wrote into an argument that shares its memory with another",
    "",
    "Each array of x is a private copy inside f. Pass a .copy() of one of the two.",
)


class _OtherValueError(TraceError):
    """It must rise through the plain run of an enclosing operator, which other errors only end."""


def _parted(call: Call, shown: Any) -> dict[int, Array]:
    """The arguments that a write has parted from others, by place, with the values that they started from."""
    count, parted = len(call.x.flat.leaves), dict[int, Array]()
    if not shared_memory.with_one_owner(call.leaves) or len(inside := Flat(shown).leaves) != count:
        return {}
    is_written = [type(leaf) is TracedArray and writes_to(leaf) > 0 for leaf in inside]
    # Unless f writes to x, only a constant can have changed the memory.
    for i, j in shared_memory.overlapping(call.leaves, count, any(is_written)):
        start = call.leaves[i]
        if not is_written[i] and type(inside[i]) is TracedArray and (array := known(inside[i])) is not None:
            start = scope_of(inside[i]).backend.to_numpy(array)
        if is_written[i] or (j < count and is_written[j]) or start.tobytes() != call.leaves[i].tobytes():
            parted.update({j: parted.get(j, call.leaves[j]), i: start})
    return parted


def check_run(call: Call, scope: Scope, shown: Any, results: Sequence[Origin]) -> None:
    """Note the routes that a finished run took, and if it is the outermost, check its value and its slope.

    `shown` is `x` as `f` saw it.
    """
    state, routes = scope.trace_state, []
    if state.equal_at:
        routes.append(_EQUALITY._replace(line=state.equal_at))
    if state.compared_at and scope.differentiates and not all(y.active & scope.bit for y in results):
        routes.append(_COMPARED._replace(line=state.compared_at))
    if scope.differentiates and type(scope.backend) is MaskedBackend:
        routes.append(_MASKED)
    if line := line_calling_type(call.f):
        routes.append(_TYPE._replace(line=line))
    if parted := _parted(call, shown) if len(call.leaves) > 1 else {}:
        routes.append(_SHARED._replace(line=user_line()))
    if scope.compiles:
        state.writes_to_x |= any(type(x) is TracedArray and writes_to(x) for x in Flat(shown).leaves)
    for each in routes:
        state.cross_checks.setdefault(each.route, each)
    # Otherwise the arguments have no values, and an enclosing run or the preparation answers for this one.
    is_outermost = scope.outer is None or scope.outer.trace_state is not state
    if not state.cross_checks or not is_outermost or scope.compiles or _IS_ASIDE.get():
        return
    if not any(type(leaf) is TracedArray or is_transformed(leaf) for leaf in call.leaves):
        with suspended(), np.errstate(all="ignore"):
            _Comparison(call, list(state.cross_checks.values()), parted, scope.differentiates).make()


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


def _traced_run(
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


def _moved(x: Any, direction: Sequence[Array], step: float) -> Any:
    """`x` a step further along a direction. An array moves in place, to keep its layout and memory."""
    parameters, leaves = Parameters.of(x), []
    for leaf, move in zip(parameters.leaves, direction, strict=True):
        if type(leaf) is np.ndarray:
            leaf = leaf if leaf.flags.writeable else leaf.copy()
            leaf[...] = leaf + step * move
        leaves.append(leaf if type(leaf) is np.ndarray else type(leaf)(leaf + step * move))
    return parameters.replace(leaves)


def _slope_difference(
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
            quotients[path].append((doubled(found[path]) - doubled(array)) / step)
            sides = np.stack(quotients[path])
            slope, claimed = sides[:2].mean(0), doubled(ours.get(path, np.zeros(array.shape)))
            # At a kink or a jump, the sides are as far apart as any convention is from them.
            spread = np.abs(sides[:, None] - sides).max((0, 1))
            rounding = (
                8 * epsilon * np.abs(doubled(array)).max(initial=0, where=np.isfinite(array)) / steps[0]
            )
            allowed = 4 * spread + rounding + max(1e-3, steps[0]) * np.abs(slope)
            # A result that stays just as it is may have been rounded, as by a cast to half precision.
            is_wrong = (np.abs(claimed - slope) > allowed) & np.isfinite(claimed) & (slope != 0)
            if is_wrong.any():
                wrong[path] = tuple(map(int, np.argwhere(is_wrong)[0])), claimed, slope
        if not wrong:
            return None
    path, (at, claimed, slope) = next(iter(wrong.items()))
    return Difference(path + (str(list(at)) if at else ""), f"{claimed[at]:.4g}", f"{slope[at]:.4g}")


def _copy(leaf: Any) -> Any:
    return copy.deepcopy(leaf) if type(leaf) is np.random.RandomState else ordinary(leaf)


def _kept(x: Any) -> Any:
    return x


class _Comparison:
    """At most five plain runs and two traced ones, each on new copies and with the same draws."""

    def __init__(
        self, call: Call, routes: Sequence[CrossCheck], parted: dict[int, Array], differentiates: bool
    ) -> None:
        self._call, self._routes, self._parted = call, routes[:_MOST_NAMED], parted
        self._sources = call.random_sources()
        self._reference = Reference(self._plainly, call.leaves)
        self._nested: list[_OtherValueError] = []
        self._invalid_at = ""
        self._leaves = [*map(ordinary, call.x.leaves)]
        self._direction = direction_at(self._leaves) if differentiates else None

    def _arguments(self) -> list[Any]:
        call, count = self._call, len(self._call.x.flat.leaves)
        copies = {(id(leaf), place < count): _copy(leaf) for place, leaf in enumerate(call.leaves)}
        leaves = [copies[id(leaf), place < count] for place, leaf in enumerate(call.leaves)]
        for group in shared_memory.with_one_owner(call.leaves) if self._parted else ():
            for place, array in zip(
                group, shared_memory.copied_together([call.leaves[i] for i in group]), strict=True
            ):
                leaves[place] = array
        for place in sorted(self._parted, reverse=True):
            leaves[place][...] = self._parted[place]
        rest = iter(leaves)
        return [build(flat.treedef, rest) for flat in call.flats]

    def _note_invalid(self, *_: Any) -> None:
        self._invalid_at = self._invalid_at or user_line()

    def _plainly(self, *args: Any) -> Any:
        try:
            with np.errstate(invalid="call", divide="call", call=self._note_invalid):
                return self._call.f(*args)
        except _OtherValueError as error:
            self._nested.append(error)
            raise

    def _plain(self, change: Callable[[Any], Any] | None = None) -> Numbers | None:
        """`f` on plain arrays. With a `change` of `x`, any operator inside it makes no check of its own."""
        with setting(_IS_ASIDE, change is not None):
            return self._aside(lambda *args: self._reference.plain(args), change or _kept)

    def _traced(self, change: Callable[[Any], Any] = _kept) -> tuple[Any, Numbers | None]:
        return self._aside(lambda x, *rest: _traced_run(self._call.f, x, rest, self._direction), change)

    def _aside(self, run: Callable[..., _T], change: Callable[[Any], Any]) -> _T:
        def once() -> _T:
            x, *constants = self._arguments()
            with Rerun.CROSS_CHECK.aside(self._sources):
                return run(change(x), *constants)

        return self._reference.bounded(once, _MOST_STEPS)

    def _repeats(self, first: Numbers, change: Callable[[Any], Any]) -> bool:
        again = self._plain(change)
        return again is not None and self._reference.difference(first, again) is None

    def make(self) -> None:
        reference = self._reference
        first = None if reference.is_coarse else self._plain()
        if self._nested:
            raise self._nested[0]
        if first is None:
            return
        y, slopes = self._traced()
        if y is None:
            return
        if (difference := reference.difference(numbers_in(y), first)) is None:
            if slopes is not None and not self._parted:
                self._compare_slopes(first, slopes)
        elif self._repeats(first, _kept):  # Otherwise f is random or has state, so it has no one value.
            if self._repeats(first, _nudged):
                raise self._refusal("Then", difference)
            route = self._routes[0]
            warn_inconsistent(f"After f {route.route} (at {self._line(route)}), a comparison", difference)

    def _compare_slopes(self, first: Numbers, slopes: Numbers) -> None:
        near: list[tuple[Callable[[Any], Any], Numbers | None]] = []

        def plain_at(step: float) -> Numbers | None:
            move = functools.partial(_moved, direction=self._direction or (), step=step)
            near.append((move, self._plain(move)))
            return near[-1][1]

        part = "y[0]" if self._call.has_aux else "y"
        base = {path: array for path, array in first.items() if path.startswith(part)}
        if (difference := _slope_difference(plain_at, base, slopes, self._leaves)) is not None:
            # A random factor of zero has not shown in the value.
            again = self._traced()[1] or {}
            if self._reference.difference(slopes, again) is None:
                raise self._refusal("Then, along one direction, the slope of", difference)
        elif (
            len(near) == 2
            and (plain := near[0][1]) is not None
            and (y := self._traced(near[0][0])[0]) is not None
        ):
            # At a kink, as at zeros, two programs may agree in all that can be compared, and part beside it.
            difference = self._reference.difference(numbers_in(y), plain)
            if difference is not None and self._repeats(plain, lambda x: _nudged(near[0][0](x))):
                raise self._refusal("At a point near x,", difference)

    def _line(self, route: CrossCheck) -> str:
        return route.line or self._invalid_at or user_line()

    def _refusal(self, when: str, difference: Difference) -> TraceError:
        routes = ", and ".join(f"{each.route} (at {self._line(each)})" for each in self._routes)
        remedies = " ".join(dict.fromkeys(each.remedy for each in self._routes))
        path, ours, plain = difference
        return _OtherValueError(
            f"f {routes}. {when} {path} came to {ours}, but it is {plain} on ordinary arrays.\n{remedies}"
        )


def _nudged(x: Any) -> Any:
    return _moved(x, [epsilon_of(spec_of(leaf).dtype) * leaf for leaf in Parameters.of(x).leaves], 4)
