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
from adinterface._core.errors import trace_error
from adinterface._core.scope import innermost, recording, require_alive, to_host
from adinterface._core.traced import TracedArray, View
from adinterface._frontend.array.operands import fresh, operand, to_dtype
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
        result._permuted = True
    return result


def laid_out_as(model: Array, result: Array) -> Array:
    """A new array, noted to have the memory order of `model`; C's order if that is `None`."""
    if type(result) is TracedArray:
        result._permuted = result.ndim > 1 and getattr(model, "_permuted", False)
    return result


def of_unknown_layout(result: Array) -> Array:
    """A new array, noted to have a memory order in NumPy that need not be C's."""
    if type(result) is TracedArray:
        result._permuted = result.ndim > 1
    return result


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
    may_copy = x._view is not None or x._permuted
    if may_copy and (needs_contiguity or [n for n in old if n != 1] != [n for n in shape if n != 1]):
        layout = layout_of(x)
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


def layout_of(x: TracedArray) -> Array:
    """True if `x` is contiguous, `None` if unknown, or else an empty NumPy array with its strides."""
    if x._view is None:
        return None if x._permuted else True
    if x._view.root._permuted or x._view.root._view is not None:
        return None
    links: list[View] = []
    while x._view is not None and x._view.layout is None:
        if not x._view.certain:
            return None
        links.append(x._view)
        x = x._view.parent
    layout = np.empty(x.shape, x.dtype) if x._view is None else x._view.layout
    for link in reversed(links):
        layout = link.layout = (link.outline or link.read)(layout)
    return layout


def fitted(value: Any, like: TracedArray, shape: Shape) -> Array:
    """`value` cast and broadcast for a write into a part of `like` that has `shape`."""
    value = operand(value)
    if isinstance(value, complex) and like.dtype.kind != "c":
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
        raise trace_error(
            "A body of scan, while_loop, cond, vmap or checkpoint wrote into an array that it closes over",
            "Carry the array in the state or the operands and return it, or write into a copy.",
        )
    if _EXPORTS and any(source is root for _, source in list(_EXPORTS.values())):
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
    _EXPORTS[key] = (
        weakref.ref(array, lambda _: _EXPORTS.pop(key, None)),
        root_of(x),
    )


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
