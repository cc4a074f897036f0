"""One call of an operator: `f` as a flat function of values, and its results as the user's objects."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from adinterface._call import arguments
from adinterface._call.attachment import Attachment, claim, flatten
from adinterface._call.calculus import Calculus
from adinterface._call.closures import named_sources
from adinterface._call.constant_proxies import with_proxies
from adinterface._call.outputs import Output
from adinterface._call.running import (
    StateLayout,
    commit_state,
    module_state,
    pending_flag,
    run_watched,
    spoiled,
)
from adinterface._call.slope_check import check_run
from adinterface._call.styles import choose_style, forced_style, keeps_width
from adinterface._call.tangents import read_tangents
from adinterface._call.wrapping import wrap_constants, wrap_x
from adinterface._core.backend import Value, Values
from adinterface._core.errors import StructureError, trace_error
from adinterface._core.scope import (
    Scope,
    current,
    differentiating_bits,
    enclosing,
    is_transformed,
    kind_of,
    other_thread,
    require_not_suspended,
    value_for,
)
from adinterface._core.selectors import Selector, check_arguments
from adinterface._core.traced import TracedArray, activity, value_of
from adinterface._frontend.random import generators_in
from adinterface._libraries import NUMPY, Like, library_of
from adinterface._libraries.conversion import full_width
from adinterface._pytree.parameters import Parameters, is_numeric_array
from adinterface._pytree.walk import Flat, describe


class Call:
    """`f(x, *constants)` on a backend.

    Give `function` and `inputs()` to the backend inside `context()`, pass what comes back to `receive`, then
    ask for the results.

    Attributes:
        again: Makes a new call of the same, for a run of `f` in another way.
        x: The differentiated leaves of `x`.
        flats: `x` and then the constants, each taken apart.
        leaves: All of theirs.
        parent: The innermost running scope on the same engine.
        y: What `f` returned on its first run.
        outputs: The values of the differentiated leaves of `y`, after `receive`.
    """

    y: Output
    outputs: Values
    _layout: StateLayout = ()
    _plain_state: Sequence[Any] = ()
    _flag: Value | None = None
    _active = 0
    _ran = _has_tangents = False

    def __init__(
        self,
        f: Callable[..., Any],
        selector: Selector,
        x: Any,
        constants: Sequence[Any],
        has_aux: bool,
        *,
        differentiates: bool = True,
    ) -> None:
        check_arguments(f, selector)
        self.again = functools.partial(Call, f, selector, x, constants, has_aux)
        self.x = Parameters(flatten(x))
        if differentiates:
            arguments.require_parameters(self.x, x)
        leaves = self.x.leaves or [leaf for leaf in self.x.flat.leaves if is_numeric_array(leaf)]
        self.likes = [*map(kind_of, self.x.leaves)]
        self._like = arguments.result_like(self.likes or [kind_of(leaf) for leaf in leaves])
        backend = arguments.choose_backend(selector, self.x, self.likes)
        self.style = choose_style(f, backend, leaves)
        self.backend = backend = (
            arguments.for_a_reference(backend, leaves) if self.style == "portable" else backend
        )
        self.f = f if self.style == "plain" else forced_style(f)[0]
        arguments.require_modules_fit(self.x.flat, backend, self.style)
        self.has_aux, self._differentiates = has_aux, differentiates
        self._constants = [*map(self._opened, constants)]
        if constants:
            self.f = with_proxies(self.f, self._constants)
        self.flats = self.x.flat, *self._constants
        self.leaves, self._modules = list(self.x.flat.leaves), list(self.x.flat.modules)
        for constant in self._constants:
            self.leaves += constant.leaves
            self._modules += constant.modules
        self._wide = arguments.is_wide(self.style, self.leaves) and not keeps_width(backend, self.x.leaves)
        if current() is None:
            arguments.require_own_tracers(backend, self.leaves)
        self.parent = enclosing(backend)
        self._attachment = claim(f, backend)
        self._is_followed = self.parent is not None or bool(self._attachment and self._attachment.is_followed)
        self._is_traced = TracedArray in map(type, self.x.leaves)
        if self.parent is not None and self.parent.thread != threading.get_ident():
            raise other_thread()

    def _opened(self, constant: Any) -> arguments.Argument:
        opened = arguments.Argument(constant)
        if opened.modules and not arguments.fits_modules(opened, self.backend, self.style):
            opened.leave_whole()
        return opened

    def context(self) -> AbstractContextManager[object]:
        if self.style == "plain":
            is_raw = forced_style(self.f)[1] == "raw"
            if arguments.is_wide("raw", self.leaves) and (context := full_width(self.leaves, is_raw)):
                return context
        if self._attachment is not None:
            return self._attached(self._attachment)
        return self.backend.context(self._wide, self._differentiates)

    @contextmanager
    def _attached(self, attachment: Attachment) -> Iterator[None]:
        backend = getattr(self.backend, "base", self.backend)
        with backend.context(self._wide, self._differentiates), backend._attached(attachment):
            yield

    def random_sources(self) -> list[Any]:
        """What a run of `f` may draw from."""
        return [*generators_in(self.leaves), *named_sources(self.f)]

    def calculus(self) -> Calculus:
        return Calculus(self.backend, self._widest)

    def _widest(self) -> int:
        return max((math.prod(leaf.shape) for leaf in self.leaves if is_numeric_array(leaf)), default=1)

    def inputs(self, *, keeps: bool = False) -> list[Value]:
        """The differentiated leaves as values. With `keeps`, they must outlast changes to the originals."""
        copy = keeps or self.style != "raw"
        values = []
        for leaf in self.x.leaves:
            library = library_of(leaf)
            if (
                not self._is_followed
                and library is not None
                and self.backend.owns(leaf)
                and not is_transformed(leaf)
            ):
                leaf = library.detach(leaf)
            values.append(value_for(self.backend, leaf, copy=copy or library is NUMPY))
        return values

    def function(self, values: Values) -> tuple[Values, Values]:
        """`f`, flat. Its aux holds the other traced leaves, the modules' state and the checks' flag."""
        backend = self.backend
        with Scope(backend, self.style, self._like, differentiates=self._differentiates) as scope:
            nested = self.parent is not None
            if self._attachment is not None and not self._differentiates:
                self._attachment.keeps = self._attachment.is_enabled  # For the operators inside f.
            y, args = run_watched(
                self.f,
                lambda: [
                    wrap_x(self.x, self.likes, values, scope, nested, self._is_followed),
                    *wrap_constants(self._constants, scope, self._is_followed),
                ],
                scope,
            )
            aux = None
            if self.has_aux:
                if not isinstance(y, tuple | list) or len(y) != 2:
                    raise StructureError(
                        f"With has_aux=True, f must return a pair (y, aux), not {describe(y)}.\n"
                        "Return both, or leave has_aux out."
                    )
                y, aux = y
            if y is None and self._differentiates:
                raise StructureError(
                    "f returned nothing to differentiate: y is None.\n"
                    "Make f return its result, or wrap a function that fills an array in ad.inplace."
                )
            result = Output(y, "y", scope, differentiated=self._differentiates)
            extra = Output(aux, "aux", scope, differentiated=False) if self.has_aux else None
            state = self._module_state(args) if self._modules else []
            flag = pending_flag(scope)
        if not self._ran and self.style == "portable":
            check_run(self, scope, args[0], result.origins)
        if not self._ran:
            self.y, self._aux, self._state_count, self._ran = result, extra, len(state), True
        elif result.shapes != self.y.shapes:
            raise StructureError(
                "f returned results of different shapes on two runs.\n"
                "Make the shapes depend only on those of x."
            )
        outputs, extras = result.release()
        extras += extra.release()[1] if extra else ()
        if self._attachment is not None:
            self._attachment.inspect(backend, [*outputs, *extras], values)
        return outputs, [*extras, *state, *flag]

    def _module_state(self, args: Sequence[Any]) -> list[Any]:
        """The values that a run may have changed in its modules. Ordinary arrays are kept here instead."""
        stateful = [arg for arg, flat in zip(args, self.flats, strict=True) if flat.modules]
        layout, arrays = module_state(Flat(stateful).modules)
        if not self._ran:
            self._layout, self._plain_state = layout, arrays if self.style == "plain" else []
        return [] if self.style == "plain" else arrays

    def receive(self, outputs: Values, aux: Values) -> None:
        """Take the backend's results for `function`, and update the modules."""
        self.outputs = outputs
        y = self.y
        origins = y.extra_origins + (self._aux.extra_origins if self._aux else [])
        if len(aux) > len(origins) + self._state_count:
            scope = current()
            if scope is not None and scope.compiles:
                scope.checks.append(aux[-1])
            else:
                self._flag = aux[-1]
        for origin in y.origins:
            self._active |= origin.active
        if origins or y._plain_at or self._aux:
            extras = [self.export(value, *origin) for value, origin in zip(aux, origins, strict=False)]
            y.flat.leaves = y.leaves_with(extras)
            if self._aux:
                self._aux.flat.leaves = self._aux.leaves_with(extras[len(y.extra_origins) :])
        if self._modules:
            modules = [module for _, module in self._modules]
            commit_state(self._layout, modules, self._plain_state or aux[len(origins) :])

    def export(self, value: Value, like: Like, active: int | None = None, *, fresh: bool = False) -> Any:
        """A value as the user's object, or as a traced one for an enclosing operator.

        Without `active`, it depends on whatever `y` and the tangents depend on. A `fresh` one needs no copy.
        """
        backend = self.backend
        if self._flag is not None:
            value = spoiled(backend, value, self._flag)
        parent = enclosing(backend)
        if parent is not None and parent.style == "raw":
            return parent.present(backend.copy(backend.asarray(value)), like)
        if parent is not None and parent.style == "portable":
            active = (self._active if active is None else active) & differentiating_bits(backend)
            if active or parent.compiles or self._is_traced:
                return parent.present(value, like, active)
        require_not_suspended(value)
        if is_transformed(value):
            return backend.copy(value)  # The caller is inside a transformation of the framework's own.
        if self._attachment is not None and (kept := self._attachment.result(value, like)) is not None:
            return kept
        return like.make(backend.to_array(value), fresh=fresh)

    def value(self) -> Any:
        """`y`, or `(y, aux)`."""
        y = self.y
        if y.parameters is None:
            result = y.flat.build(y.flat.leaves)
        else:
            pairs = zip(self.outputs, y.origins, strict=True)
            result = y.parameters.replace([self.export(value, *origin) for value, origin in pairs])
        return (result, self.aux()) if self.has_aux else result

    def aux(self) -> Any:
        assert self._aux is not None
        return self._aux.flat.build(self._aux.flat.leaves)

    @property
    def y_parameters(self) -> Parameters:
        assert self.y.parameters is not None
        return self.y.parameters

    def like_x(self, values: Values) -> Any:
        """A cotangent of `x`, as the user's objects."""
        # A seed of the user's may come through unchanged, and portable code may return one of its constants.
        is_own = self.style == "raw" and not self._has_tangents and current() is None
        spare = self.backend._spare(values, ()) if is_own else [False] * len(values)
        triples = zip(values, self.likes, spare, strict=True)
        return self.x.derivative([self.export(value, like, fresh=fresh) for value, like, fresh in triples])

    def like_y(self, values: Values) -> Any:
        """A tangent of `y`, as the user's objects."""
        pairs = zip(values, self.y.origins, strict=True)
        return self.y_parameters.derivative([self.export(value, origin.like) for value, origin in pairs])

    def require_running(self) -> None:
        """Refuse to go on after an enclosing operator, whose arrays this call holds, has ended."""
        if (
            self.parent is not None
            and not self.parent.alive
            and (self._is_traced or self._active & (2 * self.parent.bit - 1))
        ):
            raise trace_error(
                "A pullback made inside f was kept after the call had ended",
                "Call it inside f, and return its result.",
            )

    def tangents(self, tree: Any, name: str, like: Values, *, of_y: bool = False) -> list[Value]:
        """A tangent of `x`, or a cotangent of `y`, as values with the shapes and dtypes of `like`."""
        parameters, specs = self.y_parameters if of_y else self.x, self.calculus().specs(like)
        tangents = read_tangents(self.backend, parameters, specs, tree, name, adds=of_y)
        self._has_tangents = True
        for tangent in tangents:
            self._active |= activity(tangent)
        return [value_of(tangent) for tangent in tangents]
