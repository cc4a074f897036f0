"""`prepare`, and the cache of programs behind a prepared operator."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from adinterface._errors import NotConcreteError, StructureError, user_line_of, warn_slow
from adinterface._libraries import library_of
from adinterface._operators import arguments
from adinterface._operators.results import FORMS
from adinterface._operators.reverse import vjp
from adinterface._prepare.program import FAILED_CHECK, Program
from adinterface._prepare.signature import Signature
from adinterface._scope import current, kind_of
from adinterface._selectors import SecondOrder, Selector, check_arguments, resolve
from adinterface._structure.parameters import Parameters, is_numeric_array
from adinterface._structure.walk import Flat
from adinterface._styles import choose_style

_CACHE_SIZE = 32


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


@dataclass(eq=False)
class _Entry:
    """How to serve one signature. `fixed` has the floats that the program was traced with, by place."""

    key: Any
    program: Program | None = None
    reason: str | None = None
    fixed: dict[int, Any] = field(default_factory=dict)

    def fits(self, key: Any) -> bool:
        try:
            return bool(self.key == key)
        except Exception:  # Static data whose == gives no single answer.
            return False

    def changed(self, leaves: Sequence[Any]) -> list[int]:
        # repr tells the two zeros apart, and finds NaN equal to itself.
        return [
            place
            for place, old in self.fixed.items()
            if (new := leaves[place]) is not old and not (old and new == old) and repr(new) != repr(old)
        ]


class Prepared:
    """An operator with its function and backend. Call it as `p(x, [tangent,] *constants, out=None)`."""

    def __init__(
        self, op: Callable[..., Any], f: Callable[..., Any], backend: Selector, has_aux: bool
    ) -> None:
        if not any(op is known for known in FORMS):
            raise StructureError(
                f"The first argument of prepare must be an operator such as ad.gradient, not {op!r}.\n"
                "The order is prepare(op, f, backend, x, *constants)."
            )
        check_arguments(f, backend)
        self._op, self._f, self._selector, self._has_aux = op, f, backend, has_aux
        self._form = FORMS[op]
        self._varying = 1 + self._form.tangents
        self._entries: list[_Entry] = []
        self._latest = _Entry(None, reason="it has not been called")
        self._preparations = 0
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    @property
    def info(self) -> PreparationInfo:
        """Whether the latest call was compiled, why not, and how often it has been prepared."""
        return PreparationInfo(self._latest.reason is None, self._latest.reason, self._preparations)

    def __repr__(self) -> str:
        name = getattr(self._f, "__name__", "f")
        return f"<prepared {self._op.__name__} of {name} on {self._selector!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._op, self._f, self._selector, self._has_aux)

    def _operate(self, *args: Any, out: Any = None) -> Any:
        return self._op(self._f, self._selector, *args, has_aux=self._has_aux, out=out)

    def __call__(self, *args: Any, out: Any = None) -> Any:
        found = self._find(args)
        if found is not None and (program := found[0].program) is not None:
            result = program(found[1])
            if result is not FAILED_CHECK:
                return result if out is None else self._form.fill(result, self._has_aux, out)
        return self._operate(*args, out=out)

    def _find(self, args: Sequence[Any]) -> tuple[_Entry, Signature] | None:
        """The entry for some arguments, prepared now if need be; `None` if they must bypass the cache."""
        if len(args) < self._varying:
            wanted = "x and a tangent" if self._form.tangents else "x"
            raise TypeError(f"A prepared {self._op.__name__} takes {wanted}, then the constants.")
        if current() is not None:
            return None
        try:
            signature = Signature(args, self._varying)
        except StructureError:
            Flat(args[0])
            self._latest = self._slow(None, "a constant has a cycle or is nested too deeply")
            return None
        entry = self._latest
        if not entry.fits(signature.key) or (entry.fixed and entry.changed(signature.leaves)):
            if any(_is_outer_tracer(signature.leaves[place]) for place in signature.inputs):
                return None
            with self._lock:
                entry = self._latest = self._entry_for(args, signature)
        return entry, signature

    def _entry_for(self, args: Sequence[Any], signature: Signature) -> _Entry:
        old = next((entry for entry in self._entries if entry.fits(signature.key)), None)
        entry = old
        if old is None:
            entry = self._prepare(args, signature, signature.floats)
        elif changed := old.changed(signature.leaves):
            entry = self._prepare(args, signature, [place for place in old.fixed if place not in changed])
        assert entry is not None
        self._preparations += entry is not old
        self._entries = [entry, *(other for other in self._entries if other is not old)][:_CACHE_SIZE]
        return entry

    def _slow(self, key: Any, reason: str, program: Program | None = None) -> _Entry:
        if reason not in self._warned:
            self._warned.add(reason)
            warn_slow(f"The prepared {self._op.__name__} runs uncompiled, because {reason}.")
        return _Entry(key, program, reason)

    def _prepare(self, args: Sequence[Any], signature: Signature, fixed: Sequence[int]) -> _Entry:
        key, selector = signature.key, self._selector
        x = Parameters.of(args[0])
        leaves = x.leaves or [leaf for leaf in x.flat.leaves if is_numeric_array(leaf)]
        backend = arguments.choose_backend(selector, x, [kind_of(leaf) for leaf in x.leaves])
        if isinstance(selector, SecondOrder) and not resolve(selector.outer, backend.device).offers(
            "compile"
        ):
            return _Entry(key, reason=f"{selector.outer!r} has no compiler")
        if not backend.offers("compile"):
            return _Entry(key, reason=f"{backend.selector!r} has no compiler")
        style = choose_style(self._f, backend, leaves)
        arguments.require_modules_fit(x.flat, backend, style)
        if self._op is vjp:
            return self._slow(key, "vjp returns a function; prepare ad.pullback instead")
        if not arguments.fits_modules(signature, backend, style):
            return self._slow(key, "a constant is a module of another framework")
        if (stateful := next(signature.stateful(), None)) is not None:
            return self._slow(
                key,
                f"an argument of {_named(self._f)} is a {stateful}, whose contents may change unseen; pass its "
                "arrays instead, or close over it if it never changes",
            )
        like = arguments.result_like([kind_of(leaf) for leaf in leaves])
        inputs = signature.inputs + [place for place in signature.floats if place not in fixed]
        try:
            program = Program(self._operate, backend, style, like, signature, inputs, self._varying)
        except Exception as error:
            obstacle = _explained(error)
        else:
            entry = (
                _Entry(key, program) if program.reason is None else self._slow(key, program.reason, program)
            )
            entry.fixed = {place: signature.leaves[place] for place in fixed}
            return entry
        self._rehearse(signature)
        return self._slow(key, obstacle)

    def _rehearse(self, signature: Signature) -> None:
        """Run uncompiled on copies of the arguments, so that a fault that is not the compiler's is raised."""
        copies = {id(leaf): _private(leaf) for leaf in signature.leaves}
        self._operate(*signature.build([copies[id(leaf)] for leaf in signature.leaves]))


def _private(leaf: Any) -> Any:
    library = library_of(leaf)
    return library.copy(library.detach(leaf)) if library and getattr(leaf, "shape", ()) else leaf


def _is_outer_tracer(leaf: Any) -> bool:
    library = library_of(leaf)
    return library is not None and not library.mutable and library.is_tracer(leaf)


def _named(f: Callable[..., Any]) -> str:
    code = getattr(getattr(f, "__wrapped__", f), "__code__", None)
    return "f" if code is None else f"f (at {code.co_filename}:{code.co_firstlineno})"


def _explained(error: Exception) -> str:
    summary = (str(error).splitlines() or [""])[0].rstrip(".")[:300]
    if isinstance(error, NotConcreteError):
        return summary if "(at " in summary else f"{summary} (at {user_line_of(error)})"
    return f"tracing it raised {type(error).__name__}: {summary} (at {user_line_of(error)})"


def prepare(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: Selector,
    x: Any,
    *args: Any,
    has_aux: bool = False,
) -> Prepared:
    """Compile `op(f, backend, ...)` for arguments like these: `x`, a tangent if `op` takes one, and the constants.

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
    found = prepared._find((x, *args))
    # With no trace to show a fault in f, a rehearsal shows it here, as on a backend that compiles.
    if found and found[0].program is None and not prepared._warned and not any(found[1].stateful()):
        prepared._rehearse(found[1])
    return prepared
