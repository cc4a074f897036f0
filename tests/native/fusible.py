"""Random programs on arrays that are wide enough for their loops to be merged."""

import numpy as np

import adinterface as ad
from adinterface import ops

SHAPE = 34, 36
ROWS, COLUMNS = SHAPE


def pointwise(rng):
    return lambda a, b: np.tanh(a * b) + np.exp(-a * a) * b


def normalised(rng):
    axis = [0, 1, None][rng.integers(3)]

    def f(a, b):
        e = np.exp(np.sin(a))
        return (
            e / np.sum(e, axis, keepdims=True)
            + np.mean(e * b, axis, keepdims=True)
            - np.max(b, axis, keepdims=True)
        )

    return f


def rotated(rng):
    shifts = rng.choice([-17, -1, 1, 2, 18], 2).tolist()
    return lambda a, b: np.roll(a, shifts[0], 0) * b + np.roll(a, shifts[1], 1) - a


def overwritten(rng):
    first = int(rng.integers(1, 3))

    def f(a, b):
        c = np.sin(a)
        d = c * b
        c[first:] = c[:-first] + d[first:]
        return c * d[::-1]

    return f


def accumulated(rng):
    axis = int(rng.integers(2))
    return lambda a, b: np.cumsum(a * b, axis) / 8 + np.cumsum(b.ravel()).reshape(SHAPE) / 300


def pairwise(rng):
    count = int(rng.integers(2, 5))

    def f(a, b):
        apart = a[:, None, :count] - b.T[None, :, :count]
        return 1 / np.sqrt(1 + np.sum(apart * apart, axis=2))

    return f


def gathered(rng):
    heads, tails = rng.integers(-400, 400, (2, ROWS * COLUMNS))

    def f(a, b):
        apart = a.reshape(-1, 3)[heads] - b.reshape(-1, 3)[tails]
        return np.sqrt(1 + np.sum(apart**2, axis=1)).reshape(SHAPE)

    return f


def turned(rng):
    def f(a, b):
        z = np.fft.fft(np.exp(1j * a) * (b + 0.5j)) / 6
        return (z * z.conj()[::-1]).real + z.imag

    return f


def powers(rng):
    exponents = rng.integers(-3, 40, COLUMNS)
    return lambda a, b: (0.9 + 0.1 * np.sin(a[:, :1])) ** exponents * b


def lanes(rng):
    """A scan whose lanes are independent, unless it rotates or averages them."""
    steps, reverse, has_clock, swaps = int(rng.integers(2, 8)), *(rng.random(3) < 0.5).tolist()
    mix = [np.sin, np.sin, np.cos, lambda u: np.roll(u, 1, 1), lambda u: u - np.mean(u)][rng.integers(5)]

    def f(a, b):
        def step(state, gain):
            u, v, t = state
            new = 0.7 * mix(u) + 0.2 * v * b + gain * (np.cos(t) if has_clock else 0.1)
            return (new, u if swaps else v - 0.1 * new, t + 0.3), new * v

        (u, v, _), rows = ad.scan(step, (a, b, 0.0), np.linspace(0, 1, steps), reverse=reverse)
        return u + v * rows[1] + np.mean(rows, axis=0)

    return f


def recurrent(rng):
    """A scan that multiplies by a weight, from either side, on vectors or on matrices."""
    reverse, is_vector, from_left = (rng.random(3) < 0.5).tolist()

    def f(a, b):
        weight = b.T @ b / ROWS

        def step(h, item):
            return np.tanh(((weight @ h.T).T if from_left else h @ weight) / 3 + item), None

        items = a[:5] if is_vector else a[:30].reshape(5, 6, COLUMNS)
        return a * np.sum(ad.scan(step, items[0], items, reverse=reverse)[0].reshape(-1, COLUMNS), axis=0) / 3

    return f


def extreme(rng):
    """The distance of each row of one array from the nearest or the farthest row of another."""
    choose, axis, finish = (
        [np.min, np.max][rng.integers(2)],
        int(rng.integers(2)),
        [np.sqrt, np.sin][rng.integers(2)],
    )

    def f(a, b):
        distances = finish(np.mean((a[:, None] - np.cos(b[::-1])) ** 2, axis=2))
        return a * choose(distances, axis)[:, None]

    return f


def ordered(rng):
    axis = int(rng.integers(2))
    return lambda a, b: np.sort(a + np.sin(b), axis) * b


def pieces(rng):
    """Two to four pieces of an array, which leave out a part of it, or overlap, or neither."""
    count, axis, shift = int(rng.integers(2, 5)), int(rng.integers(2)), int(rng.choice([0, 0, 0, -1, 1]))
    edges = np.linspace(0, SHAPE[axis], count + 1).astype(int)
    spans = [slice(max(edges[i] + shift, 0), edges[i + 1]) for i in rng.permutation(count)]

    def f(a, b):
        c = np.sin(a * b)
        return b * sum(np.mean(c[(slice(None),) * axis + (span,)] ** (2 + i)) for i, span in enumerate(spans))

    return f


def convolved(rng):
    dilation = int(rng.integers(1, 3))

    def f(a, b):
        filters = b[:8].reshape(8, 4, 3, 3) / 6
        maps = ops.conv(
            np.stack([a, a * b, np.sin(a), b])[None], filters, padding=dilation, dilation=dilation
        )
        return np.mean(np.tanh(maps[0]), axis=0)

    return f


STAGES = [
    pointwise,
    normalised,
    rotated,
    overwritten,
    accumulated,
    pairwise,
    gathered,
    turned,
    powers,
    lanes,
    recurrent,
    extreme,
    ordered,
    pieces,
    convolved,
]


def program(seed):
    """`f`, a point and a direction. Consecutive seeds end with each kind of stage in turn."""
    rng = np.random.default_rng(seed)
    kinds = [*rng.choice(STAGES, 2), STAGES[seed % len(STAGES)]]
    stages = [(kind(rng), rng.integers(2 + i)) for i, kind in enumerate(kinds)]
    weights = rng.normal(size=SHAPE)

    def f(x):
        values = [x[0], x[1]]
        for stage, other in stages:
            values.append(stage(values[-1], values[other]))
        return np.sum(np.sin(values[-1]) * weights) + np.mean(values[-2] ** 2)

    return f, *rng.uniform(-1, 1, (2, 2, *SHAPE))


def slope(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)
