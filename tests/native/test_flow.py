"""Compiled loops, branches and callbacks: their values against plain Python, and what a turn costs."""

import math
import random

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from adinterface._ir.callback import HostCallback, callback
from adinterface.extend import Spec
from adinterface_native.compile.loops import Branch, External, For, Loop, all_steps
from adinterface_native.cpu import source
from native.plans import NATIVE, work
from native.test_compiled_programs import step as random_step
from support import assert_close, numerical_gradient


class Plain:
    @staticmethod
    def scan(step, state, xs, reverse=False):
        ys = []
        for item in xs[:: -1 if reverse else 1]:
            state, y = step(ad.tree.map(np.copy, state), item)
            ys.append(y)
        return state, None if ys[0] is None else np.stack(ys[:: -1 if reverse else 1])

    @staticmethod
    def while_loop(condition, step, state):
        while condition(state):
            state = step(ad.tree.map(np.copy, state))
        return state

    @staticmethod
    def cond(predicate, if_true, if_false, *operands):
        return (if_true if predicate else if_false)(*map(np.copy, operands))

    @staticmethod
    def checkpoint(fn):
        return lambda *args: fn(*map(np.copy, args))


def turn(flow, seed, depth, state, i, outer):
    """A next state, by random writes, exchanges and nested constructs. `i` is below 5."""
    choose, (a, b, c), rows = random.Random(seed), state, np.array([3, 0, 3])
    for _ in range(5):
        kind, inner, old = choose.randrange(13 if depth else 9), choose.random(), a[i].copy()
        if kind == 0:
            a, b = b, a.T.copy()
        elif kind == 1:
            a[i] = np.sin(a[4 - i] + c)
        elif kind == 2:
            b[1:, i] += b[:-1, i] * outer[0, 1:] / 2
        elif kind == 3:
            a[(rows + i) % 5] = np.tanh(a[rows] - b[:3])
        elif kind == 4:
            np.add.at(b, (slice(None), rows), a[:, :3] / 3)
        elif kind == 5:
            a[1:-1] = (a[:-2] + a[2:]) / 2
        elif kind == 6:
            a, b = np.tanh(a @ outer / 3 + b), a
        elif kind == 7:
            pool = [np.asanyarray(0.5), a, b, c, outer]
            for _ in range(4):
                pool.append(random_step(choose, pool))
            c = c + np.sin(np.sum(pool[-1])) / 3
        elif kind == 8:
            c = np.real(np.exp(1j * c) * (a[0] + 1j))
        elif kind == 9:
            (a, b, c), ys = flow.scan(
                lambda s, j, inner=inner: (turn(flow, inner, depth - 1, s, j, outer), s[2] * 2),
                (a, b, c),
                np.array([4, 1]),
                reverse=inner < 0.5,
            )
            c = c + ys[1] / 4
        elif kind == 10:
            a, b, c = flow.cond(
                i % 2 == 0,
                lambda *s, inner=inner: turn(flow, inner, depth - 1, s, i, outer),
                lambda a, b, c, inner=inner: (b, a, c) if inner < 0.5 else (a, b, c),
                *(a, b, c),
            )
        elif kind == 11:
            _, (a, b, c) = flow.while_loop(
                lambda s: s[0] < i,
                lambda s, inner=inner: (s[0] + 2, turn(flow, inner, depth - 1, s[1], s[0], outer)),
                (np.int64(0), (a, b, c)),
            )
        else:
            a, b, c = flow.checkpoint(
                lambda *s, inner=inner: turn(flow, inner, depth - 1, [x.copy() for x in s], i, outer)
            )(a, b, c)
        a, b, c = a.copy(), b.copy(), c + old / 5 if inner < 0.3 else c
    return a, b, c


def nest(seed, flow):
    def f(x):
        def step(state, i):
            a, b, c = turn(flow, seed, 1 + seed % 2, state, i, x)
            return (a, b, c), b[i]

        (a, b, c), ys = flow.scan(step, (np.cos(x), x, x[0]), np.array([2, 0, 3]))
        return np.sum(np.sin(a) * x + b) + c @ ys[1] + np.sum(ys**2)

    return f


def check_nest(seed):
    x, direction = np.random.default_rng(seed).normal(size=(2, 5, 5))
    prepared = ad.prepare(ad.value_and_gradient, nest(seed, ad), NATIVE, np.ones((5, 5)))
    value, gradient = prepared(x)
    assert_close(value, nest(seed, Plain)(x), rtol=1e-6, atol=1e-6)
    taped = ad.gradient(nest(seed, Plain), NATIVE, x)
    assert_close(np.sum(gradient * direction), np.sum(taped * direction), rtol=1e-6, atol=1e-6)
    return prepared


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_equal_plain_python(seed):
    assert check_nest(seed).info.compiled


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_without_a_compiler(seed, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(ad.PerformanceWarning, match="no C compiler"):
        check_nest(seed)


def test_small_factorisations_in_a_loop_never_leave_c(plans, monkeypatch):
    def f(x, flow=ad):
        def step(total, a):
            for n in 1, 2, 4:
                m, positive = a[:n, :n], a[:n] @ a[:n].T + np.eye(n, dtype=a.dtype)
                solved = ops.solve_triangular(np.linalg.cholesky(positive), np.linalg.solve(m.T, a[:n, 1:]))
                total = total + np.sum(np.sin(solved)) + np.linalg.det(m) * math.prod(np.linalg.slogdet(m))
            return total, None

        return flow.scan(step, x[0, 0, 0], x)[0]

    x = np.random.default_rng(0).normal(size=(6, 4, 4))
    x[2] *= [1e-12, 1, 1, 1]  # These pivots are for LAPACK.
    x[2, :, 1:] = np.eye(4, 3, -1)
    expected, prepared = f(x, Plain), ad.prepare(ad.evaluate, f, NATIVE, x)
    for name in "solve", "slogdet", "det", "cholesky":
        monkeypatch.delattr(np.linalg, name)
    assert_close(prepared(x), expected, rtol=1e-9)
    monkeypatch.undo()
    x[4, 1] = 3 * x[4, 0]
    x[4, :2, :2] = [[1, 2], [3, 6]]
    with pytest.raises(np.linalg.LinAlgError):
        prepared(x)


def fill(x, flow=ad):
    def step(state, i):
        table, counts = state
        table[i] = np.sin(table[i - 1] + x[i])
        counts[np.array([0, 5]) + i // 2] += x[i, :2] * table[i, 1]
        return (table, counts), None

    table, counts = flow.scan(step, (np.zeros_like(x), np.zeros_like(x[:, 0])), np.arange(1, len(x)))[0]
    return np.sum(table * x) + np.sum(counts**2)


def fill_where(x, flow=ad):
    def write(table, i):
        table[:, i] = table[:, i - 1] * x[i] + 1j
        return table

    def step(table, i):
        return flow.cond(i % 3 > 0, write, lambda table, i: table, table, i), None

    return np.sum(np.abs(flow.scan(step, np.ones_like(x.T, complex), np.arange(1, len(x)))[0]))


@pytest.mark.parametrize("f", [fill, fill_where])
def test_a_carried_buffer_costs_the_part(f, plans):
    x = np.random.default_rng(0).random((400, 3))
    assert_close(ad.prepare(ad.gradient, f, NATIVE, x)(x), ad.gradient(lambda x: f(x, Plain), NATIVE, x))
    assert work(plans[0].steps) < 100 * x.size
    assert not any(type(step) is External for step in all_steps(plans[0].steps))


def test_work_is_hoisted_from_a_loop_and_not_from_a_branch(plans):
    def f(x):
        total = ad.while_loop(lambda total: total < 100, lambda total: total + np.sum(np.exp(x)), 0.0)
        return ad.cond(total < 0, lambda: np.sum(np.cos(x)), lambda: total)

    x = np.zeros(30)
    assert ad.prepare(ad.evaluate, f, NATIVE, x)(x) == 120
    names = {s.name for step in plans[0].steps if type(step) is Loop for s in step.body}
    assert "exp" in names
    assert "cos" not in names
    assert any(type(step) is Branch and step.repeats for step in plans[0].steps)


def test_a_checkpoint_is_computed_again(plans):
    def layer(x):
        for _ in range(8):
            x = np.tanh(x)
        return x

    def f(x, wrap):
        for _ in range(8):
            x = wrap(layer)(x.reshape(100, -1)).reshape(-1)
        return np.sum(x)

    x = np.linspace(0, 1, 1000)
    frugal, plain = (ad.prepare(ad.gradient, f, NATIVE, x, w)(x, w) for w in (ad.checkpoint, lambda fn: fn))
    assert_close(frugal, plain)
    assert plans[0].scratch_bytes < 20 * x.nbytes < plans[1].scratch_bytes / 2


def test_results_that_nothing_reads_are_not_stacked(plans):
    def f(x):
        return ad.scan(lambda s, _: ((np.sin(s[0]), s[1] * 2), s[0]), (x, x), length=1000)[0][0]

    x = np.ones(100)
    ad.prepare(ad.evaluate, f, NATIVE, x)
    (repeat,) = (step for step in plans[0].steps if type(step) is For)
    assert (len(repeat.blocks[0]), plans[0].scratch_bytes) == (1, 0)


def test_python_is_called_from_inside_a_loop(plans):
    def compute(row):
        if row[0] > 100:
            raise KeyError("too large")
        return np.sin(row), row.argmax()

    specs = [Spec((3,), np.dtype(float)), Spec((), np.dtype(int))]
    routine = HostCallback("sine", specs, compute, lambda dy, y, args, wanted: [dy[0] * np.cos(args[0])])

    def f(x, flow=ad):
        def step(total, row):
            sine, largest = callback(row, host=routine)
            return total + np.sort(sine * total) + largest, np.fft.fft(row).astype(np.complex64).real

        total, ys = flow.scan(step, x[0], x, reverse=True)
        return np.sum(total) + np.sum(ys.astype(float) * 0)

    x = np.random.default_rng(0).normal(size=(4, 3))
    prepared = ad.prepare(ad.gradient, f, NATIVE, x)
    assert any(type(step) is External and step.function is routine for step in all_steps(plans[0].steps))
    with pytest.raises(KeyError, match="too large"):
        prepared(x + 200)
    assert_close(prepared(x), numerical_gradient(lambda x: f(x, Plain), x))


def test_loops_that_differ_in_size_share_their_code(monkeypatch):
    def f(a, flow):
        for k in range(1, 30):

            def step(a, j, k=k):
                a[k:, j] -= (k / 40) * a[k:, j - 1] * a[k - 1, j]
                return a, None

            a = flow.scan(step, a, np.arange(k, 32))[0]
        return a

    units, whole = [], source.translation_unit
    monkeypatch.setattr(source, "translation_unit", lambda unit, new: units.append(unit) or whole(unit, new))
    x = np.random.default_rng(0).random((32, 32))
    assert_close(ad.prepare(ad.evaluate, f, NATIVE, x, ad)(x, ad), f(x, Plain))
    assert len(units[0].loops) + len(units[0].kernels) < 60
