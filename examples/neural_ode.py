"""Learn a vector field from one trajectory, differentiating through Runge-Kutta steps.

The right-hand side fills its output in place, as it would for a Fortran or Julia solver.
"""

import command_line
import numpy as np
from matplotlib.figure import Figure
from rich.progress import track

import adinterface as ad
from adinterface.training import Adam, setup, update

TIMES = np.linspace(0.0, 4.0, 11)
RATE = -0.25 + 1.5j  # The data is a damped oscillator's position and velocity.
OBSERVED = np.real(np.exp(RATE * TIMES)[:, None] * [1, RATE])


def initial_parameters(hidden=8):
    rng = np.random.default_rng(0)
    return {"w": rng.normal(0, 0.5, (hidden, 2)), "b": np.zeros(hidden), "v": rng.normal(0, 0.1, hidden)}


def fill_derivative(du, u, p):
    """A particle, whose acceleration is a neural network."""
    du[0] = u[1]
    du[1] = p["v"] @ np.tanh(p["w"] @ u + p["b"])


derivative = ad.inplace(fill_derivative, like=np.zeros(2))


def solve(p):
    states = [OBSERVED[0]]
    for h in np.diff(TIMES):
        u = states[-1]
        k1 = derivative(u, p)
        k2 = derivative(u + h / 2 * k1, p)
        k3 = derivative(u + h / 2 * k2, p)
        k4 = derivative(u + h * k3, p)
        states.append(u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.stack(states)


def loss(p):
    return np.mean((solve(p) - OBSERVED) ** 2)


def plot(path, before, after):
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(TIMES, OBSERVED[:, 0], "ko", label="observed")
    axes.plot(TIMES, before[:, 0], "--", color="gray", label="before training")
    axes.plot(TIMES, after[:, 0], label="after training")
    axes.set(xlabel="time", ylabel="position", title="A neural ODE learns a damped oscillator")
    axes.legend()
    figure.savefig(path)


def main():
    options = command_line.parse(__doc__, plot=True, steps=300)
    start = p = initial_parameters()
    optimizer = setup(Adam(0.03), p)
    gradient = ad.prepare(ad.gradient, loss, options.backend, p)
    for _ in track(range(options.steps), "Training"):
        optimizer, p = update(optimizer, p, gradient(p))
    print(f"loss before: {loss(start):.2e}\nloss after: {loss(p):.2e}")
    if options.plot:
        plot(options.plot, solve(start), solve(p))


if __name__ == "__main__":
    main()
