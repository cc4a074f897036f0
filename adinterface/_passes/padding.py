"""Padding of ragged loops: a step whose extents vary by iteration, as one on the largest extents.

The padding may come to hold anything, NaN too, and so may its cotangents. So it is masked wherever elements
enter it (a read, a broadcast) and wherever they would leave it (a sum, a product of matrices, a write).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._ir import control
from adinterface._ir.building import branched
from adinterface._ir.function import Step
from adinterface._ir.operation import Arrays, specs_of
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Shape, Spec, is_inexact


class CannotPad(Exception):
    """A step cannot be padded."""


class Box(NamedTuple):
    """Where the true elements of a padded array lie. Both tables have a row per iteration, and one column for
    each axis."""

    extents: Array
    starts: Array
    holds_zeros: bool = False
    is_constant: bool = False

    @classmethod
    def first(cls, extents: Array, is_constant: bool = False) -> Box:
        return cls(extents, np.zeros_like(extents), False, is_constant)

    @property
    def shape(self) -> Shape:
        return tuple(self.extents.max(axis=0).tolist())

    @property
    def ragged(self) -> list[int]:
        """The axes whose extents change."""
        axes: list[int] = np.flatnonzero((self.extents != self.extents[0]).any(axis=0)).tolist()
        return axes

    def along(self, axes: Sequence[int]) -> Box:
        return self._replace(extents=self.extents[:, list(axes)], starts=self.starts[:, list(axes)])


class Padded(NamedTuple):
    array: Array
    box: Box


def _require(condition: object) -> None:
    if not condition:
        raise CannotPad


class Padder:
    """The rules for one step.

    Args:
        steps: The step at each iteration.
        results: The box of each result, with its true elements first.
        number: Gives the traced integer that has these values at the iterations.
    """

    def __init__(
        self, steps: Sequence[Step], results: Sequence[Box], number: Callable[[Array], Array]
    ) -> None:
        self._steps, self._results, self._number = steps, results, number
        self.operation, self._params, self._result = steps[0].operation, steps[0].params, results[0]

    def __call__(self, *args: Padded) -> Sequence[Padded]:
        operation = self.operation
        if operation is control.scan:
            return self._scan(*args)
        if isinstance(operation, p.Primitive) and operation.elementwise:
            return [self._elementwise(*args)]
        _require(operation.name in _RULES and p.PRIMITIVES.get(operation.name) is operation)
        return [_RULES[operation.name](self, *args)]

    def _mask(self, box: Box, axes: Sequence[int]) -> Array:
        tests, shape = [], box.shape
        for axis in axes:
            places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))
            starts, stops = box.starts[:, axis], box.starts[:, axis] + box.extents[:, axis]
            if starts.any():
                tests.append(p.less_equal(self._number(starts), places))
            if (stops < shape[axis]).any():
                tests.append(p.less(places, self._number(stops)))
        return functools.reduce(p.bitwise_and, tests)

    def _filled(self, x: Padded, fill: float = 0) -> Padded:
        if not x.box.ragged or (x.box.holds_zeros and fill == 0):
            return x
        array = p.where(self._mask(x.box, x.box.ragged), x.array, np.asarray(fill, x.array.dtype))
        return Padded(array, x.box._replace(holds_zeros=fill == 0))

    def _moved(self, x: Padded, axis: int, box: Box, own: int) -> Padded:
        """`x`, turned round one axis so that its elements lie as those of `box` do along its `own`."""
        _require((x.box.extents[:, axis] == box.extents[:, own]).all())
        size, starts = x.array.shape[axis], x.box.starts.copy()
        if (starts[:, axis] == box.starts[:, own]).all():
            return x
        shift, starts[:, axis] = (
            self._number((starts[:, axis] - box.starts[:, own]) % size),
            box.starts[:, own],
        )
        whole = p.Region(list(map(range, x.array.shape)))
        array = p.slice_at(p.concat(x.array, x.array, axis=axis), shift, region=whole, axes=(axis,))
        return Padded(array, x.box._replace(starts=starts))

    def _broadcast(self, args: Sequence[Padded]) -> tuple[list[Array], Box]:
        box, ragged = Box.first(self._result.extents), self._result.ragged
        rank, arrays = len(box.shape), []
        for x in sorted(args, key=lambda x: not x.box.is_constant):
            for axis in x.box.ragged:
                box.starts[:, axis + rank - x.array.ndim] = x.box.starts[:, axis]
        for x in args:
            own, extra = x.box.ragged, rank - x.array.ndim
            spread = [axis for axis in ragged if axis - extra not in own]
            _require(all(axis < extra or x.array.shape[axis - extra] == 1 for axis in spread))
            for axis in own:
                x = self._moved(x, axis, box, axis + extra)
            array = x.array
            if spread and is_inexact(array.dtype) and not x.box.is_constant:
                array = p.where(self._mask(box, spread), array, np.zeros((), array.dtype))
            arrays.append(array)
        return arrays, box

    def _elementwise(self, *args: Padded) -> Padded:
        # NumPy raises for a negative power of an integer.
        _require(self.operation is not p.pow or is_inexact(args[0].array.dtype))
        arrays, box = self._broadcast(args)
        return Padded(self.operation(*arrays, **self._params), box)

    def _broadcast_to(self, x: Padded) -> Padded:
        (array,), box = self._broadcast([x])
        return Padded(p.broadcast_to(array, shape=box.shape), box)

    def _reshape(self, x: Padded) -> Padded:
        box = x.box._replace(extents=self._result.extents, starts=self._result.starts.copy())
        _require(len(x.box.ragged) == len(box.ragged))
        for old, new in zip(x.box.ragged, box.ragged, strict=True):
            _require((x.box.extents[:, old] == box.extents[:, new]).all())
            _require(math.prod(x.box.shape[:old]) == math.prod(box.shape[:new]))
            box.starts[:, new] = x.box.starts[:, old]
        return Padded(p.reshape(x.array, shape=box.shape), box)

    def _permute_dims(self, x: Padded) -> Padded:
        return Padded(p.permute_dims(x.array, **self._params), x.box.along(self._params["axes"]))

    def _flip(self, x: Padded) -> Padded:
        starts, axes = x.box.starts.copy(), list(self._params["axes"])
        starts[:, axes] = (np.array(x.box.shape) - x.box.extents - starts)[:, axes]
        return Padded(p.flip(x.array, **self._params), x.box._replace(starts=starts))

    def _reduced(self, x: Padded, fill: float = 0) -> Padded:
        starts = x.box.starts.copy()
        starts[:, list(self._params["axes"])] = 0
        array = self.operation(self._filled(x, fill).array, **self._params)
        return Padded(array, Box(self._result.extents, starts))

    def _extreme(self, x: Padded) -> Padded:
        is_min, kind = self.operation is p.min, x.array.dtype.kind
        _require(kind in "bf")
        return self._reduced(x, is_min if kind == "b" else math.inf if is_min else -math.inf)

    def _matmul(self, a: Padded, b: Padded) -> Padded:
        _require(all(axis >= x.array.ndim - 2 for x in (a, b) for axis in x.box.ragged))
        box, b = Box.first(self._result.extents), self._moved(b, b.array.ndim - 2, a.box, -1)
        box.starts[:, -2], box.starts[:, -1] = a.box.starts[:, -2], b.box.starts[:, -1]
        return self._filled(Padded(p.matmul(self._filled(a).array, self._filled(b).array), box))

    def _take(self, x: Padded, indices: Padded) -> Padded:
        _require(0 not in x.box.ragged)
        box = Box(self._result.extents, np.hstack([indices.box.starts, x.box.starts[:, 1:]]))
        return self._filled(Padded(p.take(x.array, self._filled(indices).array), box))

    def _window(self, x: Padded, extents: Array) -> tuple[Box, list[Array], dict[str, Any]]:
        """A window of one size around each iteration's region: the region in it, its offsets, and the
        parameters of a read or a write there."""
        regions = [step.params["region"].axes for step in self._steps]
        firsts = x.box.starts + [[s.start if type(s) is range else s for s in spans] for spans in regions]
        box, spans, columns = Box.first(extents), list[range | int](), iter(range(extents.shape[1]))
        for axis, span in enumerate(regions[0]):
            if type(span) is not range:
                spans.append(0)
                continue
            own = next(columns)
            spans.append(window := range(0, (box.shape[own] - 1) * span.step + 1, span.step))
            # Near the end of an axis, the window begins before the region does.
            excess = np.maximum(firsts[:, axis] + window.stop - x.array.shape[axis], 0)
            box.starts[:, own] = -(-excess // span.step)
            firsts[:, axis] -= box.starts[:, own] * span.step
        _require(0 not in box.shape and (firsts >= 0).all())
        axes = tuple(np.flatnonzero(firsts.any(axis=0)).tolist())
        offsets = [self._number(firsts[:, axis]) for axis in axes]
        return box, offsets, {"region": p.Region(spans), "axes": axes}

    def _slice(self, x: Padded) -> Padded:
        box, offsets, params = self._window(x, self._result.extents)
        return self._filled(Padded(p.slice_at(x.array, *offsets, **params), box))

    def _update(self, x: Padded, part: Padded) -> Padded:
        box, offsets, params = self._window(x, part.box.extents)
        for axis in box.ragged:
            part = self._moved(part, axis, box, axis)
        new = part.array
        if box.ragged:
            new = p.where(self._mask(box, box.ragged), new, p.slice_at(x.array, *offsets, **params))
        return Padded(p.update_at(x.array, new, *offsets, **params), Box(x.box.extents, x.box.starts))

    def _scan(self, *args: Padded) -> Sequence[Padded]:
        """A scan of the greatest length, whose spare iterations do nothing."""
        body, states, items = (self._params[name] for name in ("body", "states", "items"))
        rows = Box.first(np.array([[step.params["length"]] for step in self._steps]))
        _require(rows.ragged)
        xs = args[states : states + items]
        rows = next((x.box.along([0]) for x in xs if not x.box.is_constant), rows)

        def iteration(is_real: bool, *inputs: Array) -> Arrays:
            return body(*inputs) if is_real else [*inputs[:states], *map(zeros, body.output_specs[states:])]

        def guarded(*inputs: Array) -> Arrays:
            return branched(inputs[states], iteration, [*inputs[:states], *inputs[states + 1 :]])

        arrays = [x.array for x in args]
        arrays[states : states + items] = [
            self._mask(rows, [0]),
            *(self._moved(x, 0, rows, 0).array for x in xs),
        ]
        specs = [*specs_of(arrays[:states]), Spec((), np.dtype(bool)), *body.input_specs[states:]]
        changes = {"body": derive(guarded, specs), "length": rows.shape[0], "items": items + 1}
        boxes = [Box.first(box.extents) for box in self._results]
        for box in boxes[states:]:
            box.starts[:, 0] = rows.starts[:, 0]
        return list(map(Padded, control.scan(*arrays, **{**self._params, **changes}), boxes))


_RULES: dict[str, Callable[..., Padded]] = {
    "broadcast_to": Padder._broadcast_to,
    "flip": Padder._flip,
    "matmul": Padder._matmul,
    "max": Padder._extreme,
    "min": Padder._extreme,
    "permute_dims": Padder._permute_dims,
    "reshape": Padder._reshape,
    "slice": Padder._slice,
    "sum": Padder._reduced,
    "take": Padder._take,
    "update": Padder._update,
}
