"""Leaving the running engine with ordinary arrays, and returning a result that it can differentiate."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from adinterface._call import arguments
from adinterface._call.styles import call_portably, own_backend
from adinterface._core.backend import Backend
from adinterface._core.errors import NotConcreteError, trace_error, user_line
from adinterface._core.scope import (
    closed_over,
    concrete,
    current,
    innermost,
    is_transformed,
    require_not_suspended,
    suspended,
)
from adinterface._core.traced import TracedArray
from adinterface._custom.opaque import Formula, Opaque
from adinterface._custom.packing import Packing
from adinterface._frontend.array.operands import operand
from adinterface._libraries import CUPY, NUMPY, Like, library_of, like_of
from adinterface._structure.parameters import Parameters, is_numeric_array
from adinterface._structure.walk import Flat

Derivatives = Callable[[Packing], tuple[Formula, Formula]]
"""Gives the pushforward and the pullback at `x`, from the layout of `y`."""


def _tracing(leaf: Any) -> Backend | None:
    """The backend that is tracing a leaf, if any."""
    if type(leaf) is TracedArray:
        return leaf._scope.backend
    return own_backend(leaf) if (library_of(leaf) or NUMPY).is_tracer(leaf) else None


def _ordinary(leaf: Any, name: str) -> Any:
    """A copy of a leaf with no derivative: NumPy's or CuPy's in portable code, the framework's in raw."""
    if not is_numeric_array(leaf):
        return leaf
    backend = _tracing(leaf)
    if backend is None:
        return like_of(leaf).make(leaf)
    if type(leaf) is TracedArray:
        array = concrete(leaf, name)
        if library_of(array) is CUPY:
            return CUPY.copy(array)
        return Like(NUMPY, None, leaf._form).make(backend.to_numpy(array))
    try:
        array = backend.to_array(leaf)
    except NotConcreteError:
        raise NotConcreteError(
            f"{name} needs the values of an array (at {user_line()}), and they are not known during "
            "compilation or batching."
        ) from None
    with backend.paused():
        return like_of(array).make(array)


def _opened(tree: Any, name: str) -> Flat:
    flat = Flat(tree, name)
    flat.leaves = [operand(leaf) if getattr(leaf, "dtype", None) == "O" else leaf for leaf in flat.leaves]
    return flat


class Crossing:
    """One call `fn(x, *constants)` of an opaque function.

    Attributes:
        backend: The backend that traces `x`, or `None` if all of it is ordinary.
    """

    def __init__(self, name: str, x: Any, constants: Sequence[Any]) -> None:
        self.name = name
        self._flat, self._constants = _opened(x, "x"), constants
        self._leaves = self._flat.leaves
        slots = Parameters(self._flat).slots
        self._active = [leaf for leaf, slot in zip(self._leaves, slots, strict=True) if slot is not None]
        self._passive = [leaf for leaf, slot in zip(self._leaves, slots, strict=True) if slot is None]
        scope = innermost(self._active)
        self.backend = scope.backend if scope else next(filter(None, map(_tracing, self._active)), None)

    def _is_followed(self, leaf: Any) -> bool:
        if type(leaf) is TracedArray:
            return bool(leaf._sync()._active)
        backend = _tracing(leaf)
        # With no operator running, the caller's own backward pass may want any parameter.
        return backend is not None and (
            backend.follows(leaf) or (current() is None and backend is self.backend)
        )

    def _require_constant(self, leaves: Sequence[Any], what: str) -> None:
        if any(map(self._is_followed, leaves)):
            raise trace_error(
                f"{what} given to {self.name} depends on x, and would get no derivative",
                "Pass it in the first argument, as in fn((a, b)), or wrap it in ad.stop_gradient.",
            )

    def _constant(self, constant: Any) -> Any:
        """A constant with the values that it has now, since the derivative is computed later."""
        flat = arguments.open_constant(constant)
        if flat is None:
            if getattr(constant, "dtype", None) == "O" and type(array := operand(constant)) is TracedArray:
                return self._constant(array)
            return _ordinary(constant, self.name)
        leaves = [_ordinary(leaf, self.name) for leaf in flat.leaves]
        self._require_constant(flat.leaves, "A constant")
        is_same = flat.modules or all(a is b for a, b in zip(leaves, flat.leaves, strict=True))
        return constant if is_same else flat.build(leaves)

    def _outside(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        stack.enter_context(suspended())
        if self.backend is not None:
            stack.enter_context(self.backend.paused())
        return stack

    def _packing(self, flat: Flat) -> Packing:
        """The layout of a structure, in the precision that the code around the call runs in."""
        backend = self.backend
        if backend is not None and backend.library == "jax":
            is_raw = innermost(self._active) is None
            for place, slot in enumerate(Parameters(flat).slots):
                if slot is not None:
                    leaf = flat.leaves[place]
                    allowed = backend.asarray(leaf)
                    flat.leaves[place] = allowed if is_raw else like_of(leaf).make(allowed)
        return Packing(flat)

    def apply(self, run: Callable[[Packing, Sequence[Any]], tuple[Any, Derivatives]]) -> Any:
        """The result of `run(layout of x, ordinary constants)`, tied to `x` by the derivatives it gives."""
        self._flat.leaves = [_ordinary(leaf, self.name) for leaf in self._leaves]
        constants = [self._constant(constant) for constant in self._constants]
        self._require_constant(self._passive, "A static field")
        with self._outside():
            x = self._packing(self._flat)
            result, derivatives = run(x, constants)
            flat = Flat(result, "y")
            for leaf in flat.leaves:
                if type(leaf) is TracedArray or is_transformed(leaf):
                    raise closed_over()
                require_not_suspended(leaf)
            if self.backend is None:
                return result
            y = self._packing(flat)
        if not y.places:
            return result
        formula = Formula(lambda _: y.vector, lambda _: derivatives(y))
        attach = functools.partial(_attach, Opaque(self.name, formula, y.spec), x, y)
        return y.build(call_portably(attach, self._active))


def _attach(primitive: Opaque, x: Packing, y: Packing, leaves: Sequence[Any]) -> list[Any]:
    vector = x.pack(leaves)
    # The result belongs to the running call, which may write to it, even if x comes from one further out.
    scope = current()
    if scope is not None and scope.backend is vector._scope.backend and scope.style == "portable":
        vector = scope.wrap(vector._value, vector._active)
    return y.unpack(primitive(vector))
