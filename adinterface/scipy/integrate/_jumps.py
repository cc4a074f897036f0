"""Finding a jump in a right-hand side or an integrand, at a time that depends on what is differentiated.

Moving such a jump changes the result, and no derivative of the function on either side shows it. A kink is
harmless. Only values tell the two apart, so each switch is located, and the function is read beside it.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import numpy as np

from adinterface._core.errors import TraceError
from adinterface._custom.formulas import specs_of
from adinterface._custom.host_functions import compiled
from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Operation
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, is_inexact
from adinterface._passes.licm import scanned
from adinterface.scipy.integrate._stages import polynomial_at, row
from adinterface.scipy.integrate._trajectory import steps_at_once

# A switch is located to the first fraction of a step. A jump is as high across that as across the second.
_NARROW, _WIDE = 2.0**-42, 2.0**-18


def _switches(function: Function, args: Arrays, inputs: Collection[int]) -> list[Array]:
    """The whole numbers and truth values that a function makes of floats that come from these inputs."""
    values, moving, found = function.with_constants(args), set(inputs), []
    for operation, slots, params, results in function.steps:
        operands, varied = [values[slot] for slot in slots], [i for i, s in enumerate(slots) if s in moving]
        made = operation(*operands, **params)
        values[results[0] : results[-1] + 1] = made = made if isinstance(operation, Operation) else [made]
        if not varied or operation.name == "stop_gradient":
            continue
        if isinstance(operation, Operation):
            for branch in params.get("branches", ()):
                found += _switches(branch, operands[1:], [position - 1 for position in varied])
        elif not operation.differentiable or not is_inexact(made[0].dtype):
            found += made
            continue
        elif operation.name == "remainder":
            found.append(operands[0] // operands[1])
        moving.update(slot for slot in results if is_inexact(function.specs[slot].dtype))
    return found


def _search(function: Function, switches: Function, count: Array, floor: Array, *inputs: Array) -> Arrays:
    """The time of the first jump within `count` steps, or NaN."""
    columns, captured = inputs[:5], inputs[5:]

    def step(position: Array, _: Array) -> Arrays:
        start, width, polynomial, *ends = (row(column, position) for column in columns)

        def at(which: Function, fraction: Array) -> list[Array]:
            return which(start + fraction * width, polynomial_at(polynomial, fraction), *captured)

        def has_switched(fraction: Array) -> Array:
            pairs = zip(at(switches, fraction), first, strict=True)
            return functools.reduce(np.logical_or, (np.any(now != before) for now, before in pairs))

        def halve(low: Array, high: Array) -> Arrays:
            is_past = has_switched(middle := (low + high) / 2)
            return [np.where(is_past, low, middle), np.where(is_past, middle, high)]

        first = at(switches, ends[0])
        is_due = has_switched(ends[1])
        low, high = looped(lambda low, high: is_due & (high - low > _NARROW), halve, ends)
        fractions = [np.stack([low, high, low - _WIDE, high + _WIDE])]
        (values,) = scanned(functools.partial(at, function), [], fractions, 4)
        least = np.abs(values[3] - values[2]) / 2 + 1e-12 * np.abs(values[0]) + floor
        is_jump = np.abs(values[1] - values[0]) > least
        return [position + 1, np.where(is_due & np.any(is_jump), start + low * width, np.nan)]

    start = [np.zeros((), np.int64), np.asarray(np.nan)]
    return looped(lambda i, time: (i < count) & np.isnan(time), step, start)[1:]


def switches_of(function: Function, inputs: Sequence[int]) -> Function:
    """`_switches` as a function. It has no outputs if nothing can jump."""
    if (key := (_switches, *inputs)) not in function.derived:
        function.derived[key] = derive(lambda *args: _switches(function, args, inputs), function.input_specs)
    switches: Function = function.derived[key]
    return switches


def refuse_jumps(
    what: str,
    function: Function,
    inputs: Sequence[int],
    knots: Array,
    polynomials: Array,
    captured: Arrays,
    tolerance: float,
) -> None:
    """Raise if `function(t, y, *captured)` jumps where its `inputs` decide, with `y` as in a `Trajectory`.

    A jump does not count if it adds less than `tolerance` to the integral over all the knots. The
    function must have switches.
    """
    switches, count = switches_of(function, inputs), len(knots) - 1
    if not count:
        return
    # Steps overlap, for a switch on a knot. A value at either far end, such as a zero's sign, lasts no time.
    lows, highs = np.zeros(count), np.full(count, 1 + _NARROW)
    lows[0], highs[-1] = _NARROW, 1 - _NARROW
    room, columns = steps_at_once(polynomials[0].size), [knots, np.diff(knots), polynomials, lows, highs]
    for start in range(0, count, room):
        chosen = np.minimum(np.arange(start, start + room), count - 1)
        numbers = min(room, count - start), tolerance / abs(knots[-1] - knots[0])
        args = [*map(np.asarray, numbers), *(column[chosen] for column in columns), *captured]
        if (key := (_search, polynomials.shape[1])) not in switches.derived:
            switches.derived[key] = derive(functools.partial(_search, function, switches), specs_of(args))
        if not np.isnan(time := compiled(switches.derived[key])(args)[0]):
            raise TraceError(
                f"{what} jumps at {time:.6g}, a point that depends on the state or on what is "
                "differentiated. That is an event, which has no derivative rule.\n"
                "Integrate up to that point and on from it, with the point as a limit, or smooth the jump."
            )
