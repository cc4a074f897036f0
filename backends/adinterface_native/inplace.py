"""Uncompiled writes to a long array, at the cost of the part written.

Values never change, so a write would copy the array. Where nothing else can see it, this overwrites the array
instead, and keeps what is needed to rebuild the old version if anything reads that after all.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from adinterface.extend import (
    WRITES,
    Array,
    Interpreter,
    Kernel,
    Operation,
    Params,
    Primitive,
    Shape,
    Trace,
    Tracer,
    Values,
    is_small_part,
    key_of,
)
from adinterface_native._compat import is_sole_holder

# The size from which a copy costs more than keeping track of versions.
_LONG = 512


class _Version:
    """The contents of an array between two writes, which the tracers of all its reshapes share.

    Once a write has taken the array, `undo` is `(the next version, the shape and key written, the old values
    there)`.
    """

    __slots__ = "array", "undo"

    def __init__(self, array: Array) -> None:
        self.array = array
        self.undo: tuple[_Version, Shape, Any, Array] | None = None

    def is_free(self) -> bool:
        return self.undo is None and self.array.base is None and is_sole_holder(self)

    def read(self) -> Array:
        if self.undo is not None:
            writes, newest = [], self
            while newest.undo is not None:
                writes.append(newest.undo[1:])
                newest = newest.undo[0]
            self.array, self.undo = newest.array.copy(), None
            for shape, key, values in reversed(writes):
                self.array.reshape(shape)[key] = values
        return self.array


class Versions(Trace):
    """The trace under all others. A tracer's inner value is a `_Version`, and only other tracers hold one."""

    def __init__(self, interpreter: Interpreter) -> None:
        super().__init__(interpreter)
        self.level = -1
        self.kernel = functools.cache(self._kernel)

    def _kernel(self, primitive: Primitive) -> Kernel:
        """A primitive on arrays, for a trace to hold the result."""
        plain = primitive.numpy

        def write(*args: Array, **params: Any) -> Array:
            y = plain(*args, **params)
            if y.size < _LONG:
                return y
            return Tracer(self, _Version(np.ascontiguousarray(y)), None, y.shape, y.dtype)

        def read(*args: Array, **params: Any) -> Array:
            y = plain(*args, **params)
            # A view would keep each version of an array that a loop is filling.
            return y.copy() if args[0].size >= _LONG and is_small_part(y, args[0]) else y

        return write if primitive in WRITES else read if primitive.name in ("slice", "slice_at") else plain

    def owns(self, value: Array) -> bool:
        return type(value) is Tracer and value.trace.level < 0

    def lower(self, value: Array) -> Array:
        return value.inner.read().reshape(value.shape) if self.owns(value) else value

    def process(self, primitive: Primitive, args: Values, params: Params) -> Array:
        whole = args[0]
        if primitive.name == "reshape":
            return Tracer(self, whole.inner, None, params["shape"], whole.dtype)
        is_own = primitive in WRITES and self.owns(whole)
        if not (is_own and whole.inner.is_free() and is_small_part(args[1], whole)):
            return self.kernel(primitive)(*map(self.lower, args), **params)
        old, (array, part, *indices) = whole.inner, map(self.lower, args)
        key, new = key_of(indices, params), _Version(old.array)
        old.array, old.undo = None, (new, array.shape, key, array[key].copy())
        if primitive.name == "add_rows":
            np.add.at(array, key, part)
        else:
            array[key] = part
        return Tracer(self, new, None, whole.shape, whole.dtype)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        return self.interpreter.compute_operation(operation, [*map(self.lower, args)], params)
