"""A call among forks and signals; and arrays that are stored in unusual ways."""

import os
import signal
import threading

import numpy as np
import pytest

import adinterface as ad
from support import assert_close

X = np.array([1.0, 2.0])


def misaligned(a):
    result = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype)
    result[...] = a
    return result


def swapped(a):
    return a.astype(a.dtype.newbyteorder())


def backwards(a):
    return a[::-1].copy()[::-1]


def field(a):
    records = np.zeros(len(a), [("tag", np.uint8), ("value", a.dtype)])
    records["value"] = a
    return records["value"]


def test_every_argument_may_be_stored_in_any_way(engine):
    def f(x, c, index):
        return x[index] * x * c

    args = X, np.array([3.0, 5.0]), np.array([1, 0])
    tangent = np.array([1.0, 10.0])
    for op, expected in (ad.pushforward, [36, 60]), (ad.pullback, [106, 53]):
        prepared = ad.prepare(op, f, engine, X, tangent, *args[1:])
        for store in misaligned, swapped, backwards, field:
            given = [store(a) for a in (X, tangent, *args[1:])]
            assert_close(op(f, engine, *given), expected)
            assert_close(prepared(*given), expected)
            assert_close(ad.prepare(op, f, engine, *given)(X, tangent, *args[1:]), expected)


def test_a_true_that_is_not_stored_as_one(run):
    mask = np.uint8([255, 2]).view(bool)

    def f(x, given):
        total = ad.scan(lambda total, m: (total + m * x[0], None), x[1], given)[0]
        return total + x @ (given ^ (x > 1)) + 10 * x @ (mask & (x > 1))

    assert_close(run(ad.gradient, f, X, mask), [3, 11])


def test_a_swapped_x_is_summed_over(run):
    assert_close(run(ad.gradient, lambda x: np.sum(x * x[:, None]), swapped(X)), [6, 6])


# JAX itself does not survive a fork.
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("engine", [ad.AutoNumPy(), ad.AutoTorch(), ad.AutoAutograd()], ids=repr)
def test_a_child_works_though_its_parent_was_preparing(engine):
    parent, inside, forked = os.getpid(), threading.Event(), threading.Event()

    def f(x):
        if os.getpid() == parent:
            inside.set()
            forked.wait()
        return x @ x

    prepared = ad.prepare(ad.gradient, f, engine)
    thread = threading.Thread(target=prepared, args=[X])
    thread.start()
    inside.wait()
    if (child := os.fork()) == 0:
        is_right = False
        try:
            signal.alarm(120)
            is_right = np.array_equal(prepared(X), 2 * X)
        finally:
            os._exit(not is_right)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_signal_is_handled_during_a_compiled_call():
    def f(x, steps):
        state = ad.while_loop(
            lambda s: s[0] < steps, lambda s: (s[0] + 1, np.cos(s[1])), (0, x), max_steps=2**40
        )
        return state[1]

    handled = []

    def handler(*_):
        # Signals that wait for the end of the call arrive as one.
        handled.append(None)
        if len(handled) == 3:
            raise KeyboardInterrupt

    prepared = ad.prepare(ad.evaluate, f, ad.AutoNumPy(), X, np.array(1))
    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
        with pytest.raises(KeyboardInterrupt):
            prepared(X, np.array(10**9))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert prepared.info.compiled
    assert_close(prepared(X, np.array(2)), np.cos(np.cos(X)))
