"""Fit the model of neural_ode.py through SciPy's implicit Radau solver.

The only change from a SciPy program is the module that solve_ivp comes from.
"""

import command_line
import numpy as np
from neural_ode import OBSERVED, TIMES, derivative, initial_parameters, plot
from rich.progress import Progress
from scipy.optimize import minimize

import adinterface as ad
from adinterface.scipy.integrate import solve_ivp

START, unravel = ad.tree.ravel(initial_parameters())


def solve(theta):
    p = unravel(theta)
    result = solve_ivp(
        lambda t, u: derivative(u, p), TIMES[[0, -1]], OBSERVED[0], "Radau", TIMES, rtol=1e-7, atol=1e-9
    )
    return result.y.T


def loss(theta):
    return np.mean((solve(theta) - OBSERVED) ** 2)


def main():
    options = command_line.parse(__doc__, plot=True, steps=25)
    report = ad.check_gradient(loss, options.backend, START)
    print(f"the adjoint agrees with finite differences: {report.ok}")
    with Progress() as progress:
        task = progress.add_task("Fitting", total=options.steps)
        fit = minimize(
            ad.prepare(ad.value_and_gradient, loss, options.backend, START),
            START,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": options.steps},
            callback=lambda _: progress.advance(task),
        )
    print(f"loss before: {loss(START):.2e}\nloss after: {fit.fun:.2e}")
    if options.plot:
        plot(options.plot, solve(START), solve(fit.x))


if __name__ == "__main__":
    main()
