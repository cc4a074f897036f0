"""`custom_rule` and `differentiate_with`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from adinterface._call import arguments
from adinterface._call.styles import Styled, choose_style, forced_style
from adinterface._core.errors import NoPushforwardError, StructureError, UnsupportedError, user_line
from adinterface._core.scope import current, kind_of
from adinterface._core.selectors import SecondOrder, Selector, check_arguments
from adinterface._custom.crossing import Crossing, Derivatives
from adinterface._custom.opaque import Formula
from adinterface._custom.packing import Packing
from adinterface._libraries import Array
from adinterface._operators import forward, reverse
from adinterface._operators.static_types import Function
from adinterface._structure.parameters import Parameters
from adinterface._structure.walk import node_of


class _Wrapper:
    """Stands for `fn`, and pickles if its parts do."""

    def __init__(self, fn: Function) -> None:
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self.__doc__ = getattr(fn, "__doc__", None)
        self.__wrapped__ = fn


class _CustomRule(_Wrapper):
    def __init__(self, fn: Function, pullback: Function, pushforward: Function | None) -> None:
        super().__init__(fn)
        self._pullback, self._pushforward = pullback, pushforward

    def __call__(self, x: Any, *constants: Any) -> Any:
        crossing = Crossing("custom_rule", x, constants)
        return crossing.apply(functools.partial(self._run, f"{self.__name__} (at {user_line()})"))

    def _run(self, where: str, x: Packing, constants: Sequence[Any]) -> tuple[Any, Derivatives]:
        return self.__wrapped__(x.value(), *constants), lambda y: self._derivatives(where, x, y, constants)

    def _derivatives(
        self, where: str, x: Packing, y: Packing, constants: Sequence[Any]
    ) -> tuple[Formula, Formula]:
        def use(rule: Function, role: str, given: Packing, wanted: Packing, vector: Array) -> Array:
            result = rule(x.value(), y.value(), given.derivative(vector), *constants)
            try:
                return wanted.read(result, "dx" if wanted is x else "dy")
            except StructureError as error:
                raise StructureError(f"The {role} of {where} returned a misfit: {error}") from None

        def push(_: Array, dx: Array) -> Array:
            if self._pushforward is None:
                raise NoPushforwardError(
                    f"The custom rule of {where} has no pushforward, which forward mode needs, as does the "
                    "derivative of a pullback.\nGive custom_rule a pushforward=, or leave mode out."
                )
            return use(self._pushforward, "pushforward", x, y, dx)

        def pull(_: Array, dy: Array) -> Array:
            return use(self._pullback, "pullback", y, x, dy)

        def refuse(*_: Any) -> Array:
            raise UnsupportedError(
                f"The custom rule of {where} gives only first derivatives.\nFor second ones, use "
                "ad.SecondOrder(ad.AutoFiniteDiff(), backend), or ad.differentiate_with in place of the rule."
            )

        # The refusal waits until the derivative is computed, since an engine may yet drop it as unused.
        def second(_: int) -> tuple[Formula, Formula]:
            return Formula(refuse, second), Formula(refuse, second)

        return Formula(push, second), Formula(pull, second)


def custom_rule(fn: Function, pullback: Function, *, pushforward: Function | None = None) -> Function:
    """`fn` with a derivative of your own, for use inside `f` on every backend.

    `fn(x, *constants)`, `pullback(x, y, dy, *constants)` and `pushforward(x, y, dx, *constants)` get ordinary
    arrays and may call anything. The pullback returns a structure like `x`, and the pushforward one like `y`.
    With no `pushforward`, `mode="forward"` raises. A constant must not depend on `x`.

    >>> exp = ad.custom_rule(math.exp, lambda x, y, dy: dy * y)
    >>> ad.gradient(lambda x: 3 * exp(x), ad.AutoNumPy(), 0.0)
    3.0
    """
    parts = {"fn": fn, "pullback": pullback} | ({} if pushforward is None else {"pushforward": pushforward})
    for role, part in parts.items():
        if not callable(part):
            raise TypeError(f"The {role} of ad.custom_rule must be a function, not {type(part).__name__}.")
    return _CustomRule(fn, pullback, pushforward)


def _differentiable(function: Function, selector: Selector) -> Formula:
    """Portable code on vectors, with derivatives of every order from a backend."""
    higher = selector.outer if isinstance(selector, SecondOrder) else selector

    def derive(position: int) -> tuple[Formula, Formula]:
        def in_one(vector: Array, *others: Array) -> Array:
            return function(*others[:position], vector, *others[position:])

        def along(op: Function) -> Formula:
            def product(*vectors: Array) -> Array:
                others = *vectors[:position], *vectors[position + 1 : -1]
                return op(Styled(in_one, "portable"), selector, vectors[position], vectors[-1], *others)

            return _differentiable(product, higher)

        return along(forward.pushforward), along(reverse.pullback)

    return Formula(function, derive)


class _Elsewhere(_Wrapper):
    def __init__(self, fn: Function, selector: Selector) -> None:
        super().__init__(fn)
        self._selector = selector
        # A framework's module is that framework's code, whatever arrays it is given.
        is_module = getattr(node_of(fn), "stateful", False)
        self._fn = Styled(fn, "raw") if is_module else fn

    def __call__(self, x: Any, *constants: Any) -> Any:
        crossing = Crossing("differentiate_with", x, constants)
        scope = current()
        if crossing.backend is not None and scope is not None and scope.backend.selector == self._selector:
            return reverse.evaluate(self._fn, self._selector, x, *constants)
        return crossing.apply(functools.partial(self._run, crossing))

    def _run(self, crossing: Crossing, x: Packing, constants: Sequence[Any]) -> tuple[Any, Derivatives]:
        selector, point = self._selector, x.value()
        parameters = Parameters.of(point)
        backend = arguments.choose_backend(selector, parameters, list(map(kind_of, parameters.leaves)))
        fn = self._fn
        if backend.traces and forced_style(fn)[1] is None:
            fn = Styled(fn, choose_style(fn, backend, parameters.leaves))
        outer = crossing.backend
        if (
            outer is None
            or outer.engine == backend.engine
            or getattr(backend.selector, "mode", None) == "forward"
        ):
            result = reverse.evaluate(fn, selector, point, *constants)
            pull: Function = lambda dy: reverse.pullback(fn, selector, point, dy, *constants)  # noqa: E731
        else:
            result, pull = reverse.vjp(fn, selector, point, *constants)

        def derivatives(y: Packing) -> tuple[Formula, Formula]:
            def on_vectors(vector: Array) -> Array:
                return y.read(reverse.evaluate(fn, selector, x.value(vector), *constants), "y")

            def push_vector(_: Array, dx: Array) -> Array:
                return y.read(forward.pushforward(fn, selector, point, x.derivative(dx), *constants), "dy")

            def pull_vector(_: Array, dy: Array) -> Array:
                return x.read(pull(y.derivative(dy)), "dx")

            pushforward, pullback = _differentiable(on_vectors, selector).derive(0)
            return pushforward._replace(compute=push_vector), pullback._replace(compute=pull_vector)

        return result, derivatives


def differentiate_with(fn: Function, backend: Selector) -> Function:
    """`fn(x, *constants)`, differentiated by `backend` inside an `f` that any other backend differentiates.

    `fn` is portable code, unless it is wrapped in `ad.raw`, is a framework's module, or is given that
    framework's arrays. A constant must not depend on `x`.

    >>> gamma = ad.differentiate_with(math.gamma, ad.AutoFiniteDiff())
    >>> round(ad.gradient(lambda x: np.log(gamma(x)), ad.AutoNumPy(), 1.0), 6)
    -0.577216
    """
    check_arguments(fn, backend)
    return _Elsewhere(fn, backend)
