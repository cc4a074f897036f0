"""The batching rule of each operation of control flow."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from adinterface._ir import rules
from adinterface._ir.building import branched, looped
from adinterface._ir.control import checkpoint, cond, scan, while_loop
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, parted, specs_of
from adinterface._ir.primitive import Params, zeros
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface._primitives.shapes import take
from adinterface._transforms import vmap
from adinterface._transforms.vmap import stacked


def _widened(arrays: Arrays, batched: Sequence[bool], needed: Sequence[bool], size: int) -> list[Array]:
    """The arrays, with the axis of the batch wherever it is `needed`."""
    return [stacked(a, has or not needs, size) for a, has, needs in zip(arrays, batched, needed, strict=True)]


def _batch_into(
    body: Function, args: Arrays, batched: Sequence[bool], needed: Sequence[bool], size: int
) -> Arrays:
    return _widened(*vmap.vmap_some(body, args, batched), needed, size)


def _all_stacked(results: Arrays, varying: Sequence[bool], size: int) -> list[Array]:
    return [stacked(result, flag, size) for result, flag in zip(results, varying, strict=True)]


def _swapped(arrays: Arrays, batched: Sequence[bool]) -> list[Array]:
    return [array.swapaxes(0, 1) if flag else array for array, flag in zip(arrays, batched, strict=True)]


@rules.registers("vmap", "scan")
def _of_scan(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    body, states, size = params["body"], params["states"], rules.batch_size(args, batched)
    state, xs, captured = parted(args, states, params["items"])
    varying = vmap.varying(scan, batched, len(body.outputs), params)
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
def _of_while(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    body, size = params["body"], rules.batch_size(args, batched)
    states = len(body.outputs)
    varying = vmap.varying(while_loop, batched, states, params)
    inputs = [*varying, *batched[states:]]

    def step(*given: Array) -> Arrays:
        if not varying[0]:
            return _batch_into(body, given, inputs, varying, size)
        return _chosen(given[0], _in_lanes(body, given, inputs, given[0]), given[:states])

    start = _widened(args[:states], batched[:states], varying, size)
    return _all_stacked(looped(lambda going, *_: np.any(going), step, start, args[states:]), varying, size)


@rules.registers("vmap", "cond")
def _of_cond(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    predicate, operands, size = args[0], args[1:], rules.batch_size(args, batched)
    specs = params["branches"][0].output_specs
    if not batched[0]:
        varying = vmap.varying(cond, batched, len(specs), params)
        branches = tuple(
            _batched(branch, operands, batched[1:], varying, size) for branch in params["branches"]
        )
        return _all_stacked(cond(*args, branches=branches), varying, size)

    def side(branch: Function, is_taken: bool, taking: Array, *given: Array) -> Arrays:
        if is_taken:
            return _in_lanes(branch, given, batched[1:], taking)
        return [zeros(Spec((size, *spec.shape), spec.dtype)) for spec in specs]

    if_false, if_true = (
        branched(np.any(taking), functools.partial(side, branch), [taking, *operands])
        for branch, taking in zip(params["branches"], (~predicate, predicate), strict=True)
    )
    return _chosen(predicate, if_true, if_false)


def _batched(
    body: Function, args: Arrays, batched: Sequence[bool], needed: Sequence[bool], size: int
) -> Function:
    return derive(lambda *given: _batch_into(body, given, batched, needed, size), specs_of(args))


@rules.registers("vmap", "checkpoint")
def _of_checkpoint(args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    body, size = params["body"], rules.batch_size(args, batched)
    varying = vmap.varying(checkpoint, batched, len(body.outputs), params)
    return _all_stacked(checkpoint(*args, body=_batched(body, args, batched, varying, size)), varying, size)
