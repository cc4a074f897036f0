"""What the arguments of a call decide: the backend, the kind of the results, and the precision."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.backend import Backend
from adinterface._core.errors import NotConcreteError, StructureError, UnsupportedError
from adinterface._core.reruns import IS_REFERENCE
from adinterface._core.scope import Style, current, enclosing, is_transformed
from adinterface._core.selectors import AutoNumPy, Selector, resolve
from adinterface._core.traced import TracedArray, scope_of
from adinterface._libraries import NUMBER, NUMPY_SCALAR, Like, library_of, like_of
from adinterface._pytree.nodes import FREE
from adinterface._pytree.parameters import Parameters, dtype_of
from adinterface._pytree.walk import Flat, Opener, describe


class Argument(Flat):
    """An argument, taken apart if it can be. One with a cycle is left whole, as its own only leaf."""

    __slots__ = "is_whole", "tree"

    def __init__(self, tree: Any, *, varies: bool = False, look_inside: Opener | None = None) -> None:
        self.tree, self.name, self.is_whole = tree, "x" if varies else "a constant", False
        if type(tree) is np.ndarray:  # The usual constant is spared the walk.
            self.leave_whole()
            return
        try:
            super().__init__(tree, self.name, look_inside=look_inside, varies=varies)
        except StructureError:
            self.leave_whole()

    def leave_whole(self) -> None:
        self.is_whole, self.treedef, self._paths = True, None, None
        self.leaves, self.roles, self.modules = [self.tree], [FREE], []

    def map(self, change: Callable[[Any], Any]) -> Any:
        """It with each distinct leaf changed. If none is, and it holds no module, that is the same object."""
        if self.is_whole:
            return change(self.tree)
        leaves = map_distinct(change, self.leaves)
        is_same = not self.modules and all(map(operator.is_, leaves, self.leaves))
        return self.tree if is_same else self.build(leaves)


def map_distinct(change: Callable[[Any], Any], leaves: Sequence[Any]) -> list[Any]:
    """Each leaf changed, and one that stands at several places only once."""
    changed = {key: change(leaf) for key, leaf in {id(leaf): leaf for leaf in leaves}.items()}
    return [changed[id(leaf)] for leaf in leaves]


def leaves_in(args: Iterable[Any]) -> list[Any]:
    return [leaf for arg in args for leaf in Argument(arg).leaves]


def require_parameters(parameters: Parameters, x: Any) -> None:
    if parameters.leaves:
        return
    flat = parameters.flat
    for place, leaf in enumerate(flat.leaves):
        dtype = dtype_of(leaf)
        if type(leaf) is int or (dtype is not None and dtype.kind in "biu"):
            path = flat.path(place)
            remedy = (
                f"float({path})" if dtype is None else f"{path} with a float dtype, as {path}.astype(float)"
            )
            raise StructureError(
                f"x has nothing to differentiate: {path} holds integers, which have no derivative.\n"
                f"Pass {remedy}."
            )
    raise StructureError(
        f"x has nothing to differentiate: it is {describe(x)} with no float or float array that may vary.\n"
        "Pass float arrays (np.asarray(x, dtype=float)), alone or in dicts, lists, tuples or dataclasses."
    )


def choose_backend(selector: Selector, parameters: Parameters, likes: Sequence[Like]) -> Backend:
    """The backend that serves a selector, on the device where the leaves live."""
    scope = current()
    if scope is not None and (scope.backend._records or scope.trace_state.is_probe):
        if not resolve(selector, "cpu").traces:
            raise NotConcreteError(f"{selector!r} needs values, which a recorded body does not have.")
        return scope.backend
    first: dict[str, int] = {}
    for slot, (leaf, like) in enumerate(zip(parameters.leaves, likes, strict=True)):
        if type(leaf) is TracedArray:
            first.setdefault(scope_of(leaf).backend.device, slot)
        elif scope is not None and scope.style == "raw" and scope.backend.owns(leaf):
            first.setdefault(scope.backend.device, slot)
        elif like is not NUMBER:
            first.setdefault(like.device, slot)
    if len(first) > 1:
        (one, a), (other, b), *_ = first.items()
        raise StructureError(
            f"{parameters.path(a)} is on {one} and {parameters.path(b)} is on {other}.\n"
            "Move all the arrays of x to one device."
        )
    return resolve(selector, next(iter(first), "cpu"))


def for_a_reference(backend: Backend, leaves: Iterable[Any]) -> Backend:
    """The backend for portable code. In a run that only checks another, our own spares JAX its compiling."""
    is_free = IS_REFERENCE.get() and backend.device == "cpu" and enclosing(backend) is None
    return resolve(AutoNumPy(), "cpu") if is_free and not any(map(is_transformed, leaves)) else backend


def require_own_tracers(backend: Backend, leaves: Iterable[Any]) -> None:
    """Refuse the tracer of a transform around the outermost operator, if that is another framework's."""
    for leaf in leaves:
        library = library_of(leaf)
        if library is not None and library.is_transformed(leaf) and not backend.owns(leaf):
            raise UnsupportedError(
                f"{backend.selector!r} cannot run under {library.transform_of(leaf)} (at {user_line()}).\n"
                "Use that framework's own backend, or let it differentiate ad.differentiate_with(f, "
                f"ad.{backend.selector!r})."
            )


def name_transform(error: NotConcreteError, args: Sequence[Any]) -> None:
    """Say which transform of a framework has hidden the values of the outermost operator's arguments."""
    if (tracer := next(filter(is_transformed, leaves_in(args)), None)) is not None:
        error.args = (
            f"{error}\nThe operator runs under {like_of(tracer).library.transform_of(tracer)}. Use np.where "
            "or ad.cond, or let the framework differentiate ad.differentiate_with(f, ad.AutoNumPy()).",
        )


def result_like(likes: Sequence[Like]) -> Like:
    """The kind of a value computed from leaves of these kinds."""
    for like in likes:
        if like.form != "number":
            return like.for_other_shapes()
    return NUMBER if likes else NUMPY_SCALAR


def is_wide(style: Style, leaves: Iterable[Any]) -> bool:
    """Whether 64-bit types must keep their width: always, except in raw code on narrower arrays."""
    if style != "raw":
        return True
    return any(dtype is not None and dtype.char in "dD" for dtype in map(dtype_of, leaves))


def fits_modules(flat: Flat, backend: Backend, style: Style) -> bool:
    """Whether the modules in a structure can be rebuilt from what `f` sees on this backend."""
    if style == "plain" or not flat.modules:
        return True
    return style == "raw" and all(node.library == backend.library for node, _ in flat.modules)


def require_modules_fit(flat: Flat, backend: Backend, style: Style) -> None:
    if not fits_modules(flat, backend, style):
        node, module = flat.modules[0]
        own = "ad.AutoTorch()" if node.library == "torch" else "ad.AutoJAX()"
        raise UnsupportedError(
            f"x holds a {type(module).__name__}, a module that only runs as raw code on its own framework.\n"
            f"Use {own} without ad.portable, or ad.AutoFiniteDiff()."
        )
