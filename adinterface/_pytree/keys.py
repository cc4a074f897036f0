"""Comparing static data by type and equality."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from adinterface._core.traced import TracedArray, writes_to
from adinterface._libraries import TORCH, library_of

_PLAIN = frozenset({str, int, bool, bytes, type(None)})
_DEEPEST = 50


def version_of(array: Any) -> int:
    """How many writes a traced array or a tensor has counted."""
    if type(array) is TracedArray:
        return writes_to(array)
    if library_of(array) is TORCH and array.is_inference():
        return 0
    return getattr(array, "_version", 0)


def is_of(cls: type, module: str, *names: str) -> bool:
    """Whether a class derives from one of a library's, which is not imported for the question."""
    return module in sys.modules and issubclass(
        cls, tuple(getattr(sys.modules[module], name) for name in names)
    )


def is_table(value: object) -> bool:
    """Whether a value is one of pandas's, all of which `value_key` records."""
    return is_of(type(value), "pandas", "DataFrame", "Series", "Index")


def _parts_of_table(table: Any) -> list[Any]:
    if table.ndim == 2:
        return [table.index, table.columns, [column.array for _, column in table.items()], table.attrs]
    return (
        [table.index, table.name, table.array, table.attrs]
        if hasattr(table, "index")
        else [[*table.names], table.to_numpy(), table.dtype]
    )


class _Identity:
    """Equal to another only for the same object, which it keeps alive so that its `id` is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def value_key(value: Any, names: Mapping[int, str] | None = None, depth: int = 0) -> Any:
    """A record of a value as it is now. It tells 1 from `True` and 0.0 from -0.0, and finds NaN equal to NaN.

    An object whose `id` is in `names` is known by that name. Comparing two keys runs the `==` of unknown
    types, which may raise.
    """
    cls = type(value)
    if cls in _PLAIN:
        return cls, value
    if names and id(value) in names:
        return names[id(value)]
    if cls is TracedArray:
        return _Identity(value), version_of(value)
    if depth > _DEEPEST:
        return _Identity(value)
    if cls is np.ndarray and value.dtype.kind == "O":
        return cls, value.shape, value_key(value.ravel().tolist(), names, depth + 1)
    if isinstance(value, np.ndarray | np.generic):
        return cls, value.shape, value.dtype, value.tobytes()
    if isinstance(value, float | complex):
        return cls, complex(value).real.hex(), complex(value).imag.hex()
    if isinstance(value, tuple | list):
        return cls, *[value_key(item, names, depth + 1) for item in value]
    if isinstance(value, dict):
        return cls, *[value_key(item, names, depth + 1) for item in value.items()]
    if isinstance(value, set | frozenset):
        return cls, frozenset(value_key(item, names, depth + 1) for item in value)
    if is_table(value):
        return cls, value_key(_parts_of_table(value), names, depth + 1)
    if is_of(cls, "pandas.api.extensions", "ExtensionArray"):
        categories = getattr(value, "categories", None)
        return value.dtype, value_key([np.asarray(value), categories], names, depth + 1)
    if library_of(value) is not None or hasattr(cls, "__array_ufunc__"):
        return _Identity(value), version_of(value)
    # A change in place shows in the hash, since the object still equals itself.
    try:
        return cls, hash(value), value
    except TypeError:
        return cls, value_key(vars(value), names, depth + 1) if hasattr(value, "__dict__") else value
