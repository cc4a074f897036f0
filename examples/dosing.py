"""Fit the times and the sizes of three infusions to measured concentrations, through a plain `if`."""

import command_line
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import adinterface as ad
from adinterface.scipy.integrate import solve_ivp

DURATION, ABSORPTION, CLEARANCE = 1.5, 0.8, 0.25


def concentration(doses, hours):
    """In the blood, of a drug that is infused into a tissue. `doses` has the starts, and then the sizes."""

    def slope(t, y):
        inflow = 0.0
        for start, size in zip(doses[:3], doses[3:], strict=True):
            if start < t < start + DURATION:
                inflow = inflow + size / DURATION
        return [inflow - ABSORPTION * y[0], ABSORPTION * y[0] - CLEARANCE * y[1]]

    # A solver can step over a pulse that is shorter than its steps.
    return solve_ivp(slope, (0, 24), [0, 0], t_eval=hours, max_step=DURATION / 2, rtol=1e-8, atol=1e-10).y[1]


def main():
    options = command_line.parse(__doc__, plot=True)
    truth, guess = np.array([2.0, 9.5, 15.0, 5.0, 3.0, 4.0]), np.array([1.0, 8.0, 16.0, 3.0, 3.0, 3.0])
    hours = np.linspace(0, 24, 49)
    measured = concentration(truth, hours) + np.random.default_rng(0).normal(0, 0.05, hours.shape)

    def residuals(doses):
        return concentration(doses, hours) - measured

    values, jacobian = (
        ad.prepare(op, residuals, options.backend, guess) for op in (ad.evaluate, ad.jacobian)
    )
    fit = least_squares(values, guess, jacobian).x
    for i in range(3):
        print(f"start {i + 1}: {fit[i]:.2f} h (true {truth[i]})")
        print(f"size {i + 1}: {fit[i + 3]:.2f} mg (true {truth[i + 3]})")

    if options.plot:
        figure, fine = Figure(figsize=(6, 3.5), layout="constrained"), np.linspace(0, 24, 400)
        axes = figure.subplots()
        for start in fit[:3]:
            axes.axvspan(start, start + DURATION, alpha=0.12, linewidth=0)
        axes.plot(hours, measured, ".", color="gray", label="measured")
        axes.plot(fine, concentration(guess, fine), ":", color="gray", label="first guess")
        axes.plot(fine, concentration(fit, fine), label="fitted")
        axes.set(xlabel="hours", ylabel="in the blood (mg)", title="Three infusions, found from their effect")
        axes.legend(loc="lower center", ncols=3)
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
