"""NumPy's dispatch protocol for functions: from a call to our form of the function."""

from __future__ import annotations

import copy
import functools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any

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
from adinterface._frontend.array.registry import CONSTRUCTORS, FUNCTIONS, name_of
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


class NoRule(Exception):
    """A call that a rule cannot serve, with words that finish "cannot be differentiated with"."""


def _positional(parameters: Sequence[Parameter]) -> list[str]:
    return [item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD]


def _changes_nothing(key: str, value: Any, default: Any) -> bool:
    if key == "device":
        return value is None or value == "cpu"
    # No subclass is ever traced, and the others only allow a faster way to the same result.
    if key in ("subok", "check_finite", "workers") or key.startswith("overwrite_"):
        return True
    return value is default or (issubclass(type(value), str | int | float) and value == default)


class Binding:
    """How the parameters of a function of NumPy or SciPy map to those of its rule, which may lack some.

    Attributes:
        positions: How many arguments the rule can take by position.
        arrays: The positions and the names of its parameters that are annotated `Array`.
    """

    def __init__(
        self, function: Callable[..., Any], rule: Callable[..., Any], unlisted: Any, *served: str
    ) -> None:
        """`unlisted` is the default of what goes to `**kwargs`. The caller sees to the `served` keywords."""
        ours = list(signature(rule).parameters.values())
        try:
            theirs = list(signature(function).parameters.values())
        except ValueError:  # Before NumPy 2.4, functions written in C have no signature.
            out = Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None)
            theirs = [*ours, out, Parameter("kwargs", Parameter.VAR_KEYWORD)]
        kinds = {item.kind for item in ours}
        self.positions = sys.maxsize if Parameter.VAR_POSITIONAL in kinds else len(_positional(ours))
        self.arrays = {key for i, x in enumerate(ours) if x.annotation == "Array" for key in (i, x.name)}
        self._defaults = {item.name: item.default for item in theirs}
        self._function, self._order, self._unlisted = function, _positional(theirs), unlisted
        self._names = None if Parameter.VAR_KEYWORD in kinds else {*served, *(item.name for item in ours)}
        self._is_open = any(item.kind is Parameter.VAR_KEYWORD for item in theirs)

    def keywords(self, args: Sequence[Any], count: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords of a call of the rule, which gets only `count` of `args` by position."""
        if len(args) > count:
            if len(args) > (most := len(self._order)):
                raise TypeError(f"{name_of(self._function)} takes at most {most} positional arguments")
            given = {**dict(zip(self._order[count:], args[count:], strict=False)), **given}
        accepted = {}
        for key, value in given.items():
            if value is NO_VALUE:
                continue
            if self._names is None or key in self._names:
                accepted[key] = value
            elif not _changes_nothing(key, value, self._defaults.get(key, self._unlisted)):
                if key in self._defaults or self._is_open:
                    raise NoRule(f"{key}=")
                raise TypeError(f"{name_of(self._function)}() got an unexpected keyword argument {key!r}")
        return accepted


@functools.cache
def _binding(function: Callable[..., Any]) -> Binding:
    return Binding(function, FUNCTIONS[function], NO_VALUE, "out")


@serves("function")
def call_function(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Our form of a NumPy function. `out=`, and defaults that are spelled out, are served here for all."""
    if selections.OPEN and (found := selections.called(function, args, keywords)) is not None:
        return found
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        if function.__name__ in CONSTRUCTORS and function is getattr(np, function.__name__, None):
            return CONSTRUCTORS[function.__name__](*args, **keywords)
        name = name_of(function)
        return on_host(function, args, keywords, name, lambda: no_rule(name))
    binding, implementation = _binding(function), heeding(function, implementation)
    args = [as_array(arg) if i in binding.arrays else bare(arg) for i, arg in enumerate(args)]
    if not keywords and len(args) <= binding.positions:
        return implementation(*args)
    try:
        named = binding.keywords(args, binding.positions, keywords)
    except NoRule as problem:
        name = name_of(function)
        return on_host(function, args, keywords, name, functools.partial(unsupported, name, str(problem)))
    out = named.pop("out", None)
    for key, value in named.items():
        named[key] = as_array(value) if key in binding.arrays else bare(value)
    result = implementation(*args[: binding.positions], **named)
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
