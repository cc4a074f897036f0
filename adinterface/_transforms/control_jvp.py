"""The JVP of each operation of control flow: the same operation, on a body that also carries tangents."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from adinterface._ir.control import checkpoint, cond, while_loop
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, bits_of, parted, specs_of
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import derive
from adinterface._ir.rules import registers
from adinterface._libraries import Array
from adinterface._passes.licm import hoisted_scan
from adinterface._transforms.control_vjp import active_inputs, nonzero, or_zeros
from adinterface._transforms.jvp import jvp


def _order(count: int, moving: Sequence[int]) -> list[int]:
    """Where each of `count` arrays stands, with its tangent right after it if it is among the `moving`."""
    return sorted(range(count + len(moving)), key=[*range(count), *moving].__getitem__)


def _interleaved(arrays: Arrays, tangents: Derivatives, moving: Sequence[int]) -> list[Array]:
    given = nonzero(tangents)
    joined = [*arrays, *or_zeros(given, moving, specs_of(arrays), [*given.values(), *arrays])]
    return [joined[i] for i in _order(len(arrays), moving)]


def _separated(arrays: Arrays, moving: Sequence[int]) -> tuple[Arrays, Derivatives]:
    """The inverse of `_interleaved`."""
    count = len(arrays) - len(moving)
    found = dict(zip(_order(count, moving), arrays, strict=True))
    tangents = {position: found[i] for i, position in enumerate(moving, count)}
    return [found[i] for i in range(count)], [*map(tangents.get, range(count))]


def _with_tangents(body: Function, active: Sequence[int], moving: Sequence[int]) -> Function:
    """`body`, with a tangent after each of the inputs at `active` and the outputs at `moving`."""
    if (key := ("jvp", tuple(active), tuple(moving))) not in body.derived:
        specs = [*body.input_specs, *(body.specs[i] for i in active)]
        body.derived[key] = derive(
            lambda *inputs: _interleaved(*jvp(body, *_separated(inputs, active)), moving),
            [specs[i] for i in _order(body.arity, active)],
        )
    found: Function = body.derived[key]
    return found


def _moving(sources: Sequence[int], active: Sequence[int], states: int = 0) -> list[int]:
    """The outputs that have tangents. A state has one if it does as an input."""
    return [j for j, bits in enumerate(sources) if (j in active if j < states else bits & bits_of(active))]


@registers("jvp", "scan")
def _of_scan(args: Arrays, tangents: Derivatives, params: Params) -> tuple[Arrays, Derivatives]:
    body, states = params["body"], params["states"]
    active = active_inputs(body, states, list(nonzero(tangents)))
    moving, edges = _moving(body.sources, active, states), (0, states, states + params["items"])
    counts = [b - a + sum(a <= i < b for i in active) for a, b in itertools.pairwise(edges)]
    state, xs, captured = parted(_interleaved(args, tangents, active), *counts)
    step = _with_tangents(body, active, moving)
    return _separated(hoisted_scan(step, state, xs, captured, params["length"], params["reverse"]), moving)


@registers("jvp", "while_loop")
def _of_while(args: Arrays, tangents: Derivatives, params: Params) -> tuple[Arrays, Derivatives]:
    body = params["body"]
    active = active_inputs(body, states := len(body.outputs), list(nonzero(tangents)))
    step = _with_tangents(body, active, moving := _moving(body.sources, active, states))
    return _separated(while_loop(*_interleaved(args, tangents, active), body=step), moving)


@registers("jvp", "cond")
def _of_cond(args: Arrays, tangents: Derivatives, params: Params) -> tuple[Arrays, Derivatives]:
    given, count = list(nonzero(tangents)), len(params["branches"][0].outputs)
    moving = _moving(cond.sources(len(args), count, params), given)
    of_branch = functools.partial(_with_tangents, active=[i - 1 for i in given], moving=moving)
    branches = tuple(map(of_branch, params["branches"]))
    return _separated(cond(*_interleaved(args, tangents, given), branches=branches), moving)


@registers("jvp", "checkpoint")
def _of_checkpoint(args: Arrays, tangents: Derivatives, params: Params) -> tuple[Arrays, Derivatives]:
    body, active = params["body"], list(nonzero(tangents))
    step = _with_tangents(body, active, moving := _moving(body.sources, active))
    return _separated(checkpoint(*_interleaved(args, tangents, active), body=step), moving)
