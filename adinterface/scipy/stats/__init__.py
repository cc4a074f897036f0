"""`scipy.stats`, with derivatives."""

from adinterface.scipy._mirror import mirror as _stand_in
from adinterface.scipy.stats import _laws, _multivariate, _summaries  # noqa: F401
from adinterface.scipy.stats._univariate import refusing_distributions as _refusing_distributions

globals().update(_refusing_distributions())
__getattr__ = _stand_in(globals())
