"""The cotangents of a backward pass so far. A part of a long array must not cost a pass over all of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from adinterface.extend import PRIMITIVES, Primitive, Spec, Value, Values
from adinterface_native.graph.nodes import Shape
from adinterface_native.trace.tracers import Params, Tracer

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend

ADD, RESHAPE, SLICE, UPDATE = (PRIMITIVES[name] for name in ("add", "reshape", "slice", "update"))
TAKE, PUT_ROWS, ADD_ROWS = (PRIMITIVES[name] for name in ("take", "put_rows", "add_rows"))
SLICE_AT, UPDATE_AT = PRIMITIVES["slice_at"], PRIMITIVES["update_at"]

LONG_ARRAY = 512
"""The size from which a copy matters."""

_SMALL_PART = 8


def is_small_part(part: Value, whole: Value) -> bool:
    return math.prod(whole.shape) >= max(LONG_ARRAY, _SMALL_PART * math.prod(part.shape))


class Totals:
    """The cotangent of each value, by its place on the tape.

    `shapes` has the shape of each value whose reshapes share its total, which may then have any of theirs.
    If the pass is `concrete`, it meets no tracers.

    Attributes:
        backend: What to give to `Primitive.pull`.
    """

    def __init__(
        self, engine: NativeBackend, count: int, shapes: Mapping[int, Shape], concrete: bool
    ) -> None:
        self.values: list[Value] = [None] * count
        self.backend = None if concrete and engine.runs_rules_directly else engine
        self._engine, self._shapes, self._concrete = engine, shapes, concrete
        self._private: set[int] = set()  # Nothing else refers to these, so they may be written to.

    def _in_shape(self, index: int, shape: Shape) -> Value:
        total = self.values[index]
        if total is not None and total.shape != shape:
            total = self.values[index] = self._engine.apply(RESHAPE, [total], {"shape": shape})
        return total

    def _are_arrays(self, *values: Value) -> bool:
        return self._concrete or (self._engine.counts_views and Tracer not in map(type, values))

    def pop(self, index: int) -> Value:
        total = self._in_shape(index, self._shapes[index]) if index in self._shapes else self.values[index]
        self.values[index] = None
        self._private.discard(index)
        return total

    def add(self, index: int, part: Value, *, private: bool = False) -> None:
        total = self._in_shape(index, part.shape) if index in self._shapes else self.values[index]
        if total is None:
            self.values[index] = part
        elif index in self._private and type(part) is not Tracer:
            total += part
        else:
            self._replace(index, self._engine.apply(ADD, (total, part), {}))
            private = self._concrete and bool(part.shape)
        if private:
            self._private.add(index)

    def _replace(self, index: int, total: Value) -> None:
        self.values[index] = total
        self._private.discard(index)

    def _owned(self, index: int, spec: Spec) -> Value:
        """The total, as an array that may be written to."""
        total = self._in_shape(index, spec.shape)
        if index not in self._private:
            arrays = self._engine.arrays
            total = self.values[index] = (
                arrays.zeros(*spec) if total is None else arrays.array(total, order="C")
            )
            self._private.add(index)
        return total

    def added_to_part(self, index: int, read: Primitive, dy: Value, args: Values, params: Params) -> bool:
        """Add the cotangent of a `slice` or a `take` to its part alone, or give `False` to use its rule."""
        (whole, *indices), apply = args, self._engine.apply
        is_small = is_small_part(dy, whole)
        if self._are_arrays(dy, self.values[index], *indices):
            if read is SLICE:
                self._owned(index, whole)[params["region"].key] += dy
                return True
            if read is TAKE and is_small and self._engine.counts_views:
                np.add.at(self._owned(index, whole), indices[0], dy)
                return True
            return False
        # These writes are in place if another tape follows them.
        if not is_small or read not in (SLICE, TAKE) or (total := self._in_shape(index, whole.shape)) is None:
            return False
        if read is TAKE:
            self._replace(index, apply(ADD_ROWS, [total, dy, *indices], params))
        else:
            part = apply(ADD, [apply(SLICE, [total], params), dy], {})
            self._replace(index, apply(UPDATE, [total, part], params))
        return True

    def through_write(
        self,
        index: int,
        write: Primitive,
        y: Spec,
        args: Values,
        wanted: Sequence[int],
        params: Params,
        parents: Sequence[int],
    ) -> None:
        """The rule of a write. The part takes its share first, so that the array's can be had in place."""
        in_place = self._are_arrays(self.values[index], *args) and (
            write is UPDATE or self._engine.counts_views
        )
        total = self._owned(index, y) if in_place else self._in_shape(index, y.shape)
        self._replace(index, None)
        if wanted[-1] == 1:
            if in_place and write is UPDATE:
                self.add(parents[-1], total[params["region"].key].copy())
            else:
                self.add(parents[-1], write.pull(self.backend, total, y, args, (1,), params)[0])
        if wanted[0] == 0:
            if not in_place:
                total = write.pull(self.backend, total, y, args, (0,), params)[0]
            elif write is not ADD_ROWS:
                total[args[2] if write is PUT_ROWS else params["region"].key] = 0
            self.add(parents[0], total, private=in_place)
