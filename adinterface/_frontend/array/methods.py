"""The methods and attributes of `ndarray`, on the traced array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.errors import trace_error
from adinterface._core.members import SERVED, serves
from adinterface._core.scope import request_cross_check
from adinterface._core.traced import TracedArray, bare, in_form, veiled
from adinterface._frontend.array import selections
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.conversions import note_strides
from adinterface._frontend.array.dispatch import no_rule
from adinterface._frontend.array.operands import as_array, fresh, require_cast
from adinterface._frontend.array.views import assign, is_contiguous, is_writable, strided, view, with_shape
from adinterface._frontend.functions import creation, shaping
from adinterface._libraries import Array, Shape, complex_dtype, real_dtype


def _in_place(function: Callable[..., Any]) -> Callable[..., None]:
    return lambda self, *args, **keywords: assign(self, function(self, *args, **keywords))


def _as_numbers_have_it(function: Callable[[TracedArray], Array]) -> Callable[[TracedArray], Array]:
    """A member of Python's numbers too, on which it gives a Python number."""
    return lambda x: function(x) if x._bare is None else veiled(in_form(fresh(function(bare(x))), "number"))


def _one_or_many(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


@serves("copy")
def _copy(x: TracedArray, order: Any = "C") -> Array:
    return in_form(creation.in_order(fresh(x), order, x), x._form)


@serves("astype")
def _astype(
    x: TracedArray,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    if casting != "unsafe":
        require_cast(x.dtype, dtype, casting)
    if copy and np.dtype(dtype).kind in "biufc" and selections.selection_of(x) is not None:
        return selections.elementwise(lambda dense: creation.astype(dense, dtype), [x])
    result = creation.astype(x, dtype, copy=copy)
    is_laid_out = order == "K" or (result is x and order == "C" and is_contiguous(x, "C"))
    return result if is_laid_out or type(result) is not TracedArray else _copy(result, order)


@serves("view")
def _view(x: TracedArray, dtype: Any = None) -> Array:
    if dtype is None or (isinstance(dtype, type) and dtype == np.ndarray) or x.dtype == dtype:
        return view(x, lambda parent: parent, lambda _, value: value)
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise no_rule(f"A view as a {dtype.__name__}")
    dtype = np.dtype(dtype)

    def split(z: Array) -> Array:
        if type(z) is np.ndarray:
            return z.view(real_dtype(z.dtype))
        return with_shape(np.stack([z.real, z.imag], -1), (*z.shape[:-1], 2 * z.shape[-1]))

    def join(pairs: Array) -> Array:
        if type(pairs) is np.ndarray:
            return pairs.view(complex_dtype(pairs.dtype))
        return p.complex(pairs[..., ::2], pairs[..., 1::2])

    if x.shape and x.dtype.kind == "c" and dtype == real_dtype(x.dtype):
        return view(x, split, lambda _, value: join(value))
    if x.shape and dtype.kind == "c" and x.dtype == real_dtype(dtype) and x.shape[-1] % 2 == 0:
        return view(x, join, lambda _, value: split(value))
    if x.dtype.kind in "iu" and dtype.kind in "iu" and dtype.itemsize == x.dtype.itemsize:
        return view(x, lambda parent: parent.astype(dtype), lambda old, value: value.astype(old.dtype))
    raise no_rule(f"A view of {x.dtype} as {dtype}")


@serves("fill")
def _fill(x: TracedArray, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    assign(x, value)


@serves("strides")
def _strides(x: TracedArray) -> Any:
    layout = strided(x)
    if layout is None:
        raise trace_error("The strides of this traced array are not known", "Call .copy() first.")
    note_strides(x)
    return layout.strides


@serves("itemsize")
def _itemsize(x: TracedArray) -> int:
    if x.dtype.itemsize != np.dtype(object).itemsize:
        note_strides(x)
    return x.dtype.itemsize


class _Flags:
    """The flags of `ndarray`, read-only."""

    _flags: Any

    def __init__(self, flags: Any) -> None:
        vars(self)["_flags"] = flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flags, name)

    def __getitem__(self, key: Any) -> bool:
        return bool(self._flags[key])

    def __repr__(self) -> str:
        return repr(self._flags)

    def __setattr__(self, name: str, value: Any) -> None:
        raise trace_error("The flags of a traced array cannot be set", "Leave that line out.")

    __setitem__ = __setattr__


@serves("flags")
def _flags(x: TracedArray) -> _Flags:
    layout = strided(x)
    if layout is None:
        request_cross_check(
            "read the flags of an array whose layout is not known", "Call .copy() on it first."
        )
        layout = np.empty(4)[::2]
    model = layout if x._view is None else layout.view()
    model.flags.writeable = model.flags.writeable and is_writable(x)
    return _Flags(model.flags)


def _on_elements(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: compare(self.copy(), other)


@serves("flat")
class _FlatIterator:
    """NumPy's `flatiter`: the elements in C's order, one by one or by index."""

    def __init__(self, base: TracedArray) -> None:
        self.base, self.index = base, 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.flatiter

    @property
    def coords(self) -> Shape:
        if self.index == len(self):
            return self.base.shape[:1] + (0,) * (self.base.ndim - 1)
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> _FlatIterator:
        return self

    def __next__(self) -> Array:
        if self.index == len(self):
            raise StopIteration
        element = self.base[self.coords]
        self.index += 1
        return element

    def copy(self) -> Array:
        return fresh(flat(self.base))

    def __getitem__(self, key: Any) -> Array:
        return fresh(flat(self.base)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        elements, value = self.copy(), as_array(value)
        if value.size:
            elements[key] = np.resize(value, elements[key].shape) if value.shape else value
            assign(self.base, with_shape(elements, self.base.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(flat(self.base), dtype)

    __eq__, __ne__ = _on_elements(operator.eq), _on_elements(operator.ne)
    __lt__, __le__ = _on_elements(operator.lt), _on_elements(operator.le)
    __gt__, __ge__ = _on_elements(operator.gt), _on_elements(operator.ge)


@serves("imag=")
def _set_imag(x: TracedArray, value: Any) -> None:
    if x.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    assign(creation.imag(x), value)


@serves("resize")
def _resize(x: TracedArray, *shape: Any, refcheck: bool = True) -> None:
    raise trace_error("A traced array cannot change its shape in place", "Write x = np.resize(x, shape).")


@serves("to_device")
def _to_device(x: TracedArray, device: Any, /, *, stream: None = None) -> TracedArray:
    np.empty(0).to_device(device, stream=stream)
    return x


@serves("__array_namespace__")
def _namespace(x: TracedArray, *, api_version: Any = None) -> Any:
    np.empty(0).__array_namespace__(api_version=api_version)
    return SERVED["namespace"]()


@serves("setflags")
def _setflags(x: TracedArray, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        _flags(x).writeable = write


def _refused(name: str) -> Callable[..., None]:
    def refuse(x: TracedArray, *args: Any, **keywords: Any) -> None:
        raise no_rule(f"ndarray.{name}")

    return refuse


_conjugate = _as_numbers_have_it(lambda x: np.conjugate(x) if x.dtype.kind == "c" else x)
SERVED.update(
    {
        "__copy__": lambda x: _copy(x, "K") if x._form == "array" else x,
        "__deepcopy__": lambda x, memo: SERVED["__copy__"](x),
        "clip": lambda x, min=None, max=None, out=None, **options: np.clip(x, min, max, out, **options),
        "compress": lambda x, condition, axis=None, out=None: np.compress(condition, x, axis, out),
        "conj": _conjugate,
        "conjugate": _conjugate,
        "flatten": lambda x, order="C": fresh(shaping.ravel(x, order)),
        "partition": _in_place(np.partition),
        "reshape": lambda x, *shape, **options: shaping.reshape(x, _one_or_many(shape), **options),
        "sort": _in_place(np.sort),
        "transpose": lambda x, *axes: shaping.transpose(x, _one_or_many(axes) if axes else None),
        **{name: _refused(name) for name in ("byteswap", "getfield", "setfield")},
        "T": shaping.transpose,
        "mT": shaping.matrix_transpose,
        "real": _as_numbers_have_it(creation.real),
        "real=": lambda x, value: assign(creation.real(x), value),
        "imag": _as_numbers_have_it(creation.imag),
        "flat=": lambda x, value: operator.setitem(x.flat, slice(None), value),
        "numerator": lambda x: x,
        "denominator": lambda x: 1,
        "base": lambda x: None if x._view is None else x._view.root,
        # NumPy knows no other device; the backend decides where the values are.
        "device": lambda x: "cpu",
        "nbytes": lambda x: x.dtype.itemsize * x.size,
    }
)
