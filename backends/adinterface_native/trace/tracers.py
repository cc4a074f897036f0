"""Nested traces. This file knows no mathematics and no array library."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from adinterface.extend import Operation, Primitive, Value, Values

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend

Params = Mapping[str, Any]

# A trace that starts later is nested deeper, in whichever thread.
_LEVELS = itertools.count()


class Trace:
    """A transformation in progress, which intercepts every primitive applied to its tracers."""

    def __init__(self) -> None:
        self.level = next(_LEVELS)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        raise NotImplementedError

    def operate(self, engine: NativeBackend, operation: Operation, args: Values, params: Params) -> Values:
        """`process`, for an operation."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return type(value) is Tracer and value.trace is self


class Version:
    """The contents of a long array between two writes, which the tracers of all its reshapes share.

    Once a write has taken the array, `undo` is `(the next version, the shape and key written, the old values
    there)`, from which this one is rebuilt if it is ever read.
    """

    __slots__ = "array", "undo"

    def __init__(self, array: Value) -> None:
        self.array = array
        self.undo: tuple[Version, tuple[int, ...], Any, Value] | None = None

    def read(self) -> Value:
        if self.undo is not None:
            writes, newest = [], self
            while newest.undo is not None:
                writes.append(newest.undo[1:])
                newest = newest.undo[0]
            self.array, self.undo = newest.array.copy(), None
            for shape, key, values in reversed(writes):
                self.array.reshape(shape)[key] = values
        return self.array


class Tracer:
    """An array that a trace follows.

    `inner` is the value one level down, or its node in a graph. `index` is its place in the trace's record.
    A tracer with a `version` finds `inner` anew each time, since a write may take that array.
    """

    __slots__ = "dtype", "index", "inner", "shape", "trace", "version"

    def __init__(self, trace: Trace, inner: Value, index: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.trace = trace
        self.inner = inner
        self.index = index
        self.shape = shape
        self.dtype = dtype
        self.version: Version | None = None

    def __getattr__(self, name: str) -> Value:
        if name != "inner" or self.version is None:
            raise AttributeError(name)
        return self.version.read().reshape(self.shape)

    def following(self, version: Version) -> Tracer:
        self.version = version
        del self.inner
        return self


def innermost_trace(args: Sequence[Value]) -> Trace | None:
    trace = None
    for arg in args:
        if type(arg) is Tracer and (trace is None or arg.trace.level > trace.level):
            trace = arg.trace
    return trace
