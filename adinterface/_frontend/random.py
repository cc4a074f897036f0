"""Random draws in portable code: NumPy's own stream, with parameters that may be traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from adinterface._core.checks import check
from adinterface._core.errors import trace_error
from adinterface._core.scope import current, kind_of
from adinterface._core.traced import TracedArray, activity
from adinterface._frontend.array.operands import as_array, holds_traced, operand
from adinterface._frontend.array.views import plain
from adinterface._libraries import NUMPY, Array, Like

Stream: TypeAlias = Callable[..., Any]
"""`stream(method, *args, **keywords)` draws. No argument has a derivative, though it may be traced."""

GLOBAL_STREAM: ContextVar[Stream | None] = ContextVar("adinterface_global_stream", default=None)
"""What stands for NumPy's global stream while `f` is recorded."""

_NO_DERIVATIVE = (
    "Only normal, uniform, lognormal, exponential and laplace are differentiable in their parameters. If no "
    "derivative is wanted, use ad.stop_gradient."
)


def _standard(stream: Stream, method: str, size: Any, *parameters: Any) -> list[Array]:
    """The draw at the default parameters, which takes the same numbers from the stream; and `parameters`."""
    arrays = [as_array(parameter).astype(float) for parameter in parameters]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if size is not None:
        wanted = np.broadcast_shapes(size)
        if np.broadcast_shapes(shape, wanted) != wanted:
            raise ValueError(f"Output size {wanted} is not compatible with broadcast dimensions {shape}.")
        shape = wanted
    return [stream(method, size=shape), *arrays]


def _located(method: str, stream: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
    noise, loc, scale = _standard(stream, method, size, loc, scale)
    check(~(scale < 0), lambda: ValueError("scale < 0"))
    return loc + scale * noise


def _lognormal(stream: Stream, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
    return np.exp(_located("normal", stream, mean, sigma, size))


def _exponential(stream: Stream, scale: Any = 1.0, size: Any = None) -> Array:
    return _located("exponential", stream, 0.0, scale, size)


def _uniform(stream: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    noise, low, high = _standard(stream, "uniform", size, low, high)
    check(np.isfinite(high - low), lambda: OverflowError("high - low range exceeds valid bounds"))
    return low + (high - low) * noise


def _permutation(stream: Stream, x: Any, axis: int = 0) -> Array:
    x = as_array(x)
    return (
        np.take(x, stream("permutation", x.shape[axis]), axis) if x.shape else stream("permutation", int(x))
    )


def _shuffle(stream: Stream, x: Array, axis: int = 0) -> None:
    x[...] = _permutation(stream, x, axis)


def _choice(stream: Stream, a: Any, *args: Any, **keywords: Any) -> Array:
    if type(a := operand(a)) is not TracedArray or not a.shape:
        return _inactive(stream, "choice", a, *args, **keywords)
    keywords |= zip(("size", "replace", "p", "axis", "shuffle"), args, strict=False)
    axis = keywords.pop("axis", 0)
    return np.take(a, _inactive(stream, "choice", a.shape[axis], **keywords), axis)


_BY_FORMULA: dict[str, Callable[..., Any]] = {
    "normal": functools.partial(_located, "normal"),
    "laplace": functools.partial(_located, "laplace"),
    "lognormal": _lognormal,
    "exponential": _exponential,
    "uniform": _uniform,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "choice": _choice,
}


def _inactive(stream: Stream, method: str, *args: Any, **keywords: Any) -> Any:
    def whole(value: Any) -> Any:
        if type(value) is not tuple and holds_traced([value]):
            value = operand(value)
        if type(value) is TracedArray and activity(value):
            raise trace_error(f"{method} would drop the derivative of its parameter", _NO_DERIVATIVE)
        return value

    return stream(method, *map(whole, args), **{key: whole(value) for key, value in keywords.items()})


def draw(stream: Stream, method: str, *args: Any, **keywords: Any) -> Any:
    """What a generator's `method` gives, in portable code."""
    scope = current()
    if scope is not None and scope.body_bit:
        raise trace_error(
            f"{method} was called in a body that is recorded once, so every step would get the same numbers",
            "Draw them all beforehand, and pass them in: to ad.scan, as xs.",
        )
    if not holds_traced([*args, *keywords.values()]):
        return stream(method, *args, **keywords)
    if method in _BY_FORMULA:
        return _BY_FORMULA[method](stream, *args, **keywords)
    return _inactive(stream, method, *args, **keywords)


def stream_of(source: Any) -> Stream:
    """The stream that draws from a generator, or from `numpy.random`, at once."""

    def values(value: Any) -> Any:
        if type(value) is not TracedArray:
            return value
        return Like(NUMPY, None, kind_of(value).form).make(plain(value, "The parameter of a draw"))

    def stream(method: str, *args: Any, **keywords: Any) -> Any:
        out = keywords.pop("out") if type(keywords.get("out")) is TracedArray else None
        if out is not None:
            out[...] = getattr(source, method)(*args, **{"size": out.shape, **keywords})
            return out
        return getattr(source, method)(*map(values, args), **{k: values(v) for k, v in keywords.items()})

    return stream


class TracedGenerator(np.random.Generator):
    """The generator that portable code gets in place of one among the constants."""

    def __init__(self, bit_generator: np.random.BitGenerator, stream: Stream) -> None:
        super().__init__(bit_generator)
        self._stream = stream


def generators_in(leaves: Iterable[Any]) -> list[np.random.Generator]:
    return [leaf for leaf in leaves if type(leaf) in (np.random.Generator, TracedGenerator)]


def _method(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(np.random.Generator, name))
    def method(generator: TracedGenerator, *args: Any, **keywords: Any) -> Any:
        return draw(generator._stream, name, *args, **keywords)

    return method


for _name in set(dir(np.random.Generator)) - {"bit_generator", "spawn"}:
    if not _name.startswith("_"):
        setattr(TracedGenerator, _name, _method(_name))
