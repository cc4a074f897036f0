"""Kernels for any size: which numbers stay in the text, once a program has come at a second size.

A program's first size gets kernels with every number in their text. From its second size on, only the numbers
that all its sizes have shared stay there, such as the 3 of `(n, 3)`. The rest are arguments.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from adinterface.extend import Function
from adinterface_native.compile.loops import Access, Loop, Plan, Statement, Step, split_reduction
from adinterface_native.cpu.source import FIXED_SIZES, AnyLength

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


def _history_of(function: Function, device: str, lengths: list[int]) -> tuple[_History, bool]:
    """The history of the programs that differ from this one only in size, and whether it is their first."""
    functions, specs = list(function.nested()), (*function.input_specs, *function.output_specs)
    steps = [step for inner in functions for step in inner.steps]
    names = [step.operation.name for step in steps if step.operation.name not in _BY_LENGTH]
    key = hash((device, *names, *[(spec.dtype, len(spec.shape)) for spec in specs]))
    shapes = [spec.shape for inner in functions for spec in inner.specs]
    size = hash((*shapes, *[step.params.get("length") for step in steps]))
    history = _HISTORIES.pop(key, None)
    if history is None or len(history.kernels) + len(history.templates) > _MOST_KERNELS:
        history = _History(size, lengths)
    _HISTORIES[key] = history
    for oldest in list(_HISTORIES)[:-_MOST_PROGRAMS]:
        _HISTORIES.pop(oldest, None)
    return history, history.first == size


class Sizing:
    """The choices for one size of a program.

    Attributes:
        kernels: Compiled code by its text, which the later sizes share.
        wide: The size from which loops are merged, or `None` for the usual one.
    """

    def __init__(self, function: Function, device: str = "cpu") -> None:
        lengths = [length for spec in function.input_specs for length in spec.shape]
        history, is_first = _history_of(function, device, lengths)
        # At the first size it is `None`, and every number is steady.
        self._history, self._steady = history, None if is_first else history.steady
        self.kernels = {} if self._steady is None else history.kernels
        moving = {now for now, then in zip(lengths, history.lengths, strict=False) if now != then}
        self.wide = _LONG // 4 if self._steady is not None and max(moving, default=0) > _LONG else None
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
        if self._steady is None:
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
        """A step in the form that serves every size.

        A long reduction to few results is cut, as threads will need it at some length. There is always a
        rest, and no new extent is a steady number.
        """
        if self._steady is None or type(step) is not Loop:
            return [step]
        loops, steady, taken = [step], self._steady - self._moving, self._steady | {0, 1}
        length = max((step.extents[axis] for axis in step.reduced), default=0)
        if self.wide and 2 * length >= _LONG and math.prod(step.extents[i] for i in step.kept) <= _PIECES:
            counts = range(min(length // _SHORTEST_PIECE, _PIECES) + 1, length // 2)
            loops = split_reduction(step, next((n for n in counts if not taken & {n, n + 1, length % n}), 2))
        return (
            replace(s, extents=tuple(n if n in steady else AnyLength(n) for n in s.extents)) for s in loops
        )

    def finish(self) -> None:
        """Note what this size has shown, for the next."""
        history = self._history
        history.steady = self._met if history.steady is None else history.steady & self._met
        for family, fixed in self._new:
            if fixed not in (known := history.templates.setdefault(family, [])):
                known.append(fixed)


def load_varying_literals(plan: Plan, is_steady: Callable[[Statement], bool] = lambda literal: True) -> None:
    """Load the literals that change with the size, or between many loops that can then share a kernel."""
    loops, varying = plan.loops, {}
    twins: defaultdict[Hashable, list[tuple[Statement, ...]]] = defaultdict(list)
    for body in {loop.body for loop in loops}:
        twins[tuple(s._replace(detail=None) if s.name == "literal" else s for s in body)].append(body)
    for group in twins.values():
        differs = [len(group) > FIXED_SIZES and len(set(column)) > 1 for column in zip(*group, strict=True)]
        for body in group:
            literals = [i for i, statement in enumerate(body) if statement.name == "literal"]
            varying[body] = [i for i in literals if not is_steady(body[i]) or differs[i]]
    loaded = dict.fromkeys(loop.body[i] for loop in loops for i in varying[loop.body])
    places: dict[Statement, Access] = {}
    for dtype in dict.fromkeys(literal.dtype for literal in loaded):
        own = [literal for literal in loaded if literal.dtype == dtype]
        pool = plan.constant(np.frombuffer(b"".join(literal.detail for literal in own), dtype).copy())
        places |= {literal: pool._replace(offset=offset) for offset, literal in enumerate(own)}
    for loop in loops if places else ():
        statements, reads = list(loop.body), list(loop.reads)
        for i in varying[loop.body]:
            reads.append(places[statements[i]]._replace(strides=(0,) * len(loop.extents)))
            statements[i] = Statement("load", statements[i].dtype, (), (len(reads) - 1, 0))
        loop.body, loop.reads = tuple(statements), reads
