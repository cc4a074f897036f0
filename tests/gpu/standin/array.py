"""The stand-in's array: a NumPy array in a wrapper that NumPy cannot see through."""

import ctypes
import functools
import operator
import sys

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpu.standin import machine, wheel

SCALARS = bool, int, float, complex, np.generic


def wrap(value, device=None):
    """NumPy's result as CuPy would give it: a scalar is a 0-d array."""
    if isinstance(value, tuple | list):
        return tuple(wrap(item, device) for item in value)
    array = object.__new__(ndarray)
    array._array = np.asarray(value)
    if array._array.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {array._array.dtype}")
    array._device = machine.getDevice() if device is None else device
    return array


def unwrap(value, scalars=False):
    """The NumPy array behind an operand of a kernel, which must be on the current device."""
    if isinstance(value, ndarray):
        if value._device != machine.getDevice():
            raise ValueError(f"An array on device {value._device} was used on device {machine.getDevice()}")
        return value._array
    if scalars and isinstance(value, SCALARS):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def upload(value, dtype=None):
    array = wrap(np.array(value, dtype, order="C"))
    machine.events["upload"] += 1
    return array


def download(array):
    machine.events.update(("download", "sync"))
    return np.array(array._array, order="C")


def garbage(shape, dtype):
    """New memory, which holds NaN or the like."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array


def wrapped_around(index, size):
    """An index array. CuPy uploads one that is on the host, and wraps one that is out of range."""
    index = unwrap(index if isinstance(index, ndarray) else upload(index))
    if index.dtype == bool:
        machine.events["sync"] += 1
        return index
    return index % size if size else index


class MemoryPointer:
    """An address within an allocation."""

    def __init__(self, allocation, ptr, device):
        self._allocation, self.ptr, self._device = allocation, ptr, device

    def __add__(self, offset):
        return MemoryPointer(self._allocation, self.ptr + operator.index(offset), self._device)


class _Flags:
    def __init__(self, flags):
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous


class ndarray:
    __module__ = "cupy"
    __slots__ = "__weakref__", "_array", "_device"
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, *args, **keywords):
        wheel.bind("cupy.ndarray", *args, **keywords)
        self._view(*args, **keywords)

    def _view(self, shape, dtype, memptr=None, strides=None):
        if memptr is None:
            self._array, self._device = garbage(shape, dtype), machine.getDevice()
            return
        low, high = byte_bounds(memptr._allocation)
        memory = (ctypes.c_char * (high - low)).from_address(low)
        memory.allocation = memptr._allocation
        # NumPy refuses a view that leaves the allocation, where CuPy would read other memory.
        self._array = np.ndarray(shape, dtype, memory, memptr.ptr - low, strides)
        self._device = memptr._device

    @property
    def data(self):
        owner = self._array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        return MemoryPointer(getattr(owner, "allocation", owner), self._array.ctypes.data, self._device)

    @property
    def device(self):
        return machine.Device(self._device)

    @property
    def flags(self):
        return _Flags(self._array.flags)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(download(self))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        if not all(isinstance(x, (ndarray, np.ndarray, *SCALARS)) for x in inputs + keywords.get("out", ())):
            return NotImplemented
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        if function is None or method != "__call__":
            return NotImplemented
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return function(*inputs, **keywords)

    def __array_function__(self, function, types, args, keywords):
        path = ["cupy", *function.__module__.split(".")[1:], function.__name__]
        if not set(types) <= {ndarray, np.ndarray} or not wheel.has(".".join(path)):
            return NotImplemented
        return functools.reduce(getattr, path[1:], sys.modules["cupy"])(*args, **keywords)

    def _key(self, key):
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, ndarray | np.ndarray | list) for item in items):
            unwrap(self)
        axis, converted = 0, []
        for item in items:
            if item is Ellipsis:
                axis += self.ndim - sum(other is not None for other in items)
            elif isinstance(item, ndarray | np.ndarray | list):
                item = wrapped_around(item, self.shape[axis])
            converted.append(item)
            axis += item is not None
        # With an ellipsis, one element is a view too.
        return (*converted, ...) if all(item is not Ellipsis for item in items) else tuple(converted)

    def __getitem__(self, key):
        return wrap(self._array[self._key(key)], self._device)

    def __setitem__(self, key, value):
        key, target, value = self._key(key), unwrap(self), unwrap(value, scalars=True)
        if len(key) == 2 and isinstance(key[0], np.ndarray) and key[0].ndim == 1 and key[0].dtype != bool:
            # Any of the values for a repeated index may win. Here it is the first, and in NumPy the last.
            target[key[0][::-1]] = np.broadcast_to(value, target[key].shape)[::-1]
        else:
            target[key] = value

    def get(self, *args, **keywords):
        wheel.bind("cupy.ndarray.get", self, *args, **keywords)
        return download(self)

    def copy(self, *args, **keywords):
        """The one operation that reads an array on another device."""
        wheel.bind("cupy.ndarray.copy", self, *args, **keywords)
        return wrap(self._array.copy(*args, **keywords))

    def take(self, indices, axis):
        wheel.bind("cupy.ndarray.take", self, indices, axis=axis)
        return wrap(unwrap(self).take(wrapped_around(indices, self.shape[axis]), axis))

    def argsort(self, *args, **keywords):
        wheel.bind("cupy.ndarray.argsort", self, *args, **keywords)
        return wrap(unwrap(self).argsort(*args, **keywords, stable=True))


def _method(name, is_view):
    def method(self, *args, **keywords):
        wheel.bind(f"cupy.ndarray.{name}", self, *args, **keywords)
        with np.errstate(all="ignore"):
            result = getattr(self._array if is_view else unwrap(self), name)(*args, **keywords)
        return wrap(result, self._device)

    return method


def _operator(name, order):
    def method(self, *others):
        if others and not hasattr(others[0], "__array_ufunc__") and not isinstance(others[0], SCALARS):
            return NotImplemented
        if order == "in place":
            return getattr(sys.modules["cupy"], name)(self, *others, out=self)
        return getattr(np, name)(*(self, *others)[::order])

    return method


def _fill_in(cls):
    for name in "shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes":
        setattr(cls, name, property(operator.attrgetter(f"_array.{name}")))
    for name in "T", "mT", "real", "imag":
        setattr(cls, name, property(lambda self, name=name: wrap(getattr(self._array, name), self._device)))
    for name in "reshape", "transpose", "swapaxes", "diagonal", "view", "squeeze":
        setattr(cls, name, _method(name, True))
    for name in [
        "all",
        "any",
        "argmax",
        "argmin",
        "astype",
        "conj",
        "cumsum",
        "max",
        "mean",
        "min",
        "ravel",
        "sum",
    ]:
        setattr(cls, name, _method(name, False))
    for name in "__bool__", "__float__", "__int__", "__complex__", "item", "tolist":
        setattr(cls, name, lambda self, name=name: getattr(download(self), name)())
    arithmetic = {
        "add": "add",
        "sub": "subtract",
        "mul": "multiply",
        "truediv": "divide",
        "pow": "power",
        "floordiv": "floor_divide",
        "mod": "remainder",
        "and": "bitwise_and",
        "or": "bitwise_or",
    }
    for short, name in arithmetic.items():
        for prefix, order in ("", 1), ("r", -1), ("i", "in place"):
            setattr(cls, f"__{prefix}{short}__", _operator(name, order))
    others = {
        "eq": "equal",
        "ne": "not_equal",
        "lt": "less",
        "le": "less_equal",
        "gt": "greater",
        "ge": "greater_equal",
        "neg": "negative",
        "abs": "absolute",
        "invert": "invert",
        "matmul": "matmul",
    }
    for short, name in others.items():
        setattr(cls, f"__{short}__", _operator(name, 1))
    cls.__rmatmul__ = _operator("matmul", -1)


_fill_in(ndarray)
