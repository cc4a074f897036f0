"""The functions that make a sparse matrix from diagonals or from blocks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import sparray

from adinterface._compat.numpy import NO_VALUE
from adinterface._frontend.sparse.classes import PROXIES, Matrix, proxy
from adinterface._frontend.sparse.patterns import Labels, entrywise, fixed
from adinterface.scipy._registry import implements, replaces

for _base, _override in PROXIES.items():
    replaces(f"sparse.{_base.__name__}")(_override)


def giving_proxies(get: Callable[[str], Any], namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module's `__getattr__`, with functions whose matrices are ours."""

    def attribute(name: str) -> Any:
        found = get(name)
        if inspect.isfunction(found):
            namespace[name] = functools.wraps(found)(
                lambda *args, **keywords: proxy(found(*args, **keywords))
            )
        return namespace[name]

    return attribute


def _label_diagonals(labels: Labels, diagonals: Any) -> Any:
    if isinstance(diagonals, list | tuple):
        return [_label_diagonals(labels, diagonal) for diagonal in diagonals]
    return labels.of_array(diagonals)[()]


def _label_blocks(labels: Labels, blocks: Any) -> Any:
    return [labels.of_block(block) for block in blocks]


def _label_grid(labels: Labels, blocks: Any) -> Any:
    labelled = np.empty((len(blocks), len(blocks[0])), object)
    for i, row in enumerate(blocks):
        for j, block in zip(range(labelled.shape[1]), row, strict=True):
            labelled[i, j] = labels.of_block(block)
    return labelled


# For each function that only arranges values, the parameter that has them, and how to label that.
_BUILDERS: dict[str, tuple[str, Callable[[Labels, Any], Any]]] = {
    **dict.fromkeys(["diags", "diags_array"], ("diagonals", _label_diagonals)),
    "spdiags": ("data", Labels.of_array),
    **dict.fromkeys(["bmat", "block_array"], ("blocks", _label_grid)),
    **dict.fromkeys(["hstack", "vstack"], ("blocks", _label_blocks)),
    "block_diag": ("mats", _label_blocks),
    **dict.fromkeys(["tril", "triu"], ("A", Labels.of_block)),
}


def _built(name: str, *args: Any, format: Any = None, dtype: Any = None, **keywords: Any) -> Matrix:
    labels, (key, label) = Labels(), _BUILDERS[name]
    labelled = label(labels, args[0] if args else keywords.pop(key))
    made = getattr(scipy.sparse, name)(labelled, **{key: fixed(value) for key, value in keywords.items()})
    matrix = labels.values(made).asformat(format)
    return matrix if dtype is None or dtype is NO_VALUE else matrix.astype(dtype)


for _name in _BUILDERS:
    implements(f"sparse.{_name}")(functools.partial(_built, _name))


@implements("sparse.kron")
def _kron(A: Any, B: Any, format: Any = None) -> Matrix:
    stored = format if format in (None, "bsr") else "coo"
    return entrywise(lambda a, b: scipy.sparse.kron(a, b, stored), A, B).asformat(format)


@implements("sparse.kronsum")
def _kronsum(A: Any, B: Any, format: Any = None) -> Matrix:
    if any(len(shape := np.shape(M)) != 2 or shape[0] != shape[1] for M in (A, B)):
        raise ValueError("kronsum takes two square matrices")
    eye = scipy.sparse.eye_array if isinstance(A, sparray) or isinstance(B, sparray) else scipy.sparse.eye
    small, large = (eye(np.shape(M)[0], dtype=np.int8) for M in (A, B))
    return (_kron(large, A, "coo") + _kron(B, small, "coo")).asformat(format)
