"""What type checkers see of the operators whose result has the structure of `x`.

The gradient of a PyTorch module is a dict, and that of an NNX module is its state. Neither framework is
imported, so each module is known by its methods.
"""

# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar, cast, overload

from adinterface._core.selectors import Selector

Function: TypeAlias = Callable[..., Any]
_X = TypeVar("_X")
_S = TypeVar("_S")
_Form = TypeVar("_Form")
_OfModule = TypeVar("_OfModule", covariant=True)
_WithAux = TypeVar("_WithAux", covariant=True)
Named: TypeAlias = dict[str, Any]
_PullNamed: TypeAlias = Callable[..., Named]
Pair: TypeAlias = tuple[Any, Any]
No: TypeAlias = Literal[False]
Yes: TypeAlias = Literal[True]


class TorchModule(Protocol):
    def named_parameters(self) -> Any: ...
    def named_buffers(self) -> Any: ...


class NnxModule(Protocol):
    def iter_modules(self) -> Any: ...
    def set_attributes(self) -> Any: ...


class typed(Generic[_S]):
    """`@typed[Signature]()` gives a function the overloads of that signature."""

    def __call__(self, function: Function) -> _S:
        return cast(_S, function)


# fmt: off
class Operator(Protocol[_Form, _OfModule, _WithAux]):
    """`_Form` names the shape of its result. The others are its result for a PyTorch module."""

    __name__: str
    _form: _Form

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> _OfModule: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> _WithAux: ...
    @overload
    def __call__(self: LikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> _X: ...
    @overload
    def __call__(self: LikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[_X, Any]: ...
    @overload
    def __call__(self: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, _X]: ...
    @overload
    def __call__(self: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[Pair, _X]: ...
    @overload
    def __call__(self: TwoLikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[_X, _X]: ...
    @overload
    def __call__(self: TwoLikeX, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[_X, _X], Any]: ...
    @overload
    def __call__(self: ValueAndPull, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, Callable[..., _X]]: ...
    @overload
    def __call__(self: ValueAndPull, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[Pair, Callable[..., _X]]: ...
    @overload
    def __call__(self: ValueLikeXAndMatrix, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ..., out: Any = ...) -> tuple[Any, _X, Any]: ...
    @overload
    def __call__(self: ValueLikeXAndMatrix, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[Pair, _X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...
# fmt: on


LikeX: TypeAlias = Operator[Literal["dx"], Named, tuple[Named, Any]]
ValueAndLikeX: TypeAlias = Operator[Literal["y, dx"], tuple[Any, Named], tuple[Pair, Named]]
TwoLikeX: TypeAlias = Operator[Literal["dx, dx"], tuple[Named, Named], tuple[tuple[Named, Named], Any]]
ValueAndPull: TypeAlias = Operator[Literal["y, pull"], tuple[Any, _PullNamed], tuple[Pair, _PullNamed]]
ValueLikeXAndMatrix: TypeAlias = Operator[Literal["Hessian"], tuple[Any, Named, Any], tuple[Pair, Named, Any]]
