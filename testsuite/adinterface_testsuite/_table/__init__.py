"""The table of primitives: what each takes and returns, and the cases that check it.

The family `primitives`, the manual's reference and the mutation run are all made from it.
"""

from adinterface_testsuite._table import elementwise, matrices, moving, reducing, windows
from adinterface_testsuite._table.rows import TABLE, Case, Row

__all__ = ["TABLE", "Case", "Row", "elementwise", "matrices", "moving", "reducing", "windows"]
