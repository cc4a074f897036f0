"""`scipy.linalg`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.linalg import _factors, _functions, _matrices, _solving  # noqa: F401

_borrow("linalg", "eigvalsh_tridiagonal matmul_toeplitz null_space orth solve_circulant subspace_angles")
__getattr__ = _stand_in(globals())
