"""Plain loops become scans, and compute what they did before."""

import random

import numpy as np
import pytest

import adinterface as ad
from adinterface._ir.function import functions_in
from adinterface._ir.recorder import derive
from adinterface._libraries import Spec
from adinterface._passes.reroll import reroll
from control import kernels
from sampling import seeds
from support import assert_close

NATIVE = ad.AutoNumPy()
ALWAYS = 10**12
NESTS = [kernels.cholesky, kernels.gramschmidt, kernels.syrk, kernels.seidel, kernels.trmm, kernels.symm]


def recorded(f, x):
    return derive(lambda x: [f(x.copy())], [Spec(x.shape, x.dtype)])


def size(function):
    return sum(1 + sum(map(size, functions_in(step.params))) for step in function.steps)


def direction(x):
    return np.random.default_rng(1).normal(size=x.shape)


def slope(f, x, v, h=1e-8):
    return (f(x + h * v) - f(x - h * v)) / (2 * h)


def summed(kernel):
    return lambda A: np.sum(np.sin(kernel(A) + 1))


def checked_gradient(rolled, f, x):
    """Inside a body, an operator uses the rules that a compiler is given, which see a scan as a whole."""
    shared = ad.checkpoint(lambda x: ad.gradient(lambda x: rolled(x)[0], NATIVE, x))
    with np.errstate(all="ignore"):
        value, gradient = rolled(x)[0], ad.evaluate(shared, NATIVE, x)
    assert_close(value, f(x.copy()), rtol=1e-11)
    return gradient


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_a_kernel_rolls(kernel):
    f, x = summed(kernel), kernels.point(24 if kernel in NESTS else 40)
    function, v = recorded(f, x), direction(x)
    rolled = reroll(function, ALWAYS)
    assert size(rolled) < size(function) / 4
    assert_close(np.sum(checked_gradient(rolled, f, x) * v), slope(f, x, v), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kernel", NESTS[:3])
def test_a_nest_rolls_into_a_program_of_one_size(kernel):
    small, large = (size(reroll(recorded(summed(kernel), kernels.point(n)), ALWAYS)) for n in (26, 33))
    assert small == large < 150


@pytest.mark.parametrize(("kernel", "backend"), [(kernels.cholesky, NATIVE), (kernels.durbin, ad.AutoJAX())])
def test_padded_loops_compile_to_second_order(kernel, backend, monkeypatch):
    monkeypatch.setattr("adinterface._core.backend.Backend._step_cost", ALWAYS)
    f, x = summed(kernel), kernels.point(24)
    v = direction(x)
    expected = slope(lambda x: ad.gradient(f, NATIVE, x), x, v, 1e-6)
    assert_close(ad.prepare(ad.hvp, f, backend, x, v)(x, v), expected, rtol=1e-5, atol=1e-6)


def test_padding_is_left_out_where_it_would_cost_more_than_it_saves():
    function = recorded(summed(kernels.covariance), kernels.point(100))
    assert reroll(function, 130_000) is function


def test_what_lies_beside_a_growing_slice_is_not_read():
    def f(A):
        total = 0
        for i in range(1, len(A)):
            total = total + np.sum(A[0, 0] / A[i, :i] + np.log(A[i, :i])) + A[i, :i] @ A[i, :i]
        return total

    x = kernels.point(30) + 1
    x[np.triu_indices(30)] = np.nan
    x[0, 0] = 2
    rolled = reroll(recorded(f, x), ALWAYS)
    assert size(rolled) < 60
    assert_close(checked_gradient(rolled, f, x), ad.gradient(f, NATIVE, x))


def random_loop(seed):
    """The text of a nest of loops over slices that move, grow and shrink."""
    choose = random.Random(seed).choice

    def part(count):
        span = choose([f":{count}", f"n - {count}:n", f"1:{count} + 1", f"n - 1:n - 1 - {count}:-1"])
        row = choose(["i", "n - 1 - i", "2", "j"])
        return choose([f"A[{row}, {span}]", f"B[{span}, {row}]", f"w[{span}]", f"w[:2 * {count}:2]"])

    def vector(count, depth=2):
        if not depth:
            return choose(
                [part(count)] * 5 + [f"np.cos(np.arange({count}))", f"w[np.arange({count}) * 5 % n]"]
            )
        a, b = vector(count, depth - 1), vector(count, 0)
        square = f"A[:{count}, n - {count}:]"
        forms = [f"{a} * {b}", f"s / (2 + {a} ** 2)", f"np.flip({a}) + {b}", f"np.log(1 + {a} ** 2)", a]
        forms += [f"{square} @ {a}", f"np.sum(np.outer({a}, {b}), {choose('01')})", f"np.cumsum({a})"]
        return f"({choose(forms)})"

    def statement():
        count = choose(["i", "(n - 1 - i)", "3", "j", "(1 + i * 7 % 9)"])
        a, b = vector(count), vector(count, 1)
        number = choose([f"np.sum({a})", f"np.max({a})", f"{a} @ {b}", f"np.mean({a})", "A[i - 1, j]"])
        return choose(
            [
                f"{part(count)} {choose(['=', '+=', '-='])} np.sin({a}) / 4",
                f"s = s / 2 + np.sin({number}) / 4",
                f"w[i] = np.sin({number}) / 4",
                f"B[n - {count}:, :{count}] += np.sin(np.outer({a}, {b})) / 20",
                f"kept.append({choose([number, number, a])})",
            ]
        )

    inner = choose([None, None, "range(1, i)", "range(i, n - 1)", "range(1, 7)"])
    lines = [f"for i in {choose(['range(1, n - 1)', 'range(n - 2, 0, -1)'])}:", "    j = i"]
    lines += [f"    {statement()}" for _ in range(choose([1, 2, 3]))]
    lines += [f"    for j in {inner}:", f"        {statement()}"] if inner else []
    first = "n, B, w, s, kept = len(A), np.cos(A), np.tile(A[0], 2), A[1, 1], []"
    last = "return np.sum(np.sin(A)) + np.sum(B * B) + w @ w + s + sum(np.sum(k) for k in kept)"
    return "\n    ".join(["def f(A):", first, *lines, last])


@pytest.mark.parametrize("seed", seeds(15))
def test_random_loops(seed):
    exec(text := random_loop(seed), names := {"np": np})
    print(text)
    x = np.random.default_rng(seed).normal(size=(22, 22)) / 3
    f = names["f"]
    found, expected = checked_gradient(reroll(recorded(f, x), ALWAYS), f, x), ad.gradient(f, NATIVE, x)
    assert_close(found, expected, atol=1e-11 * np.abs(expected).max())
