"""Draw docs/images/colouring.png: the products that AutoSparse takes for a Jacobian and for a Hessian."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import adinterface as ad
from adinterface._sparsity.compression import compress, compress_symmetric, cost_of


def bordered(x):
    return np.append(x[0] * np.sin(x[2:]) - x[1:-1] ** 2, x @ x)


def tethered(x):
    return np.sum(np.diff(x) ** 4) + np.sum((x - x[0]) ** 4)


def draw(axes, title, pattern, sweeps):
    picture, first = np.full(pattern.shape, np.nan), 0
    rows, columns = pattern.nonzero()
    for sweep in sweeps:
        picture[rows[sweep.entries], columns[sweep.entries]] = first + sweep.products
        first += sweep.products_needed
    axes.pcolormesh(picture[::-1], cmap="tab10", vmin=0, vmax=10, edgecolors="white", linewidth=1.5)
    axes.set(title=f"{title}: {cost_of(sweeps)} products", xticks=[], yticks=[], aspect="equal")


if __name__ == "__main__":
    figure = Figure(figsize=(7, 3.95), layout="constrained")
    left, right = figure.subplots(1, 2)
    jacobian, hessian = (
        ad.sparsity(ad.jacobian, bordered, np.ones(16)),
        ad.sparsity(ad.hessian, tethered, np.ones(16)),
    )
    draw(left, "A Jacobian", jacobian, compress(jacobian))
    draw(right, "A Hessian", hessian, compress_symmetric(hessian, by_rows=True))
    figure.savefig(Path(__file__).parents[1] / "images/colouring.png", dpi=110)
