"""`prepare`, and the cache of programs behind a prepared operator."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from adinterface._call import arguments
from adinterface._call.results import FORMS
from adinterface._call.styles import choose_style
from adinterface._core.backend import Backend
from adinterface._core.errors import NotConcreteError, StructureError, user_line_of, warn_slow
from adinterface._core.scope import current, kind_of
from adinterface._core.selectors import SecondOrder, Selector, check_arguments, resolve
from adinterface._libraries import Like, library_of
from adinterface._operators.reverse import gradient, pullback, value_and_gradient, value_and_pullback, vjp
from adinterface._prepare.direct import DirectGradient, direct_gradient
from adinterface._prepare.matching import Guard, make_guard
from adinterface._prepare.program import FAILED_CHECK, ChangedConstantError, Program
from adinterface._prepare.signature import Signature
from adinterface._prepare.snapshot import Snapshot
from adinterface._prepare.transcript import Transcribing
from adinterface._structure.keys import value_key
from adinterface._structure.parameters import Parameters, is_numeric_array
from adinterface._structure.walk import register_node

_CACHE_SIZE = 32
_WITHOUT_VALUES = "write a branch or a mask with np.where, and close over a constant that never changes"
_NOT_GIVEN: Any = object()
_ONE_PULLBACK = gradient, value_and_gradient, pullback, value_and_pullback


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


@dataclass(eq=False, slots=True)
class _Entry:
    """How to serve one signature. `fixed` has the key of each float and value that is fixed, by place."""

    guard: Guard
    run: Callable[..., Any] | None
    reason: str | None
    fixed: dict[int, Any]
    direct: DirectGradient | None = None

    def changed(self, signature: Signature, places: Sequence[int]) -> list[int]:
        """Those of `places` where a signature has another leaf than the one that is fixed here."""
        return [p for p in places if p in self.fixed and self.fixed[p] != value_key(signature.leaves[p])]


_BYPASS = _Entry(lambda args, exact: None, None, "it has only been called inside another transformation", {})


class Prepared:
    """An operator with its function and backend. Call it as `p(x, [tangent,] *constants, out=None)`."""

    def __init__(
        self,
        op: Callable[..., Any],
        f: Callable[..., Any],
        backend: Selector,
        has_aux: bool,
        name: str | None = None,
    ) -> None:
        if not any(op is known for known in FORMS):
            raise StructureError(
                f"The first argument of prepare must be an operator such as ad.gradient, not {op!r}.\n"
                "The order is prepare(op, f, backend, x, *constants)."
            )
        check_arguments(f, backend)
        self._op, self._f, self._selector, self._has_aux = op, f, backend, has_aux
        self._name = name or f"The prepared {op.__name__}"
        self._form = FORMS[op]
        self._varying = 1 + self._form.tangents
        self._entries: list[_Entry] = []
        self._latest = _BYPASS
        self._preparations = 0
        # The floats that have changed, each as (the number of leaves, its place).
        self._moving: set[tuple[int, int]] = set()
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    @property
    def info(self) -> PreparationInfo:
        """Whether the latest call was compiled, why not, and how often it has been prepared."""
        reason = self._latest.reason
        return PreparationInfo(reason is None, reason, self._preparations)

    def __repr__(self) -> str:
        name = getattr(self._f, "__name__", "f")
        return f"<prepared {self._op.__name__} of {name} on {self._selector!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._op, self._f, self._selector, self._has_aux)

    def _operate(self, *args: Any, out: Any = None) -> Any:
        return self._op(self._f, self._selector, *args, has_aux=self._has_aux, out=out)

    def __call__(self, *args: Any, out: Any = None) -> Any:
        if current() is None:
            entry = self._latest
            found = entry.guard(args, True)
            if found is None:
                entry = self._entry_for(args)
                found = entry.guard(args, False)
            if found is not None:
                result = FAILED_CHECK
                if entry.run is not None:
                    result = entry.run(*found)
                elif entry.direct is not None and (direct := entry.direct(found[0], args[1:])) is not None:
                    result = direct
                if result is not FAILED_CHECK:
                    return result if out is None else self._form.fill(result, self._has_aux, out)
        return self._operate(*args, out=out)

    def _entry_for(self, args: Sequence[Any], *, rehearse: bool = False) -> _Entry:
        """The entry for some arguments, prepared now if need be."""
        if len(args) < self._varying or (
            args[0] is self._f and any(isinstance(arg, Selector) for arg in args)
        ):
            wanted = "x and a tangent" if self._form.tangents else "x"
            raise TypeError(
                f"A prepared {self._op.__name__} takes {wanted}, then the constants. "
                "It already has f and the backend."
            )
        with self._lock:
            old = entry = next((entry for entry in self._entries if entry.guard(args, False)), None)
            if entry is None or not entry.guard(args, True):
                signature = Signature(args, self._varying)
                if signature.has_tracers():
                    return _BYPASS
                if old is not None:
                    self._moving |= {
                        (len(signature.leaves), p) for p in old.changed(signature, signature.floats)
                    }
                elif len(self._entries) == _CACHE_SIZE:
                    self._warn_of_churn(signature)
                entry = self._prepare(signature, rehearse)
                self._preparations += 1
            self._entries = [entry, *(other for other in self._entries if other is not old)][:_CACHE_SIZE]
            self._latest = entry
        return entry

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_slow(f"{self._name} {message}.")

    def _warn_of_churn(self, signature: Signature) -> None:
        """Name a leaf that differs from what every program in the full cache has in its place."""
        places: Sequence[int] = signature.values
        for entry in self._entries:
            places = entry.changed(signature, places) if entry.reason is None else ()
        if places:
            self._warn_once(
                "churn",
                f"compiles again at every call, because {self._describe(signature, places[0])} keeps "
                "changing; pass such a number as np.asarray(n), and make a function only once",
            )

    def _describe(self, signature: Signature, place: int) -> str:
        leaf = signature.leaves[place]
        kind = type(getattr(leaf, "__self__", leaf)).__name__
        return f"{signature.path(place)} (of type {kind})"

    def _prepare(self, signature: Signature, rehearse: bool) -> _Entry:
        moving = [place for place in signature.floats if (len(signature.leaves), place) in self._moving]
        program, reason = self._compile(signature, signature.inputs + moving, rehearse)
        inputs = signature.inputs + (signature.floats if program is None else moving)
        fixed = {*signature.floats, *signature.values} - set(inputs)
        keys = {place: value_key(signature.leaves[place]) for place in fixed}
        guard = make_guard(signature, inputs)
        if guard(signature.args, True) is None:  # No later call could be matched to this one either.
            if reason is None:
                reason = "an argument has static data that does not equal itself"
                self._warn_once("uncompiled", f"runs uncompiled, because {reason}")
            return _Entry(lambda args, exact: ([], []), None, reason, {})
        if program is not None:
            return _Entry(guard, program.run, reason, keys)
        if signature.opaque:
            return _Entry(guard, None, reason, keys)
        direct = direct_gradient(self._op, self._f, self._selector, signature.args, self._has_aux)
        return _Entry(guard, None, reason, keys, direct)

    def _compile(
        self, signature: Signature, inputs: Sequence[int], rehearse: bool
    ) -> tuple[Program | None, str | None]:
        """A program if there can be one, and why calls will be slow if they will."""
        selector = self._selector
        x = Parameters.of(signature.args[0])
        leaves = x.leaves or [leaf for leaf in x.flat.leaves if is_numeric_array(leaf)]
        backend = arguments.choose_backend(selector, x, [kind_of(leaf) for leaf in x.leaves])
        outer = resolve(selector.outer, backend.device) if isinstance(selector, SecondOrder) else backend
        style = choose_style(self._f, backend, leaves)
        like = arguments.result_like([kind_of(leaf) for leaf in leaves])
        for part in outer, backend:
            if not part.offers("compile"):
                program = self._transcribe(backend, like, signature, inputs) if style == "portable" else None
                if program is None and rehearse and not signature.opaque:
                    self._rehearse(signature)
                return program, f"{part.selector!r} has no compiler"
        arguments.require_modules_fit(x.flat, backend, style)
        program = None
        reason: str | None
        if self._op is vjp:
            reason = "vjp returns a function; prepare ad.pullback instead"
        elif not arguments.fits_modules(signature, backend, style):  # type: ignore[arg-type]
            reason = "a constant is a module of another framework"
        elif signature.opaque:
            reason = (
                f"{self._describe(signature, signature.opaque[0])}, an argument of f"
                f"{_defined_at(self._f)}, may change unseen; pass its arrays instead, or close over it if it "
                "never changes"
            )
        else:
            try:
                program = Program(self._operate, backend, style, like, signature, inputs)
                reason = program.reason
            except Exception as error:
                reason = _explained(error, self._f)
            if program is None:
                self._rehearse(signature)
        if reason is not None:
            self._warn_once("uncompiled", f"runs uncompiled, because {reason}")
        return program, reason

    def _transcribe(
        self, backend: Backend, like: Like, signature: Signature, inputs: Sequence[int]
    ) -> Program | None:
        """A program that repeats the kernel calls of portable code, if they are the same at every call."""
        if not backend.repeats_kernels or backend.device != "cpu" or self._op not in _ONE_PULLBACK:
            return None
        if getattr(backend.selector, "mode", None) == "forward" or signature.opaque or signature.modules:
            return None
        selector = Transcribing(target=backend.selector)
        operate = functools.partial(self._op, self._f, selector, has_aux=self._has_aux)
        try:
            return Program(operate, resolve(selector, "cpu"), "portable", like, signature, inputs)
        except Exception:
            return None

    def _rehearse(self, signature: Signature) -> None:
        """Run uncompiled on copies of the arguments, so that a fault that is not the compiler's is raised."""
        args = signature.template(signature.inputs)([_private(signature.leaves[p]) for p in signature.inputs])
        before = Snapshot(signature.skeleton, args)
        try:
            self._operate(*args)
        finally:
            before.restore()


register_node(Prepared, None)


def _private(leaf: Any) -> Any:
    library = library_of(leaf)
    is_array = library is not None and kind_of(leaf).form == "array"
    return library.copy(library.detach(leaf)) if library and is_array else leaf


def _defined_at(f: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(f), "__code__", None)
    return "" if code is None else f" (at {code.co_filename}:{code.co_firstlineno})"


def _explained(error: Exception, f: Callable[..., Any]) -> str:
    summary = (str(error).splitlines() or [""])[0].rstrip(".")[:400]
    if isinstance(error, ChangedConstantError):
        return f"f{_defined_at(f)} changes one of its constants"
    if isinstance(error, NotConcreteError):
        where = "" if "(at " in summary else f" (at {user_line_of(error)})"
        return f"{summary[:1].lower()}{summary[1:]}{where}; {_WITHOUT_VALUES}"
    return f"tracing it raised {type(error).__name__}: {summary} (at {user_line_of(error)})"


def prepare(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: Selector,
    x: Any = _NOT_GIVEN,
    *args: Any,
    has_aux: bool = False,
) -> Prepared:
    """Compile `op(f, backend, ...)` for arguments like these: `x`, any tangent, and the constants.

    The result is called with new values of the same arguments, and prepares again by itself if their form
    changes. What `f` closes over may be frozen. If `f` cannot be compiled, it gives one `PerformanceWarning`
    and still returns the right answer.

    >>> p = ad.prepare(ad.gradient, lambda x, c: np.sum(c * x**2), ad.AutoNumPy(), np.ones(2), np.ones(2))
    >>> p(np.array([1.0, 2.0]), np.array([10.0, 1.0]))
    array([20.,  4.])
    >>> p.info.preparations
    1
    """
    prepared = Prepared(op, f, backend, has_aux)
    if x is _NOT_GIVEN:
        raise TypeError("prepare needs an example of x: the order is prepare(op, f, backend, x, *constants).")
    if current() is None:
        # With no trace to show a fault in f, a rehearsal shows it here, as on a backend that compiles.
        prepared._entry_for((x, *args), rehearse=True)
    return prepared
