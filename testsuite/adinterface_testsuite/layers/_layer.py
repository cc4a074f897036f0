"""The base of all layers, and the two styles of calling one.

Both styles run `forward` on a working copy of the model, which may rebind its own state. The caller's
model is never changed, so a call means the same on plain arrays, under an operator and in compiled code.
"""

from __future__ import annotations

import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np

import adinterface as ad

Array: TypeAlias = Any
Activation: TypeAlias = Callable[[Array], Array] | None
Seed: TypeAlias = np.random.Generator | int | None
Tree: TypeAlias = dict[str, Any]
Size: TypeAlias = int
"""The annotation of a field that must be a positive integer."""

STATIC = {"static": True}


@dataclass(eq=False, repr=False)
class Layer:
    """A layer. A subclass stores its arrays and inner layers as attributes, and defines `forward`.

    An array is a parameter, unless it is in a dataclass field with `metadata={"static": True}`: then it is
    state, which `forward` may replace.

    >>> from adinterface_testsuite.layers import Dense, Layer
    >>> class Gated(Layer):
    ...     def __init__(self, size):
    ...         self.gate = Dense(size, size, activation=ops.sigmoid)
    ...     def forward(self, x):
    ...         return x * self.gate(x)
    >>> ad.tree.paths(Gated(3))
    ['gate.weight', 'gate.bias']
    """

    training: bool = field(default=True, init=False, metadata=STATIC)

    _is_working_copy = False

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """The output, in portable code."""
        raise NotImplementedError(f"{type(self).__name__} must define forward.")

    def reset_parameters(self, rng: np.random.Generator) -> None:
        """Replace the layer's own arrays by fresh ones. By default they are kept."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """The output. The layer does not change; see `step`."""
        if self._is_working_copy:
            return self.forward(*inputs, **options)
        return _output(_copied(self, working=True), inputs, options)

    def step(self, *inputs: Any, **options: Any) -> tuple[Any, Self]:
        """The output, and a model with the same parameters and the new state."""
        y, state = _output_and_state(_copied(self, working=True), inputs, options)
        return y, _load(_copied(self, working=False), state, "state", is_state=True)

    def train(self, mode: bool = True) -> Self:
        """Put this layer and those inside it in training mode, or in test mode with `mode=False`."""
        for layer in _all_layers(self):
            layer.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Put this layer and those inside it in test mode."""
        return self.train(False)

    def _require_sizes(self, **sizes: object) -> None:
        """Refuse a size that is not a positive integer, among these and the fields of the type `Size`."""
        own = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.type == "Size"}
        for name, size in (own | sizes).items():
            if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1:
                raise ValueError(f"{type(self).__name__} needs a positive integer for {name}, not {size!r}.")

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{'x'.join(map(str, value.shape))}>"
            if _is_array(value)
            else f"{name}={getattr(value, '__name__', None) or repr(value)}"
            for name, value in vars(self).items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_array(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape") and not isinstance(value, np.generic | type)


def _holds_layers(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Layer) for item in value)


def _all_layers(layer: Layer) -> Iterator[Layer]:
    yield layer
    for value in vars(layer).values():
        for item in value if _holds_layers(value) else [value]:
            if isinstance(item, Layer):
                yield from _all_layers(item)


def _copied(value: Any, *, working: bool) -> Any:
    """New layers that hold the same arrays."""
    if _holds_layers(value):
        return [_copied(item, working=working) for item in value]
    if not isinstance(value, Layer):
        return value
    layer = copy.copy(value)
    vars(layer).update({name: _copied(item, working=working) for name, item in vars(value).items()})
    if working:
        layer._is_working_copy = True
    return layer


def _hides_arrays(value: object) -> bool:
    """Whether a container holds arrays or layers, at any depth."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(isinstance(item, Layer) or _is_array(item) or _hides_arrays(item) for item in items)


def _members(layer: Layer, is_state: bool) -> Tree:
    for name, value in vars(layer).items():
        if _hides_arrays(value) and not _holds_layers(value):
            raise ad.StructureError(
                f"{type(layer).__name__}.{name} holds arrays or layers in a {type(value).__name__}, where "
                "they would be missed.\nMake each an attribute, or keep layers in a flat list."
            )
    static = {entry.name for entry in dataclasses.fields(layer) if entry.metadata.get("static")}
    return {
        name: value
        for name, value in vars(layer).items()
        if isinstance(value, Layer)
        or _holds_layers(value)
        or (_is_array(value) and (name in static) == is_state)
    }


def _arrays(value: Any, *, is_state: bool) -> Any:
    """The parameters or the state, in dicts and lists. A plain function among layers has an empty dict."""
    if isinstance(value, Layer):
        return {name: _arrays(item, is_state=is_state) for name, item in _members(value, is_state).items()}
    if _holds_layers(value):
        return [_arrays(item, is_state=is_state) for item in value]
    return value if _is_array(value) else {}


def _load(held: Any, given: Any, path: str, *, is_state: bool) -> Any:
    """Put arrays, in the form that `_arrays` gives, into a copy of a model."""
    if isinstance(held, Layer):
        members = _members(held, is_state)
        expected = f"a dict with the keys {list(members)}"
        if isinstance(given, dict) and given.keys() == members.keys():
            for name, item in members.items():
                vars(held)[name] = _load(item, given[name], f"{path}.{name}", is_state=is_state)
            return held
    elif _holds_layers(held):
        expected = f"a list of length {len(held)}"
        if isinstance(given, list | tuple) and len(given) == len(held):
            return [_load(item, given[i], f"{path}[{i}]", is_state=is_state) for i, item in enumerate(held)]
    elif _is_array(held):
        expected = f"an array of shape {tuple(held.shape)}"
        if _is_array(given) and tuple(given.shape) == tuple(held.shape):
            return given
    else:
        return held
    raise ad.StructureError(
        f"{path} does not fit the model, which needs {expected} there.\n"
        "Pass what setup(rng, model) returned, in the order apply(model, x, params, state)."
    )


@ad.portable
def _output(layer: Layer, inputs: Sequence[Any], options: Tree) -> Any:
    return layer.forward(*inputs, **options)


@ad.portable
def _output_and_state(layer: Layer, inputs: Sequence[Any], options: Tree) -> tuple[Any, Tree]:
    y = layer.forward(*inputs, **options)
    return y, _arrays(layer, is_state=True)


def _require_layer(model: object, order: str) -> None:
    if not isinstance(model, Layer):
        raise TypeError(f"model must be a layer, not {type(model).__name__}.\nThe order is {order}.")


def setup(rng: Seed, model: Layer) -> tuple[Tree, Tree]:
    """Fresh `(params, state)` for a model, drawn from a NumPy generator or a seed. Ties are kept.

    >>> from adinterface_testsuite.layers import BatchNorm, setup
    >>> params, state = setup(0, BatchNorm(3))
    >>> list(params), list(state)
    (['weight', 'bias'], ['running_mean', 'running_var'])
    """
    _require_layer(model, "setup(rng, model)")
    generator = np.random.default_rng(rng)
    fresh = _copied(model, working=False)
    drawn: dict[int, Array] = {}
    for layer in _all_layers(fresh):
        old = _members(layer, is_state=False)
        layer.reset_parameters(generator)
        for name, value in old.items():
            if _is_array(value):
                new = vars(layer)[name]
                vars(layer)[name] = drawn.setdefault(id(value), copy.deepcopy(new) if new is value else new)
    return _arrays(fresh, is_state=False), _arrays(fresh, is_state=True)


def apply(model: Layer, x: Any, params: Tree, state: Tree, **options: Any) -> tuple[Any, Tree]:
    """`(y, new_state)` with explicit parameters and state. A tuple `x` holds several inputs.

    >>> from adinterface_testsuite.layers import Dense, apply
    >>> apply(Dense(2, 1, bias=False), np.array([3.0, 4.0]), {"weight": np.array([[1.0, 10.0]])}, {})
    (array([43.]), {})
    """
    _require_layer(model, "apply(model, x, params, state)")
    working = _copied(model, working=True)
    _load(working, params, "params", is_state=False)
    _load(working, state, "state", is_state=True)
    return _output_and_state(working, x if isinstance(x, tuple) else (x,), options)


@dataclass(eq=False, repr=False, kw_only=True)
class Weighted(Layer):
    """A layer that draws arrays of a dtype, and ends with an activation.

    A subclass lists its other arguments as fields. One that is not kept under its name is an `InitVar`.
    """

    activation: Activation = field(default=None, metadata=STATIC)
    dtype: Any = field(default=np.float32, metadata=STATIC)
    rng: Seed = None

    def __post_init__(self) -> None:
        self._require_sizes()
        self.dtype, activation = np.dtype(self.dtype).name, self.activation
        if not self.dtype.startswith(("float", "bfloat", "complex")):
            raise ValueError(f"{type(self).__name__} needs a floating dtype, not {self.dtype}.")
        if activation is not None and not callable(activation):
            raise TypeError(f"activation must be a function such as ops.relu or np.tanh, not {activation!r}.")
        self.reset_parameters(np.random.default_rng(vars(self).pop("rng")))  # It is not kept.

    def _as_shape(self, name: str, sizes: int | tuple[int, ...], rank: int = 1) -> tuple[int, ...]:
        """An argument as a tuple of sizes. An integer stands for `rank` equal ones."""
        shape = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,) * rank
        for size in shape:
            self._require_sizes(**{name: size})
        return shape

    def _require_axis(self, x: Array, axis: int, size: int) -> None:
        """Refuse an input whose `axis` does not have the length that the layer was built for."""
        shape = np.shape(x)
        if not -len(shape) <= axis < len(shape) or shape[axis] != size:
            raise ValueError(
                f"{type(self).__name__} needs length {size} on axis {axis}, "
                f"but its input has the shape {shape}."
            )

    def _uniform(self, rng: np.random.Generator, fan_in: int, *shape: int) -> Array:
        return rng.uniform(-(fan_in**-0.5), fan_in**-0.5, shape).astype(self.dtype)

    def _finish(self, y: Array, bias: Array | None = None) -> Array:
        if bias is not None:
            y = y + bias
        return y if self.activation is None else self.activation(y)


class Biased(Weighted):
    """A layer whose argument `bias` is kept as `has_bias`, since the attribute `bias` is the array."""

    bias: Array

    def __post_init__(self, bias: bool) -> None:
        if callable(bias):
            raise TypeError(
                f"{type(self).__name__} got a function as bias. Pass the function as activation=."
            )
        self.has_bias = bias
        super().__post_init__()


def along_channels(vector: Array | None, ndim: int) -> Array | None:
    """One value a channel, shaped to broadcast against `(batch, channels, ...)`."""
    return None if vector is None else vector.reshape(vector.shape + (1,) * (ndim - 2))
