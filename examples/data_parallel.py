"""Data-parallel training with any backend: processes share a batch, and average their gradients.

python examples/data_parallel.py --backend jax --processes 2
"""

import os
import sys
import tempfile

import numpy as np
import torch
import torch.distributed as dist
from command_line import parse

import adinterface as ad
from adinterface.training import Adam, TrainState, apply_gradients, compute_gradients

SAMPLES = 240


def objective(model, params, state, data):
    inputs, targets = data
    outputs = np.tanh(inputs @ params["w1"] + params["b1"]) @ params["w2"]
    return np.mean((outputs - targets) ** 2), state, None


def problem():
    """The same parameters and data in every process."""
    rng = np.random.default_rng(0)
    params = {"w1": rng.normal(size=(3, 16)) / 2, "b1": np.zeros(16), "w2": rng.normal(size=16) / 4}
    inputs = rng.normal(size=(SAMPLES, 3))
    return params, (inputs, np.sin(inputs[:, 0]) * inputs[:, 1])


def weighted_sum(tree, weight):
    """The sum of `weight * tree` over the processes, sent as one message."""
    vector, unravel = ad.tree.ravel(tree)
    total = torch.from_numpy(weight * vector)
    dist.all_reduce(total)
    return unravel(total.numpy())


def train(rank, options, folder):
    # The processes meet in a file and talk over loopback, so nothing listens on the network.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = dist.FileStore(os.path.join(folder, "store"), options.processes)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=options.processes)
    params, data = problem()
    share = tuple(array[rank :: options.processes] for array in data)
    ts = TrainState.create(None, params, None, Adam(0.02))
    while ts.step < options.steps:
        grads, loss, _, ts = compute_gradients(objective, options.backend, ts, share)
        grads, loss = weighted_sum((grads, loss), len(share[0]) / SAMPLES)
        ts = apply_gradients(ts, grads)
        if rank == 0 and (ts.step % 20 == 0 or ts.step == options.steps):
            print(f"step {ts.step:4}  loss {loss:.12f}", flush=True)
    dist.destroy_process_group()


def main():
    options = parse(__doc__, processes=2, steps=100)
    if options.processes > SAMPLES:
        sys.exit(f"There are {SAMPLES} samples, so at most {SAMPLES} processes can share them.")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (options, folder), options.processes)


if __name__ == "__main__":
    main()
