"""Swing a pendulum upright with the least effort, by SciPy's trust-constr with sparse derivatives."""

import command_line
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import NonlinearConstraint, minimize

import adinterface as ad

DURATION = 8.0


def effort(x):
    torque = x.reshape(3, -1)[2]
    return np.trapezoid(torque**2, dx=DURATION / (len(torque) - 1))


def defects(x):
    """Zero if the path obeys the dynamics by the trapezoidal rule, from rest below to rest above."""
    angle, speed, torque = x.reshape(3, -1)
    state, rate = np.stack([angle, speed]), np.stack([speed, torque - np.sin(angle)])
    steps = np.diff(state) / (DURATION / (len(angle) - 1)) - (rate[:, 1:] + rate[:, :-1]) / 2
    return np.concatenate([steps.ravel(), state[:, 0], state[:, -1] - [np.pi, 0]])


def main():
    options = command_line.parse(__doc__, plot=True, steps=400)
    backend, t = ad.AutoSparse(options.backend), np.linspace(0, DURATION, options.steps + 1)
    guess = np.concatenate([np.pi * t / DURATION, 0 * t, 0 * t])

    jacobian = ad.prepare(ad.jacobian, defects, backend)
    curvature = ad.prepare(ad.hessian, lambda x, multipliers: multipliers @ defects(x), backend)
    result = minimize(
        effort,
        guess,
        method="trust-constr",
        jac=ad.prepare(ad.gradient, effort, backend),
        hess=ad.prepare(ad.hessian, effort, backend),
        constraints=NonlinearConstraint(defects, 0, 0, jac=jacobian, hess=curvature),
    )

    matrix = jacobian(result.x)
    print(f"entries of the Jacobian: {matrix.nnz:,} of {np.prod(matrix.shape):,}")
    print(f"iterations: {result.nit}")
    print(f"effort: {result.fun:.4f}")
    print(f"largest defect: {np.abs(defects(result.x)).max():.1e}")

    if options.plot:
        figure = Figure(figsize=(6, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.plot(t, result.x.reshape(3, -1).T, label=["angle", "speed", "torque"])
        axes.set(xlabel="t", title="A pendulum swung upright")
        axes.legend()
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
