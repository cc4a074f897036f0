"""Finding the runs of steps that repeat exactly, in time that is nearly linear in its length."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from adinterface._ir.function import Function, Step, functions_in, with_functions
from adinterface._ir.operation import Operation
from adinterface._libraries import Array, Spec
from adinterface._passes.cse import first_copies

MOVABLE = frozenset({"slice", "update", "slice_at", "update_at"})
"""The primitives whose region may move from one iteration to the next."""

LAG = 4
"""An iteration may read what was computed up to this many iterations before it."""

SMALL = 64
"""An array of up to this many elements may be stacked with no regard for memory."""

# A scan costs as much to prepare as so many steps, besides its body, which is compiled about three times.
_SCAN_COST, _BODY_COPIES = 150, 3
# The iterations that differ only in what they read are looked for in groups of up to this many.
_MOST_GROUPED = 10
_EXTENTS = {"reshape": "shape", "broadcast_to": "shape", "scan": "length"}
_MULTIPLIER = 0x9E3779B97F4A7C15


class Repeat(NamedTuple):
    """`iterations` repetitions of the `period` steps from `start`."""

    start: int
    period: int
    iterations: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.iterations


def _weight(step: Step) -> int:
    """What a step costs to prepare, in primitives."""
    return 1 + sum(_SCAN_COST + sum(map(_weight, body.steps)) for body in functions_in(step.params))


def _settings(step: Step, with_extents: bool) -> Hashable:
    """The parameters that all iterations of a loop must share. Padding can make up for their extents."""
    operation, _, params, _ = step
    if operation.name in MOVABLE:
        region = params["region"]
        strides = [type(span) is range and span.step for span in region.axes]
        return params.get("axes"), with_extents and region.shape, *strides
    if isinstance(operation, Operation):
        params = with_functions(params, operator.attrgetter("fingerprint"))
    if with_extents:
        return tuple(params.items())
    return tuple(item for item in params.items() if item[0] != _EXTENTS.get(operation.name))


def _outline(step: Step, function: Function) -> Hashable:
    """What a step does, to arrays of whatever extents."""
    specs = [function.specs[slot] for slot in (*step.args, *step.results)]
    return step.operation, _settings(step, False), *[(len(spec.shape), spec.dtype) for spec in specs]


class Table:
    """A function as arrays of integers. The slots of its results must rise from step to step, with no gap.

    Attributes:
        tokens: For each step, a number that it shares with those that do the same to like arguments.
        loose_tokens: The same, where the extents of the arrays and the length of a scan may differ.
        most_sizes: The most tokens that share a loose one.
        args: The arguments of all steps end to end, with one slot for equal constants.
        arg_starts, slot_starts: Where the arguments of each step start in `args`, and its first result.
        last_reads: For each slot, the last step that reads it. The outputs are read after the last.
    """

    def __init__(self, function: Function) -> None:
        steps, count = function.steps, len(function.steps)
        specs = dict(zip(map(id, function.specs), function.specs, strict=True))
        distinct: dict[Spec, int] = {}
        numbered = {key: distinct.setdefault(spec, len(distinct)) for key, spec in specs.items()}
        kinds = list(map(numbered.__getitem__, map(id, function.specs)))
        self._kinds, self._shapes = np.array(kinds, np.int64), [spec.shape for spec in distinct]
        self.sizes = np.array(list(map(math.prod, self._shapes)), np.int64)[self._kinds]
        numbers: dict[Hashable, int] = {}
        tokens, firsts, kind_of = [], list[Step](), kinds.__getitem__
        for step in steps:
            operation, args, params, _ = step
            key = operation, _settings(step, True) if params else (), *map(kind_of, args)
            tokens.append(number := numbers.setdefault(key, len(firsts)))
            if number == len(firsts):
                firsts.append(step)
        numbers = {}
        loose = [numbers.setdefault(_outline(step, function), len(numbers)) for step in firsts]
        self.tokens, self.loose_tokens = np.array(tokens, np.uint64), np.array(loose, np.uint64)[tokens]
        self.most_sizes = int(np.bincount(loose).max(initial=0))
        self.weights = np.cumsum([0, *np.array(list(map(_weight, firsts)), np.int64)[tokens].tolist()])
        arities = np.fromiter((len(step.args) for step in steps), np.int64, count)
        self.arg_starts = np.concatenate([[0], np.cumsum(arities)])
        self.slot_starts = np.array([*(step.results[0] for step in steps), len(kinds)])
        copies, same = first_copies(function), np.arange(len(kinds))
        same[list(copies)] = list(copies.values())
        self.args = same[np.fromiter(itertools.chain.from_iterable(step.args for step in steps), np.int64)]
        self._readers = np.repeat(np.arange(count), arities)
        self.last_reads = np.zeros(len(kinds), np.int64)
        np.maximum.at(self.last_reads, self.args, self._readers)
        self.last_reads[list(function.outputs)] = count
        self.is_constant = np.zeros(len(kinds), bool)
        self.is_constant[list(function.constants)] = True
        # A large constant that many iterations share would be stored once for each.
        is_rare = np.bincount(self.args, minlength=len(kinds)) <= 4
        # The offsets of an inner loop are no more than the steps that it replaced.
        is_scan = np.array([step.operation.name == "scan" for step in firsts], bool)[tokens]
        is_index = np.array([len(s.shape) == 1 and s.dtype.kind == "i" for s in distinct], bool)[self._kinds]
        is_rare[self.args[is_scan[self._readers] & is_index[self.args]]] = True
        self._stacks = self.is_constant & (is_rare | (self.sizes <= SMALL))

    def extents(self, slots: Array) -> Array:
        """The shapes of slots of one rank, as rows."""
        return np.array([self._shapes[kind] for kind in self._kinds[slots].tolist()], np.int64)

    def reads(self, repeat: Repeat) -> Array:
        """The arguments of a repeat, with a row for each iteration."""
        return self.args[self.arg_starts[repeat.start] : self.arg_starts[repeat.stop]].reshape(
            repeat.iterations, -1
        )

    def results(self, repeat: Repeat) -> Array:
        """The results of a repeat, with a row for each iteration."""
        return np.arange(*self.slot_starts[[repeat.start, repeat.stop]]).reshape(repeat.iterations, -1)

    def wiring(self, repeat: Repeat) -> bytes:
        """Which of its own results an iteration reads, and where."""
        last = Repeat(repeat.stop - repeat.period, repeat.period, 1)
        found: bytes = np.maximum(self.reads(last) - self.slot_starts[last.start], -1).tobytes()
        return found

    def is_worthwhile(self, repeat: Repeat) -> bool:
        weight = self.weights[repeat.start + repeat.period] - self.weights[repeat.start]
        return bool((repeat.iterations - _BODY_COPIES) * weight >= _SCAN_COST)

    def regular(self, repeat: Repeat, gathers: bool) -> int:
        """How many iterations from the first read their arguments in the same way."""
        reads, results, iterations = (
            self.reads(repeat),
            self.results(repeat),
            np.arange(repeat.iterations)[:, None],
        )
        base, model = results[0, 0], min(LAG, repeat.iterations - 1)
        expected = reads[model] + (iterations - model) * results.shape[1]
        is_carried = np.where(expected >= base, reads == expected, reads < base)
        is_given = (reads == reads[0]) | (self._stacks[reads] & self._stacks[reads[0]])
        if gathers:
            is_given |= (reads < base) & (self.sizes[reads] <= SMALL)
        fits = np.where(reads[model] >= base, is_carried, is_given).all(axis=1)
        # A large array that is kept only now and then ends the scan, which would keep it at every iteration.
        ends = repeat.start + (iterations + LAG + 1) * repeat.period
        is_kept = (self.last_reads[results] >= ends) & (self.sizes[results] > SMALL)
        fits[1:] &= ~(is_kept & (4 * is_kept.sum(axis=0) < repeat.iterations)).any(axis=1)[:-1]
        return repeat.iterations if fits.all() else int(np.argmin(fits))

    def longest(self, start: int, period: int, stop: int, gathers: bool) -> Repeat | None:
        """The regular repeat from `start`, if it is worth a scan. The period holds up to `stop`."""
        most, window = (stop - start) // period, 16
        if most <= _BODY_COPIES or not self.is_worthwhile(Repeat(start, period, most)):
            return None
        while (
            (iterations := self.regular(Repeat(start, period, min(window, most)), gathers)) == window < most
        ):
            window *= 4
        repeat = Repeat(start, period, iterations)
        return repeat if self.is_worthwhile(repeat) else None

    def best_phase(self, repeat: Repeat) -> int:
        """The step at which the fewest elements are alive, and so where an iteration should begin."""
        start, period, iterations = repeat
        first, last = self.arg_starts[
            [start + min(LAG, iterations - 1) * period + offset for offset in (0, period)]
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


def _within(table: Table, start: int, period: int, stop: int, gathers: bool) -> Iterator[Repeat]:
    """The regular repeats among steps whose tokens have this period."""
    failures = 0
    while (stop - start) // period > _BODY_COPIES:
        tried = (table.longest(start, period * group, stop, gathers) for group in range(1, _MOST_GROUPED + 1))
        if (repeat := next(filter(None, tried), None)) is None:
            # The first iterations are often unlike the rest. After that, ever longer leaps keep the search
            # linear.
            start, failures = start + period * 2 ** max(0, failures - LAG), failures + 1
            continue
        if phase := table.best_phase(repeat):
            repeat = table.longest(start + phase, repeat.period, stop, gathers) or repeat
        yield repeat
        start, failures = repeat.stop, 0


def _runs(flags: Array) -> Array:
    """The start and the stop of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def find_repeats(table: Table, tokens: Array, gathers: bool) -> list[Repeat]:
    """Repeats that do not overlap, in order. Of two nested loops, they are those of the inner one.

    With `gathers`, the iterations may also read small arrays that were computed apart from one another.

    Inside a repeat, a run of steps that is at least a period long next occurs exactly one period later. So
    the runs of 1, 2, 4... steps are hashed in turn, and each length finds the periods above its half.
    """
    found = []
    hashes, places, is_free = tokens + np.uint64(1), np.arange(len(tokens)), np.ones(len(tokens), bool)
    length, power = 1, _MULTIPLIER
    while len(places := places[(places < len(hashes)) & is_free[places]]) > length:
        order = places[np.argsort(hashes[places], kind="stable")]
        repeats = hashes[order[1:]] == hashes[order[:-1]]
        gaps = np.zeros(len(tokens) + 1, np.int64)
        gaps[order[:-1][repeats]] = np.diff(order)[repeats]
        recurs = np.zeros(len(tokens), bool)
        recurs[order[:-1][repeats]] = recurs[order[1:][repeats]] = True
        places = np.flatnonzero(recurs)
        gaps[(gaps > length) | (2 * gaps <= length)] = 0
        runs = _runs((gaps[:-1] > 0) & (gaps[:-1] == gaps[1:]))
        periods = gaps[runs[:, 0]]
        stops = np.minimum(runs[:, 1] + length + periods, len(tokens))
        is_heavy = table.weights[stops] - table.weights[runs[:, 0]] >= _SCAN_COST
        for start, period, stop in np.stack([runs[:, 0], periods, stops], axis=1)[is_heavy].tolist():
            # Hashes may collide.
            if (tokens[start : stop - period] == tokens[start + period : stop]).all():
                for first, last in (start + _runs(is_free[start:stop])).tolist():
                    for repeat in _within(table, first, period, last, gathers):
                        found.append(repeat)
                        is_free[repeat.start : repeat.stop] = False
        hashes = hashes[:-length] * np.uint64(power) + (hashes[length:] ^ hashes[length:] >> np.uint64(29))
        length, power = 2 * length, power * _MULTIPLIER % 2**64
    return sorted(found)


def _short_ones(table: Table, tokens: Array, model: Repeat, is_free: Array) -> Iterator[Repeat]:
    """The repeats of two iterations or more that are like `model`, among the steps that are free."""
    period, places = model.period, np.arange(len(tokens) - model.period + 1)
    for offset, token in enumerate(tokens[model.start : model.start + period]):
        places = places[(tokens[places + offset] == token) & is_free[places + offset]]
    found = set(places.tolist())
    for start in places.tolist():
        most = next(
            iterations for iterations in itertools.count() if start + iterations * period not in found
        )
        if most > 1 and (iterations := table.regular(Repeat(start, period, most), False)) > 1:
            repeat = Repeat(start, period, iterations)
            if is_free[start : repeat.stop].all() and table.wiring(repeat) == table.wiring(model):
                is_free[start : repeat.stop] = False
                found.difference_update(range(start, repeat.stop))
                yield repeat


def families(table: Table, tokens: Array, gathers: bool) -> list[list[Repeat]]:
    """`find_repeats`, with those that have like iterations together.

    The inner loop of a triangular nest is short at some iterations of the outer one. It is taken there too,
    since otherwise those iterations would not be like the rest.
    """
    alike, is_free = collections.defaultdict(list), np.ones(len(tokens), bool)
    for repeat in find_repeats(table, tokens, gathers):
        start, period, _ = repeat
        alike[tokens[start : start + period].tobytes(), table.wiring(repeat)].append(repeat)
        is_free[start : repeat.stop] = False
    for members in alike.values():
        if len({repeat.iterations for repeat in members}) > 2:
            members += _short_ones(table, tokens, members[0], is_free)
    return list(map(sorted, alike.values()))
