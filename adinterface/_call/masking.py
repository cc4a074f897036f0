"""When an operator uses the masked VJP, in which unused elements add nothing to a derivative.

An engine's own derivative is right whenever it is finite, since a NaN from an unused element cannot vanish
again except by selection. So the masked VJP is a second run of `f`, for a derivative that is not finite.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adinterface._call.call import Call
from adinterface._call.comparing import epsilon_of
from adinterface._call.masked_backend import MaskedBackend, is_inside_tape
from adinterface._call.rng import generators_in
from adinterface._core.backend import Backend, Values
from adinterface._core.checks import assume
from adinterface._core.errors import NotConcreteError, UnsupportedError
from adinterface._core.reruns import Rerun, RNGState
from adinterface._core.scope import current, enclosing
from adinterface._core.traced import value_of


@dataclass
class Seen:
    """Whether an operator needed the masked VJP."""

    needed: bool = False


class Derived(NamedTuple):
    """What a backend made of a call: the outputs and aux to `receive`, and the derivatives."""

    outputs: Values
    aux: Values
    derivatives: Values


_DECISION: ContextVar[bool | None] = ContextVar("adinterface_masked", default=None)
_SEEN: ContextVar[tuple[Seen, ...]] = ContextVar("adinterface_masked_seen", default=())
_masked = functools.cache(MaskedBackend)


@contextmanager
def decided(masked: bool) -> Iterator[None]:
    """Make operators use the masked VJP, or the engine's own, with no check."""
    token = _DECISION.set(masked)
    try:
        yield
    finally:
        _DECISION.reset(token)


@contextmanager
def watching() -> Iterator[Seen]:
    """Note whether any operator finds that it needs the masked VJP."""
    token = _SEEN.set((seen := Seen(), *_SEEN.get()))
    try:
        yield seen
    finally:
        _SEEN.reset(token)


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
    return all(np.isfinite(a if type(a) is np.ndarray else backend.to_numpy(a)).all() for a in arrays)


def _all_finite(backend: Backend, values: Values) -> Any:
    flags = (np.all(np.isfinite(array)) for array in backend._ambient.arrays(values))
    return functools.reduce(np.logical_and, flags)


def as_decided(call: Call) -> Call:
    """A new call, under the masked VJP if that has been decided."""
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


def derive(call: Call, again: Callable[[], Call], compute: Callable[[Call], Derived]) -> tuple[Call, Derived]:
    """`compute(call)`, or if that is not finite, the same for a new, masked call. It is then received.

    Where the masked VJP cannot run, as when a part of `f` is raw code, the first result stands.
    """
    if _DECISION.get() and not is_inside_tape():
        found = with_masking(again, compute) or (call, _plainly(call, compute))
    else:
        start = RNGState(generators_in(call._all_leaves))
        found = call, compute(as_decided(call))
        if may_mask(call) and not are_finite(call.backend, found[1].derivatives):
            Rerun.MASKED.instead(start)
            found = with_masking(again, compute) or found
    found[0].receive(found[1].outputs, found[1].aux)
    return found


def _plainly(call: Call, compute: Callable[[Call], Derived]) -> Derived:
    with decided(False):
        return compute(call)


def with_masking(
    again: Callable[[], Call], compute: Callable[[Call], Derived]
) -> tuple[Call, Derived] | None:
    """A new call under the masked VJP with its results, or `None` if that cannot run it."""
    for seen in _SEEN.get():
        seen.needed = True
    # NumPy has given its warnings about f already.
    with decided(True), np.errstate(all="ignore"):
        try:
            call = as_decided(again())
            return call, compute(call)
        except UnsupportedError:
            return None


def pulled_again(
    call: Call, again: Callable[[], Call], inputs: Values, seeds: Values, first: Derived
) -> Values:
    """The cotangents from a kept pullback, by the masked VJP if they are not finite.

    The arguments of `f` may have changed since. So a second run counts only if it repeats the first's values.
    """
    if not may_mask(call) or are_finite(call.backend, first.derivatives):
        return first.derivatives

    def compute(new: Call) -> Derived:
        outputs, aux, pull = new.calculus().reverse(new.function, inputs)
        fits = new.calculus().specs(outputs) == call.calculus().specs(first.outputs)
        return Derived(outputs, aux, pull(seeds) if fits else [])

    Rerun.MASKED.instead()
    found = with_masking(again, compute)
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
