"""`np.einsum`, as a sequence of matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.array.axes import permute
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.operands import as_array, native, promote
from adinterface._frontend.array.registry import implements
from adinterface._frontend.array.views import laid_out_as, of_unknown_layout, permuted, view, with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.elementwise import BOOL
from adinterface._primitives.reductions import INDEX

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# Up to this many operands, every order of contraction is weighed.
_FEW = 5


class _Term(NamedTuple):
    array: Array
    labels: str


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def spell(labels: Any) -> str:
        return "".join("..." if label is Ellipsis else _LETTERS[label] for label in labels)

    inputs = ",".join(map(spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{spell(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, dict[str, int]]:
    """The labels of each operand and of the result, with an ellipsis spelled out; and their sizes."""
    # NumPy judges the subscripts, on arrays of one element.
    np.einsum(subscripts, *(np.ones((1,) * len(shape)) for shape in shapes))
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(inputs, shapes, strict=True)]
    extra = "".join(chr(0x100 + i) for i in range(max(hidden)))
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if left.count(label) == 1)
    inputs = [term.replace("...", extra[len(extra) - n :]) for term, n in zip(inputs, hidden, strict=True)]
    sizes: dict[str, int] = {}
    for term, shape in zip(inputs, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.get(label, 1)
            if (1 not in (known, size) and known != size) or size != shape[term.index(label)]:
                raise ValueError(f"einsum: the shapes {shapes} do not fit the subscripts {subscripts!r}")
            sizes[label] = size if known == 1 else known
    return inputs, output.replace("...", extra), sizes


def _without_repeats(term: _Term) -> _Term:
    array, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            array = np.diagonal(array, 0, labels.index(label), labels.rindex(label))
            first, last = labels.index(label), labels.rindex(label)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return _Term(array, labels)


def _summed(term: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    """Without the axes that nothing else needs, and those that only broadcast."""
    array, labels = term
    if axes := tuple(i for i, label in enumerate(labels) if label not in needed):
        array = p.sum(array, axes=axes)
    kept = "".join(k for k, size in zip(labels, array.shape, strict=True) if k in needed and size == sizes[k])
    return _Term(with_shape(array, tuple(sizes[label] for label in kept)), kept)


def _grouped(term: _Term, groups: Sequence[str], sizes: dict[str, int]) -> Array:
    moved = permute(term.array, tuple(map(term.labels.index, "".join(groups))))
    return with_shape(moved, tuple(math.prod(sizes[label] for label in group) for group in groups))


def _contract(a: _Term, b: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed + b.labels, sizes), _summed(b, needed + a.labels, sizes)
    batch = "".join(label for label in a.labels if label in b.labels and label in needed)
    inner = "".join(label for label in a.labels if label in b.labels and label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    stacked = [batch] if batch else []
    left, right = _grouped(a, [*stacked, rows, inner], sizes), _grouped(b, [*stacked, inner, columns], sizes)
    if not inner:
        product = p.multiply(left, right)
    elif batch and not rows and not columns:
        product = p.sum(p.multiply(left, with_shape(right, left.shape)), axes=(2,))
    else:
        product = p.matmul(left, right)
    labels = batch + rows + columns
    return _Term(with_shape(product, tuple(sizes[label] for label in labels)), labels)


@functools.lru_cache(maxsize=4096)
def _path(
    inputs: tuple[frozenset[str], ...], output: str, sizes: tuple[tuple[str, int], ...]
) -> tuple[int, tuple[tuple[int, int], ...]]:
    """The cost and the order of the contractions. Each takes two operands out and appends their product."""
    if len(inputs) == 1:
        return 0, ()
    steps = []
    for i, j in itertools.combinations(range(len(inputs)), 2):
        rest = inputs[:i] + inputs[i + 1 : j] + inputs[j + 1 :]
        both = inputs[i] | inputs[j]
        cost = math.prod(size for label, size in sizes if label in both)
        remaining = (*rest, both & frozenset(output).union(*rest))
        steps.append((inputs[i].isdisjoint(inputs[j]), cost, (i, j), remaining))
    paths = []
    for _, cost, pair, remaining in steps if len(inputs) <= _FEW else [min(steps)]:
        later, path = _path(remaining, output, sizes)
        paths.append((cost + later, (pair, *path)))
    return min(paths)


def _rearranged(x: Array, labels: str, output: str) -> Array:
    """With one operand and no sum, NumPy gives a view that can be written to."""
    if len(labels) == len(output):
        return permuted(x, tuple(map(labels.index, output)))

    def read(array: Array) -> Array:
        array, left = _without_repeats(_Term(array, labels))
        return p.permute_dims(array, axes=tuple(map(left.index, output)))

    def write(array: Array, value: Array) -> Array:
        result = p.reshape(array, shape=(array.size,))
        result[read(np.arange(array.size).reshape(array.shape))] = value
        return with_shape(result, array.shape)

    return view(x, read, write)


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = "safe", order: Any = "K"
) -> Array:
    # `optimize` chooses only the order of the work, and a good one is always chosen here.
    if order not in ("K", "C"):
        raise unsupported("np.einsum", "order=")
    subscripts, given = (
        (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_sublists(operands)
    )
    arrays = [as_array(item) for item in given]
    inputs, output, sizes = _parse(subscripts, tuple(array.shape for array in arrays))
    if dtype is not None:
        if not all(np.can_cast(array.dtype, dtype, casting) for array in arrays):
            raise TypeError(
                f"einsum: an operand cannot be cast to {np.dtype(dtype)} under the rule {casting!r}"
            )
        arrays = [p.cast(array, native(dtype)) for array in arrays]
    if len(arrays) == 1 and set(inputs[0]) == set(output):
        return _rearranged(arrays[0], inputs[0], output)
    arrays = promote(*arrays, weak=False)
    dtype = arrays[0].dtype
    terms = [
        _without_repeats(_Term(p.cast(array, INDEX) if dtype == BOOL else array, labels))
        for array, labels in zip(arrays, inputs, strict=True)
    ]
    for i, j in _path(tuple(map(frozenset, inputs)), output, tuple(sizes.items()))[1]:
        second, first = terms.pop(j), terms.pop(i)
        terms.append(_contract(first, second, output + "".join(term.labels for term in terms), sizes))
    result = p.cast(_grouped(_summed(terms[0], output, sizes), list(output), sizes), dtype)
    return laid_out_as(None, result) if order == "C" else of_unknown_layout(result)
