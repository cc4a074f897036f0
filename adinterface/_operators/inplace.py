"""`inplace`: a function that fills an array, as one that returns it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._call.styles import call_portably, forced_style, in_style_of
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, innermost
from adinterface._core.traced import in_form
from adinterface._libraries import NUMPY, Spec, library_of, like_of
from adinterface._pytree.parameters import Parameters, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat, describe


class _Filling:
    def __init__(self, f: Callable[..., Any], like: Parameters) -> None:
        self.__name__ = getattr(f, "__name__", type(f).__name__)
        self._f, self._like = f, like.replace([np.broadcast_to(_zero(a), a.shape) for a in like.leaves])

    def __call__(self, x: Any, *constants: Any) -> Any:
        arrays = [leaf for leaf in Flat(x).leaves if is_numeric_array(leaf)]
        own = next((array for array in arrays if library_of(array) not in (None, NUMPY)), None)
        if own is not None and not like_of(own).library.mutable:
            # Nothing can fill an immutable array, so f gets arrays that behave as NumPy's.
            return call_portably(self, x, *constants)
        scope = current()
        if scope is None or scope.style != "portable":
            scope = innermost(arrays)

        def zeros(spec: Spec) -> Any:
            if own is not None:
                return like_of(own).make(np.zeros(*spec), fresh=True)
            if scope is None:
                return np.zeros(*spec)
            return in_form(scope.constant(np.zeros(*spec)), "array")

        like = Parameters.of(self._like, "like")
        y = like.replace([zeros(spec_of(leaf)) for leaf in like.leaves])
        self._f(y, x, *constants)
        return y


def _zero(array: Any) -> Any:
    return np.zeros((), spec_of(array).dtype)


def inplace(f: Callable[..., Any], like: Any) -> Callable[..., Any]:
    """Turn `f(y, x, *constants)`, which fills `y`, into a function of `(x, *constants)` that returns `y`.

    On each call `y` starts as zeros with the structure, shapes and dtypes of `like`, which is never changed.

    >>> def rhs(du, u):
    ...     du[0] = u[0] * u[1]
    ...     du[1] = -u[1]
    >>> ad.jacobian(ad.inplace(rhs, np.zeros(2)), ad.AutoNumPy(), np.array([2.0, 3.0]))
    array([[ 3.,  2.],
           [ 0., -1.]])
    """
    if not callable(f):
        raise TypeError(f"ad.inplace takes a function and then an array, not {describe(f)} first.")
    parameters = Parameters.of(like, "like")
    if not parameters.leaves:
        raise StructureError(
            f"like is {describe(like)} with no float array for f to fill.\nPass one, such as np.zeros(3)."
        )
    for slot, leaf in enumerate(parameters.leaves):
        if not is_numeric_array(leaf):
            raise StructureError(
                f"{parameters.path(slot)} is a number, which f cannot fill.\n"
                "Pass an array, such as np.zeros(1)."
            )
    return in_style_of(f, _Filling(forced_style(f)[0], parameters))
