"""Layers made of other layers. Any function of arrays may stand for an inner layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface_testsuite.layers._layer import Array, Layer

Function = Callable[..., Any]


def _callables(owner: Layer, layers: Sequence[Function]) -> list[Function]:
    for layer in layers:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(
                f"{type(owner).__name__} takes layers or functions, one an argument, not {layer!r}."
            )
    return list(layers)


class Chain(Layer):
    """Layers one after another. The first may take several inputs.

    >>> from adinterface_testsuite.layers import Chain, Dense
    >>> model = Chain(Dense(3, 4), np.tanh, Dense(4, 1))
    >>> model(np.ones((5, 3))).shape, model[2].weight.shape
    ((5, 1), (1, 4))
    """

    def __init__(self, *layers: Function) -> None:
        self.layers = _callables(self, layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Chain(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def forward(self, *inputs: Any) -> Any:
        for layer in self.layers:
            inputs = (layer(*inputs),)
        return inputs[0] if len(inputs) == 1 else inputs


class Parallel(Layer):
    """`connection(*outputs)` of layers that share one input, or take one input each.

    >>> from adinterface_testsuite.layers import Parallel
    >>> Parallel(lambda a, b: a + b, np.square, np.negative)(np.array([3.0]))
    array([6.])
    """

    def __init__(self, connection: Function, *layers: Function) -> None:
        if isinstance(connection, np.ufunc) and len(layers) != connection.nin:
            raise ValueError(
                f"np.{connection.__name__} takes {connection.nin} arrays, but there are {len(layers)}.\n"
                "Pass a function of them all, such as lambda *ys: sum(ys)."
            )
        self.connection, *self.layers = _callables(self, [connection, *layers])

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1:
            inputs *= len(self.layers)
        if len(inputs) != len(self.layers):
            raise ValueError(f"Parallel has {len(self.layers)} layers, but got {len(inputs)} inputs.")
        return self.connection(*(layer(x) for layer, x in zip(self.layers, inputs, strict=True)))


class SkipConnection(Layer):
    """`connection(layer(x), x)`, by default their sum.

    >>> from adinterface_testsuite.layers import SkipConnection
    >>> SkipConnection(np.square)(np.array([3.0]))
    array([12.])
    """

    def __init__(self, layer: Function, connection: Function = np.add) -> None:
        self.layer, self.connection = _callables(self, [layer, connection])

    def forward(self, x: Array, **options: Any) -> Array:
        return self.connection(self.layer(x, **options), x)


class Maxout(Layer):
    """The largest of the layers' outputs, element by element.

    >>> from adinterface_testsuite.layers import Maxout
    >>> Maxout(np.square, np.negative)(np.array([-0.5, 2.0]))
    array([0.5, 4. ])
    """

    def __init__(self, *layers: Function) -> None:
        if not layers:
            raise ValueError("Maxout needs at least one layer.")
        self.layers = _callables(self, layers)

    def forward(self, x: Array) -> Array:
        return np.max(np.stack([layer(x) for layer in self.layers]), axis=0)
