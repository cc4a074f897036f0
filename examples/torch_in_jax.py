"""Train a model whose middle layer is PyTorch code, while JAX (or `--backend`) differentiates the rest."""

import command_line
import numpy as np
import torch
from rich.progress import track

import adinterface as ad
from adinterface.training import Adam, setup, update

torch.manual_seed(0)
block = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16), torch.nn.Mish()).double()


@ad.raw
def run_block(inputs):
    weights, hidden = inputs  # Both depend on the parameters, so both are in the first argument.
    return torch.func.functional_call(block, weights, hidden)


torch_layer = ad.differentiate_with(run_block, ad.AutoTorch())


def loss(p, x, y):
    hidden = torch_layer((p["block"], np.tanh(x @ p["first"])))
    return np.mean((hidden @ p["last"] - y) ** 2)


def main():
    options = command_line.parse(__doc__, backend="jax", steps=150)
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (128, 2))
    y = np.sin(x[:, 0]) * x[:, 1]
    p = {
        "first": rng.normal(0, 0.5, (2, 16)),
        "block": {name: weight.detach().numpy() for name, weight in block.named_parameters()},
        "last": np.zeros(16),
    }

    optimizer = setup(Adam(0.02), p)
    print(f"loss before: {ad.evaluate(loss, options.backend, p, x, y):.2e}")
    for _ in track(range(options.steps), "Training"):
        optimizer, p = update(optimizer, p, ad.gradient(loss, options.backend, p, x, y))
    print(f"loss after: {ad.evaluate(loss, options.backend, p, x, y):.2e}")


if __name__ == "__main__":
    main()
