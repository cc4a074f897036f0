"""The short way to a prepared gradient of raw code, on a backend that has no compiler.

Everything that a call would decide is decided once here, so that little is left but the framework's work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from adinterface._call import arguments
from adinterface._call.attachment import claim
from adinterface._call.outputs import Output
from adinterface._call.running import run
from adinterface._call.styles import forced_style
from adinterface._core.backend import Backend, Values
from adinterface._core.scope import Scope
from adinterface._core.selectors import Selector
from adinterface._libraries import Array, Like, like_of
from adinterface._operators.reverse import gradient, value_and_gradient
from adinterface._operators.static_types import Function
from adinterface._pytree.nodes import STATIC
from adinterface._pytree.parameters import Parameters, is_numeric_array
from adinterface._pytree.walk import Flat, build

_SETTINGS = type(None), bool, int, str


class DirectGradient:
    """`op(f, selector, x, *constants)` for arguments of one form, which the caller has checked."""

    def __init__(
        self, f: Function, backend: Backend, x: Parameters, like: Like, with_value: bool, has_aux: bool
    ) -> None:
        self._f, self._backend, self._like = forced_style(f)[0], backend, like
        self._given, self._with_value, self._has_aux = f, with_value, has_aux
        flat = x.flat
        self._treedef, self._count = flat.treedef, len(x.leaves)
        others = [leaf if slot is None else None for slot, leaf in zip(x.slots, flat.leaves, strict=True)]
        kept = [leaf if role == STATIC else None for leaf, role in zip(others, flat.roles, strict=True)]
        self._in_x, self._in_gradient = (list(zip(x.slots, rest, strict=True)) for rest in (others, kept))
        self._is_dense = len(x.leaves) == len(x.slots)

    def _built(self, values: Values, places: Sequence[tuple[int | None, Any]], method: str) -> Any:
        if not self._is_dense:
            values = [other if slot is None else values[slot] for slot, other in places]
        return build(self._treedef, iter(values), method)

    def __call__(self, inputs: Sequence[Any], constants: Sequence[Any]) -> Any:
        """The result, or `None` if this call must go the usual way.

        `inputs` are the distinct arrays of `x`, followed by those of the constants and their floats.
        """
        backend, count = self._backend, self._count
        for array in inputs[count:]:
            if backend.owns(array) and backend.asarray(array) is not array:
                return None
        aux: list[Output] = []
        attachment = claim(self._given, backend)

        def function(values: Values) -> Array:
            with Scope(backend, "raw", self._like, differentiates=True) as scope:
                y = run(self._f, (self._built(values, self._in_x, "build"), *constants), scope)
                if self._has_aux:
                    if not isinstance(y, tuple | list) or len(y) != 2:
                        return None
                    aux.append(Output(y[1], "aux", scope, differentiated=False))
                    y = y[0]
            if attachment is not None and backend.owns(y):
                attachment.inspect(backend, [y, *(aux[0].extras if aux else ())], values)
            return None if scope.checks else y

        with contextlib.nullcontext() if attachment is None else backend._attached(attachment):
            found = backend.gradient(function, inputs[:count])
        if found is None:
            return None
        y, result = found[0], self._built(found[1], self._in_gradient, "build_derivative")
        if not aux:
            return (y, result) if self._with_value else result
        keeps = attachment is not None and attachment.keeps
        extras = [self._like.make(value if keeps else backend.to_array(value)) for value in aux[0].extras]
        extra = aux[0].flat.build(aux[0].leaves_with(extras))
        return ((y, extra), result) if self._with_value else (result, extra)


def direct_gradient(
    op: Callable[..., Any], f: Function, selector: Selector, args: Sequence[Any], has_aux: bool
) -> DirectGradient | None:
    """The short way for arguments like `args`, if there is one: all their arrays must be the framework's."""
    if (op is not gradient and op is not value_and_gradient) or forced_style(f)[1] == "portable":
        return None
    x = Parameters.of(args[0])
    if not x.leaves or x.flat.modules:
        return None
    likes = [like_of(leaf) for leaf in x.leaves]
    backend = arguments.choose_backend(selector, x, likes)
    if not backend.offers("gradient") or getattr(backend.selector, "mode", None) == "forward":
        return None
    if any(
        slot is None and type(leaf) not in _SETTINGS
        for slot, leaf in zip(x.slots, x.flat.leaves, strict=True)
    ):
        return None
    arrays = list(x.leaves)
    for constant in args[1:]:
        flat: Flat | None = arguments.open_constant(constant)
        if flat is None or flat.modules:
            return None
        arrays += filter(is_numeric_array, flat.leaves)
    if not all(backend.owns(array) and like_of(array).device == backend.device for array in arrays):
        return None
    return DirectGradient(f, backend, x, arguments.result_like(likes), op is value_and_gradient, has_aux)
