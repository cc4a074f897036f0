"""Random programs with loops and branches, prepared at one point and called at others.

Set ADINTERFACE_SEEDS to a range such as 0:500 for a longer run.
"""

import numpy as np
import pytest

import adinterface as ad
import sampling
from support import numerical_gradient

SIZE = 12
# `t` is the turn of the innermost loop, and `k` an index that moves with it.
TESTS = [
    "u[{i}] > {c}",
    "np.sum(u) < v[{i}]",
    "u[{i}] > 0 and v[{j}] > {c}",
    "np.any(v > 0.6 + {c})",
    "t % {m} == 1",
    "t > 7 * {m}",
    "rows[k, {i}] > 0.9",
]
STEPS = [
    "u = np.sin(u) + {c} * v",
    "v = np.tanh(u * v + {c})",
    "u, v = v, np.cos(u)",
    "u[{i}] = v[{j}] * u[{j}]",
    "u[k] = np.sin(u[k - 1] + v[k])",
    "v[1:] = 0.6 * v[1:] + 0.3 * u[:-1]",
    "v[k] = np.tanh(u[:k] @ v[:k] + {c})",
    "u[k:] = 0.8 * u[k:] + 0.1 * v[: SIZE - k]",
    "u[::-1][k : k + 3] *= 0.9",
    "u = 0.7 * u + v / (t + 3)",
    "v = 0.5 * v + 0.4 * rows[k] * u",
    "u = np.tanh(rows @ u / 4)",
    "v[order[k]] = 0.5 * v[order[k - 1]] + 0.4 * u[k]",
    "u[order[:3]] = np.sin(v[order[k % 9 : k % 9 + 3]])",
    "total = total + u[np.argmax(rows[k])] * v[k]",
    "total += np.sum(u[: k + 1] ** 2) / 9",
    "kept.append(u[{i}] * v)",
    "kept.append(u.copy())",
    "v = np.sin(v + kept[-min({m}, len(kept))])",
    "v = np.tanh(kept.pop()) if len(kept) > 1 else v",
]
ENDS = [
    "np.sum(u * v + sum(kept))",
    "np.mean(np.stack(kept) ** 2) + u @ v",
    "np.concatenate(kept[::-1])[::5].sum()",
]


def block(rng, depth, in_loop=False):
    lines = []
    for _ in range(rng.integers(1, 4)):
        i, j, m = *rng.integers(SIZE, size=2), rng.integers(2, 5)
        fill = {"i": i, "j": j, "m": m, "c": round(rng.uniform(-0.5, 0.5), 2)}
        test, kind = rng.choice(TESTS).format(**fill), rng.integers(9) if depth else 0
        if kind < 3:
            lines += [rng.choice(STEPS).format(**fill) for _ in range(rng.integers(1, 3))]
        elif kind == 3:
            lines += [f"if {test}:", *block(rng, depth - 1, in_loop), "else:", *block(rng, 0)]
        elif kind < 7:
            most = rng.integers(2, 12 if in_loop else 40)
            turns = rng.choice([f"{most}", f"{most}, 0, -1", f"t % 5, {most}", f"0, {2 * most}, 2"])
            lines += [f"for t in range({turns}):", "    k = t % SIZE", *block(rng, depth - 1, True)]
        elif kind == 7:
            lines += [f"while np.max(np.abs(u)) > {0.7 + fill['c']}:", "    u = 0.6 * u"]
        else:
            exits = ["break", "continue"] if in_loop else ["return total + np.sum(u * v)"]
            lines += [f"if {test}:", f"    {rng.choice(exits)}"]
    return [f"    {line}" for line in lines]


def program(rng):
    start = "    u, v, kept, total, t, k = x[0].copy(), x[1].copy(), [x[0] * x[1]], 0.0, 0, 1"
    lines = [start, *block(rng, 2), *block(rng, 2), f"    return total + {rng.choice(ENDS)}"]
    names = {"np": np, "SIZE": SIZE, "text": "\n".join(["def f(x, rows, order):", *lines])}
    exec(names["text"], names)
    return names["f"], names["text"]


def check_program(seed, engine):
    """The number of paths that were prepared."""
    rng = np.random.default_rng(seed)
    f, text = program(rng)
    points = [
        (rng.uniform(-1, 1, (2, SIZE)), rng.uniform(-1, 1, (SIZE, SIZE)), rng.permutation(SIZE))
        for _ in range(2)
    ]
    p = ad.prepare(ad.value_and_gradient, f, engine)
    for x, *constants in *points, points[0]:
        y, g = p(x, *constants)
        expected = numerical_gradient(lambda x, constants=constants: f(x, *constants), x, 1e-6)
        assert np.isclose(y, f(x, *constants), rtol=1e-9), text
        assert np.allclose(g, expected, rtol=1e-5, atol=1e-6 * max(1, abs(y))), text
        assert p.info.compiled == (engine.name in ("numpy", "jax")), text
    return p.info.preparations


def test_at_points_that_take_other_paths(engine):
    seeds = range({"numpy": 3, "jax": 2}.get(engine.name, 4))
    paths = sum(check_program(seed, engine) for seed in seeds)
    assert paths > len(seeds) or engine.name == "autograd"


if sampling.seeds(0):

    @pytest.mark.parametrize("seed", sampling.seeds(0))
    def test_many_seeds(engine, seed):
        check_program(seed, engine)
