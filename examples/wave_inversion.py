"""Map the speed of sound inside a plate from the waves that reach a ring of sensors."""

import command_line
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import adinterface as ad

SIZE, BACKGROUND = 48, 0.5  # A speed is in cells a step.
Y, X = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
SENSORS = tuple(np.rint((SIZE - 1) / 2 + 17 * np.stack([np.sin(ANGLES), np.cos(ANGLES)])).astype(int))
# Friction near the edge swallows the waves that would come back from it.
FRICTION = 1 - 2 * np.clip(np.maximum(np.abs(X), np.abs(Y)) - 0.75, 0, None) ** 2
TIMES = (np.arange(130) - 20) / 6
PULSE = (1 - 2 * TIMES**2) * np.exp(-(TIMES**2))


def listen(speed, source):
    """What each sensor hears, at each step, after a pulse at the source."""

    def step(heights, push):
        old, u = heights
        edged = np.pad(u, 1)
        laplacian = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2] - 4 * u
        new = u + FRICTION * (u - old + speed**2 * laplacian) + push * source
        return (u, new), new[SENSORS]

    return ad.scan(step, (np.zeros_like(speed), np.zeros_like(speed)), PULSE, checkpoint=True)[1]


def survey(speed, sources):
    return ad.vmap(listen, in_axes=(None, 0))(speed, sources)


def misfit(speed, sources, heard):
    speed = speed.reshape(SIZE, SIZE)
    roughness = np.sum(np.diff(speed, axis=0) ** 2) + np.sum(np.diff(speed, axis=1) ** 2)
    return np.sum((survey(speed, sources) - heard) ** 2) + roughness


def plot(path, truth, found):
    figure = Figure(figsize=(7, 3), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, title, speed in zip(panels, ("true", "recovered"), (truth, found), strict=True):
        image = axes.imshow(speed, "RdBu", vmin=BACKGROUND - 0.06, vmax=BACKGROUND + 0.06)
        axes.plot(*SENSORS[::-1], "k.", markersize=4)
        axes.set(title=f"{title} speed", xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="cells a step")
    figure.savefig(path)


def main():
    options = command_line.parse(__doc__, plot=True, iterations=40)
    fast, slow = np.hypot(X - 0.25, Y + 0.15) / 0.25, np.hypot(X + 0.25, Y - 0.2) / 0.2
    truth = BACKGROUND + 0.05 * (np.exp(-(fast**4)) - np.exp(-(slow**4)))
    sources = np.zeros((6, SIZE, SIZE))
    sources[np.arange(6), SENSORS[0][::4], SENSORS[1][::4]] = 1
    data, guess = (sources, survey(truth, sources)), np.full(truth.size, BACKGROUND)

    objective = ad.prepare(ad.value_and_gradient, misfit, options.backend, guess, *data)
    stable, limit = [(0.3, 0.7)] * guess.size, {"maxiter": options.iterations}
    fit = minimize(objective, guess, data, "L-BFGS-B", jac=True, bounds=stable, options=limit)

    found = fit.x.reshape(truth.shape)
    print(f"misfit before: {objective(guess, *data)[0]:.3g}\nmisfit after: {fit.fun:.3g}")
    print(f"relative error: {np.linalg.norm(found - truth) / np.linalg.norm(truth - BACKGROUND):.2f}")
    if options.plot:
        plot(options.plot, truth, found)


if __name__ == "__main__":
    main()
