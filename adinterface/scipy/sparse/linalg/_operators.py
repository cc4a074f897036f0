"""Linear operators whose products are portable code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator as Base

from adinterface._frontend.array.dispatch import no_rule
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.sparse.classes import proxy
from adinterface._libraries import Array
from adinterface.numpy._classes import StandIn
from adinterface.numpy._forwarding import portable_scope
from adinterface.scipy._registry import is_traced, replaces, stand_in

Product = Callable[[Array], Any]


def is_portable(operator: Any) -> bool:
    """Whether an operator may be given traced arrays."""
    return issubclass(type(operator), LinearOperator)


def _ours(operator: Any) -> Any:
    """One of SciPy's sums, products and the like, which then takes traced arrays if its operands do."""
    if is_portable(operator) or operator is NotImplemented:
        return operator
    return _Given(
        operator.shape,
        operator._matvec,
        operator._rmatvec,
        operator._matmat,
        operator.dtype,
        operator._rmatmat,
    )


@stand_in("sparse.linalg.LinearOperator")
class LinearOperator(Base, metaclass=StandIn):  # type: ignore[misc]
    """See `scipy.sparse.linalg.LinearOperator`. Its functions may take, and close over, traced arrays."""

    def __new__(cls, *args: Any, **keywords: Any) -> LinearOperator:
        return object.__new__(_Given if cls is LinearOperator else cls)

    def _applied(self, x: Any, product: Product, sizes: tuple[int, int], ordinary: Product) -> Array:
        if portable_scope() is None:
            return ordinary(x)
        x = as_array(x)
        if x.ndim not in (1, 2) or len(x) != sizes[1]:
            raise ValueError(f"dimension mismatch: {sizes}, {x.shape}")
        return as_array(product(x)).reshape(sizes[0], *x.shape[1:])

    def matvec(self, x: Any) -> Array:
        return self._applied(x, self._matvec, self.shape, super().matvec)

    def rmatvec(self, x: Any) -> Array:
        return self._applied(x, self._rmatvec, self.shape[::-1], super().rmatvec)

    def matmat(self, X: Any) -> Array:
        return self._applied(X, self._matmat, self.shape, super().matmat)

    def rmatmat(self, X: Any) -> Array:
        return self._applied(X, self._rmatmat, self.shape[::-1], super().rmatmat)

    def adjoint(self) -> Any:
        return _ours(super().adjoint())

    def transpose(self) -> Any:
        return _ours(super().transpose())

    H, T = property(adjoint), property(transpose)

    def dot(self, x: Any) -> Any:
        if isinstance(x, Base):
            return _ours(super().dot(x))
        if np.isscalar(x):
            dtype = np.result_type(self.dtype, as_array(x).dtype if is_traced(x) else x)
            return _Given(
                self.shape, lambda v: x * self.matvec(v), lambda v: np.conj(x) * self.rmatvec(v), dtype=dtype
            )
        if portable_scope() is None:
            return super().dot(x)
        x = as_array(x)
        return self.matvec(x) if x.shape[1:] in ((), (1,)) else self.matmat(x)

    def __rmul__(self, x: Any) -> Any:
        if isinstance(x, Base):
            return aslinearoperator(x).dot(self)
        return self.dot(x) if np.isscalar(x) else self.T.dot(np.transpose(x)).T

    def __truediv__(self, x: Any) -> Any:
        if not np.isscalar(x):
            raise ValueError("Can only divide a linear operator by a scalar.")
        return self.dot(1 / x)  # type: ignore[operator]

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, x: Any) -> Any:
        return _ours(super().__add__(x))


class _Given(LinearOperator):
    """An operator that is given by functions."""

    def __init__(
        self,
        shape: tuple[int, int],
        matvec: Product,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: Any = None,
        rmatmat: Product | None = None,
    ) -> None:
        super().__init__(dtype, shape)
        # The functions take the place of the methods that a subclass would define. SciPy derives the rest.
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        self.__dict__.update({name: product for name, product in given.items() if product is not None})
        if dtype is None:
            self.dtype = self.matvec(np.zeros(shape[1], np.int8)).dtype

    def __getattr__(self, name: str) -> Any:
        if name == "args":
            raise no_rule("scipy.sparse.linalg.LinearOperator.args")
        raise AttributeError(f"'LinearOperator' object has no attribute {name!r}")

    def _rmatvec(self, x: Array) -> Any:
        raise NotImplementedError("rmatvec is not defined")


@replaces("sparse.linalg.aslinearoperator")
def aslinearoperator(A: Any) -> Any:
    """See `scipy.sparse.linalg.aslinearoperator`."""
    if is_portable(A):
        return A
    if not (isinstance(A, np.ndarray) or scipy.sparse.issparse(A)):
        A = scipy.sparse.linalg.aslinearoperator(A)
        return _Given(A.shape, A.matvec, A.rmatvec, A.matmat, A.dtype, A.rmatmat)
    matrix = proxy(A) if scipy.sparse.issparse(A) else np.atleast_2d(A if is_traced(A) else np.asarray(A))

    def forward(x: Array) -> Array:
        return matrix @ x

    def backward(x: Array) -> Array:
        return np.conj(matrix.T @ np.conj(x))

    made: Any = _Given(matrix.shape, forward, backward, forward, matrix.dtype, backward)
    made.A, made.args = matrix, (matrix,)
    return made
