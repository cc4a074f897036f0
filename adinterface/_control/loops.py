"""`scan` and `while_loop`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._compat.frames import user_line
from adinterface._control import bodies
from adinterface._control.bodies import Body, Stage, as_flag, as_kind, attempt, own, stage_for, truth
from adinterface._control.layouts import Kind, Operands, Wording
from adinterface._core.checks import LOOPS_ARE_CUT, STEPS_IF_CUT, assume, check, count_steps
from adinterface._core.decisions import ties_apart
from adinterface._core.errors import ConvergenceError, StructureError, warn_slow
from adinterface._core.scope import current, known
from adinterface._core.traced import TracedArray
from adinterface._ir import control
from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, parted, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, is_inexact
from adinterface._passes.licm import hoisted_scan, scanned
from adinterface._pytree.walk import describe

_S = TypeVar("_S")

# From this many steps on, a loop in Python deserves a warning.
_MANY_STEPS = 100

_STATE = Wording(
    "before a step",
    "after it",
    "The state must keep its structure, shapes and dtypes: start from what a step gives, as with np.zeros.",
)
_Y = Wording("at one step", "at another", "Give y the same structure, shapes and dtypes at every step.")


def _count(number: Any, name: str) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(number).__name__}.")
    if (count := operator.index(number)) < 0:
        raise ValueError(f"{name} must not be negative, and is {count}.")
    return count


def _length(xs: Operands, length: int | None) -> int:
    found = None if length is None else (_count(length, "length"), "length is")
    for place, leaf in enumerate(xs.flat.leaves):
        path, is_array = xs.flat.path(place), place in xs.places
        if not getattr(leaf, "shape", ()) if is_array else hasattr(leaf, "__len__") and type(leaf) is not str:
            raise StructureError(
                f"{path} is {describe(leaf)}, which has no rows to scan over (at {user_line()}).\n"
                "A list is a structure, and each array in it is scanned. Pass np.asarray or np.stack of it."
            )
        if is_array and found is None:
            found = leaf.shape[0], f"{path} has"
        elif is_array and found is not None and leaf.shape[0] != found[0]:
            raise StructureError(
                f"{path} has {leaf.shape[0]} rows, and {found[1]} {found[0]} (at {user_line()}).\n"
                "Give every array of xs one row for each step."
            )
    if found is None:
        raise StructureError(
            f"scan cannot tell the number of steps, since xs holds no array (at {user_line()}).\n"
            "Pass length=."
        )
    return int(found[0])


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise StructureError(
            f"The step of scan must return a pair (state, y), not {describe(result)} (at {user_line()}).\n"
            "If there is nothing to collect, return (state, None)."
        )
    return result[0], result[1]


def _received(state: Operands, tree: Any) -> list[Any]:
    leaves = state.receive(tree, _STATE)
    return state.distinct([as_kind(*pair) for pair in zip(leaves, state.kinds, strict=True)])


class _Untied(Exception):
    """A step has separated two arrays of the state, which should then never have been one."""


class _Carried:
    """The state of a loop in Python, in arrays of its own."""

    def __init__(self, layout: Operands) -> None:
        self._layout = layout
        self._leaves = [own(leaf) for leaf in layout.arrays]

    def get(self) -> Any:
        kinds = self._layout.distinct(self._layout.kinds)
        return self._layout.build([as_kind(*pair) for pair in zip(self._leaves, kinds, strict=True)])

    def set(self, tree: Any) -> None:
        ties, spare = self._layout.firsts, {id(leaf) for leaf in self._leaves}
        leaves = _received(self._layout, tree)
        if self._layout.firsts != ties:
            raise _Untied
        for position, leaf in enumerate(leaves):
            # Any other array may be one that the step closes over, or a view, and the next step may write.
            leaves[position] = leaf if id(leaf) in spare else own(leaf)
            spare.discard(id(leaf))
        self._leaves = leaves


def _in_python(loop: Callable[[_Carried], _S], state: Operands) -> _S:
    while True:
        try:
            return loop(_Carried(state))
        except _Untied:
            continue


def _scan_in_python(
    step: Callable[..., Any], state: Operands, xs: Operands, length: int, reverse: bool
) -> Any:
    def loop(carried: _Carried) -> Any:
        ys, rows = None, []
        for item in map(xs.build, bodies.rows(xs.arrays, length, reverse)):
            after, y = _pair(step(carried.get(), item))
            ys = ys or Operands(y, "y")
            rows.append([own(leaf) for leaf in ys.receive(y, _Y)])
            carried.set(after)
        assert ys is not None
        columns = zip(zip(*rows[:: -1 if reverse else 1], strict=True), ys.kinds, strict=True)
        return carried.get(), ys.build([bodies.stack(*column) for column in ys.distinct(list(columns))])

    return _in_python(loop, state)


def _raw_stretches(
    step: Callable[..., Any], state: Operands, xs: Operands, length: int, reverse: bool
) -> Any:
    """`_scan_in_python`, with each segment of steps under the framework's own checkpoint."""
    size, order, now, parts = math.isqrt(length), -1 if reverse else 1, state.map(own), []
    for start in range(0, length, size)[::order]:
        items = xs.build([x[start : start + size] for x in xs.arrays])
        run = functools.partial(scan, step, now, items, length=min(size, length - start), reverse=reverse)
        now, ys = bodies.frugally(run, [*state.leaves, *xs.leaves])
        parts.append(Operands(ys, "y"))
    columns = parts[0].distinct(list(zip(*(part.leaves for part in parts[::order]), strict=True)))
    return now, parts[0].build([call_portably(lambda *ys: np.concatenate(ys), *column) for column in columns])


def _in_stretches(
    body: Function, state: Arrays, xs: Arrays, captured: Arrays, length: int, reverse: bool
) -> list[Array]:
    """A scan as a scan of checkpointed scans, and one more for the steps that are left over."""
    size, states = math.isqrt(length), len(state)
    count, spare = divmod(length, size)

    def segment(steps: int, state: Arrays, xs: Arrays) -> Arrays:
        def run(*args: Array) -> Arrays:
            start, items, rest = parted(args, states, len(xs))
            return hoisted_scan(body, start, items, rest, steps, reverse)

        inner = derive(run, specs_of([*state, *xs, *captured]))
        return control.checkpoint(*state, *xs, *captured, body=inner)

    edge = spare if reverse else count * size
    whole, rest = (slice(edge, None), slice(edge)) if reverse else (slice(edge), slice(edge, None))
    grouped = [x[whole].reshape(count, size, *x.shape[1:]) for x in xs]
    results = scanned(lambda *args: segment(size, *parted(args, states)), state, grouped, count, reverse)
    state, ys = results[:states], [y.reshape(count * size, *y.shape[2:]) for y in results[states:]]
    if spare:
        state, last = parted(segment(spare, state, [x[rest] for x in xs]), states)
        ys = [p.concat(*(pair[::-1] if reverse else pair), axis=0) for pair in zip(ys, last, strict=True)]
    return [*state, *ys]


def _record_step(stage: Stage, step: Callable[..., Any], state: Operands, xs: Operands) -> Body:
    """Record a step until the state that it gives is of the kinds and has the ties that it was given."""

    def flat(*arrays: Any) -> tuple[Sequence[Any], Operands]:
        before, rows = parted(arrays, len(state.arrays))
        after, y = _pair(step(state.build(before), xs.build(rows)))
        ys = Operands(y, "y")
        return [*_received(state, after), *ys.arrays], ys

    while True:
        given = state.kinds.copy(), state.firsts
        kinds = [*state.distinct(state.kinds), *(kind.row() for kind in xs.distinct(xs.kinds))]
        body = stage.record(flat, [*state.arrays, *xs.arrays], kinds)
        if (state.kinds, state.firsts) == given:
            return body


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """`for item in xs: state, y = step(state, item)`, traced once. It returns the state and all `y`s.

    `state`, `xs` and `y` are any structures, and an item has one row of each array of `xs`. Without `xs`,
    there are `length` steps. With `reverse` the last row comes first, and the `y`s stay in the order of the
    rows. With `checkpoint`, reverse mode keeps about the square root of the number of states, and takes each
    step twice.

    >>> ad.scan(lambda total, item: (total + item, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    bodies.require_callable(step=step)
    carried, items = Operands(state, "state"), Operands(np.array(xs) if type(xs) is range else xs, "xs")
    length, leaves = _length(items, length), [*carried.leaves, *items.leaves]
    stage = stage_for(carried, items, even_numpy=not length)
    if length > STEPS_IF_CUT and _is_cut(stage):
        return _cut_short(step, state, items, length)
    count_steps(length)
    body, obstacle = attempt(
        stage,
        lambda stage: _record_step(stage, step, carried, items),
        lambda: length and step(carried.map(own), items.build(next(bodies.rows(items.arrays, 1, reverse)))),
        lambda body: [body.function],
    )
    if body is not None:
        start, rows, function = body.stage.entered(carried), body.stage.entered(items), body.function
        if not length:
            results = [
                *start,
                *(np.zeros((0, *y.shape), y.dtype) for y in function.output_specs[len(start) :]),
            ]
        else:
            run = _in_stretches if checkpoint and length > 3 and function.outputs else hoisted_scan
            results = run(function, start, rows, body.captured, length, bool(reverse))
        if body.passes(results):
            stacks = [body.stage.leave(y, Kind.of(y)) for y in results[len(start) :]]
            return body.stage.left(carried, results[: len(start)]), body.layout.build(stacks)
    if not length:
        return _no_steps(step, carried, items)
    in_stretches = checkpoint and stage is None and bodies.raw_backend(leaves) is not None
    loop = _raw_stretches if in_stretches else _scan_in_python
    result: tuple[Any, Any] = loop(step, carried, items, length, bool(reverse))
    if obstacle and (length >= _MANY_STEPS or checkpoint):
        warn_slow(f"scan took its {length:,} steps in Python, keeping all their states. {obstacle}")
    return result


def _is_cut(stage: Stage | None) -> bool:
    """Whether a loop should stop early, in a check. What a framework traces may outlive the check."""
    return LOOPS_ARE_CUT.get() and stage in (None, bodies.PORTABLE)


def _cut_short(step: Callable[..., Any], state: Any, xs: Operands, length: int) -> tuple[Any, Any]:
    """The first steps of a scan, with their `y`s repeated to its length."""
    state, ys = scan(step, state, xs.map(lambda x: x[:STEPS_IF_CUT]), length=STEPS_IF_CUT)
    return state, Operands(ys, "y").map(lambda y: y[np.arange(length) % STEPS_IF_CUT])


def _no_steps(step: Callable[..., Any], state: Operands, xs: Operands) -> tuple[Any, Any]:
    """An empty scan whose step cannot be recorded: one step on zeros shows what a `y` is like."""
    padded = xs.map(lambda x: x.sum(0)[None] + x[:0].sum(0))
    with np.errstate(all="ignore"):
        ys = Operands(_scan_in_python(step, state, Operands(padded, "xs"), 1, False)[1], "y")
    return _Carried(state).get(), ys.map(lambda y: y[:0])


def _unfinished(max_steps: int) -> ConvergenceError:
    return ConvergenceError(
        f"The condition of while_loop still held after {max_steps:,} steps (at {user_line()}).\n"
        "Raise max_steps, or end the loop on a count in the state."
    )


def _record_turn(
    stage: Stage, condition: Callable[..., Any], step: Callable[..., Any], state: Operands
) -> tuple[Body, Body]:
    def test(*arrays: Any) -> tuple[Sequence[Any], Operands]:
        return [truth(condition(state.build(arrays)), "The condition of while_loop")], state

    iteration = _record_step(stage, lambda before, _: (step(before), None), state, Operands(None, "xs"))
    with ties_apart(carried_on=False):  # A condition has no derivative.
        return stage.record(test, state.arrays, state.distinct(state.kinds)), iteration


def while_loop(
    condition: Callable[[Any], Any], step: Callable[[Any], Any], state: Any, *, max_steps: int = 4096
) -> Any:
    """`while condition(state): state = step(state)`, traced once. It returns the last state.

    Reverse mode works through it, at a cost that follows the steps taken. If the condition still holds after
    `max_steps`, it raises `ConvergenceError`.

    >>> ad.while_loop(lambda u: u < 100, lambda u: 3 * u, 2.0)
    162.0
    """
    bodies.require_callable(condition=condition, step=step)
    max_steps, carried = _count(max_steps, "max_steps"), Operands(state, "state")
    stage = stage_for(carried)
    if is_cut := _is_cut(stage):
        max_steps = min(max_steps, STEPS_IF_CUT)
    count_steps(0 if stage is None else math.inf)  # A traced loop cannot count its own.
    found, obstacle = attempt(
        stage,
        lambda stage: _record_turn(stage, condition, step, carried),
        lambda: condition(carried.map(own)) and step(carried.map(own)),
        lambda found: [body.function for body in found],
    )
    if stage is not None and found is not None:
        test, iteration = found

        def tested(is_sound: Array, taken: Array, *now: Array) -> Arrays:
            is_sound, (goes_on,) = test(is_sound, *now)
            return [as_flag(goes_on), is_sound, taken, *now]

        def advance(_: Array, is_sound: Array, taken: Array, *before: Array) -> Arrays:
            is_sound, after = iteration(is_sound, *before)
            return tested(is_sound, taken + 1, *after)

        goes_on, is_sound, _, *last = looped(
            lambda goes_on, is_sound, taken, *_: goes_on & is_sound & (taken < min(max_steps, 2**31 - 1)),
            advance,
            tested(np.True_, np.int64(0), *stage.entered(carried)),
        )
        if not (test.has_checks or iteration.has_checks) or assume(is_sound):
            if not is_cut:
                check(~goes_on, lambda: _unfinished(max_steps))
                if current() is None and type(goes_on) is TracedArray and known(goes_on) is None:
                    # Inside a framework's own compiler, nothing will read the check.
                    last = [np.where(goes_on, np.nan, x) if is_inexact(x.dtype) else x for x in last]
            return stage.left(carried, last)

    def loop(now: _Carried) -> Any:
        taken = 0
        while truth(condition(now.get()), "The condition of while_loop"):
            if taken == max_steps:
                if is_cut:
                    break
                raise _unfinished(max_steps)
            count_steps(1)
            now.set(step(now.get()))
            taken += 1
        if obstacle and taken >= _MANY_STEPS:
            warn_slow(f"while_loop took its {taken:,} steps in Python. {obstacle}")
        return now.get()

    return _in_python(loop, carried)
