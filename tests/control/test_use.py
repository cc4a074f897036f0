"""What a body may do, what it is refused, and how each kind of caller is served."""

import contextlib
import dataclasses
import math
import tracemalloc

import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()
X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(params=["plain", "unprepared", "prepared"])
def value(request):
    """`value(f, x)`: `f(x)` on ordinary arrays, and traced in both ways."""
    return {
        "plain": lambda f, x: f(x),
        "unprepared": lambda f, x: ad.evaluate(f, NATIVE, x),
        "prepared": lambda f, x: ad.prepare(ad.evaluate, f, NATIVE, x)(x),
    }[request.param]


def test_a_python_number_takes_the_dtype_that_the_step_gives_it(value):
    def f(x):
        return ad.scan(lambda s, item: ((s[0] + item, s[0], s[2] + 1), s[1]), (0, 0.0, 0), x)

    (total, before, count), ys = value(f, X.astype(np.float32))
    assert (total, before, count, ys.tolist()) == (1.5, -0.5, 3, [0, 0, 0.5])
    assert total.dtype == before.dtype == ys.dtype == np.float32
    assert isinstance(count, int | np.integer)


def test_the_callers_arrays_are_never_changed(value):
    def f(x):
        start, closed = x.copy(), 2 * x

        def step(state, row):
            state[0][0] += 1
            state[1][0] += 1
            row[0] = 7
            return [state[0], closed], state[0]

        def spoil(u):
            u[:] = 0
            return u

        rows = np.stack([x, x])
        last, ys = ad.scan(step, [start, x], rows)
        ad.cond(x[0] > 0, spoil, spoil, start), ad.checkpoint(spoil)(start), ad.vmap(spoil)(rows)
        return start, closed, rows[:, 0], last[0][0], ys[:, 0]

    for found, expected in zip(value(f, X.copy()), [X, 2 * X, [0.5, 0.5], 2.5, [1.5, 2.5]], strict=True):
        assert_close(found, expected)


def test_a_tie_lasts_as_long_as_the_step_keeps_it(value):
    def descend(p, _):
        slope = ad.gradient(lambda p: np.sum(p["a"] * p["b"]), NATIVE, p)
        return dict.fromkeys("ab", p["a"] - 0.25 * slope["a"]), None

    def part(s, _):
        s[0][:] += 1
        return (s[0], s[1] * 2), None

    def f(x):
        return ad.scan(descend, {"a": x, "b": x}, length=2)[0]["b"], *ad.scan(part, (x, x), length=2)[0]

    assert_close(value(f, X), [X / 4, X + 2, 4 * X])


def test_settings_in_a_state_and_scans_of_no_steps(value):
    @dataclasses.dataclass
    class Walker:
        place: np.ndarray
        name: str = "walker"
        rank: int = dataclasses.field(default=3, metadata={"static": True})

    def step(walker, i):
        return Walker(walker.place.reshape(walker.rank) * i), {"place": walker.place, "note": None}

    last, ys = value(lambda x: ad.scan(step, Walker(x), range(2, 4)), X)
    assert_close(last.place, 6 * X)
    assert (last.name, ys["note"], ys["place"].shape) == ("walker", None, (2, 3))
    last, ys = value(lambda x: ad.scan(step, Walker(x), range(0)), X)
    assert (last.place.tolist(), ys["place"].shape) == (X.tolist(), (0, 3))


def test_the_axes_of_vmap(value):
    def f(x):
        def lane(p, scale, shift):
            return {"sum": p["row"] * p["shared"] + shift, "same": scale * p["shared"]}

        axes = ({"row": -1, "shared": None}, None), {"sum": 1, "same": None}
        return ad.vmap(lane, *axes)({"row": np.outer(x, [1, 2]), "shared": x}, 3, shift=1.0)

    found = value(f, X)
    assert_close(found["sum"], np.outer(X * X, [1, 2]) + 1)
    assert_close(found["same"], 3 * X)
    assert value(lambda x: ad.vmap(np.sum)(np.outer(x, x)[:0]), X).shape == (0,)


def _doubled(x, turns):
    return ad.scan(lambda s, _: (np.append(s, s), None), x, length=turns)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (
            lambda x: _doubled(x, 2),
            ad.StructureError,
            r"state is float64 of shape \(3,\).*\(6,\).*test_use.py",
        ),
        (
            lambda x: ad.while_loop(lambda s: True, lambda s: {"u": s["u"].astype(np.float32)}, {"u": x}),
            ad.StructureError,
            "state.u is float64 .* float32",
        ),
        (
            lambda x: ad.scan(lambda s, _: ([*s], 0), (x, x), x),
            ad.StructureError,
            "a tuple of length 2 .* a list",
        ),
        (lambda x: ad.scan(lambda s, a: (s + x, 0), 0.0, x), ad.StructureError, "state is a Python float"),
        (lambda x: ad.scan(lambda s, _: s, x, x), ad.StructureError, r"pair \(state, y\)"),
        (
            lambda x: ad.scan(max, 0, {"a": x, "b": x[1:]}),
            ad.StructureError,
            "xs.b has 2 rows, and xs.a has 3",
        ),
        (lambda x: ad.scan(max, 0, x, length=2), ad.StructureError, "xs has 3 rows, and length is 2"),
        (lambda x: ad.scan(max, x, [1.0, 2.0]), ad.StructureError, r"xs\[0\] is a float, which has no rows"),
        (lambda x: ad.scan(max, x), ad.StructureError, "Pass length"),
        (lambda x: ad.scan(max, x, length=-1), ValueError, "length must not be negative"),
        (lambda x: ad.scan(x, max), TypeError, "step must be a function"),
        (lambda x: ad.cond(x > 0, np.sin, np.cos, x), ad.StructureError, "one truth value"),
        (lambda x: ad.while_loop(lambda u: u < 9, np.exp, x), ad.StructureError, "one truth value"),
        (
            lambda x: ad.while_loop(np.any, np.cos, x, max_steps=9),
            ad.ConvergenceError,
            "after 9 steps.*test_use",
        ),
        (
            lambda x: ad.vmap(np.add)(x, x[1:]),
            ad.StructureError,
            r"args\[1\] has 2 lanes, and args\[0\] has 3",
        ),
        (lambda x: ad.vmap(np.add)(x, 1.0), ad.StructureError, r"args\[1\] is a Python float"),
        (lambda x: ad.vmap(np.add, (0, 0, 0))(x, x), ad.StructureError, "in_axes is a tuple of length 3"),
        (lambda x: ad.vmap(np.sin, None)(x), ad.StructureError, "no array to map over"),
        (lambda x: ad.vmap(np.sin, 0, None)(x), ad.StructureError, "differs from lane to lane"),
    ],
)
def test_bad_input(value, f, error, message):
    with pytest.raises(error, match=message):
        value(f, X)


def test_branches_must_agree_whichever_is_taken():
    def f(x, other):
        return ad.cond(x[0] > 0, lambda: {"y": x[0]}, lambda: {"y": other(x)})["y"]

    with pytest.raises(
        ad.StructureError, match=r"result.y is float64 of shape \(\) in if_true.*\(3,\) in if_false"
    ):
        ad.gradient(f, NATIVE, X, np.sin)
    assert ad.evaluate(f, NATIVE, -X.astype(np.float32), lambda x: 1).dtype == np.float32


def test_a_write_into_a_closed_over_array_is_refused():
    def f(x):
        log = np.zeros_like(x)

        def step(total, i):
            log[i] = total
            return total + x[i], None

        return ad.scan(step, 0.0, range(3))[0]

    with pytest.raises(ad.TraceError, match=r"closes over \(at .*test_use.py"):
        ad.gradient(f, NATIVE, X)


def test_a_failed_check_raises_numpys_error_but_only_on_the_path_taken(engine):
    def f(x, indices, limit):
        def step(total, i):
            return total + ad.cond(i < limit, lambda: x[i] ** 2, lambda: 0.0), None

        return ad.scan(step, 0.0, indices)[0]

    prepared = ad.prepare(ad.gradient, f, engine, X, np.array([0, 7, -1]), np.array(3))
    assert_close(prepared(X, np.array([0, 7, -1]), np.array(3)), [1, 0, 4])
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 3"):
        prepared(X, np.array([0, 7, -1]), np.array(9))


def test_a_loop_that_a_later_call_cannot_finish(engine):
    def f(x):
        return ad.while_loop(lambda u: u < 9, lambda u: u * x, x, max_steps=5)

    prepared = ad.prepare(ad.gradient, f, engine, 2.0)
    assert_close(prepared(1.5), 6 * 1.5**5)
    with pytest.raises(ad.ConvergenceError, match="after 5 steps"):
        prepared(1.1)


@pytest.mark.parametrize("steps", [0, 1, 16, 17, 18, 153, 154, 1000])
def test_a_while_loop_is_reversed_whatever_its_length(steps, cache={}):  # noqa: B006
    def f(x, n):
        return ad.while_loop(lambda s: s[1] < n, lambda s: (np.sin(s[0]) + s[1] % 2, s[1] + 1), (x, 0))[0]

    prepared = cache.setdefault(0, ad.prepare(ad.gradient, f, NATIVE))
    u, slope = 0.3, 1.0
    for i in range(steps):
        u, slope = math.sin(u) + i % 2, slope * math.cos(u)
    assert_close(prepared(0.3, np.array(steps)), slope, atol=0)


def test_a_body_that_needs_values_runs_in_python(run):
    table = [2.0, 3.0, 5.0]

    def f(x):
        def step(state, i):
            total, time = state
            return (total + table[i] * math.exp(time) * np.sum(x[: i + 1]), time + 0.5), None

        return ad.scan(step, (0.0, 0.0), range(3))[0][0]

    assert_close(run(ad.gradient, f, X), np.cumsum((table * np.exp([0, 0.5, 1]))[::-1])[::-1])


def test_a_long_loop_in_python_says_why():
    table = np.arange(100.0)
    with pytest.warns(ad.PerformanceWarning, match=r"100 steps in Python.*test_use.py"):
        slope = ad.gradient(
            lambda x: ad.scan(lambda s, i: (s + table[i] * x, None), 0.0, range(100))[0], NATIVE, 1.0
        )
    assert slope == 4950


def _mixture(x, xp):
    def step(u, a):
        return ad.cond(a > 0, xp.sin, lambda u: u * a, u + x), u[0]

    u, firsts = ad.scan(step, x * x, x, checkpoint=True)
    grown = ad.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + xp.sum(u * u), s[1] + 1), (x[0], 0))
    return grown[0] * grown[1] + xp.sum(ad.vmap(ad.checkpoint(lambda a: a * x[1]))(firsts))


@pytest.mark.parametrize(
    ("backend", "xp"),
    [(ad.AutoJAX(), jnp), (ad.AutoTorch(), torch), (ad.AutoAutograd(), anp), (ad.AutoFiniteDiff(), np)],
)
def test_raw_code_and_finite_differences(backend, xp):
    f = ad.raw(_mixture) if xp is not np else _mixture
    warns = pytest.warns(ad.PerformanceWarning, match="saves no memory in raw code")
    with warns if xp is anp else contextlib.nullcontext():
        slope = ad.gradient(f, backend, X, xp)
    assert_close(slope, numerical_gradient(lambda x: _mixture(x, np), X), rtol=1e-6)


def test_jax_gets_its_own_constructs_under_its_own_transformations():
    x = jnp.asarray(X, jnp.float32)
    text = str(jax.make_jaxpr(lambda x: _mixture(x, jnp))(x))
    assert all(name in text for name in ("scan[", "cond[", "while["))
    slope = jax.jit(jax.grad(lambda x: _mixture(x, jnp)))(x)
    assert_close(slope, numerical_gradient(lambda x: _mixture(x, np), X), rtol=1e-4)
    assert jnp.isnan(jax.jit(lambda x: ad.while_loop(jnp.any, jnp.cos, x, max_steps=3))(x)).all()


def test_per_sample_gradients(engine):
    def slopes(w, rows):
        return ad.vmap(lambda row: ad.gradient(lambda w: np.sin(w @ row), engine, w))(rows)

    rows = np.outer([1, 2], X)
    expected = np.cos(rows @ X)[:, None] * rows
    assert_close(slopes(X, rows), expected)
    assert_close(ad.prepare(ad.evaluate, slopes, engine, X, rows)(X, rows), expected)


def test_complex_states(engine):
    def f(z):
        step = ad.checkpoint(lambda u, a: (u * z + np.conj(u) * a, None))
        return np.sum(np.imag(ad.scan(step, z, np.array([1j, 2]))[0]))

    assert_close(ad.gradient(f, engine, X + 1j), numerical_gradient(f, X + 1j))


@pytest.mark.parametrize("backend", [NATIVE, ad.AutoAutograd(), ad.AutoTorch()], ids=lambda b: b.name)
def test_a_checkpointed_scan_keeps_few_states(backend):
    x, steps, saved = np.linspace(0, 1, 4096), 225, []

    def f(x):
        return np.sum(ad.scan(lambda u, _: (np.sin(u), None), x, length=steps, checkpoint=True)[0])

    def keep(tensor):
        saved.append(tensor.nbytes)
        return tensor

    ad.gradient(lambda x: f(x[:1]), backend, x)
    tracemalloc.start()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        slope = ad.gradient(f, backend, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + sum(saved) < steps * x.nbytes / 3
    u, expected = x, 1
    for _ in range(steps):
        u, expected = np.sin(u), expected * np.cos(u)
    assert_close(slope, expected)


def test_vmap_on_ordinary_arrays_never_takes_a_doubtful_route():
    def caught(row):
        try:
            return np.asarray(row, float).sum()
        except TypeError:
            return -1.0

    rows = np.array([[1.0, 2.0]])
    assert_close(ad.vmap(lambda x: np.array([x[0] + 1j * x[1]]).imag.sum() + x[0])(rows), [3])
    assert_close(ad.vmap(caught)(rows), [3])
