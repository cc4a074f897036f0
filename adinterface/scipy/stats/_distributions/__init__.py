"""The distributions of one variable. Each `Formulas` in these modules serves SciPy's one of its name."""

from adinterface.scipy.stats._distributions import bounded, discrete, extremes, gamma, normal, symmetric
from adinterface.scipy.stats._univariate import Formulas

FORMULAS = {
    name: value
    for module in (bounded, discrete, extremes, gamma, normal, symmetric)
    for name, value in vars(module).items()
    if isinstance(value, Formulas)
}
