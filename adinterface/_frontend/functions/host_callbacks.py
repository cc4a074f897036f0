"""Functions whose values come from NumPy or SciPy, through a callback, and whose derivatives are formulas."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._core.errors import TraceError, trace_error
from adinterface._core.scope import recording
from adinterface._core.traced import TracedArray, activity
from adinterface._ir import rules
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.operation import Arrays, Derivatives, specs_of
from adinterface._libraries import Array, Shape, Spec
from adinterface._transforms.vjp import transposed

Formula: TypeAlias = Callable[..., Any]

_MISSING = {"b": False, "i": 0, "u": 0, "c": complex(math.nan, math.nan)}


def is_active(value: object) -> bool:
    """Whether a running differentiation follows a value."""
    return type(value) is TracedArray and bool(activity(value))


def _listed(result: Any) -> list[Array]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _unlisted(results: Sequence[Array]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _total(factors: Derivatives, slopes: Arrays, like: Array) -> Array:
    terms = [factor * slope for factor, slope in zip(factors, slopes, strict=True) if factor is not None]
    if not terms:
        return None
    total = functools.reduce(operator.add, terms)
    return p.cast(total if like.dtype.kind == "c" else total.real, like.dtype)


def broadcasting(ranks: Sequence[int], make: Callable[..., HostCallback]) -> Callable[..., Arrays]:
    """A function of arrays of these `ranks`, with any leading axes that broadcast. A batch is one more.

    `make(lead, specs, **options)` gives its callback, from the shape of those axes and the specs of the rest.
    """

    # The same host callback for the same shapes lets the compiler see that two calls are alike.
    @functools.lru_cache(64)
    def host(lead: Shape, *cores: Spec, **options: Hashable) -> HostCallback:
        def batch(args: Arrays, batched: Sequence[bool]) -> Arrays:
            return apply(*rules.all_stacked(args, batched), **options)

        return dataclasses.replace(make(lead, cores, **options), batch=batch)

    def apply(*args: Array, **options: Hashable) -> Arrays:
        cores = [Spec(x.shape[x.ndim - rank :], x.dtype) for x, rank in zip(args, ranks, strict=True)]
        lead = np.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(args, ranks, strict=True)))
        spread = [
            x if x.shape == lead + core.shape else p.broadcast_to(x, shape=lead + core.shape)
            for x, core in zip(args, cores, strict=True)
        ]
        return callback(*spread, host=host(lead, *cores, **options))

    return apply


def elementwise(name: str, compute: Formula, *slopes: Formula | None) -> Formula:
    """`compute` on arrays that broadcast, with `slope(y, *args)` as its derivative in each argument.

    With several results, `y` and each slope are tuples. An argument whose slope is `None` must be constant.
    """

    def refusal(position: int) -> TraceError:
        return trace_error(
            f"{name} has no derivative rule for its argument number {position + 1}",
            "Pass a constant there, or ad.stop_gradient(x) if that derivative is not needed.",
        )

    def slope(position: int, results: Arrays, args: Arrays) -> Arrays:
        if (formula := slopes[position]) is None:
            raise refusal(position)
        return _listed(formula(_unlisted(results), *args))

    def pull(cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
        return [_total(cotangents, slope(i, results, args), args[i]) for i in wanted]

    def push(tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
        rows = zip(*(slope(i, results, args) for i in moving), strict=True)
        return [_total([tangents[i] for i in moving], row, y) for row, y in zip(rows, results, strict=True)]

    def run(*args: Array) -> Arrays:
        with np.errstate(all="ignore"):
            return _listed(compute(*args))

    def host(shape: Shape, cores: Sequence[Spec]) -> HostCallback:
        samples = run(*(np.ones(1, core.dtype) for core in cores))
        return HostCallback(name, [Spec(shape, y.dtype) for y in samples], run, pull, push, elementwise=True)

    def function(*args: Array) -> Any:
        # In a recorded body everything counts as followed, so there the refusal waits for the derivative.
        for position, arg in enumerate(args):
            if slopes[position] is None and is_active(arg) and recording() is None:
                raise refusal(position)
        return _unlisted([y if y.shape else y[()] for y in apply(*args)])

    apply = broadcasting([0] * len(slopes), host)
    return function


def on_stacks(
    name: str,
    compute: Formula,
    ranks: Sequence[int],
    results: Callable[..., Sequence[Spec]] = lambda *args, **options: args[-1:],
    *,
    pull: Formula | None = None,
    push: Formula | None = None,
) -> Formula:
    """`compute(*args, **options)` on arrays of these `ranks`, repeated over leading axes, which broadcast.

    It gives NaN where `compute` raises `LinAlgError`, or would get numbers that are not finite.

    Args:
        results: Gives the results' shapes and dtypes from the arguments', without the leading axes.
        pull: `pull(dy, y, *args, **options)` gives every argument's cotangent, by the transposed Jacobian.
        push: `push(dx, y, *args, **options)` gives the results' tangents. Either is derived from the other,
            and with neither the results are constants. With several arrays, `dx`, `dy` and `y` are tuples.
    """

    def host(lead: Shape, cores: Sequence[Spec], **options: Hashable) -> HostCallback:
        specs = [Spec(lead + shape, dtype) for shape, dtype in results(*cores, **options)]

        def run(*args: Array) -> Arrays:
            found = [np.full(shape, _MISSING.get(dtype.kind, math.nan), dtype) for shape, dtype in specs]
            for index in np.ndindex(lead):
                if all(np.isfinite(arg[index]).all() for arg in args):
                    try:
                        parts = _listed(compute(*(arg[index] for arg in args), **options))
                    except np.linalg.LinAlgError:
                        continue
                    for whole, part in zip(found, parts, strict=True):
                        whole[index] = part
            return found

        def forward(tangents: Derivatives, ys: Arrays, args: Arrays) -> Derivatives:
            assert push is not None
            return _listed(push(_unlisted(filled(tangents, args)), _unlisted(ys), *args, **options))

        def backward(cotangents: Derivatives, ys: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
            if pull is None:
                parts = transposed(lambda dx: forward(dx, ys, args), specs_of(args), cotangents)
            else:
                parts = _listed(pull(_unlisted(filled(cotangents, ys)), _unlisted(ys), *args, **options))
            return [parts[i] for i in wanted]

        return HostCallback(name, specs, run, backward if pull or push else None, forward if push else None)

    apply = broadcasting(ranks, host)
    return lambda *args, **options: _unlisted(apply(*args, **options))


@functools.partial(broadcasting, [0])
def _linear(
    shape: Shape, cores: Sequence[Spec], name: str, compute: Formula, transposed: Formula, rest: Sequence[Any]
) -> HostCallback:
    return HostCallback(
        name,
        [Spec(shape, cores[0].dtype)],
        lambda x: [compute(x, *rest)],
        pull=lambda dy, y, x, wanted: [linear(name, transposed, compute, dy[0], *rest)],
        push=lambda dx, y, x: [linear(name, compute, transposed, dx[0], *rest)],
    )


def linear(
    name: str, compute: Formula, transposed: Formula, x: Array, axis: int, *options: Hashable
) -> Array:
    """A linear map `compute(x, axis, *options)` along one axis, that keeps the shape, given its transpose."""
    from_end = np.lib.array_utils.normalize_axis_index(axis, x.ndim) - x.ndim
    return _linear(x, name=name, compute=compute, transposed=transposed, rest=(from_end, *options))[0]
