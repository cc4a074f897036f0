"""Views and writes: NumPy's aliasing, on top of values that never change.

A view remembers how it was read from its parent. A write to it is carried up to the root, and the root's
other views read themselves again when they are next used.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._core.errors import trace_error
from adinterface._core.scope import innermost, recording, require_alive, to_host
from adinterface._core.traced import (
    C_ORDER,
    FORTRAN_ORDER,
    UNKNOWN_ORDER,
    TracedArray,
    View,
    bare,
    order_of,
    with_order,
)
from adinterface._frontend.array.operands import fresh, operand, to_dtype
from adinterface._ir.recorder import ClosedOverWriteError
from adinterface._libraries import Array, Shape

_EXPORTS: dict[int, tuple[object, TracedArray]] = {}


def view(
    parent: Array,
    read: Callable[[Array], Array],
    write: Callable[[Array, Array], Array] | None,
    *,
    certain: bool = True,
    outline: Callable[[Array], Array] | None = None,
) -> Array:
    """`read(parent)`, as a view of `parent`. See `View` for the arguments."""
    result = read(parent)
    if type(parent) is not TracedArray:
        return result
    if result is parent:
        result = fresh(parent)
    if parent._form == "array":
        root = root_of(parent)
        result._view = View(parent, root, read, write, root._version, certain, outline)
        result._form = "array"
    return result


def root_of(x: TracedArray) -> TracedArray:
    """The array that owns the elements of `x`."""
    return x if x._view is None else x._view.root


def permuted(x: Array, axes: Shape) -> Array:
    """The view of `x` with its axes in another order."""
    if axes == tuple(range(len(axes))):
        return view(x, lambda parent: parent, lambda _, value: value)
    inverse = tuple(axes.index(axis) for axis in range(len(axes)))
    result = view(
        x, lambda parent: p.permute_dims(parent, axes=axes), lambda _, new: p.permute_dims(new, axes=inverse)
    )
    if type(result) is TracedArray:
        result._permuted = UNKNOWN_ORDER
    return result


def laid_out_as(model: Array, result: Array) -> Array:
    """A new array, noted to have the memory order of `model`; C's order if that is `None`."""
    return with_order(result, C_ORDER if model is None or model.ndim != result.ndim else order_of(model))


def of_unknown_layout(result: Array) -> Array:
    """A new array, noted to have a memory order in NumPy that need not be C's."""
    return with_order(result, UNKNOWN_ORDER)


def with_shape(x: Array, shape: Shape) -> Array:
    """The values of `x` in another shape, with no link between the two."""
    return x if x.shape == shape else p.reshape(x, shape=shape)


def reshaped(x: Array, shape: Shape, *, needs_contiguity: bool = False) -> Array:
    """`x` in another shape of its size: a view exactly where NumPy makes one.

    `ravel` copies whatever is not contiguous, which `needs_contiguity` imitates.
    """
    if type(x) is not TracedArray:
        return x.reshape(shape)
    old, certain = x.shape, True
    if needs_contiguity or [n for n in old if n != 1] != [n for n in shape if n != 1]:
        layout = layout_of(x, for_aliasing=True)
        if layout is None:
            certain = False
        elif (
            layout is not True
            and not layout.flags.c_contiguous
            and (needs_contiguity or not np.may_share_memory(layout, layout.reshape(shape)))
        ):
            return laid_out_as(None, fresh(with_shape(x, shape)))
    return view(
        x, lambda parent: with_shape(parent, shape), lambda _, new: with_shape(new, old), certain=certain
    )


def layout_of(x: TracedArray, *, for_aliasing: bool = False) -> Array:
    """True if `x` is in C's order, `None` if unknown, or else an empty NumPy array with its strides.

    `for_aliasing` says that the answer only chooses between a view and a copy, which takes a write to tell.
    """
    root, trace_state = root_of(x), x._scope.trace_state
    if len(root._shape) > 1 and x._scope.compiles:
        if for_aliasing:
            trace_state.reshaped.add(id(root))
        else:
            trace_state.uses_layout = True
    if x._view is None and not x._permuted:
        return True
    if root._permuted == UNKNOWN_ORDER or root._view is not None:
        return None
    links: list[View] = []
    while x._view is not None and x._view.layout is None:
        if not x._view.certain:
            return None
        links.append(x._view)
        x = x._view.parent
    layout = _memory_of(x) if x._view is None else x._view.layout
    for link in reversed(links):
        layout = link.layout = (link.outline or link.read)(layout)
    return layout


def _memory_of(root: TracedArray) -> Array:
    """An empty NumPy array that is laid out as an array which is no view."""
    return np.empty(root._shape, root._dtype, "F" if root._permuted == FORTRAN_ORDER else "C")


def strided(x: TracedArray, *, for_aliasing: bool = False) -> Array:
    """`layout_of`, with an empty array for C's order too."""
    return _memory_of(x) if (layout := layout_of(x, for_aliasing=for_aliasing)) is True else layout


def is_contiguous(x: TracedArray, order: str) -> bool:
    """Whether `x` is known to be contiguous in the order "C" or "F", so that NumPy would not copy it."""
    return (layout := strided(x, for_aliasing=True)) is not None and bool(layout.flags[order])


def shares_memory(function: Callable[[Array, Array], Any], a: Any, b: Any) -> bool:
    """`np.shares_memory` or `np.may_share_memory`."""

    def located(x: TracedArray) -> Array:
        if x._view is None:
            return memory
        x._view.require_certain()
        if x._view.outline is not None:
            raise trace_error("A view at a traced position has no place in memory", "Compare the indices.")
        return x._view.read(located(x._view.parent))

    a, b = (_EXPORTS[id(x)][1] if id(x) in _EXPORTS else x for x in (a, b))
    if type(a) is not type(b) or root_of(a) is not root_of(b):
        return False
    memory = _memory_of(root_of(a))
    return bool(function(located(a), located(b)))


def fitted(value: Any, like: TracedArray, shape: Shape) -> Array:
    """`value` cast and broadcast for a write into a part of `like` that has `shape`."""
    if type(value) is TracedArray and value._shape == shape and value._dtype is like.dtype:
        return bare(value)
    value = operand(value)
    if issubclass(type(value), complex) and like.dtype.kind != "c":
        raise TypeError(f"A complex number cannot be stored in an array of {like.dtype}.")
    array = to_dtype(value, like.dtype, innermost((like, value)))
    given = array.shape
    if given == shape:
        return array
    while len(given) > len(shape) and given[0] == 1:
        given = given[1:]
    if len(given) > len(shape) or any(
        a not in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"could not broadcast input array from shape {array.shape} into shape {shape}")
    return p.broadcast_to(with_shape(array, given), shape=shape)


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`."""
    if type(target) is not TracedArray:
        is_objects = type(target) is np.ndarray and target.dtype.kind == "O"
        target[...] = np.asarray(value, object) if is_objects else plain(value, "A store into a plain array")
        return
    require_alive(target._sync())
    if target._form != "array":
        raise TypeError(f"'numpy.{target.dtype}' object does not support item assignment")
    new = fitted(value, target, target.shape)
    new = (innermost((target, new._sync())) or target._scope).adopt(new)
    root = root_of(target)
    if (body := recording()) is not None and 0 < root._scope.bit < body.body_bit:
        raise ClosedOverWriteError(
            "A body of scan, while_loop, cond, vmap or checkpoint wrote into an array that it closes over "
            f"(at {user_line()}).\nCarry the array in the state or the operands and return it, or write "
            "into a copy."
        )
    if _EXPORTS and any(root_of(source) is root for _, source in list(_EXPORTS.values())):
        raise trace_error(
            "An array was written to while the result of np.asarray on it, which cannot follow, is held",
            "Use np.array(x) for a copy, or `import adinterface.numpy as np` for the array itself.",
        )
    written = [(target, new)]
    while (link := target._view) is not None and link.certain:
        if link.write is None:
            raise ValueError("assignment destination is read-only")
        target, new = link.parent, link.write(link.parent, new)
        written.append((target, new))
    if link is not None and not link.severed:
        # The write may or may not reach the root, which is most often a temporary: spoil it, and go on.
        link.severed = True
        root._view = View(root, root, link.read, None, -1, certain=False)
    root._version += 1
    if id(root) in (trace_state := root._scope.trace_state).reshaped:
        trace_state.uses_layout = True
    for array, new in written:
        array._take(new)
        if array._view is not None:
            array._view.seen = root._version


def is_writable(x: TracedArray) -> bool:
    while (link := x._view) is not None and link.certain:
        if link.write is None:
            return False
        x = link.parent
    return x._form == "array"


def note_export(x: TracedArray, array: Array) -> None:
    """Refuse writes to `x` while `array` lives, since in NumPy the two would share their memory."""
    key = id(array)
    _EXPORTS[key] = weakref.ref(array, lambda _: _EXPORTS.pop(key, None)), x


def plain(value: Any, what: str, remedy: str | None = None) -> Any:
    """The NumPy values of an operand, which must not carry a derivative."""
    value = operand(value)
    if type(value) is not TracedArray:
        return value
    require_alive(value._sync())
    if value._active:
        raise trace_error(f"{what} would drop the derivative of a traced array", remedy or STORE_REMEDY)
    return to_host(value, what)


STORE_REMEDY = (
    "Make the array with np.zeros_like(x), or `import adinterface.numpy as np` so that np.zeros and its kin "
    "give traced arrays. For a running total, write total = total + term."
)
