"""`scipy.stats`, with derivatives."""

from adinterface.scipy._overrides.borrowing import borrow as _borrow
from adinterface.scipy._reexport import reexport as _stand_in
from adinterface.scipy.stats import _continuous, _discrete, _multivariate, _summaries  # noqa: F401
from adinterface.scipy.stats._univariate import distributions as _overrides

globals().update(_overrides(_continuous, _discrete))
_borrow(
    "stats",
    "circmean circstd circvar describe differential_entropy energy_distance gstd iqr "
    "jarque_bera linregress median_abs_deviation pearsonr trim_mean ttest_1samp ttest_ind ttest_rel "
    "wasserstein_distance",
)
__getattr__ = _stand_in(globals())
