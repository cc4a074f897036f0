"""Adding up ordinary cotangents. Reading or writing a part of a long array must not cost a pass over it all.

Among plain arrays, a total that nothing else can see is changed in place. Elsewhere the cotangent of a read
waits as a patch, to be written into the total once that is complete. A compiler makes that write in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._core.backend import Values
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.region import key_of
from adinterface._ir.rules import on_values
from adinterface._ir.tracing import Tracer
from adinterface._libraries import Array, Shape, Spec
from adinterface._primitives.elementwise import add, astype
from adinterface._primitives.indexed import READS, WRITES, add_rows, is_small_part, slice_at, update_at
from adinterface._primitives.shapes import reshape, take, update
from adinterface._transforms.tape import Linearised, Sums, Tape


class PlainSums(Sums):
    """The `Sums` of values.

    The total at a place in `Tape.shapes` may have the shape of any of its reshapes. It is `None` at a place
    that has only patches so far.
    """

    def __init__(self, tape: Tape, cotangents: Values) -> None:
        super().__init__(tape)
        self._interpreter = interpreter = tape.interpreter
        self._module, self._shapes = interpreter.module, tape.shapes
        self._is_concrete = not (
            self._module is None or tape.holds_tracers or Tracer in map(type, cotangents)
        )
        self._backend = None if self._is_concrete and interpreter.takes_arrays else interpreter.backend
        self._patches: dict[int, list[tuple[Primitive, Array, Spec, Values, Params]]] = {}
        self._private: set[int] = set()

    def _shaped(self, total: Array, shape: Shape) -> Array:
        if total is None or total.shape == shape:
            return total
        return self._interpreter.apply(reshape, [total], {"shape": shape})

    def _as_wide(self, part: Array, total: Array) -> Array:
        """A loop's running total of half precision is in float32."""
        if part.dtype == total.dtype:
            return part
        return self._interpreter.apply(astype, [part], {"dtype": total.dtype})

    def add(self, place: int, part: Array) -> None:
        totals = self._totals
        if totals.get(place) is None:
            totals[place] = part
            return
        total = self._shaped(totals[place], part.shape) if place in self._shapes else totals[place]
        if place in self._private and type(part) is not Tracer:
            total += part
        else:
            total = self._interpreter.apply(add, (total, self._as_wide(part, total)), {})
            (self._private.add if self._is_concrete and part.shape else self._private.discard)(place)
        totals[place] = total

    def pop(self, place: int, shape: Shape | None = None) -> Array:
        total = self._totals.pop(place, None)
        self._private.discard(place)
        if place in self._patches:
            for patch in self._patches.pop(place):
                total = self._patched(total, *patch)
        if place not in self._shapes:
            return total
        return self._shaped(total, self._shapes[place] if shape is None else shape)

    def _patched(
        self, total: Array, read: Primitive, dy: Array, y: Spec, args: Values, params: Params
    ) -> Array:
        if total is None:
            return read.pull(self._backend, dy, y, args, (0,), params)[0]
        (whole, *indices), apply = args, self._interpreter.apply
        total, dy = self._shaped(total, whole.shape), self._as_wide(dy, total)
        if read is take:
            return apply(add_rows, [total, dy, *indices], params)
        part = apply(add, [apply(read, [total, *indices], params), dy], {})
        return apply(update_at if read is slice_at else update, [total, part, *indices], params)

    def _may_write(self, indices: Values, *values: Array) -> bool:
        """Whether these are all arrays to index in place. On a GPU, reading an index would mean a wait."""
        if self._module is not np:
            return self._is_concrete and not indices
        return self._is_concrete or Tracer not in map(type, (*values, *indices))

    def _owned(self, place: int, spec: Spec) -> Array:
        """The total, as an array that may be written to."""
        total = self._shaped(self._totals.get(place), spec.shape)
        if place not in self._private:
            total = self._module.zeros(*spec) if total is None else self._module.array(total, order="C")
            self._private.add(place)
        self._totals[place] = total
        return total

    def _added_to_part(
        self, place: int, read: Primitive, dy: Array, y: Spec, args: Values, params: Params
    ) -> bool:
        """Add the cotangent of a read to its part alone, or give `False` if its rule is as cheap."""
        whole, *indices = args
        if self._may_write(indices, dy, self._totals.get(place)):
            if read is not take:
                self._owned(place, whole)[key_of(indices, params)] += dy
            elif is_small_part(y, whole):
                np.add.at(self._owned(place, whole), indices[0], dy)
            else:
                return False
        elif is_small_part(y, whole):
            self._totals.setdefault(place, None)
            self._patches.setdefault(place, []).append((read, dy, y, args, params))
        else:
            return False
        return True

    def _through_write(self, place: int, step: Any) -> None:
        """The part takes its share first, so that the array's can then be had in place."""
        write, y, args, wanted, params, parents = step
        in_place = place not in self._patches and self._may_write(args[2:], self._totals[place])
        if in_place:
            self._owned(place, y)
        total = self.pop(place)
        if wanted[-1] == 1:
            (part,) = write.pull(self._backend, total, y, args, (1,), params)
            self.add(parents[-1], part.copy() if in_place else part)
        if wanted[0] == 0:
            if not in_place:
                (total,) = write.pull(self._backend, total, y, args, (0,), params)
            elif write is not add_rows:
                total[key_of(args[2:], params)] = 0
            if in_place and self._totals.get(parents[0]) is None:
                self._private.add(parents[0])
            self.add(parents[0], total)

    def through_primitive(self, place: int, step: Any) -> None:
        primitive, y, args, wanted, params, parents = step
        if primitive in WRITES:
            self._through_write(place, step)
            return
        dy = self.pop(place)
        if primitive in READS and self._added_to_part(parents[0], primitive, dy, y, args, params):
            return
        if self._backend is None:
            parts = primitive._cotangents(dy, y, args, wanted, params)
        else:
            parts = primitive.pull(self._backend, dy, y, args, wanted, params)
        for position, parent in enumerate(parents):
            self.add(parent, parts[position])

    def through_operation(self, places: Sequence[int], step: Linearised) -> None:
        given, running = [*map(self.pop, places)], {}
        for position, parent in zip(step.wanted, step.parents, strict=True):
            if step.operation._accumulates and self.holds(parent):
                running[position] = self.pop(parent, step.args[position].shape)

        def pull(cotangents: Values, totals: Values) -> Any:
            start = dict(zip(running, totals, strict=True))
            return step.pull(cotangents, start) if start else step.pull(cotangents)

        self.add_all(step.parents, on_values(self._interpreter.backend, pull, given, [*running.values()]))
