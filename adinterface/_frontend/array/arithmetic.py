"""The operators of the traced array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adinterface._core.traced import TracedArray
from adinterface._frontend.array import dispatch, indexing, ufunc_calls
from adinterface._frontend.array.operands import NUMBERS
from adinterface._frontend.array.ufunc_calls import call_ufunc
from adinterface._frontend.functions import products
from adinterface._libraries import Array

_LOGICAL = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert


def _is_number(value: Any) -> bool:
    return type(value) in NUMBERS or (type(value) is TracedArray and value._form == "number")


def _on_number(ufunc: Any, *operands: Any) -> Any:
    """Python's operators keep numbers as numbers, where NumPy's functions give NumPy scalars."""
    if not all(map(_is_number, operands)):
        return call_ufunc(ufunc, *operands)
    if ufunc not in _LOGICAL:
        # Python's booleans count as integers.
        operands = tuple(
            _on_number(np.bitwise_and, x, 1) if type(x) is TracedArray and x.dtype.kind == "b" else x
            for x in operands
        )
    result = call_ufunc(ufunc, *operands)
    for item in result if type(result) is tuple else (result,):
        item._form = "number"
    return result


def _unary(ufunc: Any) -> Callable[[TracedArray], Array]:
    return lambda x: _on_number(ufunc, x) if x._form == "number" else call_ufunc(ufunc, x)


def _defers(other: Any) -> bool:
    return other is None or type(other) is str or getattr(other, "__array_ufunc__", True) is None


def _define_binary(name: str, ufunc: Any, *, reflects: bool = True) -> None:
    compute: Callable[..., Array] = call_ufunc
    on_number: Callable[..., Array] = _on_number
    if ufunc is np.matmul:
        compute = on_number = lambda _, a, b: products.matmul(a, b)

    def forward(self: TracedArray, other: Any) -> Any:
        if type(other) is not TracedArray and type(other) not in NUMBERS and _defers(other):
            if name in ("eq", "ne") and (other is None or type(other) is str):
                return np.full_like(self, name == "ne", bool)[()]
            return NotImplemented
        return (on_number if self._form == "number" else compute)(ufunc, self, other)

    def reflected(self: TracedArray, other: Any) -> Any:
        return (on_number if self._form == "number" else compute)(ufunc, other, self)

    def in_place(self: TracedArray, other: Any) -> Any:
        result = forward(self, other)
        if self._form != "array" or result is NotImplemented:
            return result
        return dispatch.store(self, result, ufunc.__name__)

    setattr(TracedArray, f"__{name}__", forward)
    if reflects:
        setattr(TracedArray, f"__r{name}__", reflected)
    if reflects and ufunc.nout == 1:
        setattr(TracedArray, f"__i{name}__", in_place)


def _length(x: TracedArray) -> int:
    if not x.shape:
        raise TypeError("len() of unsized object")
    return x.shape[0]


def _iterate(x: TracedArray) -> Iterator[Array]:
    if not x.shape:
        raise TypeError("iteration over a 0-d array")
    return (indexing.getitem(x, i) for i in range(x.shape[0]))


def _refuse_deletion(x: TracedArray, key: Any) -> None:
    raise ValueError("cannot delete array elements")


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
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
_MEMBERS = {
    "__array_ufunc__": ufunc_calls.array_ufunc,
    "__array_function__": dispatch.array_function,
    "__array_priority__": 10_000.0,
    "__pandas_priority__": 10_000,
    "__hash__": None,
    "__getitem__": indexing.getitem,
    "__setitem__": indexing.setitem,
    "__delitem__": _refuse_deletion,
    "__len__": _length,
    "__iter__": _iterate,
    "__contains__": lambda x, item: bool(np.any(x == item)),
    "__neg__": _unary(np.negative),
    "__pos__": _unary(np.positive),
    "__abs__": _unary(np.absolute),
    "__invert__": _unary(np.invert),
}

for _name, _ufunc in _ARITHMETIC.items():
    _define_binary(_name, _ufunc)
for _name, _ufunc in _COMPARISONS.items():
    _define_binary(_name, _ufunc, reflects=False)
for _name, _member in _MEMBERS.items():
    setattr(TracedArray, _name, _member)
