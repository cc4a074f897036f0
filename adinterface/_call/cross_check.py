"""Checking a result against `f` on plain arrays, after a route that may have changed it."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call.comparing import Difference, Reference, epsilon_of, ordinary, warn_inconsistent
from adinterface._call.outputs import is_foreign_array
from adinterface._call.running import run_watched
from adinterface._call.wrapping import wrap_x
from adinterface._core.errors import StructureError, TraceError
from adinterface._core.reruns import GLOBAL_SOURCES, Rerun
from adinterface._core.scope import Scope, is_transformed, known, suspended, value_for
from adinterface._core.selectors import AutoNumPy, resolve
from adinterface._core.trace_state import CrossCheck
from adinterface._core.traced import TracedArray, scope_of
from adinterface._frontend.array.operands import operand
from adinterface._libraries import like_of
from adinterface._pytree.parameters import Parameters, spec_of
from adinterface._pytree.walk import Flat

_MOST_NAMED = 3


class _OtherValueError(TraceError):
    """It must rise through the plain run of an enclosing operator, which other errors only end."""


def values_in(result: Any) -> Any:
    """What a running `f` returned, on NumPy arrays; `None` if some value is not known."""
    flat = Flat(result, "y")
    for place, leaf in enumerate(flat.leaves):
        if is_foreign_array(leaf):
            leaf = flat.leaves[place] = np.asarray(leaf)
        if type(leaf) is np.ndarray and leaf.dtype.kind == "O" and TracedArray in map(type, leaf.flat):
            leaf = operand(leaf)
        if type(leaf) is TracedArray:
            if (array := known(leaf)) is None:
                return None
            flat.leaves[place] = scope_of(leaf).backend.to_numpy(array)
        elif type(leaf) is np.ndarray and leaf.dtype.kind == "O" and all(map(np.isscalar, leaf.flat)):
            flat.leaves[place] = np.array(leaf.tolist())
    return flat.build(flat.leaves)


def _copied(argument: Any) -> Any:
    try:
        flat = Flat(argument)
    except StructureError:  # A constant may have a cycle.
        return argument
    copies = {
        id(leaf): copy.deepcopy(leaf) if type(leaf) is np.random.RandomState else ordinary(leaf)
        for leaf in flat.leaves
    }
    return flat.build([copies[id(leaf)] for leaf in flat.leaves])


def _nudged(x: Any) -> Any:
    parameters = Parameters.of(_copied(x))
    # In place, an array keeps its layout and the order of its bytes.
    factors = [1 + 4 * epsilon_of(spec_of(leaf).dtype) for leaf in parameters.leaves]
    return parameters.replace(list(map(operator.imul, map(copy.copy, parameters.leaves), factors)))


def _is_special(leaf: Any) -> bool:
    """Whether two different programs could well agree there, as at `np.zeros(n)` or `np.ones(n)`."""
    array = np.ravel(leaf)
    return not array.all() or (array.size > 1 and bool((array == array[0]).all()))


def _moved(leaf: Any) -> Any:
    """A leaf, a few percent away from its zeros and its ties."""
    steps = 0.06 + 0.04 * np.cos(np.arange(np.size(leaf))).reshape(np.shape(leaf))
    moved = leaf + steps * (1 + 0.5j if np.iscomplexobj(leaf) else 1) * ((leaf == 0) - leaf)
    return np.full_like(leaf, moved) if type(leaf) is np.ndarray else type(leaf)(moved)


def _near(x: Any) -> Any:
    """A point near a special `x`; `None` for any other."""
    parameters = Parameters.of(_copied(x))
    if not any(map(_is_special, parameters.leaves)):
        return None
    return parameters.replace(list(map(_moved, parameters.leaves)))


def _on_traced(f: Callable[..., Any], x: Any, constants: Sequence[Any]) -> Any:
    """`values_in` what `f` gives when `x` is traced; `None` if it raises."""
    backend, parameters = resolve(AutoNumPy(), "cpu"), Parameters.of(x)
    likes, leaves = list(map(like_of, parameters.leaves)), parameters.leaves
    with Scope(backend, differentiates=True) as scope, np.errstate(all="ignore"):
        values = [value_for(backend, leaf, copy=True) for leaf in leaves]
        try:
            y, _ = run_watched(
                f, lambda: [wrap_x(parameters, likes, values, scope, False), *constants], scope
            )
        except Exception:  # The caller has not asked for this point, where f may raise anything.
            return None
        return values_in(y)


def cross_check(
    cross_checks: Sequence[CrossCheck],
    f: Callable[..., Any],
    args: Sequence[Any],
    leaves: Sequence[Any],
    traced: Any,
) -> None:
    """Raise if `f(*args)` is not `traced`, which `values_in` gave. `leaves` are those of `args`."""
    if traced is None or any(type(leaf) is TracedArray or is_transformed(leaf) for leaf in leaves):
        return
    nested: list[_OtherValueError] = []

    def plainly(*args: Any) -> Any:
        try:
            return values_in(f(*args))
        except _OtherValueError as error:
            nested.append(error)
            raise

    constants = list(map(_copied, args[1:]))

    def compare(x: Any, value: Callable[[], Any], *, is_given: bool) -> bool:
        """Whether the two agree at `x`."""
        reference = Reference(plainly, leaves)
        first = reference.plain([_copied(x), *constants])
        if nested:
            raise nested[0]
        if first is None or not (is_given or all(np.isfinite(a).all() for a in first.arrays.values())):
            return False
        if (found := reference.traced(value)) is None:
            return False
        if (difference := reference.difference(found, first)) is None:
            return True

        def repeats(point: Any) -> bool:
            again = reference.plain([point, *constants])
            return again is not None and reference.difference(first, again) is None

        if not repeats(_copied(x)):
            return False  # f is random or has state, so it has no one value.
        if repeats(_nudged(x)):
            raise _refusal(
                cross_checks[:_MOST_NAMED], difference, "Then" if is_given else "At a point near x,"
            )
        if is_given:
            warn_inconsistent(
                f"After f {cross_checks[0].route} (at {cross_checks[0].line}), a comparison", difference
            )
        return False

    with Rerun.CROSS_CHECK.aside(GLOBAL_SOURCES), suspended():
        # Equal values do not prove equal slopes, least of all at the usual starting points.
        if compare(args[0], lambda: traced, is_given=True) and (near := _near(args[0])) is not None:
            compare(near, lambda: _on_traced(f, near, constants), is_given=False)


def _refusal(cross_checks: Sequence[CrossCheck], difference: Difference, when: str) -> TraceError:
    routes = ", and ".join(f"{each.route} (at {each.line})" for each in cross_checks)
    return _OtherValueError(
        f"f {routes}. {when} {difference.path} came to {difference.first}, but it is {difference.second} on "
        f"ordinary arrays.\n{' '.join(dict.fromkeys(each.remedy for each in cross_checks))}"
    )
