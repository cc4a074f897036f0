"""`scipy.signal.windows`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy._twins.borrowing import borrow as _borrow

_borrow("signal.windows", "gaussian general_hamming kaiser")
__getattr__ = _stand_in(globals())
