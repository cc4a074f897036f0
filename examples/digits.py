"""Train a small neural network, written in plain NumPy, to read handwritten digits.

The data is the Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak,
UCI Machine Learning Repository), as shipped with scikit-learn.
"""

import itertools
from dataclasses import dataclass

import command_line
import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits

import adinterface as ad
from adinterface import ops
from adinterface.training import Adam, setup, update


@dataclass
class Dense:
    weight: np.ndarray
    bias: np.ndarray


@dataclass
class MLP:
    layers: list[Dense]

    @classmethod
    def random(cls, rng, *sizes):
        weights = [rng.normal(0, (2 / m) ** 0.5, (m, n)) for m, n in itertools.pairwise(sizes)]
        return cls([Dense(w.astype(np.float32), np.zeros(w.shape[1], np.float32)) for w in weights])

    def __call__(self, x):
        *hidden, last = self.layers
        for layer in hidden:
            x = ops.relu(x @ layer.weight + layer.bias)
        return x @ last.weight + last.bias


def loss(model, images, labels):
    log_probabilities = ops.log_softmax(model(images), axis=1)
    return -np.mean(log_probabilities[np.arange(len(labels)), labels])


def load(rng):
    """1,408 images and labels to train on, which make whole batches of 64, and 389 held out."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train, test = np.split(rng.permutation(len(images)), [1408])
    return (images[train], labels[train]), (images[test], labels[test])


def batches(rng, images, labels):
    for rows in rng.permutation(len(images)).reshape(-1, 64):
        yield images[rows], labels[rows]


def report(logits, labels):
    right = np.sum(np.argmax(logits, axis=1) == labels)
    print(f"held-out accuracy: {right / len(labels):.1%} ({right} of {len(labels)} digits)")


def main():
    options = command_line.parse(__doc__, epochs=20)
    rng = np.random.default_rng(0)
    train, (images, labels) = load(rng)
    model = MLP.random(rng, 64, 128, 10)
    optimizer = setup(Adam(1e-2), model)

    step = ad.prepare(ad.value_and_gradient, loss, options.backend, model, *next(batches(rng, *train)))
    print(f"backend: {options.backend}")
    print(f"compiled: {step.info.compiled}" + (f" ({step.info.reason})" if step.info.reason else ""))

    for _ in track(range(options.epochs), "Training"):
        for batch in batches(rng, *train):
            value, gradient = step(model, *batch)
            optimizer, model = update(optimizer, model, gradient)
    print(f"loss on the last batch: {value:.4f}")
    report(model(images), labels)


if __name__ == "__main__":
    main()
