"""Structures as collections of parameters.

Every function works on the differentiated leaves (float and complex arrays, and Python floats), visits a
tied array once, and keeps ties.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from adinterface._call.calculus import size_of, spans
from adinterface._call.styles import call_portably
from adinterface._core.errors import StructureError
from adinterface._core.scope import innermost, kind_of
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import fresh
from adinterface._libraries import NUMPY, Array, Spec, library_of, like_of
from adinterface._primitives import cast
from adinterface._pytree.nodes import Registered
from adinterface._pytree.parameters import Parameters, as_kind, at_rest, spec_of
from adinterface._pytree.walk import describe, register_node

__all__ = ["leaves", "map", "paths", "ravel", "register", "zeros_like"]

_T = TypeVar("_T")


def leaves(tree: Any) -> list[Any]:
    """The differentiated leaves, in order.

    >>> ad.tree.leaves({"w": np.ones(2), "steps": 3, "rate": 0.1})
    [array([1., 1.]), 0.1]
    """
    return Parameters.of(tree, "tree").leaves


def paths(tree: Any) -> list[str]:
    """The path of each of `leaves(tree)`. A tied array has the path of its first place.

    >>> ad.tree.paths({"layers": [{"w": np.ones(2)}, {"w": np.ones(2)}]})
    ['layers[0].w', 'layers[1].w']
    """
    return Parameters.of(tree, "tree").paths()


def map(fn: Callable[..., Any], tree: _T, *rest: Any) -> _T:
    """`tree` with `fn(leaf, *the same leaf of the rest)` for each differentiated leaf.

    Other leaves are kept, and so is a leaf where one of the rest has `None`.

    >>> ad.tree.map(lambda w, g: w - 0.5 * g, {"w": 1.0, "b": 1.0, "n": 3}, {"w": 1.0, "b": None, "n": None})
    {'w': 0.5, 'b': 1.0, 'n': 3}
    """
    parameters = Parameters.of(tree, "tree")
    others = [parameters.match(other, f"rest[{number}]") for number, other in enumerate(rest)]
    mapped = []
    for leaf, *found in zip(parameters.leaves, *others, strict=True):
        values = [next((value for _, value in places if value is not None), None) for places in found]
        mapped.append(leaf if any(value is None for value in values) else fn(leaf, *values))
    result: _T = parameters.replace(mapped)
    return result


def _zeros(leaf: Any) -> Any:
    library = library_of(leaf)
    if type(leaf) is TracedArray:
        return as_kind(np.zeros_like(leaf), kind_of(leaf))
    if library is None or library is NUMPY or library.name == "autograd":
        return like_of(leaf).make(np.zeros(*spec_of(leaf)), fresh=True)
    if library.name == "jax":
        with library.module.enable_x64(True):
            return library.module.numpy.zeros_like(leaf)
    return library.module.zeros_like(leaf)


def zeros_like(tree: _T) -> _T:
    """`tree` with zeros for its differentiated leaves: a tangent, or a buffer for `out=`.

    A PyTorch or NNX module gives the structure that its gradient has.

    >>> ad.tree.zeros_like({"w": np.ones(2), "steps": 3})
    {'w': array([0., 0.]), 'steps': 3}
    """
    parameters = Parameters.of(tree, "tree")
    zeros = [_zeros(leaf) for leaf in parameters.leaves]
    result: _T = parameters.derivative(zeros) if parameters.flat.modules else parameters.replace(zeros)
    return result


def _join(*arrays: Any) -> Array:
    return np.concatenate([np.reshape(array, -1) for array in arrays]) if arrays else np.zeros(0)


def _piece(part: Array, spec: Spec) -> Array:
    piece = cast(part if spec.dtype.kind == "c" else part.real, spec.dtype).reshape(spec.shape)
    return fresh(piece) if type(piece) is TracedArray else piece


def ravel(tree: _T) -> tuple[Array, Callable[[Array], _T]]:
    """The differentiated leaves as one vector, and a function that makes such a vector a `tree` again.

    The vector has the leaves' common dtype, and `unravel` restores each leaf's own. Both can be used inside
    a differentiated function.

    >>> vector, unravel = ad.tree.ravel({"w": np.array([1.0, 2.0]), "b": 3.0})
    >>> vector
    array([1., 2., 3.])
    >>> unravel(2 * vector)
    {'w': array([2., 4.]), 'b': 6.0}
    """
    parameters = Parameters.of(tree, "tree")
    specs = [spec_of(leaf) for leaf in parameters.leaves]
    likes = [kind_of(leaf) for leaf in parameters.leaves]
    size, ranges = size_of(specs), spans(specs)

    def cut(vector: Array) -> list[Array]:
        pairs = zip(specs, ranges, strict=True)
        return [_piece(vector[start:stop], spec) for spec, (start, stop) in pairs]

    def unravel(vector: Array) -> _T:
        if isinstance(vector, list | tuple):
            vector = np.stack(vector) if innermost(vector) else np.asarray(vector)
        if tuple(getattr(vector, "shape", ())) != (size,):
            raise StructureError(
                f"unravel got {describe(vector)}.\nPass a vector of length {size}, as ravel returned."
            )
        pieces = call_portably(cut, vector)
        result: _T = parameters.replace([as_kind(*pair) for pair in zip(pieces, likes, strict=True)])
        return result

    arrays = [at_rest(leaf) for leaf in parameters.leaves] if parameters.flat.modules else parameters.leaves
    return call_portably(_join, *arrays), unravel


def register(
    cls: type[_T],
    flatten: Callable[[_T], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, list[Any]], _T],
) -> None:
    """Say how to open a type: `flatten(obj) -> (children, static)` and `unflatten(static, children)`.

    Most types need no registration. Use it to hide part of an object, or for a type written in C.

    >>> class Scaled:
    ...     def __init__(self, values, scale):
    ...         self.values, self.scale = values, scale
    >>> ad.tree.register(Scaled, lambda s: ([s.values], s.scale), lambda scale, c: Scaled(c[0], scale))
    >>> ad.tree.leaves(Scaled(np.ones(2), 0.5))
    [array([1., 1.])]
    """
    if not isinstance(cls, type) or not callable(flatten) or not callable(unflatten):
        raise TypeError("ad.tree.register takes a class and two functions: flatten, then unflatten.")
    if cls.__module__ in ("builtins", "numpy"):
        raise ValueError(
            f"{cls.__name__} has a fixed meaning in a structure. Register a subclass or a wrapper."
        )
    register_node(cls, Registered(cls, flatten, unflatten))
