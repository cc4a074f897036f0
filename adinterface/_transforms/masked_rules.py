"""Pullbacks that know which elements are used, so that the others add nothing, even if they are not finite.

Use is a matter of selection, never of a cotangent's value: `sqrt(x)**2` at 0 uses the root.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._ir.primitive import Params, Primitive, sum_to
from adinterface._ir.rules import moving
from adinterface._libraries import Array, Shape, Spec
from adinterface._primitives.reductions import transposed
from adinterface._primitives.spectral import OF_USED_PAIRS

COUNT = np.dtype(np.float32)
"""The dtype in which uses are added up. Only whether a total is zero matters."""


class Cotangent(NamedTuple):
    """`value` is zero wherever `used` is false. `used` broadcasts to its shape, and is `None` if all are."""

    value: Array
    used: Array | None = None

    def plus(self, other: Cotangent) -> Cotangent:
        used = None if self.used is None or other.used is None else self.used | other.used
        return Cotangent(self.value + other.value, used)

    @property
    def mask(self) -> Array:
        """`used`, with the shape of the value."""
        return _spread(np.True_ if self.used is None else self.used, self.value.shape)

    @property
    def counts(self) -> Array:
        return _spread(p.cast(np.True_ if self.used is None else self.used, COUNT), self.value.shape)


class Applied(NamedTuple):
    """A primitive as it was applied, and the positions of the arguments that are differentiated."""

    primitive: Primitive
    y: Array
    args: Sequence[Array]
    wanted: Sequence[int]
    params: Params

    def pull(self, dy: Array) -> list[Array]:
        """Its ordinary rule."""
        return self.primitive._cotangents(dy, self.y, self.args, self.wanted, self.params)


def _spread(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else p.broadcast_to(x, shape=shape)


def _any_to(used: Array, shape: Shape) -> Array:
    """Whether any of the elements that each one of `shape` is broadcast to is used."""
    extra = used.ndim - len(shape)
    axes = tuple(i for i, size in enumerate(used.shape) if size != 1 and (i < extra or shape[i - extra] == 1))
    used = np.any(used, axes, keepdims=True) if axes else used
    return used.reshape(used.shape[extra:]) if extra > 0 else used


def only(value: Array, used: Array | None) -> Cotangent:
    """A cotangent without whatever a rule put where nothing is used."""
    return Cotangent(value if used is None else np.where(used, value, 0), used)


def _summed(part: Cotangent, shape: Shape) -> Cotangent:
    if part.value.shape == shape:
        return part
    return Cotangent(sum_to(part.value, shape), None if part.used is None else _any_to(part.used, shape))


def _both(used: Array | None, chosen: Array | None) -> Array | None:
    return chosen if used is None else used if chosen is None else used & chosen


def _chosen(primitive: Primitive, args: Sequence[Array], position: int) -> Array | None:
    """Where an elementwise primitive that selects does not pass over one argument."""
    if primitive is p.where:
        return args[0] if position == 1 else ~args[0]
    if primitive is p.maximum:
        return ~(args[position] < args[1 - position])
    return ~(args[1 - position] < args[position]) if primitive is p.minimum else None


def _elementwise(step: Applied, dy: Cotangent) -> list[Cotangent]:
    primitive, y, args, wanted, params = step
    parts = []
    for position in wanted:
        whole = [_spread(arg, y.shape) if i == position else arg for i, arg in enumerate(args)]
        (value,) = primitive._cotangents(dy.value, y, whole, [position], params)
        used = _both(dy.used, _chosen(primitive, args, position))
        keeps_zeros = primitive.linear or not primitive.reads((position,))
        parts.append(_summed((Cotangent if keeps_zeros else only)(value, used), args[position].shape))
    return parts


# These move or add elements, and drop none.
_MOVING = frozenset({p.broadcast_to, p.concat, p.embed, p.flip, p.permute_dims, p.reshape})
_ADDING = frozenset({p.add_rows, p.cumulative_sum, p.fold, p.scatter_add, p.sum})


def uses_all(primitive: Primitive) -> bool:
    """Whether it is sure that every element of the arguments is used, if every one of the result is."""
    if primitive.elementwise and primitive.has_rule:
        return primitive not in (p.where, p.maximum, p.minimum)
    return primitive is p.matmul or primitive in _MOVING or primitive in _ADDING


def _moving(step: Applied, dy: Cotangent) -> list[Cotangent]:
    """A primitive that moves or adds elements, whose own rule counts the uses."""
    values = step.pull(dy.value)
    if dy.used is not None and step.primitive in (p.sum, p.broadcast_to):
        return [Cotangent(values[0], _any_to(dy.used, step.args[0].shape))]
    return [Cotangent(value, count > 0) for value, count in zip(values, step.pull(dy.counts), strict=True)]


def _linked(used: Array, sources: Array, targets: Array) -> Array:
    """Whether any used element of a result has the label of each of `sources`."""
    shape = np.broadcast_shapes(used.shape, targets.shape)
    counts = p.cast(_any_to(_spread(used, shape), targets.shape), COUNT)
    size = int(max(sources.max(initial=0), targets.max(initial=0))) + 1
    totals = p.scatter_add(_spread(counts, targets.shape).reshape(-1), np.ravel(targets), size=size)
    return (p.take(totals, np.ravel(sources)).reshape(sources.shape) > 0) & (sources != 0)


def _mixing(step: Applied, dy: Cotangent) -> list[Cotangent]:
    """Any primitive, by its dependency rule."""
    primitive, y, args, wanted, params = step
    if primitive in OF_USED_PAIRS:
        values = [OF_USED_PAIRS[primitive](dy.value, dy.mask, y, *args, **params)]
    else:
        values = step.pull(dy.value)
    if dy.used is None or primitive._depends is None:
        used = None if dy.used is None else np.any(dy.used)
        return [only(value, used) for value in values]
    spec, *specs = (Spec(array.shape, array.dtype) for array in (y, *args))
    links = list(primitive._depends(spec, *specs, **params))
    parts = []
    for position, value in zip(wanted, values, strict=True):
        own = (_linked(dy.used, sources, targets) for i, sources, targets in links if i == position)
        parts.append(only(value, functools.reduce(np.logical_or, own, np.False_)))
    return parts


def _extreme(step: Applied, dy: Cotangent) -> list[Cotangent]:
    (x,), (value,) = step.args, step.pull(dy.value)
    return [only(value, _both(dy.used, ~(x < step.y if step.primitive is p.max else step.y < x)))]


def _times_used(dy: Array, counts: Array, other: Array) -> Array:
    """`dy @ other`, without the terms of the elements of `dy` whose count is zero."""
    is_finite = np.isfinite(other)
    is_reached = p.matmul(counts, p.cast(~is_finite, COUNT)) > 0
    return np.where(is_reached, p.matmul(dy, other), p.matmul(dy, np.where(is_finite, other, 0)))


def _product(step: Applied, dy: Cotangent) -> list[Cotangent]:
    (a, b), parts = step.args, []
    for position in step.wanted:
        if position:
            value = transposed(_times_used(transposed(dy.value), transposed(dy.counts), a))
        else:
            value = _times_used(dy.value, dy.counts, transposed(b))
        used = np.any(dy.mask, -2 if position else -1, keepdims=True)
        parts.append(_summed(Cotangent(value, used), step.args[position].shape))
    return parts


def _solution(step: Applied, dy: Cotangent) -> list[Cotangent]:
    """Each column of the right-hand side is a system of its own."""
    if dy.used is None:
        return _mixing(step, dy)
    columns = np.any(dy.mask, -2, keepdims=True)
    pairs = zip(step.wanted, step._replace(y=np.where(columns, step.y, 0)).pull(dy.value), strict=True)
    return [only(value, columns if i else np.any(columns, -1, keepdims=True)) for i, value in pairs]


_RULES: dict[Primitive, Callable[[Applied, Cotangent], list[Cotangent]]] = {
    **dict.fromkeys(_ADDING, _moving),
    p.max: _extreme,
    p.min: _extreme,
    p.matmul: _product,
    p.solve: _solution,
    p.solve_triangular: _solution,
}


def pull_used(step: Applied, dy: Cotangent) -> list[Cotangent]:
    """The cotangents of the wanted arguments of a primitive that has a rule."""
    if step.primitive.elementwise:
        return _elementwise(step, dy)
    if dy.used is None and uses_all(step.primitive):
        return [Cotangent(value) for value in step.pull(dy.value)]
    return _RULES.get(step.primitive, _moving if step.primitive._depends is moving else _mixing)(step, dy)
