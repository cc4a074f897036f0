"""Raw and portable code: the wrappers that force one, and the choice when neither is forced."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from adinterface._core.backend import Backend
from adinterface._core.errors import UnsupportedError
from adinterface._core.scope import (
    Scope,
    Style,
    current,
    differentiating_bits,
    innermost,
    is_transformed,
    kind_of,
    value_for,
)
from adinterface._core.selectors import AutoAutograd, AutoCuPy, AutoJAX, AutoTorch, Selector, resolve
from adinterface._core.traced import TracedArray, is_view
from adinterface._libraries import AUTOGRAD, CUPY, JAX, NUMPY, TORCH, Library, library_of, like_of
from adinterface._libraries.torch import is_being_compiled, outside_the_graph
from adinterface._pytree.parameters import Partition, is_numeric_array
from adinterface._pytree.walk import Flat

_P = ParamSpec("_P")
_R = TypeVar("_R")

_SELECTORS: dict[Library, Selector] = {
    JAX: AutoJAX(),
    TORCH: AutoTorch(),
    CUPY: AutoCuPy(),
    AUTOGRAD: AutoAutograd(),
}


class Styled:
    """A function with a forced style."""

    def __init__(self, function: Callable[..., Any], style: Style) -> None:
        if not callable(function):
            raise TypeError(f"ad.{style} takes a function, not {type(function).__name__}.")
        self.function: Callable[..., Any] = function.function if isinstance(function, Styled) else function
        self.style = style
        functools.update_wrapper(self, self.function, updated=())

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if is_being_compiled():
            return outside_the_graph(self.__call__, *args, **keywords)
        if self.style == "portable":
            return call_portably(self.function, *args, **keywords)
        return _call_raw(self.function, args, keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # Used as a decorator, it has taken the name under which pickle would look for the function.
        module, name = inspect.getmodule(self.function), getattr(self, "__qualname__", "")
        return name if getattr(module, name, None) is self else (Styled, (self.function, self.style))


def raw(f: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make `f` see the framework's own tracers, whatever arrays `x` holds.

    >>> import jax.numpy as jnp
    >>> ad.gradient(ad.raw(lambda x: jnp.sum(x**2)), ad.AutoJAX(), np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return Styled(f, "raw")


def portable(f: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make `f` see arrays that behave as NumPy's, whatever arrays `x` holds.

    The wrapped function can also be called directly, or from raw code, on a framework's arrays.

    >>> import torch
    >>> ad.gradient(ad.portable(lambda x: np.sum(x**2)), ad.AutoTorch(), torch.tensor([1.0, 2.0]))
    tensor([2., 4.])
    """
    return Styled(f, "portable")


def forced_style(f: Callable[..., Any]) -> tuple[Callable[..., Any], Style | None]:
    """`f` without its wrapper, and the style that the wrapper forces."""
    if type(f) is Styled:
        return f.function, f.style
    if type(f) is types.MethodType and type(f.__func__) is Styled:
        return types.MethodType(f.__func__.function, f.__self__), f.__func__.style
    return f, None


def in_style_of(f: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with the style that is forced on `f`, if any."""
    style = forced_style(f)[1]
    return function if style is None else Styled(function, style)


def choose_style(f: Callable[..., Any], backend: Backend, leaves: Sequence[Any]) -> Style:
    """What `f` sees on `backend`, given the differentiated leaves."""
    style = forced_style(f)[1]
    if not backend.traces:
        return "plain"
    if style == "raw" and not backend.supports_raw:
        raise UnsupportedError(
            f"{backend.selector!r} has no arrays of its own for ad.raw.\n"
            "Remove ad.raw and write f with NumPy, or use the backend of the framework that f is written in."
        )
    return style or ("raw" if any(map(backend.owns, leaves)) else "portable")


def own_backend(array: Any) -> Backend | None:
    """The backend of the framework that an array belongs to, on its device; `None` for NumPy's."""
    library = library_of(array)
    if library is None or library not in _SELECTORS:
        return None
    return resolve(_SELECTORS[library], library.device(library.placement(array)))


def keeps_width(backend: Backend, leaves: Sequence[Any]) -> bool:
    """Whether portable code on these leaves must stay in the precision of the raw code that calls it.

    That code's backward pass runs later, outside any context that is entered now.
    """
    if current() is not None and not differentiating_bits(backend):
        return False
    return any(map(is_transformed, filter(backend.owns, leaves)))


def _map_arrays(flat: Flat, convert: Callable[[Any], Any]) -> Any:
    """Rebuild a structure with each array converted, and a tied one converted once."""
    arrays = Partition(flat, [i for i, leaf in enumerate(flat.leaves) if is_numeric_array(leaf)], ties=True)
    return arrays.replace([*map(convert, arrays.leaves)])


def call_portably(function: Callable[..., _R], /, *args: Any, **keywords: Any) -> _R:
    """Call NumPy code on arrays of any library. A framework's arrays stay its own, and differentiable."""
    if not keywords and all(type(arg) is TracedArray or library_of(arg) is NUMPY for arg in args):
        return function(*args)
    flat = Flat((args, keywords), "arguments")
    foreign = next((leaf for leaf in flat.leaves if library_of(leaf) in _SELECTORS), None)
    if foreign is None:
        return function(*args, **keywords)
    if (running := innermost(flat.leaves)) is not None:
        args, keywords = _map_arrays(
            flat, lambda leaf: leaf if library_of(leaf) is NUMPY else running.adopt(leaf)
        )
        return function(*args, **keywords)
    library, backend = library_of(foreign), own_backend(foreign)
    assert library is not None and backend is not None
    outer = current()
    scope = Scope(backend, "portable", kind_of(foreign).for_other_shapes(), differentiates=True)

    def enter(leaf: Any) -> Any:
        is_followed = (library_of(leaf) or NUMPY).is_tracer(leaf)
        return scope.present(value_for(backend, leaf), like_of(leaf), scope.bit if is_followed else 0)

    inputs: set[int] = set()

    def leave(leaf: Any) -> Any:
        if type(leaf) is not TracedArray:
            return leaf
        value = value_for(backend, leaf)
        if id(value) in inputs or (library.mutable and is_view(leaf)):
            return backend.copy(value)
        inputs.add(id(value))
        return value if library_of(value) is not NUMPY or library is AUTOGRAD else backend.asarray(value)

    inputs.update(map(id, flat.leaves))
    with backend.context(not keeps_width(backend, flat.leaves), False), scope:
        args, keywords = _map_arrays(flat, enter)
        result: _R = _map_arrays(Flat(function(*args, **keywords), "the result"), leave)
    if outer is not None:
        outer.checks += scope.checks
    return result


def _call_raw(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """Call a framework's code from portable code that runs on the same framework."""
    flat = Flat((args, keywords), "arguments")
    running = innermost(flat.leaves)
    if running is None:
        return function(*args, **keywords)
    backend = running.backend
    choose_style(Styled(function, "raw"), backend, ())
    active = differentiating_bits(backend)
    with Scope(backend, "raw", running.like) as scope:
        args, keywords = _map_arrays(
            flat, lambda leaf: backend.copy(backend.asarray(value_for(backend, leaf)))
        )
        result = Flat(function(*args, **keywords), "the result")
    outer = current() or running
    outer.checks += scope.checks
    return _map_arrays(result, lambda leaf: outer.wrap(leaf, active) if backend.owns(leaf) else leaf)
