"""Whatever NumPy accepts as an array, made ready for a primitive; and NumPy's promotion."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from adinterface import _primitives as p
from adinterface._core.errors import trace_error, warn_slow
from adinterface._core.scope import Scope, current, innermost, request_cross_check, to_host
from adinterface._core.traced import PYTHON_TYPES, TracedArray, bare
from adinterface._libraries import NUMPY, Array, DType, library_of
from adinterface._libraries.conversion import library_of_type, require_dtype

NUMBERS = frozenset({float, int, bool, complex})
FAMILIAR = NUMBERS | {TracedArray, np.ndarray, np.float64, np.float32, np.int64, list, tuple}
"""The usual types of operand, of which nothing need be asked."""

_FEW_OBJECTS, _MOST_OBJECTS = 256, 100_000
_SEQUENCES = frozenset({list, tuple, range, np.ndarray})


def operand(value: Any) -> Any:
    """A traced array, a NumPy array or scalar, or a Python number, which promotes weakly."""
    cls = type(value)
    if cls is TracedArray:
        return value if value._bare is None else value._bare
    if cls in NUMBERS or (cls is np.ndarray and value.dtype.kind in "fiubc"):
        return value
    library = library_of(value)
    if library is not None and library is not NUMPY:
        scope = current()
        return library.to_numpy(value) if scope is None else scope.constant(value)
    if library is None and cls not in _SEQUENCES:
        _judge_foreign(value)
    if isinstance(value, list | tuple) and holds_traced(value):
        return _from_nested(value)
    array = value if library is NUMPY else np.asarray(value)
    if array.dtype.kind == "O" and array.size and holds_traced(items := array.ravel().tolist()):
        take_object_route(array.size)
        return p.reshape(_from_nested(items), shape=array.shape)
    if array.dtype.kind == "O":
        array = np.array(array.tolist()).reshape(array.shape)
    if array.dtype.kind in "OSUMm":
        raise TypeError(f"A traced array cannot be combined with a {cls.__name__} of dtype {array.dtype}.")
    return array


def is_sparse(value: object) -> bool:
    """Whether a value is one of SciPy's sparse matrices."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_traced_sparse(value: Any) -> bool:
    """Whether a value is a sparse matrix whose values are traced."""
    return is_sparse(value) and type(vars(value).get("data")) is TracedArray


class HoldsTraced:
    """The base of an object that counts as a traced array for `is_traced`."""


def is_traced(value: object) -> bool:
    """Whether a value is a traced array, or holds one in lists, tuples, dicts and object arrays."""
    cls = type(value)
    if cls is TracedArray or issubclass(cls, HoldsTraced):
        return True
    items: Any = value
    if cls is np.ndarray:
        return items.dtype.kind == "O" and any(map(is_traced, items.flat))
    if issubclass(cls, dict) and not is_sparse(value):  # A DOK matrix is a dict too.
        items = items.values()
    elif not issubclass(cls, list | tuple):
        return is_traced_sparse(value)
    return not NUMBERS.issuperset(map(type, items)) and any(map(is_traced, items))


def as_proxy(value: Any) -> Any:
    """One of SciPy's sparse matrices as one that can meet traced arrays. Anything else stays as it is."""
    if not is_sparse(value):
        return value
    from adinterface._frontend.sparse import proxy

    return proxy(value)


def _judge_foreign(value: object) -> None:
    """Refuse, or cross-check, an operand whose type may mean more than its numbers."""
    cls = type(value)
    if issubclass(cls, np.ma.MaskedArray | np.matrix):
        raise trace_error(
            f"A traced array met a {cls.__name__}, whose operations differ from an array's",
            "Convert it first, with .filled(0.0) or np.asarray.",
        )
    if is_sparse(value):
        raise trace_error(
            f"A traced array met a {cls.__name__}, which is a sparse matrix",
            "Use the operator @ or the matrix's own methods, or call its .toarray().",
        )
    if hasattr(cls, "__array__") or hasattr(cls, "__rtruediv__") or hasattr(cls, "__radd__"):
        cross_check_foreign(cls)


def cross_check_foreign(cls: type) -> None:
    request_cross_check(
        f"combined a traced array with a {cls.__name__}",
        "Take its numbers out first, as with .to_numpy(), .values or .magnitude.",
    )


def takes_over(cls: type, protocol: str) -> bool:
    """Whether a class, such as one for units, answers a protocol of NumPy's in a way of its own.

    pandas would take a traced array apart, so it is served as NumPy's numbers.
    """
    return (
        cls is not TracedArray
        and getattr(cls, protocol, None) not in (None, getattr(np.ndarray, protocol))
        and library_of_type(cls) is None
        and not hasattr(cls, "__pandas_priority__")
    )


def as_array(value: Any) -> Array:
    """`operand`, with a Python number as an array of NumPy's default dtype."""
    value = operand(value)
    return np.asarray(value) if type(value) in NUMBERS else value


def holds_traced(items: Sequence[Any]) -> bool:
    """Whether a sequence holds, at any depth, a traced array, an object array or a framework's array."""
    return not NUMBERS.issuperset(map(type, items)) and any(
        type(item) is TracedArray
        or (isinstance(item, list | tuple) and holds_traced(item))
        or (type(item) is np.ndarray and item.dtype.kind == "O")
        or library_of(item) not in (None, NUMPY)
        for item in items
    )


def _from_nested(items: Sequence[Any]) -> Array:
    rows = promote(*(as_array(item) for item in items), weak=False)
    shape = rows[0].shape
    if any(row.shape != shape for row in rows):
        raise ValueError("setting an array element with a sequence. The array has an inhomogeneous shape.")
    return p.concat(*(p.reshape(row, shape=(1, *shape)) for row in rows), axis=0)


def promotion_key(value: Any) -> Any:
    """The dtype of an operand, or its Python type if it promotes weakly."""
    if type(value) is TracedArray:
        return PYTHON_TYPES[value._dtype.kind] if value._form == "number" else value._dtype
    return type(value) if type(value) in NUMBERS else value.dtype


def result_type(*operands: Any) -> DType:
    """The dtype that NumPy would give to these operands together."""
    keys = {(type(key), key): key for key in map(promotion_key, operands)}
    return np.result_type(*(key() if isinstance(key, type) else key for key in keys.values()))


def require_cast(source: DType, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"Cannot cast array data from {source!r} to {np.dtype(target)!r} under the rule {casting!r}"
        )


def native(dtype: DTypeLike) -> DType:
    """A `dtype` argument in the machine's byte order, which is the only one that a traced array has."""
    # A ufunc also takes the class of a dtype, which `np.dtype` would read as `object`.
    found = np.empty(0, dtype).dtype
    return found if found.isnative else np.dtype(found.type)


def to_dtype(value: Any, dtype: DType, scope: Scope | None) -> Array:
    """An operand as an array of `dtype`; a traced one if there is a `scope`."""
    if not dtype.isnative:
        dtype = native(dtype)
    if type(value) is TracedArray:
        if value._dtype == dtype:
            return bare(value)
        require_dtype(value._scope.backend._library, dtype)
        return p.cast(bare(value), dtype)
    if scope is None:
        return np.asarray(value, dtype)
    return scope.scalar(value, dtype) if type(value) in NUMBERS else scope.constant(value, dtype)


def promote(*values: Any, weak: bool = True) -> list[Array]:
    """Operands as arrays of their common dtype. With `weak=False`, numbers count as arrays."""
    operands = [operand(value) if weak else as_array(value) for value in values]
    dtype = result_type(*operands) if weak else np.result_type(*{array.dtype for array in operands})
    scope = innermost(operands)
    return [to_dtype(value, dtype, scope) for value in operands]


def as_inexact(value: Any) -> Array:
    """An array that is floating or complex: integers and booleans become float64."""
    array = as_array(value)
    return p.cast(array, np.dtype(float)) if array.dtype.kind in "biu" else array


def fresh(array: Array) -> Array:
    """The same values under a new name, so that a write to one does not reach the other."""
    return array._fresh() if type(array) is TracedArray else np.array(array)


def values_of(value: Any, need: str) -> Array:
    """The values of an operand as a NumPy array, for a shape that depends on them. `need` says who asks."""
    array = as_array(value)
    return to_host(array, need) if type(array) is TracedArray else np.asarray(array)


def lowered(value: Any, lower: Callable[[TracedArray], Array]) -> Any:
    """An argument, with the ordinary object for `lower(x)` in place of each traced `x`."""
    if type(value) in (list, tuple):
        return type(value)(lowered(item, lower) for item in value)
    if type(value) is dict:
        return {key: lowered(item, lower) for key, item in value.items()}
    if type(value) is np.ndarray and value.dtype.kind == "O":
        return lowered(operand(value), lower)
    return as_ordinary(value, lower(value)) if type(value) is TracedArray else value


def as_ordinary(x: TracedArray, array: Array) -> Any:
    """The ordinary object that `x` stands for, given its values."""
    return array if x._form == "array" else array.item() if x._form == "number" else array[()]


def take_object_route(size: int) -> None:
    """Cross-check, announce or refuse an object array of `size` traced scalars."""
    remedy = (
        "Write `import adinterface.numpy as np`, whose array and asarray keep an array whole; and A @ x for "
        "A.dot(x), or df.to_numpy() @ x for a DataFrame."
    )
    what = f"An array of {size} elements is being traced one element at a time, through an object array"
    if size > _MOST_OBJECTS:
        raise trace_error(what, remedy)
    request_cross_check("put traced numbers into an object array, which NumPy treats in its own way", remedy)
    if size > _FEW_OBJECTS:
        warn_slow(f"{what}. {remedy}")
