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
    epsilon_of,
    numbers_in,
    ordinary,
    warn_inconsistent,
)
from adinterface._call.masked_backend import MaskedBackend
from adinterface._call.outputs import Origin
from adinterface._call.slopes import direction_at, moved, slope_difference, traced_run
from adinterface._compat.frames import user_line
from adinterface._compat.type_calls import line_calling_type
from adinterface._core.context import setting
from adinterface._core.errors import TraceError
from adinterface._core.reruns import Rerun
from adinterface._core.scope import Scope, is_transformed, known, suspended
from adinterface._core.trace_state import CrossCheck
from adinterface._core.traced import TracedArray, scope_of, writes_to
from adinterface._libraries import Array
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import Flat

if TYPE_CHECKING:
    from adinterface._call.call import Call

_T = TypeVar("_T")

_MOST_NAMED, _MOST_STEPS = 3, 2048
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
        flats = call.x.flat, *(flat for _, flat in call.constants)
        return [
            next(rest) if flat is None else flat.build([next(rest) for _ in flat.leaves]) for flat in flats
        ]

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
        return self._aside(lambda x, *rest: traced_run(self._call.f, x, rest, self._direction), change)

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
            move = functools.partial(moved, direction=self._direction or (), step=step)
            near.append((move, self._plain(move)))
            return near[-1][1]

        part = "y[0]" if self._call.has_aux else "y"
        base = {path: array for path, array in first.items() if path.startswith(part)}
        if (difference := slope_difference(plain_at, base, slopes, self._leaves)) is not None:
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
    return moved(x, [epsilon_of(spec_of(leaf).dtype) * leaf for leaf in Parameters.of(x).leaves], 4)
