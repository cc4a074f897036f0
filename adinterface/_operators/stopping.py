"""`stop_gradient`, and how finite differences hold its values still."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._core.context import setting
from adinterface._core.errors import trace_error
from adinterface._core.scope import concrete, current
from adinterface._core.traced import TracedArray, form_of, in_form, scope_of
from adinterface._frontend.array.operands import operand
from adinterface._libraries import library_of, like_of
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import Flat

_T = TypeVar("_T")
_HOLDING: ContextVar[tuple[HeldValues, ...]] = ContextVar("adinterface_held", default=())


class HeldValues:
    """What `stop_gradient` returned on one run of `f`, for a backend that runs `f` again at nearby points.

    Enter `run()` around each run. The first records, and the others get the recorded values back.
    """

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._replay: Iterator[Any] | None = None

    @contextmanager
    def run(self) -> Iterator[None]:
        try:
            with setting(_HOLDING, (self, *_HOLDING.get())):
                yield
        finally:
            self._replay = iter(self._values)

    def _hold(self, leaf: Any) -> Any:
        if self._replay is None:
            array = concrete(leaf, "stop_gradient") if type(leaf) is TracedArray else leaf
            self._values.append(like_of(array).make(array))
            return leaf
        held = next(self._replay, None)
        if held is None or spec_of(held).shape != spec_of(leaf).shape:
            raise trace_error(
                "f called stop_gradient differently at two nearby points",
                "Move x away from the branch, or use a backend that does not take differences.",
            )
        if type(leaf) is not TracedArray:
            return like_of(leaf).make(held)
        return in_form(
            scope_of(leaf).constant(like_of(held)._replace(form="array").make(held)), form_of(leaf)
        )


def _stopped(leaf: Any) -> Any:
    if type(leaf) is TracedArray:
        result: Any = in_form(p.stop_gradient(leaf), form_of(leaf))
    elif (library := library_of(leaf)) is not None and library.is_tracer(leaf):
        result = call_portably(p.stop_gradient, leaf)
    else:
        result = like_of(leaf).make(leaf)
    for holder in _HOLDING.get():
        result = holder._hold(result)
    return result


def stop_gradient(x: _T) -> _T:
    """The same value with no derivative. `x` may be any structure, and `float()` of the result is allowed.

    Finite differences hold it at its value at the base point.

    >>> ad.gradient(lambda x: x * ad.stop_gradient(x), ad.AutoNumPy(), 3.0)
    3.0
    """
    if (scope := current()) is not None:
        scope.trace_state.stops_gradient = True
    flat = Flat(x)
    flat.leaves = [operand(leaf) if getattr(leaf, "dtype", None) == "O" else leaf for leaf in flat.leaves]
    parameters = Parameters(flat)
    result: _T = parameters.replace([_stopped(leaf) for leaf in parameters.leaves])
    return result
