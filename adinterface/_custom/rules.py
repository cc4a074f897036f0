"""`custom_rule` and `differentiate_with`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call import arguments
from adinterface._call.deferred import detached, with_tensors
from adinterface._call.styles import Styled, choose_style, forced_style, in_style_of
from adinterface._compat.code_names import with_closure_frozen
from adinterface._core.errors import StructureError, UnsupportedError
from adinterface._core.scope import Scope, current, kind_of, scope_for
from adinterface._core.selectors import AutoNumPy, AutoTorch, Selector, check_arguments, orders, resolve
from adinterface._core.traced import activity, value_of
from adinterface._custom.formulas import Formula, differentiable
from adinterface._custom.host_call import HostCall, Latest, Product, require_repeated
from adinterface._custom.in_torch import by_gradient, guarded, is_loss, is_recorded
from adinterface._custom.layout import HostArrays, on_host
from adinterface._frontend.random import generators_in
from adinterface._ir.operation import Arrays, parted
from adinterface._jit.prepared import Prepared
from adinterface._libraries import Array
from adinterface._libraries.torch import is_being_compiled, outside_the_graph
from adinterface._operators import forward, reverse
from adinterface._operators.static_types import Function
from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import node_of

_OF_EARLIER_CALLS = "_latest", "_reached", "_programs", "_gave_loss"


class Wrapper:
    """Stands for `fn`, and pickles if its parts do."""

    def __init__(self, fn: Function) -> None:
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self.__doc__ = getattr(fn, "__doc__", None)
        self.__wrapped__ = fn

    def __call__(self, x: Any, *constants: Any) -> Any:
        if is_being_compiled():
            return outside_the_graph(self._apply, x, *constants)
        return self._apply(x, *constants)

    def _apply(self, x: Any, *constants: Any) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _latest(self) -> Latest:
        return {}

    @functools.cached_property
    def _reached(self) -> set[int]:
        return set()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OF_EARLIER_CALLS}


def require_functions(name: str, **parts: object) -> None:
    for role, part in parts.items():
        if not callable(part):
            raise TypeError(f"The {role} of ad.{name} must be a function, not {type(part).__name__}.")


def _as_portable_code(product: Product, count: int, is_pull: bool, *lists: Arrays) -> Arrays:
    """A product in a scope of its own, which refuses to lose the derivative of an argument beyond `count`."""
    (home, arrays), sizes = scope_for([*itertools.chain(*lists)]), [*map(len, lists[:2])]
    if home is None:
        return product(is_pull, *parted([*map(np.array, arrays)], *sizes))
    outer, active = current(), functools.reduce(int.__or__, map(activity, arrays))
    with Scope(home.backend, differentiates=True) as scope:
        bits = [0 if count <= position < sizes[0] else active | scope.bit for position in range(len(arrays))]
        wrapped = [*map(scope.wrap, map(value_of, arrays), bits)]
        values = scope.values(product(is_pull, *parted(wrapped, *sizes)))
    if outer is not None and outer.backend is home.backend:
        outer.checks += scope.checks
    return [home.wrap(value, active) for value in values]


class _CustomRule(Wrapper):
    _traceable = False  # A pickle of release 0.1.0 has no such attribute.

    def __init__(
        self, fn: Function, pullback: Function, pushforward: Function | None, traceable: bool
    ) -> None:
        super().__init__(fn)
        self._pullback, self._pushforward, self._traceable = pullback, pushforward, traceable

    def _apply(self, x: Any, *constants: Any) -> Any:
        host_call = HostCall("custom_rule", self.__wrapped__, x, constants, self._latest)
        call = functools.partial(host_call.apply, host_call.run, functools.partial(self._rule, host_call))
        return guarded(call, self.__wrapped__, x, constants, self._reached) if is_recorded(x) else call()

    def _rule(self, call: HostCall, y: HostArrays) -> tuple[Product, Formula]:
        def product(is_pull: bool, args: Arrays, results: Arrays, vector: Arrays) -> Arrays:
            rule, role = (self._pullback, "pullback") if is_pull else (self._pushforward, "pushforward")
            given, wanted, name = (y, call.x, "dx") if is_pull else (call.x, y, "dy")
            assert rule is not None
            x, *constants = call.arguments(args)
            result = rule(x, y.value(results), given.derivative(vector), *constants)
            try:
                return wanted.read(result, name)
            except StructureError as error:
                raise StructureError(f"The {role} of {call.where} returned a misfit: {error}") from None

        def refuse(*_: Any) -> Arrays:
            raise UnsupportedError(
                f"The custom rule of {call.where} gives only first derivatives.\nFor second ones, write its "
                "pullback in portable code and pass traceable=True, or use "
                "ad.SecondOrder(ad.AutoFiniteDiff(), backend)."
            )

        missing = (
            f"The custom rule of {call.where} has no pushforward, which forward mode needs, as does the "
            "derivative of a pullback.\nGive custom_rule a pushforward=, or leave mode out."
        )
        # A higher derivative is refused only once it is computed, since an engine may yet drop it.
        general = differentiable(refuse, range(call.x.count), y.count, AutoNumPy())
        general = general._replace(missing=missing if self._pushforward is None else None)
        if not self._traceable:
            return product, general
        return functools.partial(_as_portable_code, product, call.x.count), general._replace(
            is_traceable=True
        )


def custom_rule(
    fn: Function, pullback: Function, *, pushforward: Function | None = None, traceable: bool = False
) -> Function:
    """`fn` with a derivative of your own, for use inside `f` on every backend.

    `fn(x, *constants)`, `pullback(x, y, dy, *constants)` and `pushforward(x, y, dx, *constants)` get ordinary
    arrays and may call anything. The pullback returns a structure like `x`, and the pushforward one like `y`.
    With no `pushforward`, `mode="forward"` raises. A constant must not depend on `x`.

    With `traceable=True`, the pullback and the pushforward are portable code and get traced arrays. They then
    compile with the rest of `f`, and the pullback alone gives every mode and every order.

    >>> exp = ad.custom_rule(math.exp, lambda x, y, dy: dy * y, traceable=True)
    >>> ad.second_derivative(lambda x: 3 * exp(x), ad.AutoNumPy(), 0.0)
    3.0
    """
    optional = {} if pushforward is None else {"pushforward": pushforward}
    require_functions("custom_rule", fn=fn, pullback=pullback, **optional)
    return _CustomRule(fn, pullback, pushforward, traceable)


class Programs:
    """A function with the values that it closes over now, and its operators, each prepared at first use."""

    def __init__(self, fn: Function, selector: Selector) -> None:
        self._frozen = with_closure_frozen(forced_style(fn)[0])

        def prepared(op: Function) -> Prepared[Any]:
            return Prepared(op, in_style_of(fn, self._frozen), selector, False, "differentiate_with")

        self.value, self.gradient = prepared(reverse.evaluate), prepared(reverse.value_and_gradient)
        self.pullback = prepared(reverse.value_and_pullback)
        self.pushforward = prepared(forward.value_and_pushforward)

    def is_compiled(self, args: Sequence[Any]) -> bool:
        """Whether the value at these arguments comes from compiled code, which is made now if need be."""
        return self.value._entry_for(args) is not None and self.value.info.compiled

    def serves(self, fn: Function) -> bool:
        """Whether the same function still closes over the same objects."""
        old, new = (getattr(each, "__closure__", None) or () for each in (self._frozen, forced_style(fn)[0]))
        return all(a is b or a.cell_contents is b.cell_contents for a, b in zip(old, new, strict=True))


class _Elsewhere(Wrapper):
    _programs: Programs | None = None
    _gave_loss = False

    def __init__(self, fn: Function, selector: Selector) -> None:
        super().__init__(fn)
        self._selector = selector
        # A framework's module is that framework's code, whatever arrays it is given.
        is_module = getattr(node_of(fn), "stateful", False)
        self._fn = Styled(fn, "raw") if is_module else fn

    def _apply(self, x: Any, *constants: Any) -> Any:
        if isinstance(self._selector, AutoTorch) and current() is None and with_tensors(x):
            return reverse.evaluate(self._fn, self._selector, x, *constants)
        if not is_recorded(x):
            return self._visited(x, *constants)
        return guarded(lambda: self._recorded(x, constants), self._fn, x, constants, self._reached)

    def _recorded(self, x: Any, constants: Sequence[Any]) -> Any:
        programs, result = self._programs, None
        if programs is not None and self._gave_loss and programs.serves(self._fn):
            result = by_gradient(programs.gradient, self._visited, x, constants)
        result = self._visited(x, *constants) if result is None else result
        self._gave_loss = is_loss(result)
        return result

    def _visited(self, x: Any, *constants: Any) -> Any:
        host_call = HostCall("differentiate_with", self._fn, x, constants, self._latest)
        scope, backend, selector = current(), host_call.backend, self._selector
        if backend is not None and (backend if scope is None else scope.backend).selector == selector:
            return reverse.evaluate(self._fn, selector, x, *constants)
        is_inside = scope is None and (backend is not None or with_tensors(x) is not None)
        visit = _Visit(host_call, selector, self._prepared(host_call, constants) if is_inside else None)
        return host_call.apply(visit.run, visit.rule)

    def _prepared(self, host_call: HostCall, constants: Sequence[Any]) -> Programs | None:
        """The programs for a call from a framework's own code, if they are worth making."""
        if not resolve(orders(self._selector)[1], "cpu").offers("compile"):
            return None
        is_new = self._programs is None or not self._programs.serves(self._fn)
        if is_new:
            self._programs = Programs(self._fn, self._selector)
        if host_call.is_eager:
            # A function may be wrapped anew for each call, and a derivative must see its value's draws.
            return None if is_new or generators_in(arguments.leaves_in(constants)) else self._programs
        if forced_style(self._fn)[1] != "raw":
            host_call.give_numpy()
        return self._programs


class _Visit:
    """One call of a function on another backend. It keeps the pullback of its latest run."""

    def __init__(self, host_call: HostCall, selector: Selector, programs: Programs | None) -> None:
        self._call, self._selector, self._fn = host_call, selector, host_call.fn
        self._programs = programs
        self._latest: tuple[Arrays, Function] | None = None
        self._knows_shapes = False
        # Whether the framework's program pulls back a loss, whose gradient then comes with its value.
        self._with_gradient = False

    @detached()
    def run(self, arrays: Arrays) -> Any:
        selector, call, programs = self._selector, self._call, self._programs
        x, *constants = call.arguments(arrays)
        if programs is not None:
            if self._with_gradient:
                value, pull = self._by_gradient(programs, x, constants)
                self._latest = [*arrays, np.asarray(value)], pull
                return value
            # A run at a made-up point is not worth compiling.
            if programs.is_compiled((x, *constants)) if call.is_eager else self._knows_shapes:
                return programs.value(x, *constants)
            self._programs = None if call.is_eager else programs
        parameters = Parameters.of(x)
        backend = arguments.choose_backend(selector, parameters, list(map(kind_of, parameters.leaves)))
        if backend.traces and forced_style(self._fn)[1] is None:
            self._fn = Styled(self._fn, choose_style(self._fn, backend, parameters.leaves))
        is_forward = getattr(backend.selector, "mode", None) == "forward"
        is_plain = call.backend is None or call.backend.engine == backend.engine or is_forward
        if is_plain or self._programs is not None or not parameters.leaves:
            return reverse.evaluate(self._fn, selector, x, *constants)
        point = [np.array(array) for array in arrays]
        result, pull = reverse.vjp(self._fn, selector, x, *constants)
        self._latest = point, pull
        return result

    def _by_gradient(self, programs: Programs, x: Any, constants: Sequence[Any]) -> tuple[Any, Function]:
        value, gradient = programs.gradient(x, *constants)
        parts = self._call.x.read(gradient, "dx")
        return value, lambda dy: self._call.x.derivative([np.asarray(on_host(dy) * part) for part in parts])

    def _product(self, y: HostArrays, is_pull: bool, args: Arrays, results: Arrays, vector: Any) -> Any:
        """The pullback or the pushforward of a structure."""
        programs, (point, pull) = self._programs, self._latest or ((), None)
        pairs = zip(point, [*args, *results], strict=False)
        if is_pull and pull and all(np.array_equal(old.astype(new.dtype), new, True) for old, new in pairs):
            return pull(vector)
        x, *constants = self._call.arguments(args)
        if programs is None:
            op: Function = reverse.pullback if is_pull else forward.pushforward
            return op(self._fn, self._selector, x, vector, *constants)
        if is_pull and y.is_loss:
            self._with_gradient = False  # A loop or a batch computes all its values first.
            value, pull = self._by_gradient(programs, x, constants)
            product = pull(vector)
        else:
            value, product = (programs.pullback if is_pull else programs.pushforward)(x, vector, *constants)
        require_repeated(self._call.where, results, y.read(value, "y"))
        return product

    def rule(self, y: HostArrays) -> tuple[Product, Formula]:
        call, self._knows_shapes = self._call, True

        @detached()
        def product(is_pull: bool, args: Arrays, results: Arrays, vector: Arrays) -> Arrays:
            given, wanted, name = (y, call.x, "dx") if is_pull else (call.x, y, "dy")
            return wanted.read(self._product(y, is_pull, args, results, given.derivative(vector)), name)

        def on_arrays(*arrays: Array) -> Arrays:
            return y.read(reverse.evaluate(self._fn, self._selector, *call.arguments(arrays)), "y")

        def derive(wanted: Sequence[int], arity: int, end: int, is_pull: bool) -> Formula:
            self._with_gradient |= is_pull and y.is_loss
            return general.derive(wanted, arity, end, is_pull)

        general = differentiable(on_arrays, range(call.x.count), y.count, self._selector)
        return product, general._replace(derive=derive)


def differentiate_with(fn: Function, backend: Selector) -> Function:
    """`fn(x, *constants)`, differentiated by `backend` inside an `f` that any other backend differentiates.

    `fn` is portable code, unless it is wrapped in `ad.raw`, is a framework's module, or is given that
    framework's arrays. A constant must not depend on `x`. Under JAX's or PyTorch's own transforms, `fn` is
    prepared.

    >>> gamma = ad.differentiate_with(math.gamma, ad.AutoFiniteDiff())
    >>> round(ad.gradient(lambda x: np.log(gamma(x)), ad.AutoNumPy(), 1.0), 6)
    -0.577216
    """
    check_arguments(fn, backend)
    return _Elsewhere(fn, backend)
