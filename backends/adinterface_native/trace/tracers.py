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


class Tracer:
    """An array that a trace follows.

    `inner` is the value one level down, or its node in a graph. `index` is its place in the trace's record.
    A tracer whose array was taken for a write in place has no `inner`. Its `undo` is `(the tracer that has
    the array now, the key written, the old values there)`, from which it is rebuilt if it is ever read.
    """

    __slots__ = "dtype", "index", "inner", "shape", "trace", "undo"

    undo: tuple[Tracer, Any, Value] | None

    def __init__(self, trace: Trace, inner: Value, index: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.trace = trace
        self.inner = inner
        self.index = index
        self.shape = shape
        self.dtype = dtype
        self.undo = None

    def __getattr__(self, name: str) -> Value:
        if name != "inner":
            raise AttributeError(name)
        writes, newest = [], self
        while newest.undo is not None:
            newest, *write = newest.undo
            writes.append(write)
        array = newest.inner.copy()
        for key, values in reversed(writes):
            array[key] = values
        self.inner, self.undo = array, None
        return array


def innermost_trace(args: Sequence[Value]) -> Trace | None:
    trace = None
    for arg in args:
        if type(arg) is Tracer and (trace is None or arg.trace.level > trace.level):
            trace = arg.trace
    return trace
