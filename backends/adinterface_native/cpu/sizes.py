"""Kernels for any size: which numbers stay in the text, once a program has come at a second size.

A program's first size gets kernels with every number in their text. From its second size on, only the numbers
that all its sizes have shared stay there, such as the 3 of `(n, 3)`. The rest are arguments.
"""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from adinterface.extend import Function
from adinterface_native.compile.loops import Loop, Step, split_reduction
from adinterface_native.cpu.source import AnyLength

_MOST_PROGRAMS, _MOST_KERNELS = 64, 4096
# Past this length a program has the kernels of a large one, so that no later length needs others.
_LONG = 64
_PIECES, _SHORTEST_PIECE = 30, 1024
# Whether these steps are there may depend on a length: one of 1 is not summed, and a long product is cut up.
_BY_LENGTH = frozenset({"reshape", "broadcast_to", "permute_dims", "sum", "slice", "matmul", "add"})


@dataclass(eq=False)
class _History:
    """What the sizes of one program have had in common, and the code that serves the later ones."""

    first: int
    lengths: list[int]
    steady: set[Hashable] | None = None
    templates: dict[Hashable, list[dict[int, int]]] = field(default_factory=dict)
    kernels: dict[str, Any] = field(default_factory=dict)


_HISTORIES: dict[int, _History] = {}


def _functions(function: Function) -> Iterator[Function]:
    yield function
    for body in dict.fromkeys(function.bodies()):
        yield from _functions(body)


def _lengths(function: Function) -> list[int]:
    return [length for spec in function.input_specs for length in spec.shape]


def _history_of(function: Function, device: str) -> tuple[_History, bool]:
    """The history of the programs that differ from this one only in size, and whether it is their first."""
    functions = list(_functions(function))
    steps = [step for inner in functions for step in inner.steps]
    names = [step.operation.name for step in steps if step.operation.name not in _BY_LENGTH]
    specs = *function.input_specs, *function.output_specs
    key = hash((device, *names, *[(spec.dtype, len(spec.shape)) for spec in specs]))
    shapes = [spec.shape for inner in functions for spec in inner.specs]
    size = hash((*shapes, *[step.params.get("length") for step in steps]))
    history = _HISTORIES.pop(key, None)
    if history is None or len(history.kernels) + len(history.templates) > _MOST_KERNELS:
        history = _History(size, _lengths(function))
    _HISTORIES[key] = history
    for oldest in list(_HISTORIES)[:-_MOST_PROGRAMS]:
        _HISTORIES.pop(oldest, None)
    return history, history.first == size


class Sizing:
    """The choices for one size of a program.

    Attributes:
        is_first: Whether it is the first size, in which every number is steady.
        kernels: Compiled code by its text, which the later sizes share.
        wide: The size from which loops are merged, or `None` for the usual one.
    """

    def __init__(self, function: Function, device: str = "cpu") -> None:
        history, is_first = _history_of(function, device)
        self._history = history
        self._steady = None if is_first else self._history.steady
        self.is_first = self._steady is None
        self.kernels = {} if self.is_first else self._history.kernels
        moving = {now for now, then in zip(_lengths(function), history.lengths, strict=False) if now != then}
        self.wide = _LONG // 4 if not self.is_first and max(moving, default=0) > _LONG else None
        # The second size has made the kernels for the steady numbers, so a length that equals one is chance.
        self._moving = moving if history.templates else set()
        self._met: set[Hashable] = set()
        self._new: list[tuple[Hashable, dict[int, int]]] = []

    def is_steady(self, number: Hashable) -> bool:
        """Whether every earlier size of the program had this number too, so that it may stay in the text."""
        self._met.add(number)
        return self._steady is None or number in self._steady

    def free(self, family: Hashable, numbers: Sequence[int], loose: Container[int] = ()) -> list[int]:
        """The positions of those `numbers` of a kernel that are to be arguments, those in `loose` too.

        An earlier kernel of its family is preferred, lest a length that equals a steady number cost another.
        """
        own = {place: n for place, n in enumerate(numbers) if self.is_steady(n) and n not in self._moving}
        if self.is_first:
            return []
        own |= {place: n for place, n in enumerate(numbers) if n in (0, 1, -1)}
        own = {place: n for place, n in own.items() if place not in loose}
        known = self._history.templates.get(family, ())
        fitting = [fixed for fixed in known if all(numbers[place] == n for place, n in fixed.items())]
        if not fitting:
            self._new.append((family, own))
        fixed = max(fitting, key=len, default=own)
        return [place for place in range(len(numbers)) if place not in fixed]

    def generalised(self, step: Step) -> Iterable[Step]:
        """A step in the form that serves every size."""
        if self.is_first or type(step) is not Loop:
            return [step]
        steady = (self._steady or set()) - self._moving
        return (
            replace(loop, extents=tuple(n if n in steady else AnyLength(n) for n in loop.extents))
            for loop in self._in_pieces(step)
        )

    def _in_pieces(self, step: Loop) -> Sequence[Loop]:
        """A long reduction to few results, cut as threads will need it at some length.

        Every length gets the same kernels: there is always a rest, and no new extent is a steady number.
        """
        if self.wide is None or not step.reduced:
            return [step]
        length = max(step.extents[axis] for axis in step.reduced)
        if length < _LONG // 2 or math.prod(step.extents[axis] for axis in step.kept) > _PIECES:
            return [step]
        counts = range(min(length // _SHORTEST_PIECE, _PIECES) + 1, length // 2)
        taken = {0, 1, *(self._steady or ())}
        return split_reduction(step, next((n for n in counts if taken.isdisjoint((n, n + 1, length % n))), 2))

    def finish(self) -> None:
        """Note what this size has shown, for the next."""
        history = self._history
        history.steady = self._met if history.steady is None else history.steady & self._met
        for family, fixed in self._new:
            if fixed not in (known := history.templates.setdefault(family, [])):
                known.append(fixed)
