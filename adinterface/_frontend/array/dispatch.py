"""NumPy's dispatch protocol for functions: from a call to our form of the function."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.numpy import NO_VALUE
from adinterface._core.errors import TraceError, trace_error
from adinterface._core.members import serves
from adinterface._core.scope import known, require_alive, to_host
from adinterface._core.traced import TracedArray, bare
from adinterface._frontend.array import selections
from adinterface._frontend.array.error_states import heeding
from adinterface._frontend.array.operands import FAMILIAR, as_array, cross_check_foreign, lowered, takes_over
from adinterface._frontend.array.registry import FUNCTIONS, TAKE_LIKE, name_of
from adinterface._frontend.array.views import assign
from adinterface._libraries import Array


def no_rule(name: str) -> TraceError:
    return trace_error(
        f"{name} has no derivative rule",
        "Write it with supported functions, give it a rule with ad.custom_rule, or pass it "
        "ad.stop_gradient(x) if its derivative is not needed.",
    )


def unsupported(name: str, problem: str) -> TraceError:
    return trace_error(
        f"{name} cannot be differentiated with {problem}",
        "Leave that argument out, and get its effect with a separate operation.",
    )


def on_host(
    function: Callable[..., Any], args: Any, keywords: Any, name: str, error: Callable[[], Exception]
) -> Any:
    """Let NumPy serve a call that we cannot, if no derivative is at stake. Otherwise raise `error()`."""

    def lower(x: TracedArray) -> Array:
        require_alive(x._sync())
        if x._active:
            raise error()
        array = np.array(to_host(x, name))
        # A write to the copy would be lost.
        array.flags.writeable = False
        return array

    return function(*lowered(tuple(args), lower), **lowered(dict(keywords), lower))


def _numpy_accepts(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether a call works on the ordinary values, as far as that can be tried with no effect."""
    if any(map(callable, (*args, *keywords.values()))) or any(
        known(x) is None for x in args if type(x) is TracedArray
    ):
        return False
    try:
        copies = lowered((tuple(args), dict(keywords)), lambda x: x._scope.backend.to_numpy(known(x)))
        args, keywords = copy.deepcopy(copies)
        with warnings.catch_warnings(action="ignore"):
            function(*args, **keywords)
    except Exception:  # NumPy may raise anything.
        return False
    return True


def store(out: Array, result: Array, name: str, casting: Any = "same_kind") -> Array:
    """Write the result of a function into its `out` argument."""
    if result.dtype != out.dtype and not np.can_cast(result.dtype, out.dtype, casting):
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


def store_exactly(out: Array, result: Any, name: str) -> Array:
    """`store` for a function that is not elementwise, whose result does not broadcast."""
    result = as_array(result)
    if result.shape != out.shape:
        raise ValueError(f"{name}: out has the shape {out.shape}, but the result has {result.shape}")
    return store(out, p.cast(result, out.dtype) if out.dtype.kind != "O" else result, name)


class _Plan(NamedTuple):
    """How NumPy's parameters map to those of our form of a function."""

    positions: int
    names: frozenset[str] | None
    numpy_order: list[str]
    defaults: dict[str, Any]
    arrays: frozenset[int | str]
    """The positions and the names of the parameters that are annotated `Array`."""


def _positional(parameters: Sequence[inspect.Parameter]) -> list[str]:
    return [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]


@functools.cache
def _plan(function: Callable[..., Any]) -> _Plan:
    ours = list(inspect.signature(FUNCTIONS[function]).parameters.values())
    try:
        theirs = list(inspect.signature(function).parameters.values())
    except ValueError:  # Before NumPy 2.4, functions written in C have no signature.
        out = inspect.Parameter("out", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
        theirs = [*ours, out, inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]
    kinds = {item.kind for item in ours}
    return _Plan(
        sys.maxsize if inspect.Parameter.VAR_POSITIONAL in kinds else len(_positional(ours)),
        None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(item.name for item in ours),
        _positional(theirs),
        {item.name: item.default for item in theirs},
        frozenset(key for i, item in enumerate(ours) if item.annotation == "Array" for key in (i, item.name)),
    )


def _changes_nothing(key: str, value: Any, default: Any) -> bool:
    if key == "device":
        return value is None or value == "cpu"
    # No subclass is ever traced, and nothing obliges a function to overwrite its input.
    if key in ("subok", "overwrite_input"):
        return True
    return value is default or (issubclass(type(value), str | int | float) and value == default)


@serves("function")
def call_function(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Our form of a NumPy function. `out=`, and defaults that are spelled out, are served here for all."""
    if selections.OPEN and (found := selections.called(function, args, keywords)) is not None:
        return found
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        if function in TAKE_LIKE:
            return TAKE_LIKE[function](*args, **keywords)
        name = name_of(function)
        return on_host(function, args, keywords, name, lambda: no_rule(name))
    plan, implementation = _plan(function), heeding(function, implementation)
    args = [as_array(arg) if i in plan.arrays else bare(arg) for i, arg in enumerate(args)]
    if not keywords and len(args) <= plan.positions:
        return implementation(*args)
    count, given = plan.positions, keywords
    if len(args) > count:
        if len(args) > len(plan.numpy_order):
            raise TypeError(f"{name_of(function)} takes at most {len(plan.numpy_order)} positional arguments")
        given = {**dict(zip(plan.numpy_order[count:], args[count:], strict=False)), **given}
    accepted = {}
    for key, value in given.items():
        if value is NO_VALUE or key == "out":
            continue
        if plan.names is None or key in plan.names:
            accepted[key] = as_array(value) if key in plan.arrays else bare(value)
        elif not _changes_nothing(key, value, plan.defaults.get(key, NO_VALUE)):
            name = name_of(function)
            if key not in plan.defaults and "kwargs" not in plan.defaults:
                raise TypeError(f"{name}() got an unexpected keyword argument {key!r}")
            return on_host(function, args, keywords, name, functools.partial(unsupported, name, f"{key}="))
    result = implementation(*args[:count], **accepted)
    out = given.get("out")
    if type(out) is tuple and type(result) is tuple:
        return tuple(store_exactly(*pair, function.__name__) for pair in zip(out, result, strict=True))
    return result if out is None else store_exactly(out, result, function.__name__)


@serves("__array_function__")
def array_function(
    self: TracedArray,
    function: Callable[..., Any],
    types: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    for cls in types:
        if cls not in FAMILIAR and takes_over(cls, "__array_function__"):
            cross_check_foreign(cls)
            return NotImplemented
    try:
        return call_function(function, args, keywords)
    except (TypeError, ValueError, AttributeError) as error:
        is_plain = type(error) in (TypeError, ValueError, AttributeError)
        if is_plain and _numpy_accepts(function, args, keywords):
            reason = str(error).rstrip(".")
            raise trace_error(
                f"{name_of(function)} is stricter with traced arrays than with NumPy's: {reason}",
                "Give it arguments of the documented shapes and dtypes.",
            ) from error
        raise
