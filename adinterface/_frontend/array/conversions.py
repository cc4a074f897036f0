"""The ways out of a traced array: to text, numbers and NumPy arrays. None of them drops a derivative."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.checks import branch
from adinterface._core.errors import NotConcreteError, package_of
from adinterface._core.scope import require_alive, to_host
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.operands import limit_object_route
from adinterface._frontend.array.registry import FUNCTIONS
from adinterface._frontend.array.views import note_export, plain
from adinterface._libraries import Array, is_inexact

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
_PANDAS_REMEDY = "Take the values out of pandas first: df.to_numpy() @ x in place of df @ x."
_PLAIN_NEED = (
    "A conversion to a plain array (for np.asarray, use adinterface.numpy's; for table[index], pass the "
    "table as a constant too)"
)


def _values(x: TracedArray, what: str) -> Any:
    if package_of(sys._getframe(2)) == "pandas":
        return plain(x, "A reduction of a pandas object", _PANDAS_REMEDY)
    return plain(x, what, _FIELD_REMEDY if x._form == "number" else _NUMBER_REMEDY)


def _objects(x: TracedArray) -> Array:
    limit_object_route(x.size)
    array = np.empty(x.size, object)
    for i, item in enumerate(flat(x) if x.shape else [x._fresh()]):
        array[i] = item
    return array.reshape(x.shape).copy()


def _as_numpy(x: TracedArray, dtype: Any = None, copy: bool | None = None) -> Array:
    require_alive(x._sync())
    # Under compilation a scalar with no derivative has no value either, and may stand beside one that has.
    must_stay = x._active or (x._scope.compiles and not x.shape and is_inexact(x.dtype))
    if must_stay and (dtype is None or np.dtype(dtype).kind == "O"):
        array = _objects(x)
    elif x._active:
        array = plain(
            x, "A conversion to a plain array", _FIELD_REMEDY if x._form == "number" else _ARRAY_REMEDY
        )
    else:
        array = np.array(to_host(x, _PLAIN_NEED), dtype)
    if not copy and x._form == "array" and (dtype is None or dtype == x.dtype):
        # In NumPy the two would share their memory, so a write to either must not pass unnoticed.
        array.flags.writeable = False
        note_export(x, array)
    return array


def _shown(x: TracedArray, show: Callable[[Array], str]) -> str:
    try:
        if x._scope.alive:
            backend = x._sync()._scope.backend
            return show(backend.to_numpy(backend.to_array(x._value)))
    except NotConcreteError:
        pass
    return f"TracedArray(shape={x.shape}, dtype={x.dtype})"


def _index(x: TracedArray) -> int:
    if x.shape or not (x.dtype.kind in "iu" or (x.dtype.kind == "b" and x._form == "number")):
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return int(to_host(x, "An index or a count"))


def _whole(function: Callable[[Any], int]) -> Callable[[TracedArray], int]:
    """A rounding to a Python integer, whose derivative is zero: nothing is dropped."""
    return lambda x: function(to_host(x, f"{function.__name__}(x)")[()])


def _round(x: Array, ndigits: int | None = None) -> Any:
    if x._form == "array":
        raise TypeError("type numpy.ndarray doesn't define __round__ method")
    if ndigits is None:
        return _whole(round)(x)
    result: Array = np.round(x, ndigits)
    result._form = x._form
    return result


def _on_scalars(ufunc: Any) -> property:
    """The method by which a ufunc works on each element of an object array. Arrays do not have it."""

    def get(x: TracedArray) -> Callable[..., Array]:
        if x.shape:
            raise AttributeError(f"'TracedArray' object has no attribute {ufunc.__name__!r}")
        return lambda *others: ufunc(x, *others)

    return property(get)


def _printer(function: Callable[..., str]) -> Callable[..., str]:
    return lambda x, *args, **keywords: _shown(x, lambda a: function(a, *args, **keywords))


FUNCTIONS.update(
    {function: _printer(function) for function in (np.array2string, np.array_repr, np.array_str)}
)

_OBJECT_LOOPS = (
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh "
    "tanh arcsinh arccosh arctanh deg2rad rad2deg degrees radians fabs rint fmod"
)
_MEMBERS = {
    "__array__": _as_numpy,
    "__bool__": branch,
    "__index__": _index,
    "__int__": lambda x: int(_values(x, "int(x)")),
    "__float__": lambda x: float(_values(x, "float(x), which math's functions and plain arrays call,")),
    "__complex__": lambda x: complex(_values(x, "complex(x)")),
    "__round__": _round,
    "__floor__": _whole(math.floor),
    "__ceil__": _whole(math.ceil),
    "__trunc__": _whole(math.trunc),
    "__reduce_ex__": lambda x, protocol: np.array(_values(x, "Pickling")).__reduce__(),
    "__dlpack__": lambda x, **options: np.array(_values(x, "DLPack")).__dlpack__(**options),
    "__dlpack_device__": lambda x: np.empty(0).__dlpack_device__(),
    "__repr__": lambda x: _shown(
        x, lambda a: f"TracedArray({np.array2string(a, separator=', ')}, dtype={a.dtype})"
    ),
    "__str__": lambda x: _shown(x, str),
    "__format__": lambda x, spec: _shown(x, lambda a: format(a, spec)),
    "item": lambda x, *index: _values(x, "x.item()").item(*index),
    "tolist": lambda x: _values(x, "x.tolist()").tolist(),
    "tobytes": lambda x, order="C": _values(x, "x.tobytes()").tobytes(order),
    "tofile": lambda x, *args, **options: _values(x, "x.tofile()").tofile(*args, **options),
    "get": lambda x: np.array(_values(x, "x.get()")),
    "is_integer": lambda x: float(to_host(x, "x.is_integer()")).is_integer(),
    **{name: _on_scalars(getattr(np, name)) for name in _OBJECT_LOOPS.split()},
}
for _name, _member in _MEMBERS.items():
    setattr(TracedArray, _name, _member)
