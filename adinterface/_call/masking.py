"""When an operator uses the masked VJP, in which unused elements add nothing to a derivative.

An engine's own derivative is right whenever it is finite, since a NaN from an unused element cannot vanish
again except by selection. So the masked VJP is a second run of `f`, for a derivative that is not finite.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from adinterface._call.calculus import Refusal, refusals
from adinterface._call.call import Call
from adinterface._call.comparing import epsilon_of
from adinterface._call.masked_backend import MaskedBackend, is_inside_tape
from adinterface._call.ties import PieceBackend, on_one_piece, spliced
from adinterface._core.backend import Backend, Values
from adinterface._core.checks import assume
from adinterface._core.context import setting
from adinterface._core.decisions import ties_apart
from adinterface._core.errors import REFUSALS, ADError, NotConcreteError, UnsupportedError
from adinterface._core.reruns import Rerun, RNGState
from adinterface._core.scope import current, differentiating_bits, enclosing
from adinterface._core.traced import value_of
from adinterface._ir.rules import on_values


@dataclass
class Seen:
    """Whether an operator needed the masked VJP."""

    needed: bool = False


class Derived(NamedTuple):
    """What a backend made of a call: the outputs and aux to `receive`, and the derivatives."""

    outputs: Values
    aux: Values
    derivatives: Values


Compute: TypeAlias = Callable[[Call], Derived]
"""How an operator computes its derivatives."""

_T = TypeVar("_T")
_DECISION: ContextVar[bool | None] = ContextVar("adinterface_masked", default=None)
_SEEN: ContextVar[tuple[Seen, ...]] = ContextVar("adinterface_masked_seen", default=())
_INNER: ContextVar[object] = ContextVar("adinterface_masked_inner", default=None)
_masked = functools.cache(MaskedBackend)


def decided(masked: bool) -> AbstractContextManager[object]:
    """Make operators use the masked VJP, or the engine's own, with no check."""
    return setting(_DECISION, masked)


def only_differentiated() -> AbstractContextManager[object]:
    """Around an operator whose derivative nobody reads. Compiled code need only check the one taken of it."""
    return setting(_INNER, current())


@contextmanager
def watching() -> Iterator[Seen]:
    """Note whether any operator finds that it needs the masked VJP."""
    with setting(_SEEN, (seen := Seen(), *_SEEN.get())):
        yield seen


def are_finite(backend: Backend, values: Values) -> bool:
    """Whether derivatives are finite. Compiled code on the CPU checks later, and elsewhere it is assumed."""
    try:
        arrays = [backend.to_array(value) for value in values]
    except NotConcreteError:
        scope = current()
        if scope is not None and scope.compiles and not scope.body_bit and backend.device == "cpu":
            assume(_all_finite(backend, values))
        return True
    if backend.device != "cpu":
        return not values or bool(
            backend.to_array(value_of(backend._ambient.adopt(_all_finite(backend, arrays))))
        )
    for array in arrays:
        flags = np.isfinite(array if type(array) is np.ndarray else backend.to_numpy(array))
        if np.count_nonzero(flags) < flags.size:  # On a few elements, `all` takes twice as long.
            return False
    return True


def _all_finite(backend: Backend, values: Values) -> Any:
    flags = (np.all(np.isfinite(array)) for array in backend._ambient.arrays(values))
    return functools.reduce(np.logical_and, flags)


def as_decided(call: Call) -> Call:
    """A new call, under the masked VJP if that has been decided."""
    if call.parent is not None and type(call.parent.backend) is PieceBackend:
        raise UnsupportedError("Only the innermost operator breaks ties.")
    if _DECISION.get() and not isinstance(call.backend, MaskedBackend):
        if call.style == "portable":
            outer = enclosing(call.backend)
            is_shared = (
                outer is not None
                and isinstance(outer.backend, MaskedBackend)
                and outer.backend.base is call.backend
            )
            call.backend = outer.backend if outer is not None and is_shared else _masked(call.backend)
        elif call.style == "raw" and is_inside_tape():
            raise UnsupportedError("Raw code cannot run under the masked VJP.\nWrite it with NumPy.")
    return call


def may_mask(call: Call) -> bool:
    """Whether a call is still free to use the masked VJP."""
    return call.style == "portable" and _DECISION.get() is None


def derive(call: Call, compute: Compute) -> tuple[Call, Derived]:
    """`compute(call)`, or if that is not finite, the same for a new, masked call. It is then received.

    Where the masked VJP cannot run, as when a part of `f` is raw code, the first result stands.
    """
    (call, derived), tie = noting_tie(call, lambda: _masked_if_needed(call, compute))
    if tie is None:
        return call, derived
    return call, derived._replace(derivatives=_at_tie(call, compute, derived, tie))


def noting_tie(call: Call, run: Callable[[], _T]) -> tuple[_T, RNGState | None]:
    """`run()`, and if `f` was at a tie and is differentiated twice, where its draws began."""
    if call.style != "portable" or not differentiating_bits(call.backend):
        return run(), None
    start = RNGState(call.random_sources())
    with ties_apart(carried_on=True) as state:
        return run(), start if state.has_tie else None


def _at_tie(call: Call, compute: Compute, first: Derived, start: RNGState) -> Values:
    """The derivatives in `first`, made to change as they do with every tie broken, if `f` can run so."""

    def broken(call: Call) -> Derived:
        base, call.backend = call.backend, on_one_piece(call.backend)
        try:
            return compute(call)
        finally:
            call.backend = base

    count, specs = len(REFUSALS.get() or ()), call.calculus().specs
    try:
        with Rerun.TIE.aside(call.random_sources(), start), np.errstate(all="ignore"), refusals():
            if not call.backend._records and not _moves_a_tie(call.again(), start):
                return first.derivatives
            piece = _masked_if_needed(call.again(), broken)[1]
    except (Refusal, ADError, ValueError, ArithmeticError):
        # The move may leave the domain of f, or f may hold raw code or another operator.
        del (REFUSALS.get() or [])[count:]
        return first.derivatives
    if specs(piece.outputs) != specs(first.outputs):
        return first.derivatives
    join = functools.partial(spliced, is_masked=is_inside_tape())
    return on_values(call.backend, join, first.outputs, piece.outputs, first.derivatives, piece.derivatives)


def _moves_a_tie(call: Call, start: RNGState) -> bool:
    """Most ties, as among dead units, last when `x` moves. A run with no derivatives shows that sooner."""
    inputs, call.backend = call.inputs(), (backend := on_one_piece(call.backend))
    with start:
        return backend.parts_a_tie(call.function, inputs)


def _masked_if_needed(call: Call, compute: Compute) -> tuple[Call, Derived]:
    if _DECISION.get() and not is_inside_tape():
        found = _with_masking(call, compute) or (call, _plainly(call, compute))
    else:
        start = RNGState(call.random_sources() if may_mask(call) else ())
        found = call, compute(as_decided(call))
        is_spared = call.parent is not None and call.parent is _INNER.get() and call.parent.compiles
        if may_mask(call) and not is_spared and not are_finite(call.backend, found[1].derivatives):
            Rerun.MASKED.instead(start)
            found = _with_masking(call, compute) or found
    found[0].receive(found[1].outputs, found[1].aux)
    return found


def _plainly(call: Call, compute: Compute) -> Derived:
    with decided(False):
        return compute(call)


def _with_masking(call: Call, compute: Compute) -> tuple[Call, Derived] | None:
    """A new call under the masked VJP with its results, or `None` if that cannot run it."""
    for seen in _SEEN.get():
        seen.needed = True
    # NumPy has given its warnings about f already.
    with decided(True), np.errstate(all="ignore"):
        try:
            call = as_decided(call.again())
            return call, compute(call)
        except UnsupportedError:
            return None


def pulled_again(call: Call, inputs: Values, seeds: Values, first: Derived, tie: RNGState | None) -> Values:
    """The cotangents from a kept pullback, mended as `derive` would. `tie` is from `noting_tie`."""

    def compute(new: Call) -> Derived:
        outputs, aux, pull = new.calculus().reverse(new.function, inputs)
        fits = new.calculus().specs(outputs) == call.calculus().specs(first.outputs)
        return Derived(outputs, aux, pull(seeds) if fits else [])

    if may_mask(call) and not are_finite(call.backend, first.derivatives):
        first = first._replace(derivatives=_masked_again(call, compute, first))
    return first.derivatives if tie is None else _at_tie(call, compute, first, tie)


def _masked_again(call: Call, compute: Compute, first: Derived) -> Values:
    """The arguments may have changed since. So this run counts only if it repeats the first's values."""
    with Rerun.MASKED.aside(call.random_sources()):
        found = _with_masking(call, compute)
    if found is None or not found[1].derivatives:
        return first.derivatives
    backend, second = call.backend, found[1]
    for pair in zip(
        [*first.outputs, *first.derivatives], [*second.outputs, *second.derivatives], strict=True
    ):
        old, new = (backend.to_numpy(backend.to_array(value)) for value in pair)
        old, new = old[np.isfinite(old)], new[np.isfinite(old)]
        if not np.all(np.abs(new - old) <= epsilon_of(old.dtype) ** 0.75 * np.abs(old).max(initial=0)):
            return first.derivatives
    return second.derivatives
