"""Random programs with ties, `==`, `try`, masks and closed-over state, called again as all of those change.

Each is right by construction, so a refusal is a failure. ADINTERFACE_SEEDS=0:500 makes a longer run.
"""

import types

import numpy as np
import pytest

import adinterface as ad
import sampling

# These stay smooth at their ties, and have the right slope and curvature where an equality holds.
SMOOTH = [
    "u = np.maximum(u, 0) + np.log1p(np.exp(-abs(u))) - v",
    "v = np.sin(np.maximum(u, v)) * np.sin(np.minimum(u, v))",
    "total += np.sum(np.cos(np.sort(u))) + np.sum(abs(v) ** 2)",
    "total += np.cos(np.max(u) - np.min(u)) if len(u) < 3 and len(u) else 0",
    "p = np.sum(u[:1])\ntotal += 1 + p / 2 + p * p / 6 if p == 0 else np.expm1(p) / p",
    "p = np.sum(v[-1:])\nif p != {c}:\n    u = u * np.cos(p)\nelse:\n    u = np.cos(-p) * u",
    "try:\n    total += u[{i}] * v[0]\nexcept IndexError:\n    total -= np.sum(v)",
    "u = np.tanh(u * settings.gain + weights[{i}]) - 0.5",
    "run['calls'] += 1\nv = v + run['shift'] * u",
    "total += np.sum(np.sin(u[data > {c}]) * data[data > {c}])",
]
KINKED = [
    "u[u > {c}] = np.log1p(u[u > {c}] - {c}) + {c}",
    "for _ in range(3):\n    m = v < 0\n    v[m] = np.expm1(v[m]) * 0.5 + 0.5 * v[m]",
    "total += np.sum(np.sqrt(u[u > 0] + 1) * v[u > 0] * u[u > 0] ** 2)",
    "i, j = np.nonzero(u[:, None] > v)\nnp.add.at(v, j, 0.1 * (u[i] - v[j]) ** 2)",
    "kept = u[data != 0]\ntotal += kept @ kept + len(kept) * np.sum(kept[kept > 0] ** 3)",
    "kinds, which = np.unique(data, return_inverse=True)\n"
    "total += np.sum(np.bincount(which, u, minlength=2) ** 2) / (1 + len(kinds))",
    "try:\n    with np.errstate(invalid='raise'):\n        total += np.sum(np.sqrt(data + 0.75) * v)\n"
    "except FloatingPointError:\n    total += np.sum(u**2)",
    "try:\n    total += np.sin(np.sum(u)) * np.max(data[data > 0.75])\nexcept ValueError:\n    u = -u",
    "u = np.maximum(u, v) - abs(u) / 2",
]
CHANGES = [
    lambda names: names["weights"].__imul__(-0.5),
    lambda names: setattr(names["settings"], "gain", names["settings"].gain + 0.25),
    lambda names: names["run"].update(shift=names["run"]["shift"] - 0.5),
]


def program(rng, steps):
    chosen = [rng.choice(steps).format(i=rng.integers(4), c=rng.integers(2) / 2) for _ in range(5)]
    body = ["u, v, total = x[0].copy(), x[1].copy(), 0.0", *chosen, "return total + np.sum(np.sin(u) * v)"]
    text = "def f(x, data):\n    " + "\n".join(body).replace("\n", "\n    ")
    names = {"np": np, "__name__": "drawn", "settings": types.SimpleNamespace(gain=0.5)}
    names |= {"weights": np.array([0.5, 0, -1, 1]), "run": {"calls": 0, "shift": 1.0}}
    exec(text, names)
    return names, text


def one_sided(f, x, data, direction, step):
    """The slope and the curvature on one side, to the second and the first order in the step."""
    a, b, c = (f(x + k * step * direction, data) for k in range(3))
    return (4 * b - 3 * a - c) / (2 * step), (a - 2 * b + c) / step**2


def check_program(seed, engine, sizes):
    """The number of slopes that could be compared with differences."""
    rng, is_smooth, compared = np.random.default_rng(seed), seed % 3 == 0, 0
    names, text = program(rng, SMOOTH if is_smooth else SMOOTH + 2 * KINKED)
    f = names["f"]
    p = ad.prepare(ad.value_and_gradient, f, engine)
    for call, size in enumerate(sizes):
        # On a coarse grid, ties and equalities are the rule.
        x, data = rng.integers(-1, 2, (2, size)) / 2, rng.integers(-2, 3, size) / 2
        direction, where = rng.normal(size=x.shape), f"{text}\nat {x.tolist()}, {data.tolist()}"
        if call % 2 == 0:
            for change in rng.choice(CHANGES, 2, replace=False):
                change(names)
        (y, g), unprepared = p(x, data), ad.value_and_gradient(f, engine, x, data)
        assert np.allclose([y, unprepared[0]], f(x, data), rtol=1e-10), where
        assert np.allclose(g, unprepared[1], rtol=1e-9), where
        assert p.info.compiled or engine.name not in ("numpy", "jax") or "try" in text, where
        left, right = (one_sided(f, x, data, direction, step)[0] for step in (-1e-6, 1e-6))
        if is_smooth or np.isclose(left, right, 1e-6, 1e-6):
            compared += 1
            assert np.isclose(np.vdot(g, direction), right, 1e-4, 1e-4), where
        if is_smooth and call < 2:
            curvature = np.mean([one_sided(f, x, data, direction, step)[1] for step in (-1e-3, 1e-3)])
            found = np.vdot(ad.hvp(f, engine, x, direction, data), direction)
            assert np.isclose(found, curvature, 1e-2, 1e-2), where
    return compared


def test_at_other_sizes_masks_and_states(engine):
    seeds, sizes = (range(3), [5, 5, 5, 0, 1]) if engine.name != "jax" else ([2], [3, 3, 0])
    assert sum(check_program(seed, engine, sizes) for seed in seeds) > len(seeds) * len(sizes) / 2


if sampling.seeds(0):

    @pytest.mark.parametrize("seed", sampling.seeds(0))
    def test_many_seeds(engine, seed):
        check_program(seed, engine, [5, 5, 2, 0, 1, 5, 9])
