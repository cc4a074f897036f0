"""Recover a complex image from the magnitudes of its masked Fourier transforms.

With `--backend cupy` the same code runs on CuPy arrays, which stay on the GPU.
"""

import command_line
import numpy as np
from matplotlib.figure import Figure
from rich.progress import track

import adinterface as ad


def magnitudes(image, masks):
    return np.abs(np.fft.fft2(masks * image, norm="ortho"))


def loss(image, masks, measured):
    return np.sum((magnitudes(image, masks) - measured) ** 2) / len(masks)


def specimen(size):
    """A disc of uneven brightness, whose phase is a ring and a slope."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    radius = np.hypot(x, y)
    return (0.4 + (radius < 0.8) * (0.5 + 0.1 * np.cos(12 * x))) * np.exp(1j * (np.cos(8 * radius) + y))


def plot(path, truth, recovered):
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    panels = iter(figure.subplots(1, 4))
    for part, function, colours in ("magnitude", np.abs, "gray"), ("phase", np.angle, "twilight"):
        limits = {"vmin": function(truth).min(), "vmax": function(truth).max()}
        for name, image in ("true", truth), ("recovered", recovered):
            axes = next(panels)
            axes.imshow(function(image), colours, **limits)
            axes.set(title=f"{name} {part}", xticks=[], yticks=[])
    figure.savefig(path)


def main():
    options = command_line.parse(__doc__, plot=True, steps=200)
    truth = specimen(64)
    masks = np.exp(2j * np.pi * np.random.default_rng(0).random((6, *truth.shape)))
    arrays = np.ones_like(truth), masks, magnitudes(truth, masks)
    if on_gpu := options.backend.name == "cupy":
        import cupy

        arrays = map(cupy.asarray, arrays)
    image, *data = arrays

    gradient = ad.prepare(ad.gradient, loss, options.backend, image, *data)
    for _ in track(range(options.steps), "Descending"):
        image = image - 0.8 * gradient(image, *data)  # A complex gradient points uphill, as a real one does.

    image = image.get() if on_gpu else image
    image = image * np.exp(1j * np.angle(np.vdot(image, truth)))  # Magnitudes cannot show an overall phase.
    print(f"relative error: {np.linalg.norm(image - truth) / np.linalg.norm(truth):.1e}")
    if options.plot:
        plot(options.plot, truth, image)


if __name__ == "__main__":
    main()
