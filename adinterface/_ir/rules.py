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


DependencyRule: TypeAlias = Callable[..., Iterable[Link]]
"""`rule(y, *args, **params)`. An argument is a `Spec`, or a NumPy array if it is a known index."""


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


def stacking(primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Array:
    """The batching rule of a primitive that takes any leading axes as they are."""
    return primitive(*all_stacked(args, batched), **params)


def shifting(primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Array:
    """`stacking`, for a primitive whose parameters count axes from the front."""
    return stacking(primitive, args, batched, shifted(params, batch_size(args, batched)))


def shifted(params: Params, size: int) -> Params:
    """Parameters for arrays with a new first axis, of this size."""
    changes: dict[str, Callable[[Any], Any]] = {
        "axis": lambda axis: axis + 1,
        "axes": lambda axes: tuple(axis + 1 for axis in axes),
        "shape": lambda shape: (size, *shape),
        "region": lambda region: region._batched(size),
    }
    return {name: changes[name](value) for name, value in params.items()}


def labels(shape: Shape, shared: Iterable[int] = ()) -> Array:
    """A label for each element of `shape`, the same along the `shared` axes. Those have length one."""
    axes = {axis % len(shape) for axis in shared}
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return np.arange(1, math.prod(kept) + 1).reshape(kept)


def moving(y: Spec, x: Spec, second: Spec, *indices: Spec, **params: Any) -> Iterable[Link]:
    """The dependency rule of a primitive that only moves elements, and so can be applied to labels itself.

    It is called only for a read or a write at an index that is not known, which mixes the axes that it moves
    along. The `second` argument is the part that is written, or else an index.
    """
    whole = part = labels(x.shape, params.get("axes", [0]))
    if "region" in params:
        part = np.asarray(np.broadcast_to(whole, x.shape)[params["region"].key])
    if not is_inexact(second.dtype):
        return [Link(0, whole, part)]
    own = labels(x.shape)
    return [Link(0, own, own), Link(1, part, whole)]


def mixing(y: Spec, x: Spec, **params: Any) -> Iterator[Link]:
    """The dependency rule of a primitive that keeps the rank, and mixes along its `axes` or its `axis`."""
    axes = params["axes"] if "axes" in params else [params["axis"]]
    yield Link(0, labels(x.shape, axes), labels(y.shape, axes))


def within_matrices(y: Spec, *args: Spec, **params: Any) -> Iterator[Link]:
    """The dependency rule of a primitive that mixes all the elements of each matrix in a stack."""
    lead = len(args[0].shape) - 2
    for position, arg in enumerate(args):
        yield Link(position, labels(arg.shape, (-2, -1)), labels(y.shape, range(lead, len(y.shape))))
