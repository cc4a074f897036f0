"""Many products of slices of the same two arrays, as slices of one product.

A loop that fills a matrix a row or an element at a time reads its operands again at each iteration, and so
does its pullback. One product is so much faster that it pays even if half of it is never used.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from adinterface import _primitives as p
from adinterface._ir.function import Function, Step
from adinterface._ir.primitive import Primitive
from adinterface._libraries import Shape, Spec

_FEWEST_PRODUCTS = 8
# The one product may have at most this many times the elements that are asked of it.
_MOST_WASTE = 3


class _Window(NamedTuple):
    """A box of the array in the slot `base`. Each of its long axes `follows` one of that array's."""

    base: int
    starts: Shape
    follows: Shape


class _Factor(NamedTuple):
    """An array's vectors along the axis `inner`, from `starts`: one for each position on the axis `free`."""

    base: int
    starts: Shape
    inner: int
    free: int | None


def _long(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _window(slot: int, function: Function, makers: dict[int, Step], known: dict[int, _Window]) -> _Window:
    """A slot as a box of the first array behind it that is no plain view."""
    chain = []
    while slot not in known and slot in makers:
        chain.append(step := makers[slot])
        slot = step.args[0]
    shape = function.specs[slot].shape
    window = known.get(slot) or _Window(slot, (0,) * len(shape), tuple(_long(shape)))
    for operation, (arg,), params, (slot,) in reversed(chain):
        follows = dict(zip(_long(function.specs[arg].shape), window.follows, strict=True))
        starts = list(window.starts)
        if operation is p.permute_dims:
            follows = {axis: follows[axis] for axis in params["axes"] if axis in follows}
        for axis, span in enumerate(params["region"].axes if operation is p.slice else ()):
            if axis in follows:
                starts[follows[axis]] += span.start if isinstance(span, range) else span
                if not isinstance(span, range) or len(span) == 1:
                    del follows[axis]
        window = known[slot] = _Window(window.base, tuple(starts), tuple(follows.values()))
    return window


def _is_plain_view(step: Step, function: Function) -> bool:
    if step.operation is p.slice:
        return all(not isinstance(span, range) or span.step == 1 for span in step.params["region"].axes)
    if step.operation is p.reshape:
        before, after = (function.specs[slot].shape for slot in (*step.args, *step.results))
        return [n for n in before if n != 1] == [n for n in after if n != 1]
    return step.operation is p.permute_dims


def _factor(window: _Window, shape: Shape, count: int, is_left: bool) -> tuple[_Factor, range]:
    """An operand of `count` vectors, as a factor and its positions on the free axis."""
    inner = window.follows[-1 if is_left else 0]
    others = window.follows if count > 1 else _long(shape)[::-1]
    free = next((axis for axis in others if axis != inner), None)
    first = 0 if free is None else window.starts[free]
    starts = tuple(0 if axis == free else start for axis, start in enumerate(window.starts))
    return _Factor(window.base, starts, inner, free), range(first, first + count)


def _families(function: Function) -> dict[tuple[_Factor, _Factor, int], dict[int, tuple[range, range]]]:
    """By two factors and an inner size, the position of each product, with its rows and columns."""
    specs, known = function.specs, dict[int, _Window]()
    makers = {step.results[0]: step for step in function.steps if _is_plain_view(step, function)}
    families: defaultdict[tuple[_Factor, _Factor, int], dict[int, tuple[range, range]]] = defaultdict(dict)
    for position, (operation, args, _, _) in enumerate(function.steps):
        if operation is not p.matmul or any(len(specs[arg].shape) != 2 for arg in args):
            continue
        (rows, inner), (_, columns) = (specs[arg].shape for arg in args)
        if inner > 1 and rows * columns:
            a, b = (_window(arg, function, makers, known) for arg in args)
            left, down = _factor(a, specs[a.base].shape, rows, True)
            right, across = _factor(b, specs[b.base].shape, columns, False)
            families[left, right, inner][position] = down, across
    return families


def _hull(spans: tuple[range, ...]) -> range:
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def merge_products(function: Function) -> Function:
    """The same function, with each large family of products as one."""
    if sum(step.operation is p.matmul for step in function.steps) < _FEWEST_PRODUCTS:
        return function
    specs, replaced = list(function.specs), dict[int, list[Step]]()

    def added(steps: list[Step], primitive: Primitive, *args: int, **params: object) -> int:
        specs.append(Spec(*primitive.abstract(*(specs[arg] for arg in args), **params)))
        steps.append(Step(primitive, args, params, (len(specs) - 1,)))
        return len(specs) - 1

    def matrix(steps: list[Step], factor: _Factor, span: range, inner: int, is_left: bool) -> int:
        first = factor.starts[factor.inner]
        spans = {factor.free: span, factor.inner: range(first, first + inner)}
        region = p.Region([spans.get(axis, start) for axis, start in enumerate(factor.starts)])
        part = added(steps, p.slice, factor.base, region=region)
        if factor.free is None:
            return added(steps, p.reshape, part, shape=(1, inner) if is_left else (inner, 1))
        is_in_order = (factor.free < factor.inner) == is_left
        return part if is_in_order else added(steps, p.permute_dims, part, axes=(1, 0))

    for (left, right, inner), members in _families(function).items():
        boxes = set(members.values())
        down, across = map(_hull, zip(*boxes, strict=True))
        asked = sum(math.prod(map(len, box)) for box in boxes)
        if len(boxes) < _FEWEST_PRODUCTS or len(down) * len(across) > _MOST_WASTE * asked:
            continue
        steps: list[Step] = []
        a, b = matrix(steps, left, down, inner, True), matrix(steps, right, across, inner, False)
        whole = added(steps, p.matmul, a, b)
        for position, box in members.items():
            pairs = zip(box, (down.start, across.start), strict=True)
            region = p.Region([range(span.start - origin, span.stop - origin) for span, origin in pairs])
            part = Step(p.slice, (whole,), {"region": region}, function.steps[position].results)
            replaced[position], steps = [*steps, part], []
    if not replaced:
        return function
    steps = [new for position, step in enumerate(function.steps) for new in replaced.get(position, (step,))]
    merged = Function(function.arity, specs, function.constants, steps, function.outputs)
    return merged.cut(range(function.arity), function.outputs)
