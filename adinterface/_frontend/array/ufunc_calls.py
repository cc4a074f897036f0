"""NumPy's dispatch protocol for ufuncs: the choice of dtypes, the keywords, and the methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface._compat.numpy import NO_VALUE, USUAL_ERROR_STATE, error_state
from adinterface._compat.scipy import is_special_ufunc
from adinterface._core.members import serves
from adinterface._core.scope import innermost
from adinterface._core.traced import C_ORDER, TracedArray, bare
from adinterface._frontend.array import selections, ufunc_methods
from adinterface._frontend.array.dispatch import (
    call_function,
    no_rule,
    on_host,
    store,
    store_exactly,
    unsupported,
)
from adinterface._frontend.array.error_states import heeding, is_raising
from adinterface._frontend.array.operands import (
    FAMILIAR,
    NUMBERS,
    as_array,
    cross_check_foreign,
    native,
    operand,
    promotion_key,
    takes_over,
    to_dtype,
)
from adinterface._frontend.array.registry import FUNCTIONS, UFUNCS
from adinterface._frontend.array.selections import OPEN
from adinterface._frontend.array.views import with_shape
from adinterface._frontend.functions.ufuncs import COMPARISONS, small_power
from adinterface._libraries import Array, DType

_Loop: TypeAlias = tuple[Callable[..., Array], Sequence[DType]]
_LOOPS: dict[tuple[Any, ...], _Loop] = {}
_KNOWN: set[Any] = set()
_DEFAULTS = {"order": "K", "signature": None, "dtype": None, "where": True, "keepdims": False}


def _has_rule(ufunc: Any) -> bool:
    name = ufunc.__name__
    return name in UFUNCS and (getattr(np, name, None) is ufunc or is_special_ufunc(ufunc))


def _loop(ufunc: Any, keys: Sequence[Any], dtype: Any = None, casting: str = "same_kind") -> _Loop:
    given = tuple(np.dtype(bool) if key is bool else key for key in keys)
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (*[None] * ufunc.nin, *[native(dtype)] * ufunc.nout)
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), **options)[: ufunc.nin]
    if any(dtype.kind == "O" for dtype in dtypes):  # Python integers compared with each other.
        dtypes = (np.dtype(np.int64),) * ufunc.nin
    return UFUNCS[ufunc.__name__], dtypes


def call_ufunc(ufunc: Any, *inputs: Any) -> Array:
    """A ufunc that has a rule, with no keywords, on operands of which at least one is traced."""
    operands, signature, scope = [], [ufunc], None
    for value in inputs:
        if type(value) is not TracedArray:
            value = value if type(value) in NUMBERS else operand(value)
        elif value._bare is not None:
            value = value._bare
        operands.append(value)
        # A dtype equals the Python type of its name, so it is keyed by its number instead.
        if type(value) is TracedArray:
            if scope is None or value._scope.bit > scope.bit:
                scope = value._scope
            signature.append(value._dtype.num if value._form != "number" else value._dtype.kind)
        else:
            signature.append(type(value) if type(value) in NUMBERS else value.dtype.num)
    key = tuple(signature)
    loop = _LOOPS.get(key)
    if loop is None:
        loop = _LOOPS[key] = _loop(ufunc, [promotion_key(value) for value in operands])
    implementation, dtypes = loop
    if ufunc is np.power and issubclass(type(operands[1]), int | float | np.integer | np.floating):
        power = small_power(to_dtype(operands[0], dtypes[0], scope), float(operands[1]))
        if power is not None:
            return power
    try:
        for place, value in enumerate(operands):
            if type(value) is not TracedArray or value._dtype is not dtypes[place]:
                operands[place] = to_dtype(value, dtypes[place], scope)
    except OverflowError:
        if ufunc.__name__ not in COMPARISONS:
            raise
        # An integer beyond the range of the other operand's dtype compares as an infinity does.
        return call_ufunc(ufunc, *(value * np.inf if type(value) is int else value for value in inputs))
    return implementation(*operands)


def call_in_full(ufunc: Any, *inputs: Any) -> Array:
    """`call_ufunc`, which keeps selections at full size and heeds `np.errstate`."""
    if error_state() is not USUAL_ERROR_STATE and is_raising():
        return heeding(ufunc, functools.partial(call_ufunc, ufunc))(*inputs)
    found = selections.elementwise(functools.partial(call_ufunc, ufunc), inputs) if OPEN else None
    return call_ufunc(ufunc, *inputs) if found is None else found


def _with_keywords(ufunc: Any, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    outs = keywords.pop("out", (None,) * ufunc.nout)
    mask, dtype = keywords.pop("where", True), keywords.pop("dtype", None)
    casting = keywords.pop("casting", "same_kind")
    order = keywords.pop("order", "K")
    keywords.pop("subok", None)
    if keywords or order not in ("K", "C", None):
        raise unsupported(name, f"{next(iter(keywords), 'order')}=")
    operands = [operand(value) for value in inputs]
    implementation, dtypes = _loop(ufunc, [promotion_key(value) for value in operands], dtype, casting)
    scope = innermost((*operands, *outs, mask))
    operands = [to_dtype(value, dtype, scope) for value, dtype in zip(operands, dtypes, strict=True)]
    if mask is not True:
        mask = ufunc_methods.as_mask(mask)
        # Elements that are left out must not bring a NaN into the derivative.
        operands = [np.where(mask, value, np.ones((), value.dtype)) for value in operands]
    if ufunc.nout > 1 and (shapes := [out.shape for out in outs if out is not None]):
        # An output that is not given still has the shape of one that is.
        shape = np.broadcast_shapes(*shapes, *(value.shape for value in operands))
        operands = [np.broadcast_to(value, shape) for value in operands]
    computed = heeding(ufunc, implementation)(*operands)
    results = []
    for result, out in zip(computed if ufunc.nout > 1 else (computed,), outs, strict=True):
        if mask is not True:
            if out is not None and np.can_cast(result.dtype, out.dtype, casting):
                result = to_dtype(result, out.dtype, scope)
            result = np.where(mask, result, np.zeros((), result.dtype) if out is None else out)
        if order == "C" and type(result) is TracedArray:
            result._permuted = C_ORDER
        results.append(result if out is None else store(out, result, name, casting))
    return tuple(results) if ufunc.nout > 1 else results[0]


@serves("__array_ufunc__")
def array_ufunc(self: TracedArray, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    for value in (*inputs, *keywords.get("out", ())) if keywords else inputs:
        if type(value) not in FAMILIAR and takes_over(type(value), "__array_ufunc__"):
            cross_check_foreign(type(value))
            return NotImplemented
    if method == "__call__" and not keywords and ufunc in _KNOWN:
        is_usual = not OPEN and error_state() is USUAL_ERROR_STATE
        return (call_ufunc if is_usual else call_in_full)(ufunc, *inputs)
    name, inputs = ufunc.__name__, tuple(map(bare, inputs))
    keywords = {
        key: value
        for key, value in keywords.items()
        if value is not NO_VALUE and value is not _DEFAULTS.get(key, NO_VALUE)
    }
    if method == "__call__" and ufunc in FUNCTIONS:
        (out,) = keywords.pop("out", (None,))
        result = (
            call_function(ufunc, inputs, keywords) if keywords else heeding(ufunc, FUNCTIONS[ufunc])(*inputs)
        )
        return result if out is None else store(out, result, name)
    if not _has_rule(ufunc):
        return on_host(getattr(ufunc, method), inputs, keywords, name, functools.partial(no_rule, name))
    _KNOWN.add(ufunc)
    if method == "__call__":
        return _with_keywords(ufunc, inputs, keywords) if keywords else call_in_full(ufunc, *inputs)
    if method == "outer":
        a, b = map(as_array, inputs)
        return ufunc(with_shape(a, a.shape + (1,) * b.ndim), b, **keywords)
    (out,) = keywords.pop("out", (None,))
    result = getattr(ufunc_methods, method)(ufunc, *inputs, **keywords)
    return result if out is None else store_exactly(out, result, name)
