"""Find the stiffest cantilever that can be made of 40% of a plate, by finite elements and a sparse solve."""

import command_line
import numpy as np
from matplotlib.figure import Figure
from rich.progress import track
from scipy.optimize import brentq

import adinterface as ad
from adinterface.scipy import sparse
from adinterface.scipy.sparse.linalg import spsolve

SHARE = 0.4
CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def element_stiffness(poisson=0.3):
    """A unit square in plane stress, by Gauss's rule of four points."""
    hooke = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]]) / (1 - poisson**2)
    stiffness = np.zeros((8, 8))
    for point in CORNERS / np.sqrt(3):
        across, up = (CORNERS * (1 + CORNERS[:, ::-1] * point[::-1])).T / 2
        strain = np.zeros((3, 8))
        strain[0, 0::2], strain[1, 1::2], strain[2, 0::2], strain[2, 1::2] = across, up, up, across
        stiffness += strain.T @ hooke @ strain / 4
    return stiffness


def blur(size):
    """A mean over neighbours, which keeps the design from breaking into a chequerboard."""
    weights = sparse.diags_array([0.5, 1.0, 0.5], offsets=[-1, 0, 1], shape=(size, size))
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def cantilever(width, height):
    """The compliance as a function of each element's density, and the smoothing that it applies."""
    nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], axis=-1)
    freedoms = (2 * corners.reshape(-1, 4, 1) + [0, 1]).reshape(-1, 8)
    rows, columns = np.repeat(freedoms, 8, axis=1).ravel(), np.tile(freedoms, 8).ravel()
    free = slice(2 * (height + 1), None)  # The left edge is clamped.
    load = np.zeros(2 * nodes.size)
    load[2 * nodes[-1, height // 2] + 1] = -1
    smooth, element = sparse.kron(blur(width), blur(height), format="csr"), element_stiffness()

    def compliance(density):
        modulus = 1e-6 + (smooth @ density) ** 3  # Grey material is poor value.
        stiffness = sparse.csc_array((np.outer(modulus, element).ravel(), (rows, columns)))
        return load[free] @ spsolve(stiffness[free, free], load[free])

    return compliance, smooth


def improved(density, slope):
    """Move material to where it stiffens most, and keep its total."""
    low, high = np.maximum(density - 0.2, 1e-3), np.minimum(density + 0.2, 1)

    def at(price):
        return np.clip(density * np.sqrt(np.maximum(-slope, 0) / np.exp(price)), low, high)

    return at(brentq(lambda price: at(price).mean() - SHARE, -40, 40))


def main():
    options = command_line.parse(__doc__, plot=True, steps=80, height=40)
    shape = 3 * options.height, options.height
    compliance, smooth = cantilever(*shape)
    density = np.full(shape, SHARE).ravel()
    print(f"compliance before: {compliance(density):.1f}")

    gradient = ad.prepare(ad.gradient, compliance, options.backend, density)
    for _ in track(range(options.steps), "Optimising"):
        density = improved(density, gradient(density))

    print(f"compliance after: {compliance(density):.1f}")
    print(f"material: {density.mean():.3f}")
    if options.plot:
        figure = Figure(figsize=(7.5, 2.6), layout="constrained")
        axes = figure.subplots()
        axes.imshow((smooth @ density).reshape(shape).T, "gray_r", origin="lower")
        axes.set(xticks=[], yticks=[])
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
