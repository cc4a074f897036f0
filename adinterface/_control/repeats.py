"""Finding the stretches of a function that repeat exactly, in time that is nearly linear in its length."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.function import Function, Step
from adinterface._core.operation import Operation
from adinterface._core.primitive import Params
from adinterface._libraries import Array

MOVABLE = frozenset({"slice", "update", "slice_at", "update_at"})
"""The primitives whose region may move from turn to turn."""

LAG = 4
"""A turn may read what was computed up to this many turns before it."""

SMALL = 64
"""An array of up to this many elements may be stacked with no regard for memory."""

# A scan costs as much to prepare as so many steps, besides its body, which is compiled about three times.
_SCAN_COST, _BODY_COPIES = 150, 3
# The turns that differ only in what they read are looked for in groups of up to this many.
_MOST_GROUPED = 10
_MULTIPLIER = 0x9E3779B97F4A7C15


class Stretch(NamedTuple):
    """`turns` repetitions of the `period` steps from `start`."""

    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns


def first_copies(function: Function) -> dict[int, int]:
    """For each constant that equals an earlier one bit for bit, the slot of that one."""
    seen: dict[Hashable, int] = {}
    copies = {}
    for slot, array in function.constants.items():
        data = array.tobytes()
        first = seen.setdefault((function.specs[slot], hash(data)), slot)
        if first != slot and function.constants[first].tobytes() == data:
            copies[slot] = first
    return copies


class Bodies:
    """One `Function` for all that are the same."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, Function] = {}
        self._by_identity: dict[Function, Function] = {}

    def params(self, params: Params) -> dict[str, Any]:
        return {name: self._shared(value) for name, value in params.items()}

    def _shared(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._shared, value))
        if type(value) is not Function:
            return value
        if value not in self._by_identity:
            steps = [(*step[:2], *self.params(step.params).items(), step.results) for step in value.steps]
            constants = [(slot, array.tobytes()) for slot, array in value.constants.items()]
            key = value.arity, *map(tuple, (value.specs, constants, steps, value.outputs))
            self._by_identity[value] = self._by_content.setdefault(key, value)
        return self._by_identity[value]


def functions_in(params: Params) -> Iterator[Function]:
    for value in params.values():
        yield from (item for item in (value if type(value) is tuple else [value]) if type(item) is Function)


def _weight(step: Step) -> int:
    """What a step costs to prepare, in primitives."""
    return 1 + sum(_SCAN_COST + sum(map(_weight, body.steps)) for body in functions_in(step.params))


class Table:
    """A function as arrays of integers. The slots of its results must rise from step to step, with no gap.

    Attributes:
        tokens: For each step, a number that it shares with those that do the same to like arguments.
        args: The arguments of all steps end to end, with one slot for equal constants.
        arg_starts, slot_starts: Where the arguments of each step start in `args`, and its first result.
        last_reads: For each slot, the last step that reads it. The outputs are read after the last.
    """

    def __init__(self, function: Function, bodies: Bodies) -> None:
        steps, count = function.steps, len(function.steps)
        numbers: dict[Hashable, int] = {}
        kinds = [numbers.setdefault(spec, len(numbers)) for spec in function.specs]
        self.sizes = np.array([math.prod(spec.shape) for spec in numbers], np.int64)[kinds]  # type: ignore[attr-defined]
        tokens, weights = [], np.ones(count + 1, np.int64)
        for position, step in enumerate(steps):
            operation, args, params, _ = step
            key: tuple[Any, ...] = (operation, *[kinds[slot] for slot in args])
            if operation.name in MOVABLE:
                spans = params["region"].axes
                key += (params.get("axes"), *[type(s) is range and (len(s), s.step) for s in spans])
            elif isinstance(operation, Operation):
                key, weights[position + 1] = (*key, *bodies.params(params).items()), _weight(step)
            elif params:
                key += tuple(params.items())
            tokens.append(numbers.setdefault(key, len(numbers)))
        self.tokens, self.weights = np.array(tokens, np.uint64), np.cumsum(weights)
        arities = np.fromiter((len(step.args) for step in steps), np.int64, count)
        self.arg_starts = np.concatenate([[0], np.cumsum(arities)])
        self.slot_starts = np.array([*(step.results[0] for step in steps), len(kinds)])
        copies, firsts = first_copies(function), np.arange(len(kinds))
        firsts[list(copies)] = list(copies.values())
        self.args = firsts[np.fromiter(itertools.chain.from_iterable(step.args for step in steps), np.int64)]
        self._readers = np.repeat(np.arange(count), arities)
        self.last_reads = np.zeros(len(kinds), np.int64)
        np.maximum.at(self.last_reads, self.args, self._readers)
        self.last_reads[list(function.outputs)] = count
        self.is_constant = np.zeros(len(kinds), bool)
        self.is_constant[list(function.constants)] = True
        # A large constant that many turns share would be stored once for each.
        is_rare = np.bincount(self.args, minlength=len(kinds)) <= 4
        self._stacks = self.is_constant & (is_rare | (self.sizes <= SMALL))

    def reads(self, stretch: Stretch) -> Array:
        """The arguments of a stretch, with a row for each turn."""
        return self.args[self.arg_starts[stretch.start] : self.arg_starts[stretch.stop]].reshape(
            stretch.turns, -1
        )

    def results(self, stretch: Stretch) -> Array:
        """The results of a stretch, with a row for each turn."""
        return np.arange(*self.slot_starts[[stretch.start, stretch.stop]]).reshape(stretch.turns, -1)

    def is_worthwhile(self, stretch: Stretch) -> bool:
        weight = self.weights[stretch.start + stretch.period] - self.weights[stretch.start]
        return bool((stretch.turns - _BODY_COPIES) * weight >= _SCAN_COST)

    def _regular(self, stretch: Stretch, gathers: bool) -> int:
        """How many turns from the first read their arguments in the same way."""
        reads, results, turns = self.reads(stretch), self.results(stretch), np.arange(stretch.turns)[:, None]
        base, model = results[0, 0], min(LAG, stretch.turns - 1)
        expected = reads[model] + (turns - model) * results.shape[1]
        is_carried = np.where(expected >= base, reads == expected, reads < base)
        is_given = (reads == reads[0]) | (self._stacks[reads] & self._stacks[reads[0]])
        if gathers:
            is_given |= (reads < base) & (self.sizes[reads] <= SMALL)
        fits = np.where(reads[model] >= base, is_carried, is_given).all(axis=1)
        # A large array that is kept only now and then ends the scan, which would keep it at every turn.
        ends = stretch.start + (turns + LAG + 1) * stretch.period
        is_kept = (self.last_reads[results] >= ends) & (self.sizes[results] > SMALL)
        fits[1:] &= ~(is_kept & (4 * is_kept.sum(axis=0) < stretch.turns)).any(axis=1)[:-1]
        return stretch.turns if fits.all() else int(np.argmin(fits))

    def longest(self, start: int, period: int, stop: int, gathers: bool) -> Stretch | None:
        """The regular stretch from `start`, if it is worth a scan. The period holds up to `stop`."""
        most, window = (stop - start) // period, 16
        if most <= _BODY_COPIES or not self.is_worthwhile(Stretch(start, period, most)):
            return None
        while (turns := self._regular(Stretch(start, period, min(window, most)), gathers)) == window < most:
            window *= 4
        stretch = Stretch(start, period, turns)
        return stretch if self.is_worthwhile(stretch) else None

    def best_phase(self, stretch: Stretch) -> int:
        """The step of a turn at which the fewest elements are alive, and so where a turn should begin."""
        start, period, turns = stretch
        first, last = self.arg_starts[
            [start + min(LAG, turns - 1) * period + offset for offset in (0, period)]
        ]
        is_inside = self.args[first:last] >= self.slot_starts[start]
        slots, readers = self.args[first:last][is_inside], self._readers[first:last][is_inside]
        makers = np.searchsorted(self.slot_starts, slots, "right") - 1
        width = self.slot_starts[start + period] - self.slot_starts[start]
        lives = np.zeros(width, np.int64)
        np.maximum.at(lives, (slots - self.slot_starts[start]) % width, readers - makers)
        own = np.arange(width) + self.slot_starts[start]
        births, changes = (
            np.searchsorted(self.slot_starts, own, "right") - start,
            np.zeros((LAG + 3) * period),
        )
        np.add.at(changes, births, self.sizes[own] + 1)
        np.add.at(changes, births + lives, -self.sizes[own] - 1)
        return int(np.argmin(np.cumsum(changes).reshape(-1, period).sum(axis=0)))


def _within(table: Table, start: int, period: int, stop: int, gathers: bool) -> Iterator[Stretch]:
    """The regular stretches among steps whose tokens have this period."""
    failures = 0
    while (stop - start) // period > _BODY_COPIES:
        tried = (table.longest(start, period * group, stop, gathers) for group in range(1, _MOST_GROUPED + 1))
        if (stretch := next(filter(None, tried), None)) is None:
            # The first turns are often unlike the rest. After that, ever longer leaps keep the search linear.
            start, failures = start + period * 2 ** max(0, failures - LAG), failures + 1
            continue
        if phase := table.best_phase(stretch):
            stretch = table.longest(start + phase, stretch.period, stop, gathers) or stretch
        yield stretch
        start, failures = stretch.stop, 0


def _runs(flags: Array) -> Array:
    """The start and the stop of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def stretches(table: Table, gathers: bool) -> list[Stretch]:
    """Stretches that do not overlap, in order. Of two nested loops, they are those of the inner one.

    With `gathers`, the turns may also read small arrays that were computed apart from one another.

    Inside a stretch, a run of steps that is at least a period long next occurs exactly one period later. So
    the runs of 1, 2, 4... steps are hashed in turn, and each length finds the periods above its half.
    """
    tokens, found = table.tokens, []
    hashes, places, is_free = tokens + np.uint64(1), np.arange(len(tokens)), np.ones(len(tokens), bool)
    length, power = 1, _MULTIPLIER
    while len(places := places[(places < len(hashes)) & is_free[places]]) > length:
        order = places[np.argsort(hashes[places], kind="stable")]
        repeats = hashes[order[1:]] == hashes[order[:-1]]
        gaps = np.zeros(len(tokens) + 1, np.int64)
        gaps[order[:-1][repeats]] = np.diff(order)[repeats]
        places = np.union1d(order[:-1][repeats], order[1:][repeats])
        gaps[(gaps > length) | (2 * gaps <= length)] = 0
        runs = _runs((gaps[:-1] > 0) & (gaps[:-1] == gaps[1:]))
        periods = gaps[runs[:, 0]]
        stops = np.minimum(runs[:, 1] + length + periods, len(tokens))
        is_heavy = table.weights[stops] - table.weights[runs[:, 0]] >= _SCAN_COST
        for start, period, stop in np.stack([runs[:, 0], periods, stops], axis=1)[is_heavy].tolist():
            # Hashes may collide.
            if (tokens[start : stop - period] == tokens[start + period : stop]).all():
                for first, last in (start + _runs(is_free[start:stop])).tolist():
                    for stretch in _within(table, first, period, last, gathers):
                        found.append(stretch)
                        is_free[stretch.start : stretch.stop] = False
        hashes = hashes[:-length] * np.uint64(power) + (hashes[length:] ^ hashes[length:] >> np.uint64(29))
        length, power = 2 * length, power * _MULTIPLIER % 2**64
    return sorted(found)
