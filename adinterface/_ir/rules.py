"""The common forms of batching and dependency rules, which each primitive's definition chooses from.

A rule that has to transform a whole function cannot be written in this layer. `_transforms` registers it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from adinterface._core.backend import Backend, Value, Values
from adinterface._core.scope import isolated
from adinterface._libraries import Array, Shape, Spec, is_inexact

if TYPE_CHECKING:
    from adinterface._ir.primitive import Params, Primitive

BatchRule: TypeAlias = Callable[["Primitive", Sequence[Array], Sequence[bool], "Params"], Array | None]
"""`rule(primitive, args, batched, params)`: the result with a new first axis, like the `batched` arguments.

`None` leaves the case to the primitive's default.
"""


class Link(NamedTuple):
    """An element of the result depends on those of one argument that have the same label, unless that is 0.

    The labels are integer arrays that broadcast to the argument's shape and to the result's.
    """

    position: int
    sources: Array
    targets: Array


DependencyRule: TypeAlias = Callable[["Primitive", Spec, Sequence[Any], "Params"], Iterable[Link]]
"""`rule(primitive, y, args, params)`. An argument is a `Spec`, or a NumPy array if it is a known index."""


_R = TypeVar("_R", bound=Callable[..., Any])

REGISTERED: dict[tuple[str, str], Callable[..., Any]] = {}
"""Rules by a transform (such as "vjp") and by what they are for, such as "scan"."""


def registers(transform: str, name: str) -> Callable[[_R], _R]:
    """Declare a function as an entry of `REGISTERED`."""

    def declare(rule: _R) -> _R:
        REGISTERED[transform, name] = rule
        return rule

    return declare


def on_values(backend: Backend | None, rule: Callable[..., Any], *lists: Values) -> list[Value]:
    """A rule, which maps lists of arrays to one, on lists of a backend's values.

    `None` has arrays already.
    """
    if backend is None:
        return list(rule(*lists))
    scope = backend._ambient
    with isolated():
        return scope.values(rule(*map(scope.arrays, lists)))


def batch_size(args: Sequence[Array], batched: Sequence[bool]) -> int:
    return next(int(arg.shape[0]) for arg, flag in zip(args, batched, strict=True) if flag)


def rows(args: Sequence[Array], batched: Sequence[bool]) -> list[Spec]:
    """The shape and dtype of one row of each argument."""
    return [Spec(arg.shape[flag:], arg.dtype) for arg, flag in zip(args, batched, strict=True)]


def all_stacked(args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The arguments, each with the axis of the batch."""
    size = batch_size(args, batched)
    pairs = zip(args, batched, strict=True)
    return [arg if flag else np.broadcast_to(arg, (size, *arg.shape)) for arg, flag in pairs]


def aligned(batch: Array, rank: int) -> Array:
    """A batch whose rows have `rank` axes, so that it broadcasts against others."""
    missing = rank + 1 - batch.ndim
    return batch.reshape(batch.shape[0], *(1,) * missing, *batch.shape[1:]) if missing else batch


def broadcasting(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> Array:
    """The batching rule of a primitive whose arguments broadcast."""
    rank = max(len(spec.shape) for spec in rows(args, batched))
    pairs = zip(args, batched, strict=True)
    return primitive(*[aligned(arg, rank) if flag else arg for arg, flag in pairs], **params)


def with_params(**changes: Callable[[Any, int], Any]) -> BatchRule:
    """The batching rule of a primitive that takes a batch as one array, once some parameters allow for it.

    Each change is given the parameter and the size of the batch.
    """

    def rule(primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Array:
        size = batch_size(args, batched)
        changed = {name: change(params[name], size) for name, change in changes.items()}
        return primitive(*all_stacked(args, batched), **{**params, **changed})

    return rule


def next_axis(axis: int, size: int) -> int:
    return axis + 1


def next_axes(axes: Shape, size: int) -> Shape:
    return tuple(axis + 1 for axis in axes)


def longer_shape(shape: Shape, size: int) -> Shape:
    return size, *shape


def labels(shape: Shape, shared: Iterable[int] = ()) -> Array:
    """A label for each element of `shape`, the same along the `shared` axes. Those have length one."""
    axes = {axis % len(shape) for axis in shared}
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return np.arange(1, math.prod(kept) + 1).reshape(kept)


def floating(args: Sequence[Spec]) -> Iterator[tuple[int, Spec]]:
    """The arguments that can have a derivative, with their positions."""
    return ((position, arg) for position, arg in enumerate(args) if is_inexact(arg.dtype))


def pointwise(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
    """The dependency rule of a primitive whose arguments broadcast."""
    for position, arg in floating(args):
        own = labels(arg.shape)
        yield Link(position, own, own)


def moving(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
    """The dependency rule of a primitive that only moves elements: it is applied to their labels.

    Where an index is not known, any element may move anywhere.
    """
    is_known = all(is_inexact(arg.dtype) or type(arg) is not Spec for arg in args)
    for position, arg in floating(args):
        if not is_known:
            yield Link(position, np.ones((), int), np.ones((), int))
            continue
        given = [np.broadcast_to(0, other.shape) if is_inexact(other.dtype) else other for other in args]
        given[position] = labels(arg.shape)
        yield Link(position, given[position], primitive.numpy(*given, **params))


def reading(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
    """`moving`, for a read at indices. One that is not known mixes only the axes that it moves along."""
    if Spec not in map(type, args[1:]):
        yield from moving(primitive, y, args, params)
    else:
        yield Link(0, *_whole_and_part(args[0].shape, params))


def writing(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
    """`reading`, for a write of the second argument into the first."""
    if Spec not in map(type, args[2:]):
        yield from moving(primitive, y, args, params)
    else:
        (whole, part), own = _whole_and_part(y.shape, params), labels(y.shape)
        yield from (Link(0, own, own), Link(1, part, whole))


def _whole_and_part(shape: Shape, params: Params) -> tuple[Array, Array]:
    """Labels for an array and for its rows or its region, wherever those lie."""
    if "region" not in params:
        return (labels(shape, [0]),) * 2
    whole = labels(shape, params["axes"])
    return whole, np.asarray(np.broadcast_to(whole, shape)[params["region"].key])


def mixing(axes: Callable[[Params], Iterable[int]]) -> DependencyRule:
    """The dependency rule of a primitive that mixes the elements along some axes, and keeps its rank."""

    def rule(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
        yield Link(0, labels(args[0].shape, axes(params)), labels(y.shape, axes(params)))

    return rule


def within_matrices(primitive: Primitive, y: Spec, args: Sequence[Any], params: Params) -> Iterator[Link]:
    """The dependency rule of a primitive that mixes all the elements of each matrix in a stack."""
    lead = len(args[0].shape) - 2
    for position, arg in floating(args):
        yield Link(position, labels(arg.shape, (-2, -1)), labels(y.shape, range(lead, len(y.shape))))
