"""Train a character-level transformer, written in plain NumPy, on the text of Python's own help pages.

It has dropout, tied embeddings, a clipped gradient, a schedule, and no weight decay on vectors.
With --checkpoint FILE it saves there, and goes on from there when it is run again, on any backend.
"""

import math
import pickle
from pydoc_data.topics import topics

import numpy as np
from command_line import parse

import adinterface as ad
from adinterface.training import AdamW, TrainState, train_step

CONTEXT, WIDTH, HEADS, LAYERS, BATCH, DROPOUT = 32, 64, 4, 2, 16, 0.1

TEXT = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
ALPHABET, TOKENS = np.unique(np.frombuffer(TEXT, np.uint8), return_inverse=True)


def initial(rng):
    def dense(before, after):
        return {"w": rng.normal(0, 0.02, (before, after)), "b": np.zeros(after)}

    def block():
        shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
        layers = {name: dense(before * WIDTH, after * WIDTH) for name, (before, after) in shapes.items()}
        return {**layers, "gains": [np.ones(WIDTH), np.ones(WIDTH)]}

    embedding = rng.normal(0, 0.02, (len(ALPHABET), WIDTH))
    params = {
        "embedding": embedding,
        "positions": rng.normal(0, 0.02, (CONTEXT, WIDTH)),
        "blocks": [block() for _ in range(LAYERS)],
        "gain": np.ones(WIDTH),
        "head": embedding,  # One array in two places is a tie.
    }
    return ad.tree.map(lambda array: array.astype(np.float32), params)


def normalised(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return gain * centred / np.sqrt(np.mean(centred**2, -1, keepdims=True) + 1e-5)


def dense(layer, x):
    return x @ layer["w"] + layer["b"]


def attention(block, x):
    batch, length, _ = x.shape
    q, k, v = dense(block["qkv"], x).reshape(batch, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    scores = np.where(np.tri(length, dtype=bool), q @ k.mT / math.sqrt(WIDTH // HEADS), -np.inf)
    return dense(block["out"], (ad.ops.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape))


def logits(params, tokens, rng=None):
    def dropped(x):
        return x if rng is None else x * (rng.random(x.shape, np.float32) >= DROPOUT) / (1 - DROPOUT)

    x = dropped(params["embedding"][tokens] + params["positions"][: tokens.shape[1]])
    for block in params["blocks"]:
        x = x + dropped(attention(block, normalised(x, block["gains"][0])))
        hidden = ad.ops.gelu(dense(block["up"], normalised(x, block["gains"][1])), approximate=True)
        x = x + dropped(dense(block["down"], hidden))
    return normalised(x, params["gain"]) @ params["head"].T


def objective(model, params, rng, windows):
    """The generator is the state, so a checkpoint holds its place in the stream."""
    scores = ad.ops.log_softmax(logits(params, windows[:, :-1], rng))
    return -np.take_along_axis(scores, windows[:, 1:, None], -1).mean(), rng, None


def schedule(step):
    return 3e-3 * min((step + 1) / 20, math.sqrt(200 / (step + 1)), 1)


def decay(path):
    return 0.1 if path.endswith(".w") else 0.0


def sample(params, rng, length=200):
    tokens = list(TOKENS[:CONTEXT])
    for _ in range(length):
        scores = logits(params, np.array([tokens[-CONTEXT:]]))[0, -1] / 0.7
        tokens.append(np.argmax(scores + rng.gumbel(size=len(scores))))
    return ALPHABET[tokens[CONTEXT:]].tobytes().decode()


def main():
    options = parse(__doc__, checkpoint=True, steps=1000)
    if options.checkpoint and options.checkpoint.exists():
        ts = pickle.loads(options.checkpoint.read_bytes())
    else:
        rng = np.random.default_rng(0)
        optimizer = AdamW(schedule, weight_decay=decay, clip_norm=1.0)
        ts = TrainState.create(None, initial(rng), rng, optimizer)
    losses = []
    for _ in range(options.steps):
        starts = ts.state.integers(len(TOKENS) - CONTEXT, size=(BATCH, 1))
        loss, _, ts = train_step(objective, options.backend, ts, TOKENS[starts + np.arange(CONTEXT + 1)])
        losses.append(loss)
    if options.checkpoint:
        partial = options.checkpoint.with_name(options.checkpoint.name + ".partial")
        partial.write_bytes(pickle.dumps(ts))
        partial.replace(options.checkpoint)
    print(f"steps: {ts.step}")
    print(f"first loss: {losses[0]:.4f}")
    print(f"last loss: {losses[-1]:.4f}")
    print(f"sample: {sample(ts.params, np.random.default_rng(0))}")


if __name__ == "__main__":
    main()
