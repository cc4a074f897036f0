"""Batching (vmap): each tracer stands for one row of an array with an extra first axis."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir import rules
from adinterface._ir.building import branched, looped
from adinterface._ir.control import Control
from adinterface._ir.function import Function, with_functions
from adinterface._ir.operation import Arrays, Operation, bits_of, parted, specs_of
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import derive, expanded
from adinterface._ir.tracing import ON_ARRAYS, Trace, Tracer
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface._primitives.shapes import broadcast_to, take


def _all_stacked(arrays: Arrays, batched: Sequence[bool], size: int) -> list[Array]:
    """The arrays with the first axis of a batch, along which they need not vary."""
    pairs = zip(arrays, batched, strict=True)
    return [array if flag else broadcast_to(array, shape=(size, *array.shape)) for array, flag in pairs]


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


def _vmap_some(function: Function, args: Arrays, batched: Sequence[bool]) -> tuple[list[Array], list[bool]]:
    """The outputs for a batch, and whether each has its first axis, which it lacks if it cannot vary."""
    trace = Batch(ON_ARRAYS)
    inputs = [trace.row(arg) if flag else arg for arg, flag in zip(args, batched, strict=True)]
    outputs = ON_ARRAYS.run(function, inputs, differentiates=False)
    return [*map(trace.lower, outputs)], [*map(trace.owns, outputs)]


@rules.registers("vmap", "function")
def vmap(function: Function, args: Arrays, batched: Sequence[bool]) -> list[Array]:
    """The outputs for each row of the `batched` arguments, stacked. As `vjp`, it takes arrays of any kind."""
    return _all_stacked(*_vmap_some(function, args, batched), rules.batch_size(args, batched))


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


def _widened(arrays: Arrays, batched: Sequence[bool], needed: Sequence[bool], size: int) -> list[Array]:
    """The arrays, with the axis of the batch wherever it is `needed`."""
    return _all_stacked(arrays, [has or not needs for has, needs in zip(batched, needed, strict=True)], size)


def _batch_into(
    body: Function, args: Arrays, batched: Sequence[bool], needed: Sequence[bool], size: int
) -> Arrays:
    return _widened(*_vmap_some(body, args, batched), needed, size)


def _swapped(arrays: Arrays, batched: Sequence[bool]) -> list[Array]:
    return [array.swapaxes(0, 1) if flag else array for array, flag in zip(arrays, batched, strict=True)]


@rules.registers("vmap", "scan")
def _of_scan(scan: Control, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    body, states, size = params["body"], params["states"], rules.batch_size(args, batched)
    state, xs, captured = parted(args, states, params["items"])
    varying = _varying(scan, batched, len(body.outputs), params)
    inputs = [*varying[:states], *batched[states:]]
    results = scanned(
        lambda *given: _batch_into(body, [*given, *captured], inputs, varying, size),
        _widened(state, batched[:states], varying[:states], size),
        _swapped(xs, batched[states : states + len(xs)]),
        params["length"],
        params["reverse"],
    )
    return _all_stacked([*results[:states], *_swapped(results[states:], varying[states:])], varying, size)


def _in_lanes(body: Function, args: Arrays, batched: Sequence[bool], taking: Array) -> Arrays:
    """`body` in the lanes that are `taking` part, of which there is one at least.

    The others repeat such a lane, so that nothing is ever computed, or differentiated, where it should not
    be.
    """
    lanes = np.where(taking, np.arange(len(taking)), np.argmax(taking))
    given = [take(arg, lanes) if flag else arg for arg, flag in zip(args, batched, strict=True)]
    return _batch_into(body, given, batched, [True] * len(body.outputs), len(taking))


def _chosen(mask: Array, if_true: Arrays, if_false: Arrays) -> list[Array]:
    return [np.where(rules.aligned(mask, a.ndim - 1), a, b) for a, b in zip(if_true, if_false, strict=True)]


@rules.registers("vmap", "while_loop")
def _of_while(while_loop: Control, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    body, size = params["body"], rules.batch_size(args, batched)
    states = len(body.outputs)
    varying = _varying(while_loop, batched, states, params)
    inputs = [*varying, *batched[states:]]

    def step(*given: Array) -> Arrays:
        if not varying[0]:
            return _batch_into(body, given, inputs, varying, size)
        return _chosen(given[0], _in_lanes(body, given, inputs, given[0]), given[:states])

    start = _widened(args[:states], batched[:states], varying, size)
    return _all_stacked(looped(lambda going, *_: np.any(going), step, start, args[states:]), varying, size)


@rules.registers("vmap", "checkpoint")
def _of_call(operation: Control, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    """For an operation that runs one body once, the same body in all lanes."""
    size, lead = rules.batch_size(args, batched), operation.lead
    varying = _varying(operation, batched, len(operation.abstract((), params)), params)

    def in_batch(body: Function) -> Function:
        return derive(
            lambda *given: _batch_into(body, given, batched[lead:], varying, size), specs_of(args[lead:])
        )

    return _all_stacked(operation(*args, **with_functions(params, in_batch)), varying, size)


@rules.registers("vmap", "cond")
def _of_cond(cond: Control, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    if not batched[0]:
        return _of_call(cond, args, batched, params)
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
