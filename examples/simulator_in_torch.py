"""A `torch.nn` model learns to throw a ball at a target, by `.backward()` through a NumPy simulator."""

import command_line
import numpy as np
import torch
from rich.progress import track

import adinterface as ad


def flight(velocity, steps=40, drag=0.1):
    """Where each ball is after one second."""
    position = np.zeros_like(velocity)
    for _ in range(steps):
        speed = np.sqrt(np.sum(velocity**2, axis=1, keepdims=True))
        velocity = velocity - (np.array([0, 9.8]) + drag * speed * velocity) / steps
        position += velocity / steps
    return position


def main():
    options = command_line.parse(__doc__, steps=300)
    torch.manual_seed(0)
    simulator = ad.differentiate_with(flight, options.backend)
    thrower = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2)).double()
    optimizer = torch.optim.Adam(thrower.parameters(), 0.02)

    def miss():
        targets = 4 * torch.rand(64, 2, dtype=torch.float64)
        return (simulator(5 * thrower(targets / 2 - 1)) - targets).square().sum(dim=1).mean()

    print(f"loss before: {miss().item():.2e}")
    for _ in track(range(options.steps), "Training"):
        optimizer.zero_grad()
        miss().backward()
        optimizer.step()
    print(f"loss after: {miss().item():.2e}")


if __name__ == "__main__":
    main()
