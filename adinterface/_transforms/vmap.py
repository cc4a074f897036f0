"""Batching (vmap): each tracer stands for one row of an array with an extra first axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir import rules
from adinterface._ir.building import branched, looped
from adinterface._ir.control import Control, cond, scan
from adinterface._ir.function import Function, with_functions
from adinterface._ir.operation import Arrays, Operation, bits_of, parted, specs_of
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import derive, expanded
from adinterface._ir.tracing import ON_ARRAYS, Trace, Tracer
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface._primitives.shapes import broadcast_to, take

_ALL = itertools.repeat(True)


def _widened(arrays: Arrays, batched: Iterable[bool], needed: Iterable[bool], size: int) -> list[Array]:
    """The arrays, with the axis of the batch wherever it is `needed`, though they do not vary along it."""
    return [
        broadcast_to(array, shape=(size, *array.shape)) if needs and not has else array
        for array, has, needs in zip(arrays, batched, needed, strict=False)
    ]


def _varying(operation: Operation, batched: Sequence[bool], results: int, params: Params) -> list[bool]:
    """Whether each result may differ from row to row."""
    bits = bits_of(position for position, flag in enumerate(batched) if flag)
    return [bool(bits & own) for own in operation.reads(len(batched), results, params)]


def _first_row(batch: Array) -> Array:
    return batch[0] if batch.shape[0] else zeros(Spec(batch.shape[1:], batch.dtype))


class Batch(Trace):
    """A tracer's inner value is the whole batch."""

    has_values = False

    def row(self, batch: Value) -> Tracer:
        return Tracer(self, batch, None, batch.shape[1:], batch.dtype)

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        values, batched = [*map(self.lower, args)], [*map(self.owns, args)]
        return self.row(primitive.batch(self.interpreter.backend, values, batched, params))

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        backend, batched = self.interpreter.backend, [*map(self.owns, args)]
        results = operation.batch(backend, [*map(self.lower, args)], batched, params)
        return [
            self.row(y) if flag else rules.on_values(backend, lambda one: map(_first_row, one), [y])[0]
            for y, flag in zip(results, _varying(operation, batched, len(results), params), strict=True)
        ]


def _batch_into(
    function: Function, args: Arrays, batched: Sequence[bool], needed: Iterable[bool], size: int
) -> list[Array]:
    """The outputs for a batch. One that cannot vary has its axis only if that is `needed`."""
    trace = Batch(ON_ARRAYS)
    inputs = [trace.row(arg) if flag else arg for arg, flag in zip(args, batched, strict=True)]
    outputs = ON_ARRAYS.run(function, inputs, differentiates=False)
    return _widened([*map(trace.lower, outputs)], map(trace.owns, outputs), needed, size)


@rules.registers("vmap", "function")
def vmap(function: Function, args: Arrays, batched: Sequence[bool]) -> list[Array]:
    """The outputs for each row of the `batched` arguments, stacked. As `vjp`, it takes arrays of any kind."""
    return _batch_into(function, args, batched, _ALL, rules.batch_size(args, batched))


@rules.registers("vmap", "step")
def _of_step(step: Primitive | Operation, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    """By its own rule, or else by its default, or else row by row."""
    if isinstance(step, Operation):
        if (results := step._vmap(args, batched, params)) is not None:
            return results
    elif step._batch is not None and (result := step._batch(step, args, batched, params)) is not None:
        return [result]
    elif step.default is not None:
        return vmap(expanded(step, rules.rows(args, batched), params), args, batched)
    pairs = list(zip(args, batched, strict=True))
    rows = [
        step(*[arg[i] if flag else arg for arg, flag in pairs], **params)
        for i in range(rules.batch_size(args, batched))
    ]
    return [*map(np.stack, zip(*rows, strict=True) if isinstance(step, Operation) else [rows])]


def _swapped(arrays: Arrays, batched: Sequence[bool]) -> list[Array]:
    return [array.swapaxes(0, 1) if flag else array for array, flag in zip(arrays, batched, strict=True)]


@rules.registers("vmap", "scan")
@rules.registers("vmap", "while_loop")
@rules.registers("vmap", "cond")
@rules.registers("vmap", "checkpoint")
def _of_control(operation: Control, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    """The same operation on batched bodies, unless the lanes may take different paths."""
    size, lead, states = rules.batch_size(args, batched), operation.lead, operation.states(params)
    varying = _varying(operation, batched, len(operation.abstract((), params)), params)
    inputs = [*varying[:states], *batched[states:]]  # A state that comes to vary has the axis from the start.
    args = _widened(args, batched, inputs, size)
    if operation.is_conditional and inputs[0]:
        return (_cond_by_lane if operation is cond else _while_by_lane)(args, inputs, params)

    def run(body: Function, *given: Array) -> Arrays:
        return _batch_into(body, given, inputs[lead:], varying, size)

    if operation is scan:
        state, xs, captured = parted(args, states, params["items"])
        found = scanned(
            lambda *given: run(params["body"], *given, *captured),
            state,
            _swapped(xs, batched[states : states + len(xs)]),
            params["length"],
            params["reverse"],
        )
        results = [*found[:states], *_swapped(found[states:], varying[states:])]
    else:
        changed = with_functions(
            params, lambda body: derive(functools.partial(run, body), specs_of(args[lead:]))
        )
        results = operation(*args, **changed)
    return _widened(results, varying, _ALL, size)


def _in_lanes(body: Function, args: Arrays, batched: Sequence[bool], taking: Array) -> Arrays:
    """`body` in the lanes that are `taking` part, of which there is one at least.

    The others repeat such a lane, so that nothing is ever computed, or differentiated, where it should not
    be.
    """
    lanes = np.where(taking, np.arange(len(taking)), np.argmax(taking))
    given = [take(arg, lanes) if flag else arg for arg, flag in zip(args, batched, strict=True)]
    return _batch_into(body, given, batched, _ALL, len(taking))


def _chosen(mask: Array, if_true: Arrays, if_false: Arrays) -> list[Array]:
    return [np.where(rules.aligned(mask, a.ndim - 1), a, b) for a, b in zip(if_true, if_false, strict=True)]


def _while_by_lane(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    states = len(params["body"].outputs)

    def step(*given: Array) -> Arrays:
        return _chosen(given[0], _in_lanes(params["body"], given, batched, given[0]), given[:states])

    return looped(lambda going, *_: np.any(going), step, args[:states], args[states:])


def _cond_by_lane(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    predicate, *operands = args

    def side(branch: Function, is_taken: bool, taking: Array, *given: Array) -> Arrays:
        if is_taken:
            return _in_lanes(branch, given, batched[1:], taking)
        return [zeros(Spec((len(taking), *spec.shape), spec.dtype)) for spec in branch.output_specs]

    if_false, if_true = (
        branched(np.any(taking), functools.partial(side, branch), [taking, *operands])
        for branch, taking in zip(params["branches"], (~predicate, predicate), strict=True)
    )
    return _chosen(predicate, if_true, if_false)
