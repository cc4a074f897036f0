"""`x.flat`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.members import serves
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.views import assign, with_shape
from adinterface._libraries import Array, Shape


def _on_elements(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: compare(self.copy(), other)


@serves("flat")
class FlatIterator:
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

    def __iter__(self) -> FlatIterator:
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
        elements[key] = np.resize(value, elements[key].shape) if value.shape else value
        assign(self.base, with_shape(elements, self.base.shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(flat(self.base), dtype)

    __eq__, __ne__ = _on_elements(operator.eq), _on_elements(operator.ne)
    __lt__, __le__ = _on_elements(operator.lt), _on_elements(operator.le)
    __gt__, __ge__ = _on_elements(operator.gt), _on_elements(operator.ge)


@serves("flat=")
def _fill(x: TracedArray, value: Any) -> None:
    FlatIterator(x)[:] = value
