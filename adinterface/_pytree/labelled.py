"""Labelled data as pytree nodes: xarray's objects, and a pandas `Series` in `x`. The labels are static."""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.errors import StructureError, warn_slow
from adinterface._core.scope import request_cross_check
from adinterface._core.traced import TracedArray, bare
from adinterface._libraries import NUMPY, Shape
from adinterface._pytree.keys import is_of, value_key
from adinterface._pytree.nodes import Children, NodeType, key_label

_FEW_ELEMENTS = 256


def _fits(child: Any, shape: Shape) -> bool:
    """Whether labels suit a child. They do not suit `None`, or a block of a Jacobian."""
    if isinstance(child, float | complex):
        return not shape
    is_array = hasattr(child := bare(child), "dtype") and not hasattr(child, "dims")
    return is_array and not is_of(type(child), "pandas", "Series") and tuple(child.shape) == shape


class _Axes(NamedTuple):
    """An xarray variable without its numbers."""

    dims: tuple[Any, ...]
    shape: Shape
    attrs: dict[Any, Any]

    @classmethod
    def of(cls, variable: Any) -> _Axes:
        return cls(variable.dims, variable.shape, dict(variable.attrs))

    def around(self, child: Any) -> Any:
        # xarray would make an object array of a traced scalar.
        data = bare(child)[...] if type(child) is TracedArray and not self.shape else child
        return sys.modules["xarray"].Variable(self.dims, data, self.attrs)

    def numbers_of(self, variable: Any) -> Any:
        return variable.transpose(*self.dims).data if set(variable.dims) == set(self.dims) else variable


class _Labels(NamedTuple):
    variables: dict[Any, _Axes]
    coords: Any
    attrs: dict[Any, Any]


class _XarrayNode(NodeType):
    """A `Dataset`, or a `DataArray` as one with a single variable."""

    def __init__(self, is_array: bool) -> None:
        self.is_array = is_array

    def _variables(self, container: Any) -> dict[Any, Any]:
        if self.is_array:
            return {container.name: container.variable}
        return {name: container.variables[name] for name in container.data_vars}

    def split(self, container: Any) -> tuple[Children, Any]:
        variables, coords = self._variables(container), container.coords.to_dataset().coords
        for name in coords.keys() - coords.xindexes.keys():
            data = coords.variables[name].data
            if TracedArray in map(type, data.flat if data.dtype.kind == "O" else [data]):
                raise StructureError(
                    f"The coordinate {name!r} is traced, but coordinates are static.\n"
                    "Make it a variable of a Dataset, as with .reset_coords()."
                )
        axes = {name: _Axes.of(variable) for name, variable in variables.items()}
        return [variable.data for variable in variables.values()], _Labels(
            axes, coords, dict(container.attrs)
        )

    def build(self, static: Any, children: Children) -> Any:
        found = [(*pair, child) for pair, child in zip(static.variables.items(), children, strict=True)]
        if self.is_array:
            ((name, axes, child),) = found
            if not _fits(child, axes.shape):
                return child
            return sys.modules["xarray"].DataArray(axes.around(child), static.coords, name=name)
        if not all(child is None or _fits(child, axes.shape) for _, axes, child in found):
            return {name: child for name, _, child in found}
        variables = {name: axes.around(child) for name, axes, child in found if child is not None}
        return sys.modules["xarray"].Dataset(variables, static.coords, static.attrs)

    def key(self, static: Any) -> Any:
        coords = [
            (name, each.dims, each.values, each.attrs) for name, each in static.coords.variables.items()
        ]
        return value_key([static.variables, coords, static.attrs])

    def label(self, static: Any, position: int) -> str:
        return "" if self.is_array else key_label([*static.variables][position])

    def match(self, static: Any, other: Any) -> Children | None:
        if not is_of(type(other), "xarray", "DataArray" if self.is_array else "Dataset"):
            if self.is_array:
                return [other]
            return [other.get(name) for name in static.variables] if isinstance(other, dict) else None
        theirs, ours = other.xindexes, static.coords.xindexes
        if not all(theirs[name].equals(ours[name]) for name in theirs.keys() & ours.keys()):
            return None
        found = (
            dict(zip(static.variables, [other.variable], strict=True))
            if self.is_array
            else self._variables(other)
        )
        if not found.keys() <= static.variables.keys():
            return None
        return [
            axes.numbers_of(found[name]) if name in found else None for name, axes in static.variables.items()
        ]

    def describe(self, static: Any) -> str:
        kind = "a DataArray" if self.is_array else f"a Dataset of {list(static.variables)}"
        return f"{kind} with the same coordinates"


@functools.cache
def _traced_series() -> Any:
    """The class of a `Series` that stands for a traced array. pandas holds only its elements, as objects."""
    return type("Series", (sys.modules["pandas"].Series,), {"stands_for": (None, ()), "__module__": __name__})


class _SeriesNode(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        array = container.to_numpy()
        if type(container) is _traced_series():
            whole, elements = container.stands_for
            array = whole if [*map(id, array)] == [*map(id, elements)] else np.stack([*array])
        elif type(array.base) is np.ndarray and NUMPY.address(array.base) == NUMPY.address(array):
            array = array.base  # pandas makes a new view each time, but a leaf has an identity.
        return [array], (container.index, container.name)

    def build(self, static: Any, children: Children) -> Any:
        (index, name), (child,) = static, children
        if not _fits(child, (len(index),)):
            return child
        if type(child) is not TracedArray:
            return sys.modules["pandas"].Series(child, index, name=name)
        remedy = "Pass x.to_numpy(), a dict or an xarray.DataArray in its place."
        request_cross_check("got a Series, which holds traced numbers as objects", remedy)
        if len(index) > _FEW_ELEMENTS:
            warn_slow(f"A Series of {len(index)} elements is being traced one element at a time. {remedy}")
        elements = [*child]
        series = _traced_series()(np.fromiter(elements, object, len(index)), index, object, name)
        series.stands_for = child, elements
        return series

    def label(self, static: Any, position: int) -> str:
        return ""

    def match(self, static: Any, other: Any) -> Children | None:
        if not is_of(type(other), "pandas", "Series"):
            return [other]
        return self.split(other)[0] if other.index.equals(static[0]) else None

    def describe(self, static: Any) -> str:
        return "a Series with the same index"


DATA_ARRAY, _DATASET, SERIES = _XarrayNode(True), _XarrayNode(False), _SeriesNode()


def labelled_node(cls: type) -> NodeType | None:
    """The node for a class of labelled data that is opened wherever it stands."""
    if is_of(cls, "xarray", "DataArray"):
        return DATA_ARRAY
    if is_of(cls, "xarray", "Dataset"):
        return _DATASET
    return SERIES if cls.__module__ == __name__ and cls.__name__ == "Series" else None
