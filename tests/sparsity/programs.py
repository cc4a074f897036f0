"""Random programs from a vector to a vector, made of steps that each keep its length."""

import numpy as np

import adinterface as ad
import adinterface.numpy as anp

SIZE = 8


def _written(a, b, i, c):
    y = a.copy()
    y[i[:3]] = np.cos(b[:3])
    y[5:7] += b[1:3] ** 2
    return y


def _added(a, b, i, c):
    y = anp.zeros_like(a)
    np.add.at(y, i, a * b)
    return y


def _through_view(a, b, i, c):
    y = a * 1
    view = y.reshape(2, 4).T
    view[1] *= b[:2]
    return y


def _looped(a, b, i, c):
    y = a * 1
    for k in range(1, SIZE):
        y[k] = np.sin(b[k - 1]) * a[i[k]]
    return y


def _counted(a, b, i, c):
    def step(y, k):
        y[k] = np.tanh(y[k] * b[i[k]])
        return y, None

    return ad.scan(step, a, np.arange(1, 6))[0]


def _recurrence(a, b, i, c):
    return ad.scan(lambda s, item: (np.sin(item), s * item), b[0], a, reverse=True)[1]


def _iterated(a, b, i, c):
    return ad.scan(lambda s, _: (np.tanh(np.roll(s, 1) * b), None), a, length=2)[0]


def _until(a, b, i, c):
    def step(state):
        return state[0] + 1, np.sin(state[1]) * b

    return ad.while_loop(lambda state: state[0] < 1 + (a[0] > 0), step, (0, a))[1]


def _counted_while(a, b, i, c):
    def step(state):
        k, y = state
        y[k] = y[k] * b[k + 1]
        return k + 1, y

    return ad.while_loop(lambda state: state[0] < 3, step, (0, a))[1]


STEPS = {
    "product": lambda a, b, i, c: a * np.roll(b, 1),
    "scaled": lambda a, b, i, c: c * np.sin(a) + b,
    "reversed": lambda a, b, i, c: np.tanh(a[::-1]),
    "gathered": lambda a, b, i, c: a[i] * b,
    "derived index": lambda a, b, i, c: a[(3 * i + 1) % SIZE] ** 2,
    "index from floats": lambda a, b, i, c: a * b[(c > 0) * 3],
    "index from x": lambda a, b, i, c: np.concatenate([a[:4][np.argsort(b[:4])] ** 2, b[4:]]),
    "where": lambda a, b, i, c: np.where(a > 0, a * a, np.roll(b, 2)),
    "maximum": lambda a, b, i, c: np.maximum(a, np.roll(b, -1) + 0.37) ** 2,
    "full row": lambda a, b, i, c: np.concatenate([a[:-1], np.mean(b**2)[None]]),
    "full column": lambda a, b, i, c: a * b[0],
    "row sums": lambda a, b, i, c: (a.reshape(4, 2) * b.reshape(4, 2).sum(1, keepdims=True)).ravel(),
    "matrices": lambda a, b, i, c: (a.reshape(2, 2, 2) @ b.reshape(2, 2, 2)).ravel() / 2,
    "solved": lambda a, b, i, c: np.linalg.solve(
        np.tanh(a).reshape(2, 2, 2) + 4 * np.eye(2), b.reshape(2, 2, 2)
    ).ravel(),
    "running": lambda a, b, i, c: np.sin(np.cumsum(a.reshape(2, 4), axis=1)).ravel(),
    "softmax": lambda a, b, i, c: ad.ops.softmax(a.reshape(4, 2)).ravel(),
    "spectrum": lambda a, b, i, c: np.fft.fft(a.reshape(2, 4)).real.ravel() * b / 4,
    "padded": lambda a, b, i, c: np.pad(np.diff(a) ** 2, (1, 0)),
    "stopped": lambda a, b, i, c: a * ad.stop_gradient(b[::-1]),
    "branch": lambda a, b, i, c: a * b if a[1] > 0 else np.roll(a, 3) ** 2,
    "cond": lambda a, b, i, c: ad.cond(a[2] > 0, lambda: a[i] ** 2, lambda: np.sin(b)),
    "mapped": lambda a, b, i, c: ad.vmap(lambda row: row * row[0])(a.reshape(4, 2)).ravel(),
    "checkpoint": lambda a, b, i, c: ad.checkpoint(lambda u: u[i] * u)(a),
    "written": _written,
    "added": _added,
    "view": _through_view,
    "looped": _looped,
    "counted": _counted,
    "recurrence": _recurrence,
    "iterated": _iterated,
    "until": _until,
    "counted while": _counted_while,
}


def program(seed):
    """`f(x, indices, factors)`. Successive seeds begin with each step in turn."""
    random, names = np.random.default_rng(seed), list(STEPS)
    chosen = [names[seed % len(names)], *random.choice(names, random.integers(3))]
    random.shuffle(chosen)
    others = [random.integers(count + 1) for count in range(len(chosen))]

    def f(x, indices, factors):
        made = [x]
        for name, other in zip(chosen, others, strict=True):
            made.append(STEPS[name](made[-1], made[other], indices, factors))
        return made[-1]

    f.steps = [str(name) for name in chosen]
    return f


def arguments(random, zeros):
    x, factors = random.normal(size=(2, SIZE)) * (random.random((2, SIZE)) >= zeros)
    return x, random.integers(SIZE, size=SIZE), factors
