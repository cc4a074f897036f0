"""Recurrent cells, and the layers that run them over sequences."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, field
from typing import Any, ClassVar

import numpy as np

import adinterface as ad
from adinterface import ops
from adinterface_testsuite.layers._dropout import Dropout
from adinterface_testsuite.layers._layer import STATIC, Activation, Array, Biased, Layer, Seed, Size

Memory = tuple[Array, ...]
"""What a cell carries from step to step: `(h,)`, or `(h, c)` for an LSTM."""


def _memory(layer: Layer, hx: Any, count: int, shape: tuple[int, ...], dtype: Any) -> Memory:
    if hx is None:
        return (np.zeros(shape, dtype),) * count
    parts = tuple(hx) if isinstance(hx, tuple | list) else (hx,)
    if [np.shape(part) for part in parts] != [shape] * count:
        wanted = "an array" if count == 1 else "a pair (h, c) of arrays"
        raise ValueError(f"{type(layer).__name__} needs {wanted} of shape {shape} as hx.")
    return parts


@dataclass(eq=False, repr=False)
class _Cell(Biased):
    _gates: ClassVar[int]
    _carried: ClassVar[int] = 1

    input_size: Size
    hidden_size: Size
    bias: InitVar[bool] = True
    activation: Activation = field(default=np.tanh, kw_only=True, metadata=STATIC)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        size, rows = self.hidden_size, self._gates * self.hidden_size
        self.weight_ih = self._uniform(rng, size, rows, self.input_size)
        self.weight_hh = self._uniform(rng, size, rows, size)
        self.bias_ih = self._uniform(rng, size, rows) if self.has_bias else None
        self.bias_hh = self._uniform(rng, size, rows) if self.has_bias else None

    def _from_input(self, x: Array) -> Array:
        self._require_axis(x, -1, self.input_size)
        return x @ self.weight_ih.T + self.bias_ih if self.has_bias else x @ self.weight_ih.T

    def _from_hidden(self, h: Array) -> Array:
        return h @ self.weight_hh.T + self.bias_hh if self.has_bias else h @ self.weight_hh.T

    def _split(self, gates: Array) -> list[Array]:
        return [gates[..., k * self.hidden_size : (k + 1) * self.hidden_size] for k in range(self._gates)]

    def _advance(self, projected: Array, memory: Memory) -> Memory:
        raise NotImplementedError

    def _run(self, x: Array, memory: Memory, reverse: bool) -> tuple[Memory, Array]:
        """The memory after a whole sequence, and `h` at each step."""

        def step(memory: Memory, projected: Array) -> tuple[Memory, Array]:
            memory = self._advance(projected, memory)
            return memory, memory[0]

        projected = self._from_input(x)
        dtype = np.result_type(projected.dtype, self.weight_hh.dtype, *(part.dtype for part in memory))
        return ad.scan(step, tuple(part.astype(dtype) for part in memory), projected, reverse=reverse)

    def forward(self, x: Array, hx: Any = None) -> Any:
        projected = self._from_input(x)
        memory = _memory(self, hx, self._carried, (*x.shape[:-1], self.hidden_size), projected.dtype)
        memory = self._advance(projected, memory)
        return memory if self._carried > 1 else memory[0]


def _nonlinearity(name: str, activation: Activation) -> Activation:
    if name not in ("tanh", "relu"):
        raise ValueError(
            f'nonlinearity must be "tanh" or "relu", not {name!r}. For others, pass activation=.'
        )
    return activation or (np.tanh if name == "tanh" else ops.relu)


@dataclass(eq=False, repr=False)
class RNNCell(_Cell):
    """One step of an Elman network: `cell(x, h)` is the next `h`.

    >>> from adinterface_testsuite.layers import RNNCell
    >>> RNNCell(3, 2)(np.ones((5, 3))).shape
    (5, 2)
    """

    _gates = 1

    nonlinearity: InitVar[str] = "tanh"
    activation: Activation = field(default=None, kw_only=True, metadata=STATIC)

    def __post_init__(self, bias: bool, nonlinearity: str) -> None:
        self.activation = _nonlinearity(nonlinearity, self.activation)
        super().__post_init__(bias)

    def _advance(self, projected: Array, memory: Memory) -> Memory:
        return (self._finish(projected + self._from_hidden(memory[0])),)


# The argument's default would pass for a cell's own value.
del RNNCell.nonlinearity  # type: ignore[attr-defined]


class LSTMCell(_Cell):
    """One step of an LSTM: `cell(x, (h, c))` is the next `(h, c)`.

    >>> from adinterface_testsuite.layers import LSTMCell
    >>> h, c = LSTMCell(3, 2)(np.ones((5, 3)))
    >>> h.shape
    (5, 2)
    """

    _gates, _carried = 4, 2

    def _advance(self, projected: Array, memory: Memory) -> Memory:
        h, c = memory
        enter, forget, candidate, leave = self._split(projected + self._from_hidden(h))
        c = ops.sigmoid(forget) * c + ops.sigmoid(enter) * self._finish(candidate)
        return ops.sigmoid(leave) * self._finish(c), c


class GRUCell(_Cell):
    """One step of a gated recurrent unit: `cell(x, h)` is the next `h`.

    >>> from adinterface_testsuite.layers import GRUCell
    >>> GRUCell(3, 2)(np.ones((5, 3)), np.zeros((5, 2))).shape
    (5, 2)
    """

    _gates = 3

    def _advance(self, projected: Array, memory: Memory) -> Memory:
        (h,) = memory
        new, old = self._split(projected), self._split(self._from_hidden(h))
        reset, update = ops.sigmoid(new[0] + old[0]), ops.sigmoid(new[1] + old[1])
        return ((1 - update) * self._finish(new[2] + reset * old[2]) + update * h,)


class _Recurrence(Layer):
    """`cells` holds one cell for each layer and direction, in the order of PyTorch's `h_n`."""

    _cell: ClassVar[type[_Cell]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        activation: Activation = np.tanh,
        dtype: Any = np.float32,
        rng: Seed = None,
    ) -> None:
        self._require_sizes(num_layers=num_layers)
        generator = np.random.default_rng(rng)
        self.batch_first, self.directions = batch_first, 2 if bidirectional else 1
        self.cells = [
            self._cell(size, hidden_size, bias, activation=activation, dtype=dtype, rng=generator)
            for size in [input_size] + [self.directions * hidden_size] * (num_layers - 1)
            for _ in range(self.directions)
        ]
        self.dropout = Dropout(dropout, rng=generator) if dropout else None

    def forward(self, x: Array, hx: Any = None) -> tuple[Array, Any]:
        swaps = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or not x.shape[int(swaps)]:
            raise ValueError(
                f"{type(self).__name__} needs a sequence of at least one step, with two or three axes, "
                f"but its input has the shape {x.shape}."
            )
        x = np.swapaxes(x, 0, 1) if swaps else x
        shape = len(self.cells), *x.shape[1:-1], self.cells[0].hidden_size
        first = _memory(self, hx, self._cell._carried, shape, self.cells[0].weight_hh.dtype)
        last = []
        for start in range(0, len(self.cells), self.directions):
            if start and self.dropout is not None:
                x = self.dropout(x)
            outputs = []
            for number in range(start, start + self.directions):
                memory, hidden = self.cells[number]._run(
                    x, tuple(part[number] for part in first), number > start
                )
                outputs.append(hidden)
                last.append(memory)
            x = outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=-1)
        final = tuple(np.stack(parts) for parts in zip(*last, strict=True))
        return np.swapaxes(x, 0, 1) if swaps else x, final if len(final) > 1 else final[0]


class RNN(_Recurrence):
    """An Elman network over `(time, batch, features)`: `rnn(x, h_0)` is `(outputs, h_n)`.

    >>> from adinterface_testsuite.layers import RNN
    >>> outputs, h = RNN(3, 2, bidirectional=True)(np.ones((7, 5, 3)))
    >>> outputs.shape, h.shape
    ((7, 5, 4), (2, 5, 2))
    """

    _cell = RNNCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        options["activation"] = _nonlinearity(nonlinearity, options.get("activation"))
        super().__init__(input_size, hidden_size, num_layers, **options)


class LSTM(_Recurrence):
    """An LSTM over `(time, batch, features)`: `lstm(x, (h_0, c_0))` is `(outputs, (h_n, c_n))`.

    >>> from adinterface_testsuite.layers import LSTM
    >>> outputs, (h, c) = LSTM(3, 2, batch_first=True)(np.ones((5, 7, 3)))
    >>> outputs.shape, c.shape
    ((5, 7, 2), (1, 5, 2))
    """

    _cell = LSTMCell


class GRU(_Recurrence):
    """A gated recurrent unit over `(time, batch, features)`: `gru(x, h_0)` is `(outputs, h_n)`.

    >>> from adinterface_testsuite.layers import GRU
    >>> outputs, h = GRU(3, 2, num_layers=2)(np.ones((7, 5, 3)))
    >>> outputs.shape, h.shape
    ((7, 5, 2), (2, 5, 2))
    """

    _cell = GRUCell
