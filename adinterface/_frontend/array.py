"""The operators, methods and conversions of the traced array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adinterface._errors import NotConcreteError
from adinterface._frontend import basics, dispatch, indexing, products, shaping
from adinterface._frontend.operands import fresh, promotion_key
from adinterface._frontend.views import plain
from adinterface._libraries import Array
from adinterface._scope import to_host
from adinterface._traced import TracedArray

_NUMBER_REMEDY = (
    "Keep it as an array and use NumPy's functions (np.exp, not math.exp), and store it only in an array "
    "made by np.zeros_like(x) or adinterface.numpy. If no derivative is wanted, use ad.stop_gradient(x)."
)
_FIELD_REMEDY = (
    "It stands for a Python float of x, and every such float is differentiated. If it is a setting, mark its "
    'dataclass field with metadata={"static": True}, or pass it as a constant. Otherwise use NumPy\'s '
    "functions (np.exp, not math.exp)."
)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, complex, bool) or (
        type(value) is TracedArray and isinstance(promotion_key(value), type)
    )


def _operator(ufunc: Any, *operands: Any) -> Array:
    result = dispatch.call_ufunc(ufunc, *operands)
    # Python's operators keep numbers as numbers, where NumPy's functions give NumPy scalars.
    if not result.shape and result.dtype.kind in "fc" and all(map(_is_number, operands)):
        result._form = "number"
    return result


def _defers(other: Any) -> bool:
    return type(other) is not TracedArray and getattr(other, "__array_ufunc__", True) is None


def _define_binary(name: str, ufunc: Any, *, reflects: bool = True) -> None:
    compute: Callable[..., Array] = (
        products.matmul if ufunc is np.matmul else lambda a, b: _operator(ufunc, a, b)
    )

    def forward(self: TracedArray, other: Any) -> Any:
        if other is None or type(other) is str or _defers(other):
            return NotImplemented
        return compute(self, other)

    def in_place(self: TracedArray, other: Any) -> Any:
        result = compute(self, other)
        return dispatch.store(self, result, ufunc.__name__) if self._form == "array" else result

    setattr(TracedArray, f"__{name}__", forward)
    if reflects:
        setattr(TracedArray, f"__r{name}__", lambda self, other: compute(other, self))
        setattr(TracedArray, f"__i{name}__", in_place)


def _number(x: TracedArray, what: str) -> Any:
    return plain(x, what, _FIELD_REMEDY if x._form == "number" else _NUMBER_REMEDY)


def _as_numpy(x: TracedArray, dtype: Any = None, copy: bool | None = None) -> Array:
    array = np.array(plain(x, "A conversion to a plain array"), dtype)
    # A write to it could not reach the traced array, as it would in NumPy.
    array.flags.writeable = bool(copy)
    return array


def _shown(x: TracedArray, show: Callable[[Array], str]) -> str:
    try:
        if x._scope.alive:
            backend = x._sync()._scope.backend
            return show(backend.to_numpy(backend.to_array(x._value)))
    except NotConcreteError:
        pass
    return f"TracedArray(shape={x.shape}, dtype={x.dtype})"


def _length(x: TracedArray) -> int:
    if not x.shape:
        raise TypeError("len() of unsized object")
    return x.shape[0]


def _iterate(x: TracedArray) -> Iterator[Array]:
    if not x.shape:
        raise TypeError("iteration over a 0-d array")
    return (indexing.getitem(x, i) for i in range(x.shape[0]))


def _index(x: TracedArray) -> int:
    if x.shape or x.dtype.kind not in "iu":
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return int(to_host(x, "An index or a count"))


def _copy(x: TracedArray) -> Array:
    result = fresh(x)
    result._form = x._form
    return result


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **keywords: dispatch.call_function(function, (self, *args), keywords)


def _one_or_many(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 and not isinstance(args[0], int) else args


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_METHODS = "all any argmax argmin clip max mean min ravel squeeze sum swapaxes"
_MEMBERS = {
    "__array_ufunc__": dispatch.array_ufunc,
    "__array_function__": dispatch.array_function,
    "__array__": _as_numpy,
    "__array_priority__": 10_000.0,
    "__pandas_priority__": 10_000,
    "__hash__": None,
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__len__": _length,
    "__iter__": _iterate,
    "__neg__": lambda x: _operator(np.negative, x),
    "__pos__": lambda x: _operator(np.positive, x),
    "__abs__": lambda x: _operator(np.absolute, x),
    "__invert__": lambda x: _operator(np.invert, x),
    "__bool__": lambda x: bool(to_host(x, "A branch on a value")),
    "__index__": _index,
    "__int__": lambda x: int(_number(x, "int(x)")),
    "__float__": lambda x: float(_number(x, "float(x), which math's functions and plain arrays call,")),
    "__complex__": lambda x: complex(_number(x, "complex(x)")),
    "__copy__": _copy,
    "__deepcopy__": lambda x, memo: _copy(x),
    "__repr__": lambda x: _shown(
        x, lambda a: f"TracedArray({np.array2string(a, separator=', ')}, dtype={a.dtype})"
    ),
    "__str__": lambda x: _shown(x, str),
    "__format__": lambda x, spec: _shown(x, lambda a: format(a, spec)),
    "item": lambda x, *index: _number(x, "x.item()").item(*index),
    "copy": _copy,
    "astype": basics.astype,
    "conj": lambda x: np.conjugate(x),
    "reshape": lambda x, *shape: shaping.reshape(x, _one_or_many(shape)),
    "transpose": lambda x, *axes: shaping.transpose(x, _one_or_many(axes) if axes else None),
    "T": property(shaping.transpose),
    "real": property(basics.real),
    "imag": property(basics.imag),
    **{name: _method(getattr(np, name)) for name in _METHODS.split()},
}

for _name, _ufunc in _ARITHMETIC.items():
    _define_binary(_name, _ufunc)
for _name, _ufunc in _COMPARISONS.items():
    _define_binary(_name, _ufunc, reflects=False)
for _name, _member in _MEMBERS.items():
    setattr(TracedArray, _name, _member)
