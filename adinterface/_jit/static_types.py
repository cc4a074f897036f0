"""What type checkers see of `prepare`: the prepared operator gives what the operator would."""

# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from adinterface._core.selectors import Selector
from adinterface._operators.static_types import (
    Function,
    LikeX,
    NnxModule,
    No,
    Operator,
    TorchModule,
    TwoLikeX,
    ValueAndLikeX,
    ValueLikeXAndMatrix,
    Yes,
)

if TYPE_CHECKING:
    from adinterface._jit.prepared import Prepared

_X = TypeVar("_X")


# fmt: off
class Prepare(Protocol):
    __name__: str

    @overload
    def __call__(self, op: Operator[Any, _X, Any], f: Function, backend: Selector, x: TorchModule, *args: Any,
                 has_aux: No = ...) -> Prepared[_X]: ...
    @overload
    def __call__(self, op: Function, f: Function, backend: Selector, x: NnxModule | TorchModule, *args: Any,
                 has_aux: bool = ...) -> Prepared[Any]: ...
    @overload
    def __call__(self, op: LikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[_X]: ...
    @overload
    def __call__(self, op: LikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: Yes) -> Prepared[tuple[_X, Any]]: ...
    @overload
    def __call__(self, op: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[Any, _X]]: ...
    @overload
    def __call__(self, op: ValueAndLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: Yes) -> Prepared[tuple[tuple[Any, Any], _X]]: ...
    @overload
    def __call__(self, op: TwoLikeX, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[_X, _X]]: ...
    @overload
    def __call__(self, op: ValueLikeXAndMatrix, f: Function, backend: Selector, x: _X, *args: Any,
                 has_aux: No = ...) -> Prepared[tuple[Any, _X, Any]]: ...
    @overload
    def __call__(self, op: Function, f: Function, backend: Selector, x: Any = ..., *args: Any,
                 has_aux: bool = ...) -> Prepared[Any]: ...
# fmt: on
