"""Telling which library an array belongs to, and giving it to another."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.errors import UnsupportedError
from adinterface._libraries.cupy import CUPY
from adinterface._libraries.jax import JAX
from adinterface._libraries.numpy import AUTOGRAD, NUMPY, Library
from adinterface._libraries.specs import Array, DType, is_inexact
from adinterface._libraries.torch import TORCH

# XLA's GPU runtime refuses an argument whose address is no multiple of this.
_XLA_ALIGNMENT = 16

_HEAP_TYPE = 1 << 9
_LASTING_PACKAGES = frozenset(
    {"adinterface", "adinterface_native", "autograd", "cupy", "jax", "jaxlib", "torch"}
)
_BY_TYPE: dict[type, Library | None] = {np.ndarray: NUMPY}
_BY_MORTAL_TYPE: weakref.WeakKeyDictionary[type, Library | None] = weakref.WeakKeyDictionary()


def is_lasting(cls: type) -> bool:
    """Whether a class lives as long as the process, so that a cache may hold it."""
    return not cls.__flags__ & _HEAP_TYPE or str(cls.__module__).partition(".")[0] in _LASTING_PACKAGES


def library_of(value: object) -> Library | None:
    """The library of an array or a NumPy scalar; `None` for anything else, traced arrays included."""
    try:
        return _BY_TYPE[type(value)]
    except KeyError:
        return library_of_type(type(value))


def library_of_type(cls: type) -> Library | None:
    """`library_of`, for the instances of a class."""
    known = _BY_TYPE if cls in _BY_TYPE or is_lasting(cls) else _BY_MORTAL_TYPE
    if cls not in known:
        known[cls] = _identify(cls)
    return known[cls]


def _identify(cls: type) -> Library | None:
    # Other subclasses of ndarray (masked arrays, matrices, units) mean more than their numbers.
    if issubclass(cls, np.number | np.bool_ | np.memmap) or (
        issubclass(cls, np.generic) and is_inexact(np.dtype(cls))
    ):
        return NUMPY
    for library in CUPY, TORCH, JAX, AUTOGRAD:
        for module, name in library.classes:
            if module in sys.modules and issubclass(cls, getattr(sys.modules[module], name)):
                return library
    return None


def require_dtype(library: Library, dtype: DType) -> None:
    """Refuse NumPy's extended precision to a library that has none."""
    if dtype.char in "gG" and library is not NUMPY and library is not AUTOGRAD:
        raise UnsupportedError(
            f"{library.name} has no {dtype.type.__name__} (at {user_line()}).\n"
            "Use ad.AutoNumPy(), or convert the array with .astype(float) or .astype(complex)."
        )


def full_width(leaves: Iterable[object], is_raw: bool) -> AbstractContextManager[object] | None:
    """The context, if one is needed, in which code on these ordinary arrays keeps 64 bits."""
    uses_jax = "jax" in sys.modules if is_raw else any(library_of(leaf) is JAX for leaf in leaves)
    context: AbstractContextManager[object] | None = JAX.module.enable_x64(True) if uses_jax else None
    return context


def convert(array: Array, library: Library, placement: Any) -> Array:
    """An ordinary array in another library or place. It may share the memory of the original."""
    source = library_of(array)
    if source is None:
        source, array = NUMPY, np.asarray(array)
    if source is library:
        return library.move(array, placement)
    if source is not NUMPY and library is not NUMPY:
        device = source.device(source.placement(array))
        if device != "cpu" and device == library.device(placement):
            array = source.exportable(array)
            # A slice may start anywhere in its allocation.
            is_aligned = library is not JAX or not source.address(array)[0] % _XLA_ALIGNMENT  # type: ignore[index]
            return library.from_dlpack(array if is_aligned else source.copy(array))
    host = source.to_numpy(array)
    require_dtype(library, host.dtype)
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder())
    return library.from_numpy(host, placement)


Form: TypeAlias = Literal["array", "scalar", "number"]


class Like(NamedTuple):
    """What kind of object a result should be.

    `form` matters for shape `()`: a 0-d array, a NumPy scalar or a Python number.
    """

    library: Library
    placement: Any
    form: Form

    @property
    def device(self) -> str:
        return self.library.device(self.placement)

    def for_other_shapes(self) -> Like:
        """The kind of a result that is computed from a leaf of this kind."""
        form: Form = "scalar" if self.library is NUMPY and self.form == "array" else self.form
        return Like(self.library, self.library.for_other_shapes(self.placement), form)

    def form_for(self, dtype: DType) -> Form:
        """The form of a result with no axes. Beside a Python float, an integer stays NumPy's."""
        return "scalar" if self.form == "number" and not is_inexact(dtype) else self.form

    def make(self, array: Array, *, fresh: bool = False) -> Array:
        """`array` as this kind of object, in memory of its own. A `fresh` array already has that."""
        library = self.library
        if type(array) is np.ndarray and library is NUMPY:
            result = array
        elif library is NUMPY and library_of(array) is JAX:
            result, fresh = np.array(array, order="C"), True
            array = result
        else:
            result = convert(array, library, self.placement)
        if self.form != "array" and not result.shape:
            return result.item() if self.form_for(result.dtype) == "number" else result[()]
        if fresh and (result is array or library.is_writable(result)) and library_of(array) is not JAX:
            return result
        copy = library.copy(result)
        if library_of(array) not in (library, NUMPY, None):
            # The copy is only queued, and the library that lent the memory may reuse it once it is let go.
            library.wait(copy)
        return copy


NUMBER = Like(NUMPY, None, "number")
NUMPY_SCALAR = Like(NUMPY, None, "scalar")
NUMPY_ARRAY = Like(NUMPY, None, "array")


def like_of(value: object) -> Like:
    """The kind of an ordinary array or a Python number."""
    library = library_of(value)
    if library is None:
        return NUMBER
    if library is NUMPY:
        return NUMPY_ARRAY if isinstance(value, np.ndarray) else NUMPY_SCALAR
    if library is AUTOGRAD:
        return NUMPY_SCALAR
    return Like(library, library.placement(value), "array")
