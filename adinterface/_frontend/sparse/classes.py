"""Subclasses of SciPy's sparse matrices, which differ from them only once a traced array is involved.

The pattern is always in NumPy arrays. In a format that keeps its values in one array, `data` may be traced.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import scipy.sparse

from adinterface._core.errors import TraceError, trace_error
from adinterface._frontend.array.dispatch import on_host
from adinterface._frontend.array.operands import is_traced, is_traced_sparse
from adinterface._libraries import Array

Matrix: TypeAlias = Any
"""One of SciPy's sparse arrays or matrices, or a proxy."""

_F = TypeVar("_F", bound=Callable[..., Any])

IN_ONE_ARRAY = "coo", "csr", "csc", "dia", "bsr"
_OF_THE_PATTERN = {"check_format", "get_shape", "getformat", "getmaxprint", "getnnz"}
# SciPy writes these with its other public methods, so they need no traced form.
_DERIVED = "__pow__", "dot", "getH", "trace"
_OPERATORS = (
    "abs add bool eq ge getitem gt iadd imul isub itruediv le lt matmul mul ne neg pow radd rmatmul rmul "
    "round rsub setitem sub truediv"
)

_METHODS: dict[str, Callable[..., Any]] = {}


class Unserved(Exception):
    """Raised by the traced form of a method, for arguments that it does not take."""


def serves(*names: str) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some methods."""

    def declare(function: _F) -> _F:
        _METHODS.update(dict.fromkeys(names, function))
        return function

    return declare


def _no_rule(name: str) -> TraceError:
    return trace_error(
        f"{name} has no derivative rule for these arguments",
        "Collect the rows, the columns and the values, and make the matrix with coo_array((values, (rows, "
        "columns))), in which duplicates add. Compute on its .data or its .toarray(), or use ad.custom_rule.",
    )


def _by_scipy(original: Callable[..., Any], args: Iterable[Any], keywords: dict[str, Any], name: str) -> Any:
    """Leave a call to SciPy, provided that no derivative is at stake."""
    run = functools.partial(on_host, name=name, error=lambda: _no_rule(name))
    lowered = [run(functools.partial(with_data, x), [x.data], {}) if is_traced_sparse(x) else x for x in args]
    return run(original, lowered, keywords)


def _method(base: type, name: str) -> Callable[..., Any]:
    original = getattr(base, name)

    @functools.wraps(original)
    def method(self: Matrix, *args: Any, **keywords: Any) -> Any:
        if name in _DERIVED or not any(map(is_traced, (self, *args, *keywords.values()))):
            return proxy(original(self, *args, **keywords))
        try:
            if name in _METHODS and keywords.pop("out", None) is None:
                return _METHODS[name](self, *args, **keywords)
        except Unserved:
            pass
        return proxy(_by_scipy(original, (self, *args), keywords, f"{base.__name__}.{name}"))

    return method


def _part(base: type, name: str, matrix: Matrix) -> Matrix:
    if not is_traced_sparse(matrix):
        return proxy(getattr(base, name).fget(matrix))
    copy = matrix.copy() if matrix.format in IN_ONE_ARRAY else matrix.tocsr()
    return with_data(copy, getattr(copy.data, name)).asformat(matrix.format)


def _subclass(base: type) -> type:
    class Including(type(base)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, base) if cls is PROXIES[base] else type.__instancecheck__(cls, value)

    public = {name for name, _ in inspect.getmembers(base, inspect.isfunction) if not name.startswith("_")}
    names = {*public, *(f"__{name}__" for name in ["init", *_OPERATORS.split()])} - _OF_THE_PATTERN
    methods: dict[str, Any] = {name: _method(base, name) for name in names if hasattr(base, name)}
    for name in "real", "imag":
        methods[name] = property(functools.partial(_part, base, name))
    about = {"__module__": "adinterface.scipy.sparse", "__doc__": f"See `scipy.sparse.{base.__name__}`."}
    made: type = Including(base.__name__, (base,), methods | about)
    return made


PROXIES: dict[type, type] = {
    (base := getattr(scipy.sparse, f"{format}_{kind}")): _subclass(base)
    for format in (*IN_ONE_ARRAY, "lil", "dok")
    for kind in ("array", "matrix")
}
"""For each of SciPy's classes, ours."""


def _as(cls: type, matrix: Matrix) -> Matrix:
    copy = cls.__new__(cls)  # type: ignore[call-overload]
    vars(copy).update(vars(matrix))
    return copy


def proxy(value: Any) -> Any:
    """One of SciPy's matrices as one of ours, on the same arrays. Anything else stays as it is."""
    return _as(PROXIES[type(value)], value) if type(value) in PROXIES else value


def with_data(matrix: Matrix, data: Array) -> Matrix:
    """A proxy that has the pattern of a matrix, in the same arrays, and other values."""
    copy = _as(PROXIES.get(type(matrix), type(matrix)), matrix)
    copy.data = data
    return copy


def class_like(matrix: Matrix, format: str) -> type:
    """Our class for a format: an array's or a matrix's, as `matrix` is."""
    kind = "matrix" if isinstance(matrix, scipy.sparse.spmatrix) else "array"
    return PROXIES[getattr(scipy.sparse, f"{format}_{kind}")]
