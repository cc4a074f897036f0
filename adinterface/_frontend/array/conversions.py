"""The ways out of a traced array: to text, numbers and NumPy arrays. None of them drops a derivative."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from adinterface._compat.frames import stack
from adinterface._core.checks import branch, decide
from adinterface._core.decisions import note_decision
from adinterface._core.errors import TraceError, trace_error
from adinterface._core.members import SERVED, serves
from adinterface._core.scope import known, request_cross_check, require_alive, to_host
from adinterface._core.traced import FORTRAN_ORDER, TracedArray, bare, in_form, veiled
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.dispatch import no_rule
from adinterface._frontend.array.operands import as_ordinary, fresh, take_object_route
from adinterface._frontend.array.registry import FUNCTIONS
from adinterface._frontend.array.views import note_export, plain
from adinterface._libraries import Array, is_inexact

ADAPTED: dict[object, list[str]] = {}
"""The packages of each adaptation in effect. Nobody can edit those, so `item` and `tolist` stay traced."""

_NUMBER_REMEDY = (
    "Keep it as an array and use NumPy's functions (np.exp, not math.exp), and store it only in an array "
    "made by np.zeros_like(x) or adinterface.numpy. If no derivative is wanted, use ad.stop_gradient(x)."
)
_FIELD_REMEDY = (
    "It stands for a Python float of x, and every such float is differentiated. If it is a setting, mark its "
    'dataclass field with metadata={"static": True}, or pass it as a constant. Otherwise use NumPy\'s '
    "functions (np.exp, not math.exp)."
)
_ARRAY_REMEDY = (
    "To store it, make the target with np.zeros_like(x). For a list, as in np.mean(items), pass "
    "np.stack(items). `import adinterface.numpy as np` mends both. For a function that has no rule, see "
    "ad.custom_rule."
)
_ASKED_FOR = "asked whether a traced value has {}"
_PLAIN_NEED = (
    "A conversion to a plain array (for np.asarray, use adinterface.numpy's; for table[index], pass the "
    "table as a constant too)"
)


def _values(x: TracedArray, what: str) -> Any:
    return plain(x, what, _FIELD_REMEDY if x._form == "number" else _NUMBER_REMEDY)


def note_strides(x: TracedArray, *, told: bool = True, gave_other: bool = False) -> None:
    """Note that `f` was told distances in bytes, or got memory that they do not describe. Refuse both."""
    trace_state = x._scope.trace_state
    trace_state.told_strides |= told
    trace_state.gave_other_strides |= gave_other
    # `as_strided` would apply the strides to the other buffer, and read what lies beyond or between.
    if trace_state.told_strides and trace_state.gave_other_strides:
        raise trace_error(
            "The strides of a traced array do not describe the array that NumPy gets for it",
            "Use np.lib.stride_tricks.sliding_window_view or an index array in place of as_strided.",
        )


def _is_asked_by(module: str, function: str) -> bool:
    """Whether a public function that would crash on the result is converting a traced array.

    Nothing else tells it from a harmless `np.asarray(x)`. This may only refuse, and never change an answer.
    """
    if (original := getattr(sys.modules.get(module), function, None)) is None:
        return False
    asker = next((frame for frame in stack() if frame.package != "adinterface"), None)
    return asker is not None and asker.runs(original)


def _is_for_xarray() -> bool:
    """Whether xarray is converting. It does so to every scalar, and can go on computing with an object."""
    return next((frame.package for frame in stack() if frame.package != "adinterface"), "") == "xarray"


def _objects(x: TracedArray, order: Any) -> Array:
    # It copies the pointers of an object array as bytes, and so frees the elements too early.
    if _is_asked_by("scipy.spatial.distance", "squareform"):
        raise no_rule("scipy.spatial.distance.squareform")
    take_object_route(x.size)
    array = np.empty(x.size, object)
    for i, item in enumerate(flat(x) if x.shape else [x._fresh()]):
        array[i] = item
    return array.reshape(x.shape).copy(order)


@serves("asked")
def _asked(name: str) -> None:
    """Ask for a cross-check of a look-up that `hasattr` would get wrong.

    If it is NumPy's, the conversion clears it.
    """
    request_cross_check(_ASKED_FOR.format(name), "Use isinstance(x, np.ndarray) or np.ndim(x).")


@serves("__array_interface__")
def _interface(x: TracedArray) -> NoReturn:
    if x._form != "number":
        _asked("__array_interface__")
    raise AttributeError("A traced array has no memory for __array_interface__ to describe.")


@serves("__array__")
def _as_numpy(x: TracedArray, dtype: Any = None, copy: bool | None = None) -> Array:
    for name in "__array__", "__array_interface__":
        x._scope.trace_state.cross_checks.pop(_ASKED_FOR.format(name), None)
    x = bare(x)
    require_alive(x._sync())
    order: Any = "F" if x._permuted == FORTRAN_ORDER and x._view is None else "C"
    # Under compilation a scalar with no derivative has no value either, and may stand beside one that has.
    must_stay = x._active or (x._scope.compiles and not x.shape and (is_inexact(x.dtype) or _is_for_xarray()))
    if must_stay and (dtype is None or np.dtype(dtype).kind == "O"):
        array = _objects(x, order)
    elif x._active:
        remedy = _FIELD_REMEDY if x._form == "number" else _ARRAY_REMEDY
        array = plain(x, "A conversion to a plain array", remedy)
    else:
        array = np.array(to_host(x, _PLAIN_NEED), dtype, order=order)
    is_reordered = order == "C" and bool(x._permuted)
    if is_reordered:
        request_cross_check("gave NumPy an array that is not in C's order", "Call .copy() on it first.")
    if x.shape and (x._view is not None or is_reordered or array.itemsize != x.dtype.itemsize):
        note_strides(x, told=_is_asked_by("numpy.lib.stride_tricks", "as_strided"), gave_other=True)
    if not copy and x._form == "array" and (dtype is None or dtype == x.dtype):
        # In NumPy the two would share their memory, so a write to either must not pass unnoticed.
        array.flags.writeable = False
        note_export(x, array)
    return array


def _shown(x: TracedArray, show: Callable[[Any], str]) -> str:
    if x._scope.alive and x._form == "number" and not x._active:
        # A constant is traced only for the compiler's sake, and its text may be a key.
        return show(to_host(x, "The text of a number").item())
    values = known(x) if x._scope.alive else None
    if values is None:
        return f"TracedArray(shape={x._shape}, dtype={x._dtype})"
    return show(as_ordinary(x, x._scope.backend.to_numpy(values)))


class _UnhashableError(TraceError, TypeError):
    """Code that asks whether something can be hashed expects a `TypeError`."""


@serves("__hash__")
def _hash(x: TracedArray) -> int:
    if x._form == "array":
        raise TypeError("unhashable type: 'numpy.ndarray'")
    if x._sync()._active:
        remedy = (
            "A result that is looked up by value has no derivative. Compute it without the dict or the cache."
        )
        raise _UnhashableError(*trace_error("A traced number was used as a key", remedy).args)
    return hash(as_ordinary(x, to_host(x, "A key")))


@serves("__bool__")
def _truth(x: TracedArray) -> bool:
    holds = branch(x := bare(x))
    if x._active or x._scope.equality is not None:
        note_decision(x)
    return holds


@serves("__index__")
def _index(x: TracedArray) -> int:
    if x._shape or not (x._dtype.kind in "iu" or (x._dtype.kind == "b" and x._form == "number")):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return int(decide(x, "An index or a count"))


def _whole(function: Callable[[Any], int]) -> Callable[[TracedArray], int]:
    """A rounding to a Python integer, whose derivative is zero: nothing is dropped."""
    return lambda x: function(to_host(x, f"{function.__name__}(x)")[()])


@serves("__round__")
def _round(x: Array, ndigits: int | None = None) -> Any:
    if x._form == "array":
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if ndigits is None:
        return _whole(round)(x)
    result: Array = np.round(x, ndigits)
    in_form(result, x._form)
    return result if x._bare is None else veiled(result)


def _stays_traced(x: TracedArray) -> bool:
    return bool(ADAPTED) and x._dtype.char in "dD" and bool(x._sync()._active or known(x) is None)


@serves("item")
def _item(x: Array, *index: Any) -> Any:
    if not _stays_traced(x):
        return _values(x, "x.item()").item(*index)
    position = np.arange(x.size).reshape(x.shape).item(*index)
    return veiled(in_form(fresh(flat(x)[position]), "number"))


@serves("tolist")
def _tolist(x: Array) -> Any:
    if not _stays_traced(x):
        return _values(x, "x.tolist()").tolist()
    return [_tolist(row) for row in x] if x.shape else _item(x)


class _NoMemory:
    """`x.data` or `x.ctypes`: `hasattr` finds it, and any use is refused."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise trace_error(
            "A traced array has no memory that compiled code could read",
            "Call that code through ad.custom_rule, or on np.asarray(ad.stop_gradient(x)).",
        )


def _printer(function: Callable[..., str]) -> Callable[..., str]:
    return lambda x, *args, **keywords: _shown(x, lambda a: function(np.asarray(a), *args, **keywords))


def _on_values(name: str) -> Callable[..., Any]:
    return lambda x, *args, **keywords: getattr(_values(x, f"x.{name}()"), name)(*args, **keywords)


FUNCTIONS.update(
    {function: _printer(function) for function in (np.array2string, np.array_repr, np.array_str)}
)
SERVED.update(
    {
        "__int__": lambda x: int(_values(x, "int(x)")),
        "__float__": lambda x: float(_values(x, "float(x), which math's functions and plain arrays call,")),
        "__complex__": lambda x: complex(_values(x, "complex(x)")),
        "__floor__": _whole(math.floor),
        "__ceil__": _whole(math.ceil),
        "__trunc__": _whole(math.trunc),
        "__reduce_ex__": lambda x, protocol: np.array(_values(x, "Pickling")).__reduce__(),
        "__dlpack__": lambda x, **options: np.array(_values(x, "DLPack")).__dlpack__(**options),
        "__dlpack_device__": lambda x: np.empty(0).__dlpack_device__(),
        "__repr__": lambda x: _shown(x, repr),
        "__str__": lambda x: _shown(x, str),
        "__format__": lambda x, spec: _shown(x, lambda a: format(a, spec)),
        **{name: _on_values(name) for name in ("tobytes", "tofile", "dump", "dumps")},
        "get": lambda x: np.array(_values(x, "x.get()")),
        "is_integer": lambda x: float(to_host(x, "x.is_integer()")).is_integer(),
        "as_integer_ratio": lambda x: _values(x, "x.as_integer_ratio()").item().as_integer_ratio(),
        "bit_count": lambda x: int(x).bit_count(),
        "hex": lambda x: _values(x, "x.hex()").item().hex(),
        "object loop": lambda: take_object_route(1),
        "data": lambda x: _NoMemory(),
        "ctypes": lambda x: _NoMemory(),
    }
)
