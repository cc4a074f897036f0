"""The operators of the traced array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.numpy import USUAL_ERROR_STATE, error_state
from adinterface._core.checks import assume
from adinterface._core.members import serves
from adinterface._core.scope import request_cross_check, to_host
from adinterface._core.traced import TracedArray, bare, veiled
from adinterface._frontend.array import dispatch, error_states, indexing, selections
from adinterface._frontend.array.operands import FAMILIAR, NUMBERS, as_proxy, is_sparse, takes_over
from adinterface._frontend.array.selections import OPEN
from adinterface._frontend.array.ufunc_calls import call_in_full, call_ufunc
from adinterface._frontend.functions import products
from adinterface._frontend.functions.ufuncs import small_power
from adinterface._libraries import Array, library_of

_LOGICAL = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert
_KEEP_FLOATS: dict[np.ufunc, p.Primitive] = {
    np.add: p.add,
    np.subtract: p.subtract,
    np.multiply: p.multiply,
    np.divide: p.divide,
}

# Where NumPy's result is not finite, these raise or turn complex.
_PYTHONS_OWN: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.power: operator.pow,
}
_WITH_SPARSE = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.matmul: "__rmatmul__",
}
_MAY_BE_ASKED = "asked whether a traced scalar has __iter__"


def _on_numbers(ufunc: np.ufunc, *given: Any) -> Any:
    """Python's operators keep numbers as numbers, where NumPy's functions give NumPy scalars."""
    is_veiled = any(type(x) is TracedArray and x._bare is not None for x in given)
    operands = list(map(bare, given))
    if ufunc not in _LOGICAL:
        # Python's booleans count as integers.
        operands = [
            _on_numbers(np.bitwise_and, x, 1) if type(x) is TracedArray and x._dtype.kind == "b" else x
            for x in operands
        ]
    elif ufunc is np.invert and operands[0]._dtype.kind == "b":
        request_cross_check(
            "applied ~ to a Python bool, which makes it -1 or -2", "Write np.logical_not(...)."
        )
    result = call_ufunc(ufunc, *operands)
    results = result if type(result) is tuple else (result,)
    if ufunc in _PYTHONS_OWN and not _is_harmless(ufunc, *operands) and not assume(np.isfinite(results[0])):
        if not any(type(x) is TracedArray and x._active for x in operands):
            need = "Arithmetic on Python numbers"
            return _PYTHONS_OWN[ufunc](
                *(x if type(x) in NUMBERS else to_host(x, need).item() for x in operands)
            )
        request_cross_check(
            "got an infinity or a NaN from Python floats, which raise or turn complex instead",
            "Test the operands first, or pass the floats as np.float64.",
        )
    for item in results:
        item._form = "number"
    results = tuple(map(veiled, results)) if is_veiled else results
    return results if type(result) is tuple else results[0]


def _is_harmless(ufunc: np.ufunc, left: Any, right: Any) -> bool:
    if ufunc is np.power:
        return type(right) is int and right >= 0 and bool(left._active)
    return type(right) in NUMBERS and bool(right)


@serves("unary")
def _unary(ufunc: np.ufunc, x: TracedArray) -> Array:
    return _on_numbers(ufunc, x) if x._form == "number" else call_in_full(ufunc, x)


def _defers(x: TracedArray, other: Any) -> bool:
    """Whether what `x` stands for would leave an operator to the other operand."""
    cls = type(other)
    if other is None or cls is str or getattr(cls, "__array_ufunc__", True) is None:
        return True
    return (
        not x._shape
        and library_of(other) is None
        and not (hasattr(cls, "__array__") or np.isscalar(other))
        and hasattr(cls, "__rmul__")
        and not isinstance(other, list | tuple)
    )


@serves("binary")
def _binary(ufunc: np.ufunc, x: TracedArray, other: Any, reflected: bool = False) -> Any:
    """A binary operator. It starts with a short way for floats of one dtype, which most operands are."""
    cls, dtype, is_usual = type(other), x._dtype, not OPEN and error_state() is USUAL_ERROR_STATE
    if is_usual and dtype.kind == "f" and x._form != "number":
        if (primitive := _KEEP_FLOATS.get(ufunc)) is not None:
            if cls is float or cls is int:
                other, cls = x._scope.scalar(other, dtype), TracedArray
            if cls is TracedArray and other._dtype is dtype and other._bare is None:
                return primitive(other, x) if reflected else primitive(x, other)
        elif ufunc is np.power and cls is int and not reflected and (y := small_power(x, other)) is not None:
            return y
    operands = (other, x) if reflected else (x, other)
    if x._bare is not None and ufunc in (np.equal, np.not_equal) and cls in (list, tuple):
        return ufunc is np.not_equal
    if cls not in FAMILIAR:
        if ufunc in (np.equal, np.not_equal) and (other is None or cls is str):
            unequal = ufunc is np.not_equal
            return np.full_like(x, unequal, bool) if x._shape else unequal
        if not reflected and ufunc in _WITH_SPARSE and is_sparse(other):
            return getattr(as_proxy(other), _WITH_SPARSE[ufunc])(x)
        if not reflected and _defers(x, other):
            return NotImplemented
        if takes_over(cls, "__array_ufunc__"):
            return ufunc(*operands)
    if ufunc is np.matmul:
        found = selections.inner(*operands) if OPEN else None
        return error_states.heeding(ufunc, products.matmul)(*operands) if found is None else found
    if x._form == "number" and (cls in NUMBERS or (cls is TracedArray and other._form == "number")):
        return _on_numbers(ufunc, *operands)
    return (call_ufunc if is_usual else call_in_full)(ufunc, *operands)


@serves("in place")
def _in_place(ufunc: np.ufunc, x: TracedArray, other: Any) -> Any:
    if x._form != "array":
        return _binary(ufunc, x, other)
    if type(other) not in FAMILIAR and takes_over(type(other), "__array_ufunc__"):
        return ufunc(x, other, out=x)
    result = _binary(ufunc, x, other)
    if OPEN and selections.overwritten(x, result):
        return x
    return result if result is NotImplemented else dispatch.store(x, result, ufunc.__name__)


@serves("__len__")
def _length(x: TracedArray) -> int:
    if not x._shape:
        raise TypeError("len() of unsized object")
    return x._shape[0]


@serves("__iter__")
def _iteration(x: TracedArray) -> Callable[[], Iterator[Array]]:
    cross_checks = x._scope.trace_state.cross_checks
    is_first = x._form == "scalar" and _MAY_BE_ASKED not in cross_checks

    def iterate() -> Iterator[Array]:
        if is_first:
            cross_checks.pop(_MAY_BE_ASKED, None)
        if not x._shape:
            raise TypeError("iteration over a 0-d array")
        return (indexing.getitem(x, i) for i in range(x._shape[0]))

    # If a scalar hid this, Python would iterate over it by indexing. So `hasattr` gets a wrong answer, which
    # shows in that the method is never called.
    if is_first:
        request_cross_check(_MAY_BE_ASKED, "Use np.iterable(x) or np.ndim(x).")
    return iterate


@serves("__contains__")
def _contains(x: TracedArray, item: Any) -> bool:
    return bool(np.any(x == item))


@serves("__delitem__")
def _refuse_deletion(x: TracedArray, key: Any) -> None:
    raise ValueError("cannot delete array elements")
