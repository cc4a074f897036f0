"""One run of `f`: which backend traces it, and how plain arrays enter it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.context import setting
from adinterface._core.errors import NotConcreteError, TraceError, UnsupportedError, trace_error
from adinterface._core.trace_state import CrossCheck, TraceState
from adinterface._core.traced import UNKNOWN_ORDER, TracedArray, order_of, veiled
from adinterface._libraries import (
    NUMBER,
    NUMPY,
    NUMPY_SCALAR,
    Array,
    DType,
    Library,
    Like,
    Spec,
    is_inexact,
    library_of,
    like_of,
)
from adinterface._libraries.conversion import require_dtype
from adinterface._libraries.numpy import canonical

if TYPE_CHECKING:
    from adinterface._core.backend import Backend, Value

Style: TypeAlias = Literal["portable", "raw", "plain"]
"""What `f` sees: traced arrays, the framework's own tracers, or ordinary arrays."""

# Below this size a new copy is cheaper than looking for an old one.
_WORTH_SHARING = 256

_CURRENT: ContextVar[Scope | None] = ContextVar("adinterface_scope", default=None)
current = _CURRENT.get
_SUSPENDED: ContextVar[tuple[Scope, ...]] = ContextVar("adinterface_suspended", default=())


def isolated() -> AbstractContextManager[object]:
    """Run code as if no operator were running."""
    return setting(_CURRENT, None)


@contextmanager
def suspended() -> Iterator[None]:
    """`isolated`, for the user's code: it is refused any array that the running operators trace."""
    running = current()
    scopes = () if running is None else tuple(running.chain())
    with setting(_SUSPENDED, _SUSPENDED.get() + scopes), ExitStack() as stack:
        for backend in {scope.backend for scope in scopes}:
            stack.enter_context(backend.paused())
        stack.enter_context(isolated())
        yield


class Scope:
    """The context of one run of `f`. Traced arrays are valid while it is entered.

    Attributes:
        like: The kind of object that a result becomes, unless `stands_for` says otherwise.
        bit: This scope's bit in `TracedArray._active`.
        checks: Boolean values that must be true, and that could not be read yet.
        obstacles: Why the run cannot be compiled. It is shared with the enclosing scopes.
        body_bit: The bit of the innermost body that is being recorded around it, itself included, or 0.
        captures: The symbols that the recordings in progress have made for other backends' arrays.
        roots: What is known of the values that are square roots, such as norms, by their `id`.
        trace_state: What the run did that its values do not show. Nested portable runs share it.
        equality: The latest test for equality since a decision, and what it holds where that is so.
        endings: What to call when the run ends, while its arrays can still be read.
    """

    def __init__(
        self,
        backend: Backend,
        style: Style = "portable",
        like: Like = NUMPY_SCALAR,
        *,
        differentiates: bool = False,
        compiles: bool = False,
        is_body: bool = False,
    ) -> None:
        self.outer = outer = current()
        self.backend = backend
        self.style = style
        self.like = like
        self.differentiates = differentiates
        self.compiles: bool = compiles or (outer is not None and outer.compiles)
        self.bit: int = 1 if outer is None else outer.bit << 1
        self.alive = True
        self.thread = threading.get_ident()
        self.checks: list[Any] = []
        self.obstacles: list[str] = [] if outer is None or is_body else outer.obstacles
        around = 0 if outer is None else outer.body_bit
        self.body_bit: int = self.bit if is_body else around
        self.captures: dict[Hashable, Any] = outer.captures if outer is not None and around else {}
        self.roots: dict[int, Any] = {}
        self.trace_state: TraceState = (
            outer.trace_state if outer is not None and outer.style == "portable" else TraceState()
        )
        self.equality: tuple[TracedArray, bool] | None = None
        self.endings: list[Callable[[], None]] = []
        self._likes: dict[int, tuple[object, Like]] = {}
        self._snapshots: dict[Hashable, tuple[Array, Any]] = {}
        self._scalars: dict[Hashable, Any] = {}

    def __enter__(self) -> Scope:
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        while self.endings:
            self.endings.pop()()
        _CURRENT.reset(self._token)
        self.alive, self.equality = False, None
        self._likes, self._snapshots, self._scalars, self.captures, self.roots = {}, {}, {}, {}, {}

    def resumed(self) -> AbstractContextManager[object]:
        """Run code as a part of this run, from inside one that it encloses."""
        return setting(_CURRENT, self)

    def stands_for(self, array: Array, like: Like) -> None:
        """Note the kind of object that a traced array or a tracer stands for."""
        self._likes[id(array)] = array, like

    def was_given(self, array: Array) -> bool:
        """Whether a traced array is one of the arguments of this run."""
        return id(array) in self._likes

    def like_of(self, array: Array) -> Like:
        """The kind of object that a traced array or a tracer stands for."""
        for scope in self.chain():
            if (noted := scope._likes.get(id(array))) is not None:
                return noted[1]
        if type(array) is TracedArray and not array._shape and self.like.library is NUMPY:
            if array._form == "number":
                return NUMBER
            if array._form == "array":
                return self.like._replace(form="array")
        return self.like

    def chain(self) -> Iterator[Scope]:
        """This scope and those around it, innermost first."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.outer

    def wrap(self, value: Value, active: int = 0) -> TracedArray:
        """A backend's value as a traced array."""
        dtype = self.backend.dtype(value)
        return TracedArray(value, tuple(value.shape), dtype, self, active if is_inexact(dtype) else 0)

    def arrays(self, values: Iterable[Any]) -> list[Array]:
        """`wrap` for each value. `None` stays, which stands for a zero, and so does a `Spec`."""
        return [value if value is None or type(value) is Spec else self.wrap(value) for value in values]

    def values(self, arrays: Iterable[Array]) -> list[Any]:
        """The inverse of `arrays`, which also takes ordinary arrays."""
        return [None if array is None else self.adopt(array)._value for array in arrays]

    def present(self, value: Any, like: Like, active: int = 0) -> Array:
        """A backend's value as `f` should see it, standing for an object of the kind `like`."""
        if self.style == "plain":
            return like.make(value)
        if self.style == "portable":
            value = self.wrap(value, active)
            if not value.shape:
                value._form = like.form_for(value.dtype)
            if value._form == "number":
                self.stands_for(value, like)
                value = veiled(value)
        self.stands_for(value, like)
        return value

    def scalar(self, number: complex, dtype: DType) -> TracedArray:
        """A Python number as a traced scalar of `dtype`."""
        # Zeros are told apart by their sign, which == ignores.
        key = number or repr(number), dtype
        value = self._scalars.get(key)
        if value is None:
            require_dtype(self.backend._library, dtype)
            value = self.backend.constant(np.asarray(number, dtype))
            if self.bit:
                self._scalars[key] = value
        return TracedArray(value, (), dtype, self)

    def constant(self, array: Array, dtype: DType | None = None) -> TracedArray:
        """An ordinary array as a traced one, with the values that it has now."""
        library = library_of(array)
        assert library is not None
        if library is not NUMPY:
            return self._foreign_constant(array, library)
        dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
        if dtype.kind == "b" and array.ndim:
            array = canonical(array)
        require_dtype(self.backend._library, dtype)
        if array.size < _WORTH_SHARING or not self.bit:
            value = self.backend.constant(np.array(array, dtype))
        else:
            value = self._stored_once(array, library, dtype)
        traced = TracedArray(value, array.shape, dtype, self)
        if array.ndim > 1 and not array.flags.c_contiguous:
            traced._permuted = order_of(array) or UNKNOWN_ORDER
        return traced

    def _foreign_constant(self, array: Array, library: Library) -> TracedArray:
        backend = self.backend
        if backend._records:
            # It stays where it is, in the run that the recorded body will be applied in.
            home = next((scope for scope in self.chain() if not scope.backend._records), None)
            if home is not None:
                with home.resumed():
                    traced = home.constant(array)
                return self.adopt(traced)
        if backend.owns(array) and library.is_tracer(array):
            return self.wrap(library.copy(array), differentiating_bits(backend))
        # On a GPU, a comparison waits for the device, so only a large array is worth it.
        least = _WORTH_SHARING if backend.device == "cpu" or self.compiles else 2**16
        if library.mutable and self.bit and math.prod(array.shape) >= least:
            return self.wrap(self._stored_once(array, library, None))
        return self.wrap(value_for(backend, library.copy(array)))

    def _stored_once(self, array: Array, library: Library, dtype: DType | None) -> Any:
        require_untraced(array, library, self.backend)
        key = library.address(array), dtype
        stored = self._snapshots.get(key)
        if stored is None or not library.same(stored[0], array):
            copy = library.snapshot(array)
            value = self.backend.constant(copy if dtype is None else copy.astype(dtype, copy=False))
            stored = self._snapshots[key] = copy, value
        return stored[1]

    def claim(self, copy: TracedArray) -> TracedArray:
        """A new copy of one of this scope's arrays, as the own of any body that is being recorded."""
        running = current()
        if running is not self and running is not None and running.backend._records and self.bit:
            copy._take(running.adopt(copy))
            copy._scope = running
        return copy

    def adopt(self, array: Array) -> TracedArray:
        """A traced or ordinary array as an up-to-date traced array on this scope's backend."""
        if type(array) is not TracedArray:
            return self.constant(array)
        if array._sync()._scope.backend.engine == self.backend.engine:
            require_alive(array)
            return array if array._bare is None else array._bare
        return self.wrap(value_for(self.backend, array), self.body_bit if array._active else 0)


def request_cross_check(route: str, remedy: str) -> None:
    """Note that `f` took a route that is wrong for a few programs, so that its value gets checked."""
    if (scope := current()) is not None and route not in scope.trace_state.cross_checks:
        scope.trace_state.cross_checks[route] = CrossCheck(route, user_line(), remedy)


def innermost(values: Iterable[object]) -> Scope | None:
    """The innermost scope among the traced arrays in `values`."""
    found = None
    for value in values:
        if type(value) is TracedArray and (found is None or value._scope.bit > found.bit):
            found = value._scope
    return found


def scope_for(args: Sequence[Array]) -> tuple[Scope | None, Any]:
    """The scope in which to apply something to `args`, and them as up-to-date traced arrays on its backend.

    That is the innermost of their scopes, or `None` if all are ordinary. A body that is being recorded also
    takes the work on what it closes over, which must not happen unless the body runs.
    """
    scope, running = None, current()
    for arg in args:
        if type(arg) is not TracedArray or arg._scope is not running or arg._bare is not None:
            break
        if arg._view and arg._view.seen != arg._view.root._version:
            break
    else:
        return running if args else None, args
    settled = True
    for arg in args:
        if type(arg) is not TracedArray:
            settled = False
            continue
        if arg._view is not None:
            arg._sync()
        elif arg._bare is not None:
            settled = False
        if arg._scope is not scope:
            if arg._scope is not running:
                require_alive(arg)
            if scope is not None and scope.backend is not arg._scope.backend:
                settled = False
            if scope is None or arg._scope.bit > scope.bit:
                scope = arg._scope
    if scope is None:
        return None, args
    if scope is not running and scope.bit and running is not None and running.backend._records:
        scope, settled = running, False
    return scope, args if settled else [scope.adopt(arg) for arg in args]


def recording() -> Scope | None:
    """The running scope, if what happens in it is being recorded."""
    running = current()
    return running if running is not None and running.backend._records else None


def enclosing(backend: Backend) -> Scope | None:
    """The innermost running scope on the engine of `backend`."""
    scope = current()
    while scope is not None and scope.backend.engine != backend.engine:
        scope = scope.outer
    return scope


def differentiating_bits(backend: Backend) -> int:
    """The bits of every running differentiation on the engine of `backend`."""
    scope = current()
    if scope is None:
        return 0
    return sum(s.bit for s in scope.chain() if s.differentiates and s.backend.engine == backend.engine)


def require_alive(array: TracedArray) -> None:
    """Refuse a traced array that the running code cannot differentiate."""
    scope, running = array._scope, current()
    if scope is running or not scope.bit:
        return
    if not scope.alive:
        raise trace_error(
            "A traced array was kept after the call that made it had ended",
            "Return it from f, with has_aux=True, to get it back as an ordinary array.",
        )
    if scope in _SUSPENDED.get():
        raise closed_over()
    if running is None and scope.thread != threading.get_ident():
        # On a thread of `f`'s own, no other cross-check or refusal reaches the trace state.
        route = "used a traced array on another thread"
        scope.trace_state.cross_checks.setdefault(
            route, CrossCheck(route, user_line(), "Run that code on the thread of f.")
        )
    if running is not None and scope not in running.chain():
        raise other_thread()


def closed_over() -> TraceError:
    return trace_error(
        "A function given to custom_rule or differentiate_with closes over a traced array",
        "Pass the array in the function's first argument, or as a constant if it does not depend on x.",
    )


def other_thread() -> UnsupportedError:
    return UnsupportedError(
        f"An operator met an array that an operator on another thread is tracing (at {user_line()}).\n"
        "Nest operators on one thread."
    )


def require_not_suspended(array: Array) -> None:
    """Refuse a framework's tracer that a suspended operator is differentiating."""
    for scope in _SUSPENDED.get():
        if scope.backend.owns(array) and scope.backend.follows(array):
            raise closed_over()


def is_transformed(array: Array) -> bool:
    """Whether an array is the tracer of a running transformation, unlike a tensor that is a parameter."""
    library = library_of(array)
    return library is not None and library.is_transformed(array)


def _mixed_backends(outer: str, inner: Backend) -> UnsupportedError:
    return UnsupportedError(
        f"An array that {outer} is differentiating reached {inner.selector!r} (at {user_line()}).\n"
        "Use one backend in both places, put AutoFiniteDiff outside, or move a part of f to another "
        "backend with ad.differentiate_with."
    )


def require_untraced(array: Array, library: Library, backend: Backend) -> None:
    """Refuse a framework's tracer that `backend` would cut off from its derivative."""
    if not library.is_tracer(array) or backend.owns(array):
        return
    require_not_suspended(array)
    scope = current()
    # A tensor may require gradients just because it is a parameter; other tracers are never at rest.
    if is_transformed(array) or (
        scope is not None
        and any(
            s.differentiates and s.backend.owns(array) and s.backend.follows(array) for s in scope.chain()
        )
    ):
        raise _mixed_backends(library.name, backend)


def concrete(array: TracedArray, need: str) -> Array:
    """The values of a traced array, without its derivative. `need` says who asks, for an error."""
    require_alive(array._sync())
    scope = array._scope
    try:
        return scope.backend._insist(array._value)
    except NotConcreteError:
        obstacle = f"{need} needs the values of an array (at {user_line()})"
        # Noted apart from the exception, which NumPy or the user's code may swallow.
        scope.obstacles.append(obstacle)
        raise NotConcreteError(f"{obstacle}, and they are not known during compilation.") from None


def known(array: TracedArray) -> Array | None:
    """The values of a traced array, if they can be read, for a caller that can do without them."""
    try:
        return array._sync()._scope.backend.to_array(array._value)
    except NotConcreteError:
        return None


def to_host(array: TracedArray, need: str) -> Array:
    """`concrete`, as a NumPy array that must not be written to."""
    if not array.size:  # Compiled code knows these values too.
        return np.empty(array.shape, array.dtype)
    return array._scope.backend.to_numpy(concrete(array, need))


def value_for(backend: Backend, leaf: Array, *, copy: bool = False) -> Value:
    """A traced array, a tracer, an ordinary array or a number as a value of `backend`."""
    if type(leaf) is TracedArray:
        require_alive(leaf._sync())
        source = leaf._scope.backend
        if leaf._scope.bit and leaf._scope.thread != threading.get_ident():
            raise other_thread()
        if source.engine == backend.engine:
            return leaf._value
        if backend._records:
            return backend._capture(leaf)
        if leaf._active:
            raise _mixed_backends(repr(source.selector), backend)
        leaf = concrete(leaf, repr(backend.selector))
    library = library_of(leaf)
    if library is None:
        return backend.asarray(leaf)
    if library is not NUMPY:
        require_untraced(leaf, library, backend)
    return backend.asarray(library.copy(leaf) if copy else leaf)


def kind_of(leaf: Array) -> Like:
    """The kind of object that a leaf is or, if it is traced, stands for."""
    if type(leaf) is np.ndarray:
        return like_of(leaf)
    if type(leaf) is TracedArray:
        return (current() or leaf._scope).like_of(leaf)
    scope = current()
    if scope is not None and scope.style == "raw" and scope.backend.owns(leaf):
        return scope.like_of(leaf)
    return like_of(leaf)
