"""The state of a traced array. `_frontend` gives it the behaviour of an `ndarray`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from adinterface._compat.frames import calling_module
from adinterface._core.errors import trace_error
from adinterface._core.members import (
    SERVED,
    Attribute,
    Convertible,
    Disguised,
    HiddenMemberError,
    Method,
    arithmetic,
    as_function,
    binary,
    object_loop,
    protocol,
    unary,
)
from adinterface._libraries import CUPY, Array, DType, Form, Shape

if TYPE_CHECKING:
    from adinterface._core.backend import Value
    from adinterface._core.magnitudes import Magnitude
    from adinterface._core.scope import Scope

PYTHON_TYPES: Final[dict[str, type]] = {"f": float, "c": complex, "i": int, "b": bool}
"""The type of the Python number that a traced one stands for, by the kind of its dtype."""

# The order in which NumPy would lay out the elements. Any primitive turns Fortran's into an unknown one.
C_ORDER: Final = 0
UNKNOWN_ORDER: Final = 1
FORTRAN_ORDER: Final = 2

_OF_ARRAYS_ONLY = frozenset({"__len__", "__contains__", "__setitem__", "__delitem__"})
_OF_CUPYS_SCALARS = frozenset({"get", "__array_ufunc__", "__array_function__"})
# These reach for the memory of whatever they take for an `ndarray`, and convert anything else by `__array__`.
_NEED_REAL_ARRAYS = ("jax.", "pandas.", "numpy.ma.", "numpy.matrixlib.")
_DEPTH = operator.attrgetter("bit")


class TracedArray(metaclass=Disguised):
    """The array that portable code sees: a mutable name for an immutable value of a backend.

    `isinstance` and `hasattr` answer for what it stands for, so only `type(x) is TracedArray` tells it from
    an ordinary array or number.

    Attributes:
        _value: The backend's value. A write replaces it.
        _scope: The innermost call that the value belongs to.
        _active: One bit for each running differentiation that the value depends on.
        _form: Whether it stands for an array, a NumPy scalar or a Python number.
        _bare: For a Python number in the hands of `f`, the same value that has the members of an array.
        _permuted: The order of its elements in memory; true if that need not be C's.
        _view: How it reads and writes the array it is a view of, if any.
        _version: The number of writes, by which views know that they are stale.
        _radicand: Its own square, if it is known to be a root, as that of `abs` or `norm` is.
    """

    __slots__ = (
        "__weakref__",
        "_active",
        "_bare",
        "_dtype",
        "_form",
        "_permuted",
        "_radicand",
        "_scope",
        "_shape",
        "_value",
        "_version",
        "_view",
    )

    if TYPE_CHECKING:  # This keeps it from passing for a `Value`.
        __sizeof__: None  # type: ignore[assignment]

    def __init__(self, value: Value, shape: Shape, dtype: DType, scope: Scope, active: int = 0) -> None:
        self._value = value
        self._shape = shape
        self._dtype = dtype
        self._scope = scope
        self._active = active
        self._form: Form = "array" if shape else "scalar"
        self._bare: TracedArray | None = None
        self._permuted: int = C_ORDER
        self._view: View | None = None
        self._version = 0
        self._radicand: Magnitude | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # CuPy refuses an operand that it takes for NumPy's, where it would otherwise leave the work to us.
        if calling_module().startswith(_NEED_REAL_ARRAYS) or self._stands_for_cupy():
            return TracedArray
        return self._numpys_class()

    def _stands_for_cupy(self) -> bool:
        return any(scope.like.library is CUPY for scope in self._scope.chain())

    def _numpys_class(self) -> type:
        if self._form == "array":
            return np.ndarray
        return PYTHON_TYPES[self._dtype.kind] if self._form == "number" else self._dtype.type

    def _require(self, name: str) -> None:
        """Raise unless what this stands for has a member of that name."""
        cls = self._numpys_class()
        is_bare = self._form == "number" and self._bare is None
        if hasattr(cls, name) or (is_bare and hasattr(self._dtype.type, name)):
            return
        if name == "__iter__" and (self._bare is None or not self._scope.trace_state.hides_members):
            return  # Python would otherwise iterate by indexing.
        if name in _OF_ARRAYS_ONLY or (
            self._scope.trace_state.hides_members
            and not (name in _OF_CUPYS_SCALARS and self._stands_for_cupy())
        ):
            if name == "__complex__":  # `complex` takes a real number that lacks it, so f may catch this.
                SERVED["asked"](name)
            raise HiddenMemberError(f"{cls.__name__!r} object has no attribute {name!r}")

    @property
    def shape(self) -> Shape:
        if self._bare is not None:
            self._require("shape")
        if type(self._shape) is not tuple:
            self._sync()  # It is a selection, whose length is decided now.
        return self._shape

    @shape.setter
    def shape(self, shape: object) -> None:
        raise trace_error("The shape of a traced array cannot be assigned", "Write x = x.reshape(...).")

    @property
    def dtype(self) -> DType:
        if self._bare is not None:
            self._require("dtype")
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: object) -> None:
        raise trace_error("The dtype of a traced array cannot be assigned", "Write x = x.astype(...).")

    @property
    def ndim(self) -> int:
        if self._bare is not None:
            self._require("ndim")
        return len(self._shape)

    @property
    def size(self) -> int:
        if self._bare is not None:
            self._require("size")
        return math.prod(self._shape)

    # NumPy's protocols, and conversions.
    __array_priority__ = 10_000.0
    __pandas_priority__ = 10_000
    _baseclass = np.ndarray  # A masked array would otherwise take this class for that of its data.
    __array_ufunc__, __array_function__ = Method(), Method()
    __array_interface__ = property(protocol("__array_interface__"))
    __array__ = Convertible()
    __bool__ = protocol("__bool__")
    __int__ = protocol("__int__")
    __float__ = protocol("__float__")
    __complex__ = Method()
    __hash__ = protocol("__hash__")
    __repr__ = protocol("__repr__")
    __str__ = protocol("__str__")
    __format__ = protocol("__format__")
    __reduce_ex__ = protocol("__reduce_ex__")
    __copy__, __deepcopy__ = protocol("__copy__"), protocol("__deepcopy__")
    __array_namespace__, __dlpack__, __dlpack_device__, __index__ = Method(), Method(), Method(), Method()
    __round__, __floor__, __ceil__, __trunc__ = Method(), Method(), Method(), Method()
    item, tolist, tobytes, tofile = Method(), Method(), Method(), Method()
    dump, dumps, get, to_device = Method(), Method(), Method(), Method()
    is_integer, as_integer_ratio, hex = Method(), Method(), Method()
    bit_count, numerator, denominator = Method(), Attribute(), Attribute()

    # Operators.
    __add__, __radd__, __iadd__ = arithmetic(np.add)
    __sub__, __rsub__, __isub__ = arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = arithmetic(np.remainder)
    __pow__, __rpow__, __ipow__ = arithmetic(np.power)
    __matmul__, __rmatmul__, __imatmul__ = arithmetic(np.matmul)
    __and__, __rand__, __iand__ = arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = arithmetic(np.right_shift)
    __divmod__, __rdivmod__ = binary(np.divmod), binary(np.divmod, reflected=True)
    __eq__, __ne__ = binary(np.equal), binary(np.not_equal)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __neg__, __pos__ = unary(np.negative), unary(np.positive)
    __abs__, __invert__ = unary(np.absolute), unary(np.invert)

    # As a container.
    __getitem__, __setitem__, __delitem__ = Method(), Method(), Method()
    __len__, __contains__ = Method(), Method()
    __iter__ = Attribute()

    # The other members of `ndarray`.
    all, any, max = as_function(np.all), as_function(np.any), as_function(np.max)
    min, argmax, argmin = as_function(np.min), as_function(np.argmax), as_function(np.argmin)
    argpartition, argsort, searchsorted = (
        as_function(np.argpartition),
        as_function(np.argsort),
        as_function(np.searchsorted),
    )
    sum, prod, mean = as_function(np.sum), as_function(np.prod), as_function(np.mean)
    std, var, trace = as_function(np.std), as_function(np.var), as_function(np.trace)
    cumsum, cumprod, dot = as_function(np.cumsum), as_function(np.cumprod), as_function(np.dot)
    choose, take, put = as_function(np.choose), as_function(np.take), as_function(np.put)
    diagonal, nonzero, repeat = as_function(np.diagonal), as_function(np.nonzero), as_function(np.repeat)
    ravel, squeeze, swapaxes = as_function(np.ravel), as_function(np.squeeze), as_function(np.swapaxes)
    round = as_function(np.round)
    astype, view, copy, flatten, reshape = Method(), Method(), Method(), Method(), Method()
    resize, transpose, clip, compress, conj = Method(), Method(), Method(), Method(), Method()
    conjugate, fill, partition, sort, byteswap = Method(), Method(), Method(), Method(), Method()
    getfield, setfield, setflags = Method(), Method(), Method()
    T, mT, real, imag, flat = Attribute(), Attribute(), Attribute(), Attribute(), Attribute()
    base, device, flags, itemsize, nbytes = Attribute(), Attribute(), Attribute(), Attribute(), Attribute()
    strides, data, ctypes = Attribute(), Attribute(), Attribute()

    # NumPy's loops over object arrays call these on each element.
    sqrt, cbrt, hypot = object_loop(np.sqrt), object_loop(np.cbrt), object_loop(np.hypot)
    exp, exp2, expm1 = object_loop(np.exp), object_loop(np.exp2), object_loop(np.expm1)
    log, log2, log10 = object_loop(np.log), object_loop(np.log2), object_loop(np.log10)
    sin, cos, tan = object_loop(np.sin), object_loop(np.cos), object_loop(np.tan)
    arcsin, arccos, arctan = object_loop(np.arcsin), object_loop(np.arccos), object_loop(np.arctan)
    sinh, cosh, tanh = object_loop(np.sinh), object_loop(np.cosh), object_loop(np.tanh)
    arcsinh, arccosh, arctanh = object_loop(np.arcsinh), object_loop(np.arccosh), object_loop(np.arctanh)
    arctan2, log1p, fmod = object_loop(np.arctan2), object_loop(np.log1p), object_loop(np.fmod)
    deg2rad, rad2deg, degrees = object_loop(np.deg2rad), object_loop(np.rad2deg), object_loop(np.degrees)
    radians, fabs, rint = object_loop(np.radians), object_loop(np.fabs), object_loop(np.rint)

    def _take(self, other: TracedArray) -> None:
        """Hold what `other` holds."""
        self._value, self._scope, self._active = other._value, other._scope, other._active
        self._radicand = other._radicand

    def _fresh(self) -> TracedArray:
        """The same values under a new name, so that a write to one does not reach the other."""
        if self._view is not None:
            self._sync()
        result = TracedArray(self._value, self._shape, self._dtype, self._scope, self._active)
        result._permuted, result._radicand = self._permuted, self._radicand
        return self._scope.claim(result)

    def _sync(self) -> TracedArray:
        """Catch up with writes to the array that this is a view of."""
        stale = []
        array = self
        while (view := array._view) is not None and view.seen != view.root._version and not view.severed:
            view.require_certain()
            stale.append((array, view))
            array = view.parent
        for array, view in reversed(stale):
            # A body that is being recorded must not put its symbols into an array that outlives it.
            with max(view.parent._scope, array._scope, key=_DEPTH).resumed():
                array._take(view.read(view.parent))
            view.seen = view.root._version
        return self


# An attribute would let `f` tell a traced array from a real one, so other layers ask through these.


def scope_of(array: TracedArray) -> Scope:
    """The innermost call that a traced array belongs to."""
    return array._sync()._scope


def value_of(array: TracedArray) -> Value:
    """The backend's value that a traced array holds now."""
    return array._sync()._value


def activity(array: TracedArray) -> int:
    """One bit for each running differentiation that a traced array depends on."""
    return array._sync()._active


def form_of(array: TracedArray) -> Form:
    """Whether a traced array stands for an array, a NumPy scalar or a Python number."""
    return array._form


def in_form(array: TracedArray, form: Form) -> TracedArray:
    """A traced array that nothing else holds yet, now standing for that kind of object."""
    array._form = form
    return array


def veiled(number: TracedArray) -> TracedArray:
    """A traced Python number as `f` gets it: without `shape` and the other members that a number lacks."""
    number_only = TracedArray(number._value, (), number._dtype, number._scope, number._active)
    number_only._form, number_only._bare = "number", number
    return number_only


def bare(value: Any) -> Any:
    """The inverse of `veiled`, which leaves anything else alone."""
    return value._bare if type(value) is TracedArray and value._bare is not None else value


def is_view(array: TracedArray) -> bool:
    """Whether a traced array shares the elements of another."""
    return array._view is not None


def writes_to(array: TracedArray) -> int:
    """How many writes a traced array has counted."""
    return array._version


def copy_of(array: TracedArray) -> TracedArray:
    """A traced array of the same values and form, which a write to the original does not reach."""
    return in_form(array._fresh(), array._form)


def order_of(array: Array) -> int:
    """The order in memory of an array that is traced or NumPy's, or of a copy of it."""
    if type(array) is TracedArray:
        return array._permuted
    if type(array) is not np.ndarray or array.ndim < 2 or array.flags.c_contiguous:
        return C_ORDER
    if array.flags.f_contiguous:
        return FORTRAN_ORDER
    steps = [abs(step) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return C_ORDER if steps == sorted(steps, reverse=True) else UNKNOWN_ORDER


def with_order(array: Array, order: int) -> Array:
    """An array that nothing else holds yet, noted, if it is traced, to have that order in memory."""
    if type(array) is TracedArray:
        array._permuted = order if len(array._shape) > 1 else C_ORDER
    return array


@dataclass(slots=True, eq=False)
class View:
    """The link from a view to the array it was taken from.

    `read(parent)` gives the view's value, and works on plain arrays too. `write(parent, value)` gives the
    parent's value after the view is set to `value`; it is `None` for a read-only view. A view is not
    `certain` when NumPy would have made a view or a copy depending on a memory layout that is not known.
    A write to such a view makes it `severed`: it lives on alone, and its root can no longer be used.
    `outline` stands in for a `read` that holds traced indices, where only the strides are wanted.
    """

    parent: TracedArray
    root: TracedArray
    read: Callable[[Array], Array]
    write: Callable[[Array, Array], Array] | None
    seen: int
    certain: bool = True
    outline: Callable[[Array], Array] | None = None
    layout: Array = None
    severed: bool = False

    def require_certain(self) -> None:
        if not self.certain:
            raise trace_error(
                "An array and its reshaped form are both in use after a write to one of them, and whether "
                "NumPy shares their memory depends on its layout",
                "Call .copy() on the result of reshape to separate them, or on its argument to link them.",
            )
