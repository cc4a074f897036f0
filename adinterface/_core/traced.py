"""The state of a traced array. `_frontend` gives it the behaviour of an `ndarray`."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from adinterface._core.errors import is_users, trace_error
from adinterface._libraries import Array, DType, Form, Shape

if TYPE_CHECKING:
    from adinterface._core.scope import Scope

_DEPTH = operator.attrgetter("bit")


def _read_only(name: str, remedy: str) -> Any:
    def refuse(array: object, value: object) -> None:
        raise trace_error(f"The {name} of a traced array cannot be assigned", remedy)

    return property(operator.attrgetter(f"_{name}"), refuse)


class TracedArray:
    """The array that portable code sees: a mutable name for an immutable value of a backend.

    Attributes:
        _value: The backend's value. A write replaces it.
        _scope: The innermost call that the value belongs to.
        _active: One bit for each running differentiation that the value depends on.
        _form: Whether it stands for an array, a NumPy scalar or a Python number.
        _permuted: Whether NumPy might have laid the elements out in another order than C's.
        _view: How it reads and writes the array it is a view of, if any.
        _version: The number of writes, by which views know that they are stale.
    """

    __slots__ = (
        "__weakref__",
        "_active",
        "_dtype",
        "_form",
        "_permuted",
        "_scope",
        "_shape",
        "_value",
        "_version",
        "_view",
    )

    shape: Shape = _read_only("shape", "Write x = x.reshape(...).")
    dtype: DType = _read_only("dtype", "Write x = x.astype(...).")

    def __init__(self, value: Any, shape: Shape, dtype: DType, scope: Scope, active: int = 0) -> None:
        self._value = value
        self._shape = shape
        self._dtype = dtype
        self._scope = scope
        self._active = active
        self._form: Form = "array" if shape else "scalar"
        self._permuted = False
        self._view: View | None = None
        self._version = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on.

        A constant is traced only for the compiler's sake, so a test of its type in the user's code must go
        the way that it goes uncompiled. Libraries are told the truth.
        """
        if self._active or not self._scope.compiles or self._scope.backend.device != "cpu":
            return TracedArray
        caller = sys._getframe(1)
        while caller.f_back is not None and caller.f_code.co_name in ("__instancecheck__", "isscalar"):
            caller = caller.f_back
        if not is_users(caller):
            return TracedArray
        if self._form == "number":
            return type(self._dtype.type(0).item())
        return np.ndarray if self._form == "array" else self._dtype.type

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def _take(self, other: TracedArray) -> None:
        """Hold what `other` holds."""
        self._value, self._scope, self._active = other._value, other._scope, other._active

    def _fresh(self) -> TracedArray:
        """The same values under a new name, so that a write to one does not reach the other."""
        if self._view is not None:
            self._sync()
        result = TracedArray(self._value, self._shape, self._dtype, self._scope, self._active)
        result._permuted = self._permuted
        return self._scope.claim(result)

    def _sync(self) -> TracedArray:
        """Catch up with writes to the array that this is a view of."""
        stale = []
        array = self
        while (view := array._view) is not None and view.seen != view.root._version and not view.severed:
            view.require_certain()
            stale.append((array, view))
            array = view.parent
        for array, view in reversed(stale):
            # A body that is being recorded must not put its symbols into an array that outlives it.
            with max(view.parent._scope, array._scope, key=_DEPTH).resumed():
                array._take(view.read(view.parent))
            view.seen = view.root._version
        return self


# An attribute would let `f` tell a traced array from a real one, so other layers ask through these.


def scope_of(array: TracedArray) -> Scope:
    """The innermost call that a traced array belongs to."""
    return array._sync()._scope


def value_of(array: TracedArray) -> Any:
    """The backend's value that a traced array holds now."""
    return array._sync()._value


def activity(array: TracedArray) -> int:
    """One bit for each running differentiation that a traced array depends on."""
    return array._sync()._active


def form_of(array: TracedArray) -> Form:
    """Whether a traced array stands for an array, a NumPy scalar or a Python number."""
    return array._form


def in_form(array: TracedArray, form: Form) -> TracedArray:
    """A traced array that nothing else holds yet, now standing for that kind of object."""
    array._form = form
    return array


@dataclass(slots=True, eq=False)
class View:
    """The link from a view to the array it was taken from.

    `read(parent)` gives the view's value, and works on plain arrays too. `write(parent, value)` gives the
    parent's value after the view is set to `value`; it is `None` for a read-only view. A view is not
    `certain` when NumPy would have made a view or a copy depending on a memory layout that is not known.
    A write to such a view makes it `severed`: it lives on alone, and its root can no longer be used.
    `outline` stands in for a `read` that holds traced indices, where only the strides are wanted.
    """

    parent: TracedArray
    root: TracedArray
    read: Callable[[Array], Array]
    write: Callable[[Array, Array], Array] | None
    seen: int
    certain: bool = True
    outline: Callable[[Array], Array] | None = None
    layout: Array = None
    severed: bool = False

    def require_certain(self) -> None:
        if not self.certain:
            raise trace_error(
                "An array and its reshaped form are both in use after a write to one of them, and whether "
                "NumPy shares their memory depends on its layout",
                "Call .copy() on the result of reshape to separate them, or on its argument to link them.",
            )
