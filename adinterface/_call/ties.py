"""Higher derivatives at a tie: a first one keeps its convention, and changes as on one smooth piece."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.comparing import direction_at, epsilon_of
from adinterface._call.wrapper_backend import WrapperBackend
from adinterface._core.backend import Backend, FlatFunction, Values, ValuesMap
from adinterface._ir.function import Function
from adinterface._ir.recorder import Recorder, derive
from adinterface._ir.rules import on_values
from adinterface._ir.tracing import ON_ARRAYS, Interpreter
from adinterface._libraries import Array
from adinterface._transforms.tie_breaking import TieBreaking, TieParted, TieSearch


def _broken(
    interpreter: Interpreter, function: ValuesMap, moves: Values, kind: type[TieBreaking] = TieBreaking
) -> ValuesMap:
    """`function`, with its ties broken by moves of its first arguments."""

    def run(inputs: Values) -> Values:
        trace = kind(interpreter)
        results = function([*map(trace.paired, inputs, moves), *inputs[len(moves) :]])
        return [*map(trace.lower, results)]

    return run


def _broken_in(body: Function, moves: Values) -> Function:
    run = _broken(ON_ARRAYS, functools.partial(ON_ARRAYS.run, body, differentiates=True), moves)
    return derive(lambda *arrays: run(arrays), body.input_specs)


class PieceBackend(WrapperBackend):
    """`base`, which differentiates each function with its ties broken."""

    trace_type = TieBreaking
    takes_arrays = False

    def __init__(self, base: Backend) -> None:
        super().__init__(base)
        vars(self)["cotangents"] = base.cotangents

    def _on_one_piece(self, function: FlatFunction, kind: type[TieBreaking] = TieBreaking) -> FlatFunction:
        def run(inputs: Values) -> tuple[Values, Values]:
            ones, counts = [np.ones(x.shape, self.dtype(x)) for x in inputs], []
            moves = [np.asarray(dx, x.dtype) for x, dx in zip(ones, direction_at(ones), strict=True)]

            def joined(values: Values) -> Values:
                outputs, aux = function(values)
                counts.append(len(outputs))
                return [*outputs, *aux]

            # Twice, so that equal tangents are ordered by their own.
            if not self._records:
                own = [*map(self.constant, moves)]
                results = _broken(self, _broken(self, joined, own, kind), own, kind)(inputs)
                return results[: counts[0]], results[counts[0] :]
            recorder = self.base  # Every value in a recording must stay a node.
            while not isinstance(recorder, Recorder):
                recorder = vars(recorder)["base"]
            body, args, count = recorder.stage(function, inputs)
            body = _broken_in(_broken_in(body, moves), moves)
            results = on_values(recorder, lambda arrays: body(*arrays), args)
            return results[:count], results[count:]

        return run

    def parts_a_tie(self, function: FlatFunction, inputs: Values) -> bool:
        """Whether the move may break any tie."""
        try:
            self._on_one_piece(function, TieSearch)([self.apply(p.stop_gradient, [x], {}) for x in inputs])
        except TieParted:
            return True
        return False

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        return self.base.vjp(self._on_one_piece(function), inputs)

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        return self.base.jvp(self._on_one_piece(function), inputs, tangents)

    def linearize(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        return self.base.linearize(self._on_one_piece(function), inputs)

    def offers(self, method: Any) -> bool:
        return method in ("vjp", "jvp", "linearize", "vmap") and self.base.offers(method)


on_one_piece = functools.cache(PieceBackend)


def spliced(
    values: Sequence[Array],
    moved: Sequence[Array],
    conventions: Sequence[Array],
    pieces: Sequence[Array],
    is_masked: bool,
) -> list[Array]:
    """Arrays that have the values of `conventions`, and the derivatives of `pieces`.

    That holds only if `f` has its `values` on the piece too, which it has not beyond a jump.
    """
    is_continuous: Array = np.True_
    found = []
    for y, other in zip(map(p.stop_gradient, values), map(p.stop_gradient, moved), strict=True):
        is_near = np.abs(y - other) <= epsilon_of(y.dtype) ** 0.5 * (1 + np.abs(y))
        is_continuous = is_continuous & np.all(is_near | ~np.isfinite(y))
    # A masked tape sees that a convention's zero does not depend on `x`, so there the value of `f` helps.
    whole = sum(np.sum(y - p.stop_gradient(y)).real for y in moved) if is_masked else 0
    for convention, piece in zip(conventions, pieces, strict=True):
        held = p.stop_gradient(convention)
        is_usable = is_continuous & np.isfinite(held)
        # Where there is no piece, the root of zero adds nothing to the value and is not finite in the slope.
        is_lost = is_usable & ~np.isfinite(piece)
        root = np.sqrt(np.where(is_lost, convention - held + whole, 1))
        change = np.where(is_lost, root, piece - p.stop_gradient(piece))
        found.append(np.where(is_usable, held + p.cast(change, held.dtype), convention))
    return found
