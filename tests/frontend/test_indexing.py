"""Indexing, assignment and views, against NumPy."""

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from adinterface._frontend.array import indexing
from frontend.programs import random_key
from support import assert_close, numerical_gradient

X = np.arange(24.0).reshape(2, 3, 4)


def outcome(f, *args):
    try:
        return f(*args)
    except (IndexError, ValueError, TypeError) as error:
        return next(cls for cls in (IndexError, ValueError, TypeError) if isinstance(error, cls))


def assert_as_numpy(f, x=X, note=""):
    expected, actual = outcome(f, x.copy()), outcome(ad.evaluate, f, ad.AutoNumPy(), x)
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected, note
    else:
        for a, b in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(a, b, strict=True, err_msg=note)


def traced(key):
    if isinstance(key, tuple):
        return tuple(map(traced, key))
    if type(key) is int:
        return anp.asarray(key)[()]
    return anp.asarray(key) if isinstance(key, np.ndarray) else key


@pytest.mark.parametrize("addresses_whole", [False, True])
@pytest.mark.parametrize("convert", [lambda key: key, traced], ids=["plain", "traced"])
def test_random_keys(convert, addresses_whole, monkeypatch):
    if addresses_whole:
        monkeypatch.setattr(indexing, "_SMALL_PART", 1e-9)
    # As under compilation, where no integer can be read.
    monkeypatch.setattr(indexing, "known", lambda array: None)
    rng = np.random.default_rng(addresses_whole)
    for _ in range(400):
        # One in five is made for another shape, so that errors are compared too.
        key = random_key(rng, X.shape if rng.random() < 0.8 else (3, 3, 5, 2))

        def read(x, key=key):
            part = x[convert(key)]
            x *= 2
            return [part, isinstance(outcome(part.__setitem__, ..., 1) if part.shape else None, type), x]

        def write(x, key=key):
            x[convert(key)] = -x[key] - np.arange(x[key].size).reshape(x[key].shape)
            return [x]

        def accumulate(x, key=key):
            np.add.at(x, convert(key), x[key] + 1)
            return [x]

        for f in read, write, accumulate:
            assert_as_numpy(f, note=f"{f.__name__} {key}")


SNIPPETS = """
r = x[1.0]
r = x["a"]
r = x[[0.5]]
r = x[..., ...]
r = x[0, 0, 0, 0]
r = x[::0]
r = x[[]]
r = x[:, [], 1]
r = x[[0, 1], [0, 1, 2]]
r = x[np.uint8(1), np.array([2], np.uint8)]
r = x[range(2)]
r = x[(0, 1), (1, 2)]
r = x[np.argmax(x[:, 0, 0])]
r = x[np.argmax(x[:, 0, 0])]; r += 1
r = x[np.argmax(x[:, 0, 0])[...]]; r += 1
r = x[np.array(1)]; r += 1
r = x[: np.argmax(x[0, 0])]
r = x[x > 5]
r = x[x[..., 0] > 5]
r = x[np.where(x > 20)]
r = x[0, 0, 0][...]
r = x[0, 0, 0][None]
r = x[0, 0, 0, ...]; r += 1
r = x[0, 0, 0]; r += 1
r = x[0, 0, 0]; r[...] = 1
x[x > 5] = 0
x[x > 5] *= 2
x[x > 20] = [1, 2, 3]
x[x > 20] = [1, 2]
x[x[..., 0] > 5] = x[0, 0]
x[x > 5] = np.ones((1, 1))
x[0] = np.ones((1, 1, 4))
x[0] = np.ones(3)
x[0, 0, 0] = [1, 2]
x[0] = 1j
x[0, 0] = [x[1, 1, 1], 2, 3, x[0, 0, 1]]
x[0, 0, 1:] = x[0, 0, :-1]
x[0], x[1] = x[1], x[0]
x[0, 0, 0], x[1, 1, 1] = x[1, 1, 1], x[0, 0, 0]
x[0, 0, [1, 1]] += 1
x += x[0]
x[0] += x
r = x.astype(int); r += 0.5
r = x.astype(int); r[0] = 2.7
r = x.astype(np.float32); r += x
x[0] @= np.eye(4)[::-1]
del x[0]
for r in x: r += 1
r = x.T; r[0] = 1
r = x.reshape(6, 4); r[0] = 1
r = x.T.reshape(-1); r[0] = -1
r = x[:, ::2].reshape(-1); r[0] = -1
r = x[:, :, ::2].reshape(-1); r[0] = -1
r = x[:, :, ::2].ravel(); r[0] = -1
r = x.flatten(); r[0] = -1
r = x.T.ravel("F"); r[1] = -1
r = x.T.ravel("K")
r = x.T.copy().reshape(-1); r[0] = -1
r = (x.T * 2).reshape(-1); r[0] = -1
r = (x.T * 2).reshape(-1); s = r[1:]; r[1] = -1; s[1] = -2; r = r + s.sum()
r = x.T.reshape(-1, copy=False)
r = x.reshape(-1, copy=True); r[0] = -1
r = x.reshape(5, -1)
r = x.reshape(2.0, 12)
r = np.broadcast_to(x, (2, 2, 3, 4)); r[0] = 1
r = x.diagonal(); r[0] = 1
r = x.diagonal(); x += 1
r = np.einsum("ii->i", x[0, :, :3]); r += 1
r = x.view(); r[0] = 1
r = x.view(complex); r *= 1j
r = (x * 1j); s = r.view(float); s[0] = 3
r = x * 1j; r.real = x; r.imag[0] = 2
x.imag = 1
x.flat[::5] = [1, 2]
x.flat[::5] = []
r = x.T.flat[3:9]
x.T.flat = 3, 4
r = np.array(list(x.T.flat))
x.fill(3)
x[0].T.sort(axis=0)
x[:, ::-1].sort(axis=1)
r = np.array([x.base is None, x[0].base is x, x.flags.c_contiguous, x.T.flags["F"], x[:, 1].flags.contiguous])
r = np.array([*x.strides, *x.T[::2].strides, x.nbytes, x.itemsize, len(x), 3 in x, -1 in x])
r = x.mT
r = x.transpose(1, 0, 2) + x.transpose((1, 0, 2))
r = x.clip(2, 5) + x.clip(max=3) + x.round(1) + x.conj() + x.cumsum(1)
r = x.sum(0, None, None, True) + x.max(0, None, True) + x.std(0, ddof=1) + x.take([0], 0, None, "clip")
r = x.compress([True, False], 0).repeat(2).dot(2)
r = x.sum(axis=3)
r = np.interp([0, 0.5, 1, 2], [0, 1, 2], x[0, 0, :3] * [1, np.nan, 1])
r = x.sum(dim=None)
x[x[..., 0] > 5] = x[0, :1]
r = x[:0].max()
r = x.astype(int, casting="safe")
r = x.astype(int) ** -1
r = x & 1
r = -(x > 1)
r = x + "a"
r = x + np.ones(5)
r = np.array(x == None)
r = np.array(divmod(x, 5))
r = np.array(bool(x))
r = np.array(len(x[0, 0, 0]))
r = np.concatenate([x, x[0]])
r = np.split(x, 3)
r = np.einsum("ijk,k->q", x, x[0, 0])
r = np.einsum("ijk,j", x, x[0, 0])
r = np.dot(x, x)
r = np.pad(x, -1)
r = np.pad(x, 1, "edge", constant_values=1)
r = np.max(x, where=x > 1)
r = np.subtract.reduce(x, None, where=x > 1, initial=2)
r = np.subtract.reduce(x, 1, where=x > 1, initial=2)
r = np.quantile(x, 1.5)
r = np.take(x, [24])
r = np.sum(x, axis=0, out=x[0, 0])
r = np.zeros_like(x, None, "C", True, (2,))
r = np.concatenate([x[0], x[1]], 0, x.reshape(6, 4))
r = np.add(x, 1, x, order="K", casting="same_kind", subok=True, where=True, dtype=None)
r = np.add(x, 1, out=x.astype(int))
r = np.add(x, 0.5, out=x.astype(int), casting="unsafe")
"""


@pytest.mark.parametrize("snippet", SNIPPETS.strip().splitlines())
def test_snippet(snippet):
    def f(x):
        names = {"np": anp, "x": x, "r": x}
        exec(snippet, names)
        return names["r"], x

    assert_as_numpy(f)


@pytest.mark.parametrize("writes_view", [True, False])
def test_an_alias_that_depends_on_an_unknown_layout_raises(writes_view):
    def f(x):
        whole = x.T * 2
        flat = whole.reshape(-1)
        (flat if writes_view else whole)[0] = 1
        return np.sum(whole) + np.sum(flat)

    with pytest.raises(ad.TraceError, match=r"Call \.copy\(\)"):
        ad.gradient(f, ad.AutoNumPy(), X)


def test_masks_and_labels_compile(run):
    def f(x, labels):
        y = x.copy()
        y[y < 0] = 0
        y[labels, labels] = 2 * x[labels, 0]
        np.add.at(y, (0, labels), x[1, 1])
        return np.sum(y * [1, 10])

    x = np.array([[1.0, -1.0], [2.0, 3.0]])
    assert_close(run(ad.gradient, f, x, np.array([1, -1])), [[1, 0], [21, 20]])


def test_a_traced_integer_gives_a_view(run):
    def f(x):
        a = np.zeros_like(x, shape=(2, 2))
        row = a[np.argmax(x)]
        row += x
        column = a[::-1, np.argmin(x) - 2].reshape(2, 1)
        a[1, 0] *= 3
        return a.sum() + column[0, 0]

    value, slope = run(ad.value_and_gradient, f, np.array([1.0, 2.0]))
    assert_close(value, 8)
    assert_close(slope, [6, 1])


def test_a_write_through_the_row_that_a_constant_names(run):
    def f(x, rows):
        a = np.zeros_like(x, shape=(2, 2))
        for e in range(2):
            a[rows[e]][e] += x[e]
        return np.sum(a * a)

    value, slope = run(ad.value_and_gradient, f, np.array([1.0, 2.0]), np.array([1, 0]))
    assert_close(value, 5)
    assert_close(slope, [2, 4])


def test_a_traced_integer_out_of_bounds_raises_after_preparing(engine):
    x = np.ones((2, 3))
    prepared = ad.prepare(ad.gradient, lambda x, i: x[:, i[0]].sum(), engine, x, np.array([1]))
    assert_close(prepared(x, np.array([-1])), [[0, 0, 1]] * 2)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 1"):
        prepared(x, np.array([3]))


def test_a_small_part_of_later_axes_is_read_and_written(run):
    def f(x, columns):
        y = x.copy()
        y[1:3, columns] = x[::-2, columns[0], None][:2] ** 2
        np.add.at(y, (slice(2), columns), x[3, columns])
        return np.sum(y[:3, columns] ** 2)

    x, columns = np.random.default_rng(0).normal(size=(5, 20)), np.array([7, -1, 7])
    assert_close(run(ad.gradient, f, x, columns), numerical_gradient(lambda x: f(x, columns), x))


def test_a_traced_slice_bound_is_a_path():
    def f(x, i):
        return x[i[0] : i[0] + 2].sum()

    prepared = ad.prepare(ad.gradient, f, ad.AutoNumPy(), np.ones(3), np.array([1]))
    assert_close(prepared(np.ones(3), np.array([0])), [1, 1, 0])
    assert_close(prepared(np.ones(3), np.array([1])), [0, 1, 1])
    assert prepared.info.compiled


def test_bincount_outgrows_the_length_it_was_compiled_for(engine):
    def f(x, labels):
        return np.sum(np.bincount(labels, x, minlength=2) ** 2)

    x = np.array([1.0, 2.0, 4.0])
    prepared = ad.prepare(ad.gradient, f, engine, x, np.array([0, 1, 1]))
    assert_close(prepared(x, np.array([0, 1, 1])), [2, 12, 12])
    assert_close(prepared(x, np.array([0, 1, 3])), [2, 4, 8])
