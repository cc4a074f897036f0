"""`scipy.linalg`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy.linalg import _factors, _functions, _matrices, _solving  # noqa: F401

__getattr__ = _stand_in(globals())
