"""Fit a peak on a decaying background with SciPy's least squares, given an exact Jacobian."""

from typing import NamedTuple

import command_line
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import adinterface as ad


class Spectrum(NamedTuple):
    height: float
    centre: float
    width: float
    background: float
    decay: float

    def __call__(self, t):
        peak = self.height * np.exp(-0.5 * ((t - self.centre) / self.width) ** 2)
        return peak + self.background * np.exp(-self.decay * t)


def residuals(vector, t, measured):
    return Spectrum(*vector)(t) - measured


def main():
    options = command_line.parse(__doc__, plot=True)
    truth = Spectrum(height=2.0, centre=6.0, width=0.7, background=3.0, decay=0.3)
    t = np.linspace(0, 10, 200)
    measured = truth(t) + np.random.default_rng(0).normal(0, 0.1, t.shape)

    guess = np.array([1.0, 5.0, 1.0, 1.0, 0.1])
    jacobian = ad.prepare(ad.jacobian, residuals, options.backend, guess, t, measured)
    fit = least_squares(residuals, guess, jacobian, args=(t, measured))

    covariance = np.linalg.inv(fit.jac.T @ fit.jac) * 2 * fit.cost / (len(t) - len(guess))
    for name, value, variance, true in zip(Spectrum._fields, fit.x, np.diag(covariance), truth, strict=True):
        print(f"{name}: {value:.3f} +- {variance**0.5:.3f} (true {true})")

    if options.plot:
        figure = Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.plot(t, measured, ".", color="gray", label="measured")
        axes.plot(t, Spectrum(*fit.x)(t), label="fitted")
        axes.set(xlabel="t", ylabel="signal", title="A peak on a decaying background")
        axes.legend()
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
