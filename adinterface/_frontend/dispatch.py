"""NumPy's dispatch protocols: from a ufunc or a function to our form of it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._errors import TraceError, trace_error
from adinterface._frontend import indexing
from adinterface._frontend.operands import as_array, operand, promotion_key, to_dtype
from adinterface._frontend.registry import FUNCTIONS, UFUNCS
from adinterface._frontend.ufuncs import small_power
from adinterface._frontend.views import assign
from adinterface._libraries import Array, DType
from adinterface._scope import innermost
from adinterface._traced import TracedArray

_LOOPS: dict[tuple[Any, ...], tuple[Callable[..., Array], Sequence[DType]]] = {}


def no_rule(name: str) -> TraceError:
    return trace_error(
        f"{name} has no derivative rule",
        "Write it with supported functions, give it a rule with ad.custom_rule, or pass it "
        "np.asarray(ad.stop_gradient(x)) if its derivative is not needed.",
    )


def _loop(ufunc: Any, keys: Sequence[Any]) -> tuple[Callable[..., Array], Sequence[DType]]:
    name = ufunc.__name__
    homes = np, sys.modules.get("scipy.special._ufuncs")
    if name not in UFUNCS or not any(getattr(home, name, None) is ufunc for home in homes):
        raise no_rule(name)
    given = tuple(np.dtype(bool) if key is bool else key for key in keys)
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[: ufunc.nin]
    if any(dtype.kind == "O" for dtype in dtypes):  # Python integers compared with each other.
        dtypes = (np.dtype(np.int64),) * ufunc.nin
    return UFUNCS[name], dtypes


def call_ufunc(ufunc: Any, *inputs: Any) -> Array:
    """A ufunc with no keywords, on operands of which at least one is traced."""
    operands = [value if type(value) is TracedArray else operand(value) for value in inputs]
    keys = [promotion_key(value) for value in operands]
    # A dtype equals the Python type of its name, so the key holds what kind of thing each is too.
    signature = ufunc, *keys, *map(type, keys)
    loop = _LOOPS.get(signature)
    if loop is None:
        loop = _LOOPS[signature] = _loop(ufunc, keys)
    implementation, dtypes = loop
    scope = innermost(operands)
    if ufunc is np.power and isinstance(operands[1], int | float | np.integer | np.floating):
        power = small_power(to_dtype(operands[0], dtypes[0], scope), float(operands[1]))
        if power is not None:
            return power
    return implementation(*[to_dtype(v, dtype, scope) for v, dtype in zip(operands, dtypes, strict=True)])


def store(out: Array, result: Array, name: str, casting: Any = "same_kind") -> Array:
    """Write the result of a function into its `out` argument."""
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast ufunc {name!r} output from {result.dtype!r} to {out.dtype!r} with casting rule "
            f"{casting!r}"
        )
    if result.shape != out.shape and np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match the broadcast shape "
            f"{result.shape}"
        )
    assign(out, result)
    return out


def _unsupported_keywords(name: str, problem: str) -> TraceError:
    return trace_error(
        f"{name} cannot be differentiated with these arguments: {problem}",
        "Leave that argument out, and get its effect with a separate operation.",
    )


def array_ufunc(self: TracedArray, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    name = ufunc.__name__
    if method == "at" and ufunc is np.add and type(inputs[0]) is TracedArray:
        return indexing.add_at(*inputs)
    if method != "__call__":
        raise no_rule(f"{name}.{method}")
    out = keywords.pop("out", (None,))[0]
    if keywords:
        raise _unsupported_keywords(name, ", ".join(keywords))
    result = FUNCTIONS[ufunc](*inputs) if ufunc in FUNCTIONS else call_ufunc(ufunc, *inputs)
    return result if out is None else store(out, result, name)


def call_function(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Our form of a NumPy function. `out=` is served here, for all of them."""
    name = f"{function.__module__}.{function.__name__}"
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        raise no_rule(name)
    given = {key: value for key, value in keywords.items() if key != "out" and value is not np._NoValue}  # type: ignore[attr-defined]
    try:
        result = implementation(*args, **given)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **given)
        except TypeError as problem:
            raise _unsupported_keywords(name, str(problem)) from None
        raise
    out = keywords.get("out")
    return result if out is None else store(out, p.cast(as_array(result), out.dtype), name)


def array_function(
    self: TracedArray,
    function: Callable[..., Any],
    types: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    return call_function(function, args, keywords)
