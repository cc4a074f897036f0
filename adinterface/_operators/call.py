"""One call of an operator: `f` as a flat function of a backend's values, and its results as the user's objects."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._backend import Value, Values
from adinterface._checks import check
from adinterface._errors import StructureError, trace_error
from adinterface._frontend.operands import as_array, fresh
from adinterface._libraries import CUPY, NUMPY, Like, Spec, library_of, like_of
from adinterface._operators import arguments
from adinterface._operators.calculus import Calculus
from adinterface._operators.outputs import Output
from adinterface._operators.running import commit_state, module_state, pending_flag, run, spoiled
from adinterface._scope import Scope, current, differentiating_bits, enclosing, kind_of, value_for
from adinterface._selectors import Selector, check_arguments
from adinterface._structure.parameters import Parameters, dtype_of, is_numeric_array, spec_of
from adinterface._structure.walk import Flat, describe
from adinterface._styles import choose_style, forced_style
from adinterface._traced import TracedArray


class Call:
    """`f(x, *constants)` on a backend.

    Give `function` and `inputs()` to the backend inside `context()`, pass what comes back to `receive`, then
    ask for the results.

    Attributes:
        x: The differentiated leaves of `x`.
        y: What `f` returned on its first run.
        outputs: The values of the differentiated leaves of `y`, after `receive`.
    """

    y: Output
    outputs: Values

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
        self.x = Parameters.of(x)
        if differentiates:
            arguments.require_parameters(self.x, x)
        leaves = self.x.leaves or [leaf for leaf in self.x.flat.leaves if is_numeric_array(leaf)]
        self.likes = [kind_of(leaf) for leaf in self.x.leaves]
        self._like = arguments.result_like(self.likes or [kind_of(leaf) for leaf in leaves])
        self.backend = backend = arguments.choose_backend(selector, self.x, self.likes)
        self.style = choose_style(f, backend, leaves)
        self._f = f if self.style == "plain" else forced_style(f)[0]
        arguments.require_modules_fit(self.x.flat, backend, self.style)
        self._has_aux, self._differentiates = has_aux, differentiates
        self._constants = [(constant, self._opened(constant)) for constant in constants]
        self._all_leaves = list(self.x.flat.leaves)
        self._modules = list(self.x.flat.modules)
        for constant, flat in self._constants:
            self._all_leaves += [constant] if flat is None else flat.leaves
            self._modules += [] if flat is None else flat.modules
        self._wide = arguments.is_wide(self.style, self._all_leaves)
        self._parent = enclosing(backend)
        self._is_traced = any(type(leaf) is TracedArray for leaf in self.x.leaves)
        self._active = 0
        self._flag: Value | None = None
        self._ran = False

    def _opened(self, constant: Any) -> Flat | None:
        flat = arguments.open_constant(constant)
        return flat if flat is None or arguments.fits_modules(flat, self.backend, self.style) else None

    def context(self) -> AbstractContextManager[object]:
        return self.backend.context(self._wide, self._differentiates)

    def calculus(self) -> Calculus:
        return Calculus(self.backend, self._widest)

    def _widest(self) -> int:
        return max((math.prod(leaf.shape) for leaf in self._all_leaves if is_numeric_array(leaf)), default=1)

    def inputs(self, *, keeps: bool = False) -> list[Value]:
        """The differentiated leaves as values. With `keeps`, they must outlast changes to the originals."""
        copy = keeps or self.style != "raw"
        values = []
        for leaf in self.x.leaves:
            library = library_of(leaf)
            if self._parent is None and library is not None and self.backend.owns(leaf):
                leaf = library.detach(leaf)
            values.append(value_for(self.backend, leaf, copy=copy or library is NUMPY))
        return values

    def _shown(self, leaf: Any, scope: Scope, *, private: bool) -> Any:
        """A leaf that is not differentiated, as `f` sees it."""
        if not is_numeric_array(leaf) or isinstance(leaf, np.generic):
            return leaf
        backend, library = self.backend, library_of(leaf)
        if self.style == "raw":
            is_ready = backend.owns(leaf) and not private and kind_of(leaf).device == backend.device
            if is_ready and not (
                library and library.mutable and self._parent is None and library.is_tracer(leaf)
            ):
                return leaf
            like = kind_of(leaf)
            if library is not None and self._parent is None:
                leaf = library.detach(leaf)
            return scope.present(
                backend.asarray(value_for(backend, leaf, copy=private or library is NUMPY)), like
            )
        if library is None:
            return self._private_traced(leaf, scope) if private else leaf
        if self.style == "plain" or library is (NUMPY if backend.device == "cpu" else CUPY):
            return library.copy(leaf) if private else leaf
        traced = scope.constant(leaf)
        traced._form = "array"
        scope.stands_for(traced, like_of(leaf))
        return traced

    @staticmethod
    def _private_traced(leaf: TracedArray, scope: Scope) -> TracedArray:
        copy: TracedArray = fresh(leaf)
        copy._form = leaf._form
        scope.stands_for(copy, scope.like_of(leaf))
        return copy

    def _show_all(self, leaves: Sequence[Any], scope: Scope, *, private: bool) -> list[Any]:
        shown = {id(leaf): leaf for leaf in leaves}
        shown = {key: self._shown(leaf, scope, private=private) for key, leaf in shown.items()}
        return [shown[id(leaf)] for leaf in leaves]

    def _arguments(self, values: Values, scope: Scope) -> tuple[list[Any], list[Any]]:
        """The arguments of `f`, and those among them that hold modules."""
        bit = scope.bit if self._differentiates else 0
        outer = differentiating_bits(self.backend) if self._parent is not None else 0
        active = [
            scope.present(
                value, like, bit | getattr(leaf, "_active", outer if self.backend.owns(leaf) else 0)
            )
            for value, like, leaf in zip(values, self.likes, self.x.leaves, strict=True)
        ]
        slots, flat = self.x.slots, self.x.flat
        rest = [leaf for slot, leaf in zip(slots, flat.leaves, strict=True) if slot is None]
        passive = iter(self._show_all(rest, scope, private=True) if rest else ())
        args = [flat.build([next(passive) if slot is None else active[slot] for slot in slots])]
        stateful = args[:] if flat.modules else []
        for constant, opened in self._constants:
            if opened is None:
                args.append(self._shown(constant, scope, private=False))
                continue
            leaves = self._show_all(opened.leaves, scope, private=False)
            is_same = not opened.modules and all(a is b for a, b in zip(leaves, opened.leaves, strict=True))
            args.append(constant if is_same else opened.build(leaves))
            stateful += args[-1:] if opened.modules else []
        return args, stateful

    def function(self, values: Values) -> tuple[Values, Values]:
        """`f`, flat. Its aux holds the other traced leaves, the modules' state, and the flag of the checks."""
        backend = self.backend
        with Scope(backend, self.style, self._like, differentiates=self._differentiates) as scope:
            args, stateful = self._arguments(values, scope)
            y, aux = run(self._f, args, scope), None
            if self._has_aux:
                if not isinstance(y, tuple | list) or len(y) != 2:
                    raise StructureError(
                        f"With has_aux=True, f must return a pair (y, aux), but it returned {describe(y)}.\n"
                        "Return both, or leave has_aux out."
                    )
                y, aux = y
            result = Output(y, "y", scope, differentiated=self._differentiates)
            extra = Output(aux, "aux", scope, differentiated=False) if self._has_aux else None
            state = module_state(stateful)
            flag = pending_flag(scope)
        if not self._ran:
            self.y, self._aux, self._state, self._ran = result, extra, state, True
        elif [tuple(v.shape) for v in result.values] != [tuple(v.shape) for v in self.y.values]:
            raise StructureError(
                "f returned results of different shapes on two runs.\nMake the shapes depend only on those of x."
            )
        carried = [] if self.style == "plain" else [array for arrays in state for array in arrays]
        return result.values, [*result.extras, *(extra.extras if extra else ()), *carried, *flag]

    def receive(self, outputs: Values, aux: Values) -> None:
        """Take the backend's results for `function`, and update the modules."""
        self.outputs = outputs
        y, counts = self.y, [len(arrays) for arrays in self._state]
        origins = y.extra_origins + (self._aux.extra_origins if self._aux else [])
        end = len(origins) + (0 if self.style == "plain" else sum(counts))
        if len(aux) > end:
            scope = current()
            if scope is not None and scope.compiles:
                scope.checks.append(aux[end])
            else:
                self._flag = aux[end]
        for origin in y.origins:
            self._active |= origin.active
        if origins or y._plain_at or self._aux:
            extras = [self.export(value, *origin) for value, origin in zip(aux, origins, strict=False)]
            y.flat.leaves = y.leaves_with(extras)
            if self._aux:
                self._aux.flat.leaves = self._aux.leaves_with(extras[len(y.extras) :])
        if self._modules:
            state = aux[len(origins) : end]
            if self.style == "plain":
                state = [array for arrays in self._state for array in arrays]
            commit_state(self._modules, counts, state)

    def export(self, value: Value, like: Like, active: int | None = None) -> Any:
        """A value as the user's object, or as a traced one for an enclosing operator.

        Without `active`, it depends on whatever `y` and the tangents depend on.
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
        library = library_of(value)
        if library is not None and not library.mutable and library.is_tracer(value):
            return value  # The caller is inside a transformation of the framework's own.
        return like.make(backend.to_array(value))

    def value(self) -> Any:
        """`y`, or `(y, aux)`."""
        y = self.y
        if y.parameters is None:
            result = y.flat.build(y.flat.leaves)
        else:
            pairs = zip(self.outputs, y.origins, strict=True)
            result = y.parameters.replace([self.export(value, *origin) for value, origin in pairs])
        return (result, self.aux()) if self._has_aux else result

    def aux(self) -> Any:
        assert self._aux is not None
        return self._aux.flat.build(self._aux.flat.leaves)

    @property
    def y_parameters(self) -> Parameters:
        assert self.y.parameters is not None
        return self.y.parameters

    def like_x(self, values: Values) -> Any:
        """A cotangent of `x`, as the user's objects."""
        return self.x.derivative([self.export(*pair) for pair in zip(values, self.likes, strict=True)])

    def like_y(self, values: Values) -> Any:
        """A tangent of `y`, as the user's objects."""
        pairs = zip(values, self.y.origins, strict=True)
        return self.y_parameters.derivative([self.export(value, origin.like) for value, origin in pairs])

    def require_running(self) -> None:
        """Refuse to go on after an enclosing operator, whose arrays this call holds, has ended."""
        if (
            self._parent is not None
            and not self._parent.alive
            and (self._is_traced or self._active & (2 * self._parent.bit - 1))
        ):
            raise trace_error(
                "A pullback made inside f was kept after the call had ended",
                "Call it inside f, and return its result.",
            )

    def tangents(self, tree: Any, name: str, like: Values, *, of_y: bool = False) -> list[Value]:
        """A tangent of `x`, or a cotangent of `y`, as values with the shapes and dtypes of `like`."""
        parameters = self.y_parameters if of_y else self.x
        specs = self.calculus().specs(like)
        values = []
        for spec, found in zip(specs, parameters.match(tree, name), strict=True):
            place, given = found[0]
            total = self._tangent(given, spec, lambda place=place: parameters.path_in(name, place))  # type: ignore[misc]
            for other_place, other in found[1:]:
                if other is given and not of_y:
                    continue
                first, path = parameters.path_in(name, place), parameters.path_in(name, other_place)
                array = self._tangent(other, spec, lambda path=path: path)  # type: ignore[misc]
                if of_y:
                    total = total + array
                    continue
                message = (
                    f"{first} and {path} differ, but x holds one array at both places.\n"
                    "Give them equal tangents, or untie them in x with .copy()."
                )
                same = (total == array) | (np.isnan(total) & np.isnan(array))
                check(same, lambda message=message: StructureError(message))  # type: ignore[misc]
            values.append(total._value)
        return values

    def _tangent(self, given: Any, spec: Spec, path: Callable[[], str]) -> TracedArray:
        leaf = given
        if not is_numeric_array(leaf) and not isinstance(leaf, int | float | complex):
            try:
                leaf = as_array(leaf)
            except (TypeError, ValueError):
                leaf = None
        if leaf is None or spec_of(leaf).shape != spec.shape:
            raise StructureError(
                f"{path()} is {describe(given)}, where an array of shape {spec.shape} is expected.\n"
                "Give it the shape of the leaf that it belongs to."
            )
        dtype = dtype_of(leaf) or spec_of(leaf).dtype
        if dtype.kind == "c" and spec.dtype.kind != "c":
            raise StructureError(f"{path()} is complex, but belongs to a real leaf.\nPass its real part.")
        backend = self.backend
        if type(leaf) is not TracedArray and library_of(leaf) in (None, NUMPY):
            leaf = np.array(leaf, spec.dtype)
        self._active |= getattr(leaf, "_active", differentiating_bits(backend) if backend.owns(leaf) else 0)
        tangent: TracedArray = p.cast(backend._ambient.wrap(value_for(backend, leaf)), spec.dtype)
        return tangent
