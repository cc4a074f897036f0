"""The functions that make an array from nothing that NumPy could dispatch on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._compat.numpy import copy_option
from adinterface._core.checks import check
from adinterface._core.members import SERVED
from adinterface._core.scope import Scope, current, innermost
from adinterface._core.traced import TracedArray, form_of, is_view
from adinterface._frontend.array.operands import as_array, holds_traced, promote, to_dtype
from adinterface._frontend.array.registry import CONSTRUCTORS as CONSTRUCTORS
from adinterface._frontend.array.views import is_contiguous, is_writable, plain
from adinterface._frontend.functions import creation
from adinterface._libraries import CUPY, NUMPY, Array, is_inexact, library_of
from adinterface.numpy._forwarding import portable_scope, standing_for, whole

_MADE_BY_NUMPY = "arange linspace logspace geomspace eye identity tri indices diag meshgrid tile"


def _holds_cupy(value: Any) -> bool:
    return any(map(_holds_cupy, value)) if type(value) in (list, tuple) else library_of(value) is CUPY


def _untraced(name: str, args: Any, keywords: dict[str, Any]) -> Any:
    """NumPy's function; or CuPy's, if an argument or the running function is on CuPy."""
    cupy, scope = sys.modules.get("cupy"), current()
    if cupy is not None and hasattr(cupy, name):
        is_running_on_cupy = scope is not None and scope.like.library is CUPY
        if is_running_on_cupy or _holds_cupy((*args, *keywords.values())):
            return getattr(cupy, name)(
                *args, **{k: v for k, v in keywords.items() if v is not None or k == "copy"}
            )
    return getattr(np, name)(*args, **keywords)


def _constructor(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare `traced(scope, *args, **keywords)` as what `np.<name>` does while portable code runs."""

    def declare(traced: Callable[..., Any]) -> Callable[..., Any]:
        def construct(*args: Any, **keywords: Any) -> Any:
            scope = portable_scope() or innermost(args)
            if scope is None:
                return _untraced(name, args, keywords)
            if keywords.get("device") in (None, "cpu"):
                keywords.pop("device", None)
            # The result is traced already, which is all that `like` could ask for.
            keywords.pop("like", None)
            return traced(scope, *args, **keywords)

        CONSTRUCTORS[name] = standing_for(getattr(np, name), construct, "adinterface.numpy", name)
        return traced

    return declare


def _is_numeric(dtype: Any) -> bool:
    return np.dtype(dtype).kind not in "OSUMm" and np.dtype(dtype).fields is None


def lifted(scope: Scope, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(lifted(scope, item) for item in result)
    if type(result) is np.ndarray and _is_numeric(result.dtype):
        return creation.mutable(scope.constant(result))
    return result


@_constructor("array")
def _array(
    scope: Scope,
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    if (dtype is not None and not _is_numeric(dtype)) or not holds_traced([object]):
        return lifted(scope, np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin))
    copy = copy_option(copy)
    x: Array = as_array(object)
    x = scope.adopt(x) if library_of(x) else x
    result = to_dtype(x, x.dtype if dtype is None else np.dtype(dtype), scope)
    is_laid_out = order not in ("C", "F") or is_contiguous(x, order)
    if copy or result is not object or form_of(result) != "array" or not is_laid_out:
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        result = creation.copy(result, order)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@_constructor("asarray")
@_constructor("asanyarray")
def _asarray(
    scope: Scope, a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None
) -> Array:
    return _array(scope, a, dtype, copy=copy, order=order)


@_constructor("ascontiguousarray")
def _ascontiguousarray(scope: Scope, a: Any, dtype: Any = None) -> Array:
    return _array(scope, a, dtype, copy=None, order="C", ndmin=1)


@_constructor("asfortranarray")
def _asfortranarray(scope: Scope, a: Any, dtype: Any = None) -> Array:
    return _array(scope, a, dtype, copy=None, order="F", ndmin=1)


@_constructor("asarray_chkfinite")
def _asarray_chkfinite(scope: Scope, a: Any, dtype: Any = None, order: Any = None) -> Array:
    array = _asarray(scope, a, dtype, order)
    if is_inexact(array.dtype):
        check(np.isfinite(array), lambda: ValueError("array must not contain infs or NaNs"))
    return array


@_constructor("require")
def _require(scope: Scope, a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    np.require(np.zeros(()), None, requirements)
    letters = {requirement[0].upper() for requirement in requirements or ()}
    array = _asarray(scope, a, dtype, "F" if "F" in letters else "C" if "C" in letters else None)
    is_shared = type(array) is TracedArray and (
        ("O" in letters and is_view(array)) or ("W" in letters and not is_writable(array))
    )
    return creation.copy(array) if is_shared else array


@_constructor("from_dlpack")
def _from_dlpack(scope: Scope, x: Any, /, *, copy: bool | None = None) -> Array:
    return _array(scope, x if type(x) is TracedArray or library_of(x) else np.from_dlpack(x), copy=copy)


@_constructor("fromiter")
def _fromiter(scope: Scope, iter: Any, dtype: Any, count: int = -1) -> Array:
    return _array(scope, np.fromiter(iter, object, count).tolist(), dtype)


@_constructor("full")
def _full(scope: Scope, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    if isinstance(fill_value, str | None) or (dtype is not None and not _is_numeric(dtype)):
        return np.full(shape, fill_value, dtype, order)
    dtype = as_array(fill_value).dtype if dtype is None else np.dtype(dtype)
    return creation.full_like(scope.scalar(0, dtype), fill_value, dtype, order, shape=shape)


def _filled(name: str, number: int) -> None:
    @_constructor(name)
    def filled(scope: Scope, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
        if not _is_numeric(dtype):
            return getattr(np, name)(shape, dtype, order)
        return _full(scope, shape, number, np.dtype(dtype), order)


def _made_by_numpy(name: str) -> None:
    @_constructor(name)
    def made(scope: Scope, *args: Any, **keywords: Any) -> Any:
        if name.endswith("space") or name in ("diag", "meshgrid", "tile"):
            args = tuple(map(whole, args))
            if args and library_of(args[0]) not in (None, NUMPY):
                args = (scope.adopt(args[0]), *args[1:])
        return lifted(scope, getattr(np, name)(*args, **keywords))


def _like(name: str) -> None:
    @_constructor(name)
    def like(scope: Scope, a: Any, /, *args: Any, **keywords: Any) -> Array:
        if not holds_traced([a]) and not _is_numeric(np.asarray(a).dtype):
            return getattr(np, name)(a, *args, **keywords)
        return getattr(np, name)(_asarray(scope, a), *args, **keywords)


for _name, _number in {"zeros": 0, "empty": 0, "ones": 1}.items():
    _filled(_name, _number)
for _name in ("zeros_like", "empty_like", "ones_like", "full_like", "copy"):
    _like(_name)
for _name in _MADE_BY_NUMPY.split():
    _made_by_numpy(_name)


class _Indexed:
    """One of NumPy's objects that build an array from an index, such as `r_` and `mgrid`."""

    def __init__(self, original: Any, join: Callable[[list[Array]], Array] | None = None) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: Any) -> Any:
        scope, items = portable_scope(), key if type(key) is tuple else (key,)
        if scope is None:
            return self._original[key]
        if self._join is None or not holds_traced(items) or type(items[0]) is str:
            return lifted(scope, self._original[key])
        return self._join(promote(*(np.r_[item] if type(item) is slice else item for item in items)))


class vectorize(np.vectorize):
    """`np.vectorize`, which also takes traced arrays, one element at a time.

    >>> import adinterface.numpy as anp
    >>> ad.gradient(lambda x: anp.vectorize(max)(x, 0.0).sum(), ad.AutoNumPy(), np.array([-1.0, 2.0]))
    array([0., 1.])
    """

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = dict([*enumerate(args), *keywords.items()])
        if portable_scope() is None or self.signature is not None or not callable(self.pyfunc):
            return super().__call__(*args, **keywords)
        keys = [key for key in given if key not in self.excluded]
        arrays = [
            as_array(given[key]) if holds_traced([given[key]]) else np.asarray(given[key]) for key in keys
        ]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        if not keys or 0 in shape:
            return super().__call__(*args, **keywords)
        arrays, results = [np.broadcast_to(array, shape) for array in arrays], []
        for index in np.ndindex(shape):
            given.update({key: _element(array, index) for key, array in zip(keys, arrays, strict=True)})
            results.append(self.pyfunc(*map(given.get, range(len(args))), **{k: given[k] for k in keywords}))
        is_many = type(results[0]) is tuple
        columns = list(zip(*results, strict=True)) if is_many else [tuple(results)]
        make = CONSTRUCTORS["array"]
        # As in NumPy, the first result decides the dtype.
        dtypes = self.otypes or [make(column[0]).dtype.char for column in columns]
        outputs = tuple(make(c, dtype).reshape(shape) for c, dtype in zip(columns, dtypes, strict=True))
        return outputs if is_many else outputs[0]


def _element(array: Array, index: tuple[int, ...]) -> Any:
    return array[index] if type(array) is TracedArray else array.item(*index)


def asnumpy(a: Any) -> Array:
    """CuPy's `asnumpy`: any array as a NumPy array on the host. It refuses to drop a derivative.

    >>> import adinterface.numpy as cp
    >>> cp.asnumpy(cp.ones(2))
    array([1., 1.])
    """
    if type(a) is TracedArray:
        return np.array(plain(a, "asnumpy"))
    return (library_of(a) or NUMPY).to_numpy(a)


CONSTRUCTORS.update(
    asnumpy=asnumpy,
    vectorize=vectorize,
    r_=_Indexed(np.r_, lambda parts: np.concatenate([np.atleast_1d(part) for part in parts])),
    c_=_Indexed(
        np.c_,
        lambda parts: np.concatenate([np.atleast_1d(x)[:, None] if x.ndim < 2 else x for x in parts], -1),
    ),
    mgrid=_Indexed(np.mgrid),
    ogrid=_Indexed(np.ogrid),
)
SERVED["namespace"] = lambda: sys.modules["adinterface.numpy"]
