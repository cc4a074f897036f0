"""Random NumPy programs, as source text, so that a failure can be read and run again."""

import textwrap
import warnings

import numpy as np

import adinterface.numpy as anp


class Source(str):
    """An item of an index that is an expression."""

    __repr__ = str.__str__


# Integers from -2 to 1. Once prepared, `k` is traced too; and a small move of `x` changes none of them.
TRACED_INTEGERS = ["k[0]", "k[1]", "k[2, ...]", "k[k[3]]", "np.argmax(p)", "np.argmin(p) - 2"]


def random_key(rng, shape, *, advanced=True, traced=False):
    """An index of any form. It is valid for `shape` most of the time."""
    items, axis = [], 0
    length = rng.integers(1, 4)
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.integers(11 if advanced else 6)
        axis += 1
        if traced and size > 1 and rng.random() < 0.25:
            items.append(Source(rng.choice(TRACED_INTEGERS)))
        elif kind < 3 or not size:
            ends = [None if rng.random() < 0.6 else int(rng.integers(-size - 1, size + 2)) for _ in range(2)]
            items.append(slice(*ends, rng.choice([None, None, 1, 2, -1, -2])))
        elif kind == 3:
            items.append(int(rng.integers(-size, size)))
        elif kind == 4:
            items.append(None)
            axis -= 1
        elif kind == 5 and not any(item is ... for item in items):
            items.append(...)
            axis = int(rng.integers(axis - 1, len(shape) + 1))
        elif kind in (5, 6, 7):
            index = rng.integers(-size, size, [(length,), (2, 1), ()][rng.choice(3, p=[0.6, 0.3, 0.1])])
            items.append((index.tolist() if kind == 6 else index) if advanced else slice(None))
        elif kind == 8:
            items.append(bool(rng.random() < 0.8))
            axis -= 1
        else:
            covered = shape[axis - 1 : axis - 1 + rng.integers(1, 3)]
            items.append(rng.random(covered) < 0.6)
            axis += len(covered) - 1
    return items[0] if len(items) == 1 and rng.random() < 0.7 else tuple(items)


EXPRESSIONS = [
    "{a} + {b}",
    "{a} * {b}",
    "{a} - 0.5 * {b}",
    "np.sin({a})",
    "np.tanh({a}.real) * {b}",
    "{a} / (2 + abs({b}) ** 2)",
    "{a}[{key}]",
    "{a}[{key}]",
    "{a}[{basic}]",
    "{a}[{basic}]",
    "{a}.T",
    "{a}.real",
    "{a}.reshape(-1)",
    "{a}.reshape(2, -1)",
    "{a}.ravel()",
    "{a}.copy()",
    "{a}.copy('F')",
    "{a}.ravel('K')",
    "{a}.reshape(-1, order='A')",
    "{a} * swapped",
    "{a}.swapaxes(0, -1)",
    "np.flip({a}, -1)",
    "{a}.sum(axis=-1, keepdims=True)",
    "{a}.mean(axis=0)",
    "np.cumsum({a}, -1)",
    "{a} @ {b}",
    "np.concatenate([{a}, {b}])",
    "np.where(np.arange({a}.shape[-1]) % 2, {a}, {b})",
    "{a}.astype(np.result_type({a}, np.float32).newbyteorder({a}.dtype.byteorder), copy=False)",
    "{a} * (1 + 0.5j)",
    "np.zeros_like({a}, float)",
]
STATEMENTS = [
    "{a}[{key}] = {b}",
    "{a}[{basic}] = {b}",
    "{a}[{key}] = 0.25",
    "{a}[{key}] += {b}",
    "{a}[{basic}] *= 0.5",
    "{a} += {b}",
    "{a} *= np.cos({b})",
    "np.multiply({b}, 0.5, out={a})",
    "np.add.at({a}, {key}, 1 * {b})",
]


SWAPPED = np.array([0.5, -1.0, 2.0, 1.5], np.dtype(float).newbyteorder())


def _source(key):
    return repr(key).replace("array(", "np.array(").replace("dtype=", "dtype=np.").replace("\n", "")


def starting_point(rng):
    """Floating arrays to differentiate, and an integer constant; in either order of axes, and of bytes."""
    x = [rng.uniform(-1, 1, shape) for shape in ((2, 3, 4), (3, 4), (4,))]
    x[2] = x[2].astype(rng.choice([np.float32, np.float64]))
    *x, k = (
        array.astype(array.dtype.newbyteorder(rng.choice(["=", "S"])), rng.choice(["C", "F"]))
        for array in [*x, rng.integers(-2, 2, 4)]
    )
    return x, k


def as_function(lines):
    """From `x` and `k` to the variables after the program has run."""
    body = [
        "p = x[2][:2]",
        "v0, v1, v2, v3 = map(anp.array, [*x, k])",
        *lines,
        "return [value for name, value in locals().items() if name.startswith('v')]",
    ]
    names = {"np": np, "anp": anp, "swapped": SWAPPED}
    exec("def program(x, k):\n" + textwrap.indent("\n".join(body), "    "), names)
    return names["program"]


def execute(lines, x, k):
    return as_function(lines)(x, k)


def _overlaps(line, names):
    """NumPy's result is undefined for a write by index arrays from memory that it writes to."""
    return "] = " in line and np.may_share_memory(*names)


def random_program(rng, x, k, length):
    """Lines that NumPy runs with no error and no warning, in which no derivative goes into an integer."""
    lines, variables = [], execute([], x, k)
    while len(lines) < length:
        i, j = rng.integers(len(variables), size=2)
        writes = rng.random() < 0.55
        shape = variables[i].shape
        line = rng.choice(STATEMENTS if writes else EXPRESSIONS).format(
            a=f"v{i}",
            b=f"v{j}",
            key=_source(random_key(rng, shape, traced=True)),
            basic=_source(random_key(rng, shape, advanced=False, traced=True)),
        )
        if writes and (variables[i].dtype.kind == "i" or _overlaps(line, (variables[i], variables[j]))):
            continue
        line = line if writes else f"v{len(variables)} = {line}"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                after = execute([*lines, line], x, k)
        except (ValueError, IndexError, TypeError, Warning):
            continue
        if 0 < after[-1].size < 100:
            lines, variables = [*lines, line], after
    return lines
