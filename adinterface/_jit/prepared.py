"""`prepare`, our JIT, and the cache of programs behind a prepared operator."""

# A result is built at run time, with the type that `Prepare` declares.
# mypy: disable-error-code="no-any-return, overload-overlap"
# pyright: reportOverlappingOverload=false

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Never, Protocol, TypeVar, overload

from adinterface._call.invocation import FORMS
from adinterface._core.checks import LOOPS_ARE_CUT
from adinterface._core.errors import StructureError
from adinterface._core.scope import current
from adinterface._core.selectors import Selector, check_arguments
from adinterface._jit.cache_entries import CacheEntry, make_entry
from adinterface._jit.closure_guards import OwnState
from adinterface._jit.program import GuardFailure
from adinterface._jit.signature import Signature
from adinterface._jit.signature_guards import Guard
from adinterface._jit.task import Task
from adinterface._libraries.torch import is_being_compiled, outside_the_graph
from adinterface._operators.static_types import (
    Function,
    LikeX,
    NnxModule,
    No,
    Operator,
    TorchModule,
    TwoLikeX,
    ValueAndLikeX,
    ValueLikeXAndMatrix,
    Yes,
    typed,
)
from adinterface._pytree.walk import register_node

_CACHE_SIZE = 32
# A name that toggles finds its old programs, but one that is bound to ever new arrays keeps few alive.
_KEPT_BINDINGS = 3
_MANY_REBINDINGS = 16
_NOT_GIVEN: Any = object()
_X = TypeVar("_X")
_R_co = TypeVar("_R_co", covariant=True)


@dataclass(frozen=True)
class PreparationInfo:
    """The state of a prepared operator.

    Attributes:
        compiled: Whether the latest call ran as compiled code.
        reason: If not, why.
        preparations: How many times it has been prepared.
    """

    compiled: bool
    reason: str | None
    preparations: int


def _unexpected(who: str, keyword: str) -> TypeError:
    return TypeError(
        f"{who} got the keyword {keyword!r}, but f's constants go by position. To fix a keyword of f, "
        f"prepare functools.partial(f, {keyword}=...)."
    )


class Prepared(Generic[_R_co]):
    """An operator with its function and backend. Call it as `p(x, [tangent,] *constants, out=None)`."""

    def __init__(
        self,
        op: Callable[..., Any],
        f: Callable[..., Any],
        backend: Selector,
        has_aux: bool,
        name: str | None = None,
        own: int = 0,
    ) -> None:
        if not any(op is known for known in FORMS):
            raise StructureError(
                f"The first argument of prepare must be an operator such as ad.gradient, not {op!r}.\n"
                "The order is prepare(op, f, backend, x, *constants)."
            )
        check_arguments(f, backend)
        self._f = f  # For a prepared function that names this one, and so follows what f names.
        self._task = Task(op, f, backend, has_aux, name or f"The prepared {op.__name__}", own)
        self._entries: list[CacheEntry] = []
        self._latest = self._first = CacheEntry(self._task, None)
        self._reason: str | None = "it has not been called yet, or only inside another transformation"
        # The places of the floats that have changed, by the number of leaves.
        self._moving = collections.defaultdict[int, set[int]](set)
        self._own = OwnState()
        self._evicted: collections.deque[Guard] = collections.deque(maxlen=2 * _CACHE_SIZE)
        self._rebindings = 0

    @property
    def info(self) -> PreparationInfo:
        """Whether the latest call was compiled, why not, and how often it has been prepared."""
        return PreparationInfo(self._reason is None, self._reason, self._task.preparations)

    def __repr__(self) -> str:
        name = getattr(self._f, "__name__", "f")
        return f"<prepared {self._task.op.__name__} of {name} on {self._task.selector!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._task.op, self._f, self._task.selector, self._task.has_aux)

    def __call__(self, *args: Any, out: Any = None, **keywords: Never) -> _R_co:
        if keywords:
            raise _unexpected(f"A prepared {self._task.op.__name__}", next(iter(keywords)))
        if current() is not None or LOOPS_ARE_CUT.get():  # No program may be made from loops that are cut.
            return self._task.operate(args, out)
        entry = self._latest
        if (entry.attaching or entry is self._first) and is_being_compiled():
            return outside_the_graph(self.__call__, *args, out=out)
        inputs = entry.guard(args, True)
        is_usual = inputs is not None and (entry.names is None or entry.names.unchanged())
        if inputs is None or not is_usual:
            if (chosen := self._entry_for(args)) is None or (inputs := chosen.guard(args, False)) is None:
                return self._task.operate(args, out)
            self._latest = entry = chosen
        elif out is None and entry.attaching is None:  # Most calls, which are spared the frame of `_served`.
            result, self._reason = entry.run(inputs), entry.reason
            if type(result) is GuardFailure:
                result, self._reason = entry.recover(result, inputs, args)
            return result
        if entry.attaching is None or entry.attaching.is_needless(inputs):
            return self._served(entry, inputs, is_usual, args, out)
        return entry.attaching(
            functools.partial(self._served, entry, inputs, is_usual, args), inputs, args, out
        )

    def _served(
        self, entry: CacheEntry, inputs: Sequence[Any], is_usual: bool | None, args: Sequence[Any], out: Any
    ) -> Any:
        result, self._reason = entry.run(inputs), entry.reason
        if type(result) is GuardFailure:
            result, self._reason = entry.recover(result, inputs, args)
        elif not is_usual and entry.names is not None:
            entry.names.allow_changes()
        return result if out is None else self._task.form.fill(result, self._task.has_aux, out)

    def _entry_for(self, args: Sequence[Any], *, dry_run: bool = False) -> CacheEntry | None:
        """The entry for some arguments, prepared now if need be; `None` if they are being transformed."""
        task = self._task
        if len(args) < task.varying or (args[0] is task.f and any(isinstance(arg, Selector) for arg in args)):
            wanted = "x and a tangent" if task.form.tangents else "x"
            raise TypeError(
                f"A prepared {task.op.__name__} takes {wanted}, then the constants. "
                "It already has f and the backend."
            )
        with task.lock:
            alike = (entry for entry in self._entries if entry.guard(args, False) is not None)
            old = entry = next(filter(CacheEntry.is_current, alike), None)
            if entry is None or entry.guard(args, True) is None:
                signature = Signature(args, task.varying)
                if signature.has_tracers():
                    return None
                moving = self._moving[len(signature.leaves)]
                if old is not None:
                    moving.update(old.changed(signature, signature.floats))
                else:
                    self._make_room(signature)
                signature.let_move([place for place in signature.floats if place in moving])
                entry = make_entry(task, signature, self._own, dry_run)
                task.preparations += 1
            self._entries = [entry, *(other for other in self._entries if other is not old)]
            self._reason = entry.reason
        return entry

    def _make_room(self, signature: Signature) -> None:
        """Drop what a new entry displaces, with a warning if that has become the rule."""
        stale = [entry for entry in self._entries if entry.guard(signature.args, False) is not None]
        if stale and (names := stale[0].names) is not None:
            self._rebindings += 1
            self._entries = [entry for entry in self._entries if entry not in stale[_KEPT_BINDINGS - 1 :]]
            if self._rebindings >= _MANY_REBINDINGS:
                self._task.warn_once(
                    "churn",
                    f"is prepared again and again, because {names.first_change()}, which f names, keeps "
                    "changing; pass it as a constant",
                )
        if len(self._entries) >= _CACHE_SIZE:
            self._warn_of_churn(signature)
            if (dropped := self._entries.pop()).names is not None:
                self._evicted.append(dropped.guard)

    def _warn_of_churn(self, signature: Signature) -> None:
        """Name a leaf that differs from what every program in the full cache has, or blame the shapes."""
        places: Sequence[int] = signature.values
        for entry in self._entries:
            places = entry.changed(signature, places) if entry.reason is None else ()
        is_endless = len(self._evicted) == self._evicted.maxlen and self._reason is None
        if places:
            self._task.warn_once(
                "churn",
                f"compiles again at every call, because {signature.describe(places[0])} keeps changing; pass "
                "such a number as np.asarray(n), and make a function only once",
            )
        elif is_endless or any(guard(signature.args, False) is not None for guard in self._evicted):
            self._task.warn_once(
                "churn",
                f"is prepared again and again, because its arguments take more than {_CACHE_SIZE} forms; pad "
                "the arrays to a few shapes",
            )


register_node(Prepared, None)


# fmt: off
class Prepare(Protocol):
    """What type checkers see of `prepare`: the prepared operator gives what the operator would."""

    __name__: str

    @overload
    def __call__(self, op: Operator[Any, _X, Any], f: Function, backend: Selector, x: TorchModule, *args: Any,
                 has_aux: No = ...) -> Prepared[_X]: ...
    @overload
    def __call__(self, op: Function, f: Function, backend: Selector, x: NnxModule | TorchModule, *args: Any,
                 has_aux: bool = ...) -> Prepared[Any]: ...
    @overload
    def __call__(self, op: LikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[_X]: ...
    @overload
    def __call__(self, op: LikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: Yes) -> Prepared[tuple[_X, Any]]: ...
    @overload
    def __call__(self, op: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[Any, _X]]: ...
    @overload
    def __call__(self, op: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: Yes) -> Prepared[tuple[tuple[Any, Any], _X]]: ...
    @overload
    def __call__(self, op: TwoLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[_X, _X]]: ...
    @overload
    def __call__(self, op: ValueLikeXAndMatrix, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[Any, _X, Any]]: ...
    @overload
    def __call__(self, op: Function, f: Function, backend: Selector, x: Any = ..., *args: Any,
                 has_aux: bool = ...) -> Prepared[Any]: ...
# fmt: on


@typed[Prepare]()
def prepare(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: Selector,
    x: Any = _NOT_GIVEN,
    *args: Any,
    has_aux: bool = False,
    **keywords: Never,
) -> Prepared[Any]:
    """Compile `op(f, backend, ...)` for arguments like these: `x`, any tangent, and the constants.

    The result is called with new values of the same arguments. It prepares again by itself if their form
    changes, or something that `f` names; and with no `x`, at its first call. If `f` cannot be compiled, it
    gives one `PerformanceWarning` and still returns the right answer.

    >>> p = ad.prepare(ad.gradient, lambda x, c: np.sum(c * x**2), ad.AutoNumPy(), np.ones(2), np.ones(2))
    >>> p(np.array([1.0, 2.0]), np.array([10.0, 1.0]))
    array([20.,  4.])
    >>> p.info.preparations
    1
    >>> slope = ad.prepare(ad.gradient, lambda x: x**3, ad.AutoNumPy())
    >>> slope(2.0)
    12.0
    """
    if keywords:
        raise _unexpected("prepare", next(iter(keywords)))
    prepared: Prepared[Any] = Prepared(op, f, backend, has_aux)
    if x is not _NOT_GIVEN and current() is None and not LOOPS_ARE_CUT.get():
        # With no trace to show a fault in f, a dry run shows it here, as on a backend that compiles.
        prepared._entry_for((x, *args), dry_run=True)
    return prepared
