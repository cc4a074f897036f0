"""`scipy.spatial.transform`, with a `Rotation` whose derivatives are right at the identity too.

>>> from adinterface.scipy.spatial.transform import Rotation
>>> ad.gradient(lambda w: Rotation.from_rotvec(w).apply([1, 2, 3])[0], ad.AutoNumPy(), np.zeros(3))
array([ 0.,  3., -2.])
"""

from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.spatial.transform import _rotation  # noqa: F401

__getattr__ = _stand_in(globals())
