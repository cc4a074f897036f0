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
Named: TypeAlias = dict[str, Any]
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
class LikeX(Protocol):
    """`gradient`, `pullback` and `hvp`."""

    __name__: str

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> Named: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[Named, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> _X: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[_X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...


class ValueAndLikeX(Protocol):
    """`value_and_gradient` and `value_and_pullback`."""

    __name__: str

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, Named]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], Named]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, _X]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], _X]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...


class TwoLikeX(Protocol):
    """`gradient_and_hvp`."""

    __name__: str

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Named, Named]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Named, Named], Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[_X, _X]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[_X, _X], Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...


class ValueAndPull(Protocol):
    """`vjp`."""

    __name__: str

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, Callable[..., Named]]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], Callable[..., Named]]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, Callable[..., _X]]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], Callable[..., _X]]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...


class ValueLikeXAndMatrix(Protocol):
    """`value_gradient_and_hessian`."""

    __name__: str

    @overload
    def __call__(self, f: Function, backend: Selector, x: NnxModule, *args: Any, has_aux: bool = ...,
                 out: Any = ...) -> Any: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, Named, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: TorchModule, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], Named, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: No = ...,
                 out: Any = ...) -> tuple[Any, _X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: _X, *args: Any, has_aux: Yes,
                 out: Any = ...) -> tuple[tuple[Any, Any], _X, Any]: ...
    @overload
    def __call__(self, f: Function, backend: Selector, x: Any, *args: Any, has_aux: bool,
                 out: Any = ...) -> Any: ...
# fmt: on
