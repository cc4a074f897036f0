"""`scipy.linalg`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.linalg import _factors, _functions, _matrices, _solving  # noqa: F401

_borrow("linalg", "eigvalsh_tridiagonal null_space orth subspace_angles")
_borrow("linalg", "fiedler matmul_toeplitz solve_circulant")
__getattr__ = _stand_in(globals())
