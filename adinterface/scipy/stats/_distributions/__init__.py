"""The formulas of the distributions of one variable. Importing a module declares its distributions."""

from adinterface.scipy.stats._distributions import bounded, discrete, extremes, gamma, normal, symmetric  # noqa: F401
