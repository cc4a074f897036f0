"""Fit the model of neural_ode.py through SciPy's implicit Radau solver.

No engine can see into the solver, so its derivative is a custom rule: the adjoint equation, solved backwards.
"""

import functools
import itertools

import command_line
import numpy as np
from neural_ode import OBSERVED, TIMES, derivative, initial_parameters, plot
from rich.progress import Progress
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import adinterface as ad

radau = functools.partial(solve_ivp, method="Radau", rtol=1e-7, atol=1e-9)
START, unravel = ad.tree.ravel(initial_parameters())


def trajectory(theta):
    p = unravel(theta)
    return radau(lambda t, u: derivative(u, p), TIMES[[0, -1]], OBSERVED[0], dense_output=True).sol


def solve(theta):
    return trajectory(theta)(TIMES).T


def field(z):
    return derivative(z[:2], unravel(z[2:]))


def solve_pullback(pull, theta, states, cotangents):
    """Integrate d(a, g)/dt = -a @ d(field)/d(u, theta), where a jumps at each observation."""
    u = trajectory(theta)

    def slope(t, adjoint):
        return -pull(np.concatenate([u(t), theta]), adjoint[:2])

    adjoint = np.zeros(2 + len(theta))
    for span, cotangent in zip(itertools.pairwise(TIMES[::-1]), cotangents[:0:-1], strict=True):
        adjoint[:2] += cotangent
        adjoint = radau(slope, span, adjoint).y[:, -1]
    return adjoint[2:]


def main():
    options = command_line.parse(__doc__, plot=True, steps=25)
    pull = ad.prepare(ad.pullback, field, ad.AutoNumPy(), np.concatenate([OBSERVED[0], START]), np.ones(2))
    differentiable_solve = ad.custom_rule(solve, functools.partial(solve_pullback, pull))

    def loss(theta):
        return np.mean((differentiable_solve(theta) - OBSERVED) ** 2)

    report = ad.check_gradient(loss, options.backend, START)
    print(f"the adjoint agrees with finite differences: {report.ok}")
    with Progress() as progress:
        task = progress.add_task("Fitting", total=options.steps)
        fit = minimize(
            functools.partial(ad.value_and_gradient, loss, options.backend),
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
