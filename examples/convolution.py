"""Train a convolutional network on the digits of digits.py, with gradient and update as one program."""

import command_line
import digits
import numpy as np
from rich.progress import track

from adinterface import ops
from adinterface.training import Adam, TrainState, train_step
from adinterface_testsuite import layers as nn


def as_pictures(rows):
    return rows.reshape(-1, 1, 8, 8)


def objective(model, params, state, batch):
    images, labels = batch
    logits, state = nn.apply(model, as_pictures(images), params, state)
    return nn.logit_cross_entropy(logits, labels), state, None


def main():
    options = command_line.parse(__doc__, epochs=8)
    rng = np.random.default_rng(0)
    train, (images, labels) = digits.load(rng)
    model = nn.Chain(
        nn.Conv(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm(16, activation=ops.relu),  # Its running statistics are the state.
        nn.MaxPool(2),
        nn.Flatten(),
        nn.Dense(16 * 4 * 4, 10),
    )
    ts = TrainState.create(model, *nn.setup(rng, model), Adam(1e-2))

    for _ in track(range(options.epochs), "Training"):
        for batch in digits.batches(rng, *train):
            loss, _, ts = train_step(objective, options.backend, ts, batch)
    print(f"loss after {ts.step} steps: {loss:.4f}")
    logits, _ = nn.apply(model.eval(), as_pictures(images), ts.params, ts.state)
    digits.report(logits, labels)


if __name__ == "__main__":
    main()
