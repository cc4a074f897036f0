"""`vmap`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._call.styles import call_portably
from adinterface._compat.frames import user_line
from adinterface._control import bodies
from adinterface._control.bodies import attempt, own, stage_for
from adinterface._control.layouts import Kind, Operands, Wording
from adinterface._core.backend import Backend, Values
from adinterface._core.checks import check
from adinterface._core.errors import StructureError, warn_slow
from adinterface._libraries import Array
from adinterface._pytree.walk import TreeDef, describe
from adinterface._transforms.vmap import vmap as batch_of

# From this many lanes on, a loop in Python deserves a warning.
_MANY_LANES = 100

_LANES = Wording("in one lane", "in another", "Return the same structure, shapes and dtypes in every lane.")


def _spread(treedef: TreeDef, axes: Any, path: str) -> Iterator[int | None]:
    """An axis for each leaf. One that is given for a container holds for all that is in it."""
    is_axis = axes is None or (hasattr(axes, "__index__") and not isinstance(axes, bool))
    if treedef is None and is_axis:
        yield None if axes is None else operator.index(axes)
        return
    node, static, children = treedef or (None, None, ())
    items = [axes] * len(children) if is_axis else node and node.match(static, axes)
    if items is None or len(items) != len(children):
        expected = "" if node is None else f", or {node.describe(static)} with {len(children)} of those"
        raise StructureError(
            f"{path} is {describe(axes)} (at {user_line()}).\nGive an integer or None there{expected}."
        )
    assert node is not None
    for position, (child, item) in enumerate(zip(children, items, strict=True)):
        yield from _spread(child, item, path + node.label(static, position))


def _axes(layout: Operands, axes: Any, name: str, added: int) -> dict[int, int | None]:
    """By its position, the axis of each distinct array, from the front of its own and as many `added`."""
    spread, found = list(_spread(layout.flat.treedef, axes, name)), []
    for position, (place, kind) in enumerate(zip(layout.places, layout.kinds, strict=True)):
        axis, rank = spread[place], len(kind.shape) + added
        if axis is not None and not -rank <= axis < rank:
            raise StructureError(
                f"{layout.path(position)} is {kind}, so {name} cannot be {axis} for it (at {user_line()}).\n"
                "Give None for what is the same in every lane. "
                "A list is a structure: np.stack makes it an array."
            )
        found.append(None if axis is None else axis % rank)
    layout.separate(found)
    return dict(layout.distinct(list(enumerate(found))))


def _moved(array: Array, source: int, destination: int) -> Array:
    if source == destination:
        return array
    return call_portably(lambda x: np.moveaxis(x, source, destination), array)


class _Lanes:
    """The arguments of one call. `batches` are the mapped arrays, with the lanes along their first axis."""

    def __init__(self, args: Sequence[Any], in_axes: Any) -> None:
        self.layout = layout = Operands(args, "args")
        self._axes = _axes(layout, in_axes, "in_axes", 0)
        mapped = {i: _moved(layout.leaves[i], axis, 0) for i, axis in self._axes.items() if axis is not None}
        if not mapped:
            raise StructureError(
                f"vmap has no array to map over (at {user_line()}).\nPass one, with its axis in in_axes."
            )
        self.batches = list(mapped.values())
        self.size = int(self.batches[0].shape[0])
        for position, batch in mapped.items():
            if batch.shape[0] != self.size:
                raise StructureError(
                    f"{layout.path(position)} has {batch.shape[0]} lanes, and "
                    f"{layout.path(min(mapped))} has {self.size} (at {user_line()}).\n"
                    "Give None in in_axes for what is the same in every lane."
                )

    def one(self, rows: Sequence[Any]) -> Any:
        """The arguments in the lane that has these rows."""
        rest, pairs = iter(rows), zip(self.layout.arrays, self._axes.values(), strict=True)
        return self.layout.build([own(leaf) if axis is None else next(rest) for leaf, axis in pairs])


def _shared(stack: Array, path: str) -> Array:
    """The one value of a result that has no axis in `out_axes`."""

    def varies() -> StructureError:
        return StructureError(
            f"{path} differs from lane to lane, and out_axes is None for it (at {user_line()}).\n"
            "Give it an axis."
        )

    check((stack == stack[:1]) | (stack != stack), varies)
    return stack[0]


def _placed(layout: Operands, stacks: Sequence[Array], out_axes: Any) -> Any:
    """The result, given a stack for each place."""
    placed = [
        call_portably(_shared, stacks[i], layout.path(i)) if axis is None else _moved(stacks[i], 0, axis)
        for i, axis in _axes(layout, out_axes, "out_axes", 1).items()
    ]
    return layout.build(placed)


def _in_framework(
    backend: Backend, fn: Callable[..., Any], lanes: _Lanes
) -> tuple[Operands, Sequence[Array]]:
    """Raw code under the framework's own batching."""
    layouts: list[Operands] = []

    def flat(rows: Values) -> Values:
        layouts.append(Operands(fn(*lanes.one([*map(backend.copy, rows)])), "result"))
        return [*map(backend.asarray, layouts[0].leaves)]

    stacks = backend._lanes(flat, [*map(backend.asarray, lanes.batches)])
    return layouts[0], [*map(backend.copy, stacks)]


def _in_python(fn: Callable[..., Any], lanes: _Lanes) -> tuple[Operands, list[Array]]:
    layout, results = None, []
    for rows in bodies.rows(lanes.batches, lanes.size):
        result = fn(*lanes.one(rows))
        layout = layout or Operands(result, "result")
        results.append([own(leaf) for leaf in layout.receive(result, _LANES)])
    if layout is None:
        raise StructureError(
            f"vmap has no lanes, and cannot tell what fn returns without running it (at {user_line()}).\n"
            "Treat an empty batch apart."
        )
    return layout, list(map(bodies.stack, zip(*results, strict=True), layout.kinds))


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` for each slice of its arguments along `in_axes`, with the results stacked along `out_axes`.

    An axis is an integer, or `None` for what is the same in every lane. A tuple gives one for each argument,
    and a structure one for each of its parts. Keyword arguments are the same in every lane.

    >>> def slope(w, x):
    ...     return ad.gradient(lambda w: (w * x) ** 2, ad.AutoNumPy(), w)
    >>> ad.vmap(slope, in_axes=(None, 0))(1.0, np.array([1.0, 2.0, 3.0]))
    array([ 2.,  8., 18.])
    """
    bodies.require_callable(fn=fn)

    @functools.wraps(fn, updated=())
    def batched(*args: Any, **keywords: Any) -> Any:
        lanes, lane = _Lanes(args, in_axes), functools.partial(fn, **keywords)
        stage, leaves = stage_for(lanes.layout, even_numpy=True), lanes.layout.leaves
        kinds = [Kind.of(batch).row() for batch in lanes.batches]
        body, obstacle = attempt(
            stage,
            lambda stage: stage.record_call(lambda *rows: lane(*lanes.one(rows)), lanes.batches, kinds),
            lambda: lanes.size and lane(*lanes.one([own(batch[0]) for batch in lanes.batches])),
            lambda body: [body.function],
        )
        if body is not None:
            batches = [body.stage.enter(batch, Kind.of(batch)) for batch in lanes.batches]
            if lanes.size:
                flags = [True] * len(batches) + [False] * len(body.captured)
                stacks = batch_of(body.function, [*batches, *body.captured], flags)
            else:
                stacks = [np.zeros((0, *y.shape), y.dtype) for y in body.function.output_specs]
            if body.passes(stacks):
                return _placed(body.layout, [body.stage.leave(y, Kind.of(y)) for y in stacks], out_axes)
        if stage is None and (backend := bodies.raw_backend(leaves)) is not None and backend.offers("vmap"):
            try:
                return _placed(*_in_framework(backend, lane, lanes), out_axes)
            except RuntimeError as refusal:  # Such as a branch on a value. A real error comes again below.
                obstacle = str(refusal).partition("\n")[0]
        result = _placed(*_in_python(lane, lanes), out_axes)
        if obstacle and lanes.size >= _MANY_LANES:
            warn_slow(f"vmap took its {lanes.size:,} lanes one at a time. {obstacle}")
        return result

    return batched
