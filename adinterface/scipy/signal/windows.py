"""`scipy.signal.windows`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in

_borrow("signal.windows", "gaussian general_hamming kaiser")
__getattr__ = _stand_in(globals())
