"""Finding where a right-hand side or an integrand jumps or is steep, along the curve that its value took.

Moving a jump changes the result, and no slope on either side shows it. Switches say where one may be and how
it moves. Only values tell a jump from a kink, and they also show a narrow slope or an unknown jump.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adinterface._core.errors import ConvergenceError, TraceError
from adinterface._custom.host_functions import host_function
from adinterface._custom.linear import pushed
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface.scipy._solving import evaluated
from adinterface.scipy.integrate._switches import switches_of

_QUARTERS, _FOURTH_DIFFERENCE = np.linspace(0, 1, 5), np.array([1, -4, 6, -4, 1])
# As fractions of the local scale of time: how closely a switch is located, how far from it the function is
# read, how near two must be to count as one, and a distance over which a jump still outweighs any slope.
_LOCATED, _BESIDE, _TOGETHER, _WIDE = 2.0**-44, 2.0**-36, 2.0**-32, 2.0**-24
NEAR = 2.0**-16
"""A step or a panel of this relative size sees what lies at its end."""
# The stages of a step see a feature that so many halvings reveal.
_SEEN = 3


class Crossing(NamedTuple):
    """A point just before the switch at position `which`, and the step to a point just after it."""

    t: Array
    y: Array
    which: Array
    dt: Array
    dy: Array
    captured: Arrays


class Gap(NamedTuple):
    """A sliver of time that holds a jump. It has no crossings if nothing moves it."""

    start: float
    end: float
    crossings: Sequence[Crossing]


def inset(t: Array, span: Array) -> Array:
    """How far inside an end of the range a function is read, since it may jump at the end itself."""
    return np.sign(span) * 2.0**-42 * (np.abs(t) + np.minimum(np.abs(span), 1) / 16)


def _spread(like: Array, first: int) -> Array:
    """Unrelated numbers of size about 1, which make a move generic."""
    numbers = 0.5 + np.sqrt(np.arange(first, first + like.size) + 0.3).reshape(like.shape) * 1000**0.5 % 1
    return numbers * np.exp(1j * numbers) if like.dtype.kind == "c" else numbers


def motion_of(levels: Function, field: Function, error: Array, *point: Array) -> Arrays:
    """The rates of a function's last output along a solution, and whether each would still pass through its
    present value despite an error in `y`. The first output of `field` is the slope of `y`."""

    def along(function: Function, *point: Array) -> Array:
        return pushed(function, point, [0, 1], [np.ones(()), field(*point)[0]])[-1]

    rates, y = derive(lambda *point: [along(levels, *point)], levels.input_specs), point[1]
    shift = error.astype(y.dtype) * _spread(y, 0)
    doubt, (rate,) = np.abs(pushed(levels, point, [1], [shift])[-1]) + 1e-15 * np.abs(point[0]), rates(*point)
    return [rate, (rate != 0) & ~(rate * rate <= 2 * np.abs(along(rates, *point)) * doubt)]


@dataclass
class Survey:
    """One search.

    Attributes:
        what: The function, for messages.
        function: Of `(t, y, *captured)`. Its first output is the slope of `y`, and its last may jump.
        wanted: Its inputs that are differentiated.
        sample: For some times, a row each of the values that may jump, and of the pieces to watch.
        curve: For a time, `y` and the slope of its interpolant.
        sizes: The size of each element of `y`, and `error(y)` its error.
    """

    what: str
    function: Function
    captured: Arrays
    wanted: Sequence[int]
    sample: Callable[[Array], Arrays]
    curve: Callable[[float], Arrays]
    sizes: Array
    error: Callable[[Array], Array]

    def __call__(self, knots: Array, floor: Array) -> tuple[Array, list[Gap]]:
        """More knots, around each narrow slope and switch, and the gaps. A change below `floor` is noise."""
        with np.errstate(all="ignore"):
            more, brackets = self._narrowed(knots, floor)
            gaps, sides = list[Gap](), []
            for low, high, scale, is_jump in self._merged(brackets, knots):
                more = more[np.abs(more - low) > NEAR * scale]  # Those only led here.
                if is_jump:
                    self._add(gaps, low, high, scale)
                else:  # A derivative may jump where the value does not, as at a dose of zero.
                    sides += [low, high]
        return np.append(more, sides), gaps

    def _narrowed(self, knots: Array, floor: Array) -> tuple[Array, Array]:
        """Those knots, and the two ends and the scale of each sliver in which something changes."""
        lows, highs, span = knots[:-1], knots[1:], abs(knots[-1] - knots[0])
        scales = np.minimum(np.abs(lows), span) + np.abs(highs - lows)
        more, slivers, least, depth = [np.zeros(0)], [np.zeros((0, 3))], None, 0
        while len(lows):
            times = lows[:, None] + (highs - lows)[:, None] * _QUARTERS
            times[:, -1] = highs
            values, pieces = (x.reshape(len(lows), 5, x.shape[1]) for x in self.sample(times.reshape(-1)))
            if (is_lost := np.isnan(values).any(2)).any():  # At a jump itself the value may be 0 / 0.
                values[is_lost] = self.sample((times + _LOCATED / 8 * scales[:, None])[is_lost])[0]
            bumps = np.abs(_FOURTH_DIFFERENCE @ values)
            if least is None:
                # Halving takes most of a smooth bump, half of a kink's, and nothing of a jump's.
                least = floor + 1e-7 * np.fmax.reduce(np.abs(values), (0, 1)) + bumps / 8
            is_rough = np.any(bumps > least + 0.02 * np.abs(values - values[:, :1]).max(1), 1)
            if is_rough.sum() > 4 * len(knots) + 256:  # It is rough all over, as noise is.
                is_rough[:] = False
            has_switched = np.any(np.nan_to_num(np.diff(pieces, axis=1)) != 0, 2)
            is_last = np.abs(highs - lows) <= _LOCATED * scales + 2.0**-49 * np.abs(lows)
            slivers.append(np.stack([lows, highs, scales], 1)[is_last & (is_rough | has_switched.any(1))])
            is_steep = is_rough & ~is_last & ~has_switched.any(1)
            more += [times[is_steep, ::2].reshape(-1)] if depth >= _SEEN else []
            # What is rough is halved, and a switch alone is followed into its quarter.
            halves = np.repeat(np.flatnonzero(is_rough & ~is_last), 2)
            rows, quarters = np.nonzero(has_switched & (~is_rough & ~is_last)[:, None])
            firsts = np.concatenate([np.arange(len(halves)) % 2 * 2, quarters])
            rows, lengths = np.concatenate([halves, rows]), np.repeat([2, 1], [len(halves), len(rows)])
            lows, highs = times[rows, firsts], times[rows, firsts + lengths]
            scales, least, depth = scales[rows], least[rows], depth + 1
        return np.concatenate(more), np.concatenate(slivers)

    def _merged(self, slivers: Array, knots: Array) -> Array:
        """The slivers, in order and with neighbours merged, each with whether the values jump across it."""
        if not len(slivers):
            return slivers
        sign = np.sign(knots[-1] - knots[0])
        lows, highs, scales = slivers[np.argsort(sign * slivers[:, 0])].T
        is_apart = sign * (lows[1:] - highs[:-1]) > _TOGETHER * scales[1:] + 2.0**-44 * np.abs(lows[1:])
        firsts, lasts = np.append(True, is_apart), np.append(is_apart, True)
        lows, highs, scales = lows[firsts], highs[lasts], scales[firsts]
        near, far = (sign * (x * scales + 2.0**-6 * x * np.abs(lows)) for x in (_LOCATED, _WIDE))
        times = np.stack([lows - far, lows - near, highs + near, highs + far], 1)
        times = times.clip(*sorted(knots[[0, -1]]))
        values = self.sample(times.reshape(-1))[0].reshape(len(lows), 4, -1)
        rise, beside = np.abs(values[:, 2] - values[:, 1]), np.abs(values[:, 1::2] - values[:, ::2]).min(1)
        is_jump = rise > beside + 1e-13 * np.abs(values[:, 1])
        # A cusp keeps rising on one side, and so does the slope of the curve itself.
        is_jump &= rise > np.abs(values[:, 1::2] - values[:, ::2]).max(1) / 8
        return np.stack([times[:, 1], times[:, 2], scales, is_jump.any(1)], 1)

    def _slopes(self, point: Arrays, tangents: Arrays) -> Arrays:
        """The pieces, the levels, and the tangents of those."""
        levels, inputs = switches_of(self.function), (0, 1, *self.wanted)

        def body(*args: Array) -> Arrays:
            return pushed(levels, args[: levels.arity], inputs, args[levels.arity :])

        args = [np.array(x) for x in (*point, *tangents)]
        pieces, found, _, slopes = evaluated(levels, (Survey, inputs), body, args)
        return [pieces, found, slopes]

    def _moved(self, moves: Arrays, size: float) -> list[Array]:
        captured = list(self.captured)
        for position, move in zip(self.wanted, moves, strict=True):
            captured[position - 2] = np.asarray(captured[position - 2] + size * move, move.dtype)
        return captured

    def _add(self, gaps: list[Gap], low: float, high: float, scale: float) -> None:
        """Note the jump between two times, as a crossing for each surface that it lies on."""
        (y, velocity), later, sign = self.curve(low), self.curve(high)[0], np.sign(high - low)
        varied, first = [self.captured[position - 2] for position in self.wanted], y.size
        shift, moves = self.sizes * _spread(y, 0), []
        for x in varied:
            moves.append(np.asarray(np.where(x == 0, 1, np.abs(x)) * _spread(x, first), x.dtype))
            first += x.size
        still = [np.zeros_like(x) for x in varied]
        before, levels, rates = self._slopes([low, y, *self.captured], [1.0, velocity, *still])
        after = self._slopes([high, later, *self.captured], [0.0, shift, *moves])[0]
        pushes = self._slopes([low, y, *self.captured], [0.0, shift, *moves])[2]
        offsets, delays = -levels / rates, -pushes / rates
        # A level that is not near zero changed its piece only because an earlier switch made it jump.
        is_near = np.abs(offsets) <= 4 * abs(high - low) + 2.0**-46 * np.abs(delays)
        has_flipped = np.nan_to_num(after - before) != 0
        found = np.flatnonzero(has_flipped & is_near)
        if not np.any(delays[found]):
            if not len(found) and not np.any(has_flipped & (rates == 0) & (pushes == 0)):
                self._require_fixed([low, high], [y, later], shift, moves)
            gaps.append(Gap(low, high, []))
            return
        found = found[np.argsort(sign * delays[found])]
        offsets, delays, reach = sign * offsets[found], sign * delays[found], np.abs(delays[found]).max()
        margin = _BESIDE * scale + 2.0**-47 * (abs(low) + reach)
        # Surfaces that meet here are parted by a small generic move, and then crossed one by one.
        starts = np.flatnonzero(np.append(True, np.diff(delays) > 1e-6 * reach))
        size = 4 * (margin + np.ptp(offsets)) / np.diff(delays[starts]).min(initial=np.inf)
        offsets, captured = offsets + size * delays, self._moved(moves, size)
        edges = sign * np.append(np.minimum.reduceat(offsets, starts) - margin, offsets.max() + margin)
        times, states = low + edges, y + size * shift + edges[:, None] * velocity
        crossings = []
        for i, which in enumerate(found[starts]):
            points = [(np.asarray(times[j]), states[j]) for j in (i, i + 1)]
            dt, dy = (np.asarray(new - old) for old, new in zip(*points, strict=True))
            crossings.append(Crossing(*points[0], np.asarray(which), dt, dy, captured))
            if delays[starts[i]] and not self._passes(points, captured, which, rates[which], gaps):
                return
        gaps.append(Gap(low, high, crossings))

    def _passes(
        self, points: Sequence[Arrays], captured: Arrays, which: int, rate: float, gaps: list[Gap]
    ) -> bool:
        """Whether the equations go through a switch as the curve does. If not, it undoes or raises."""
        levels = switches_of(self.function)
        motion = functools.partial(motion_of, levels, self.function)
        (arriving, is_clear), (leaving, _) = (
            [x[which] for x in evaluated(levels, motion_of, motion, [self.error(y), t, y, *captured])]
            for t, y in points
        )
        where = f"{self.what} has no derivative, because at {points[0][0]:.6g}"
        if arriving * rate <= 0 and gaps and which in [crossing.which for crossing in gaps[-1].crossings]:
            gaps.pop()  # The interpolant of a step with a jump in it wavers.
            return False
        if arriving * rate <= 0 or not is_clear:
            raise ConvergenceError(
                f"{where} it meets a switch at a tangent, to within the tolerances.\n"
                "Tighten them if it does cross there, or else smooth the switch, as with np.tanh."
            )
        beyond = np.sign(
            host_function(levels)([*points[1], *captured])[1][which] * (points[1][0] - points[0][0])
        )
        if leaving * beyond < -1e-6 * abs(arriving):
            raise ConvergenceError(
                f"{where} it chatters: both sides of a switch drive the state back to it.\n"
                "Smooth the switch, as with np.tanh, or end the solve there with a terminal event."
            )
        return True

    def _require_fixed(self, times: Sequence[float], states: Arrays, shift: Array, moves: Arrays) -> None:
        """Raise unless a jump that no switch accounts for stays where it is, as one in data does."""
        run, rises = host_function(self.function), []
        for size in 0, 1e-7, -1e-7:
            ends = [
                np.array(run([np.asarray(t), y + size * shift, *self._moved(moves, size)])[-1])
                for t, y in zip(times, states, strict=True)
            ]
            rises.append(np.abs(ends[1] - ends[0]).max())
        if min(rises) < rises[0] / 2:
            raise TraceError(
                f"{self.what} has no derivative, because its function jumps at {times[0]:.6g}, inside a "
                "custom rule, a solver or a factorisation, and that place moves.\n"
                "Write the jump outside that step, with `if` or np.where."
            )
