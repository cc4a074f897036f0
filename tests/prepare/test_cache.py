"""What is an input of a prepared operator, and what makes it prepare again."""

import dataclasses
import fractions
import functools
import gc
import numbers
import pathlib
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close


def weighted(x, c):
    return np.sum(c * x**2)


class Options:
    def __init__(self, **options):
        vars(self).update(options)

    def weigh(self, x):
        return weighted(x, self.c)


def test_arrays_are_inputs_wherever_they_stand(compiler):
    runs = []

    def f(p, c, method, partial):
        runs.append(1)
        return np.sum(p["w"][p["at"]] * p["s"]) + weighted(p["w"], c.c[0]) + method(p["w"]) + partial(p["w"])

    def arguments(n):
        c = np.full(2, n)
        x = {"w": np.array([1.0, n]), "at": np.array([int(n) % 2]), "s": n}
        return x, Options(c=[c]), Options(c=2 * c).weigh, functools.partial(weighted, c=3 * c)

    p = ad.prepare(ad.gradient, f, compiler, *arguments(1.0))
    runs.clear()
    assert_close(p(*arguments(2.0))["w"], [26.0, 48.0])
    assert_close(p(*arguments(3.0))["w"], [36.0, 111.0])
    assert not runs
    assert (p.info.compiled, p.info.reason, p.info.preparations) == (True, None, 1)


def test_a_new_form_prepares_once_and_is_then_remembered(engine):
    def f(p):
        return sum(np.sum(leaf**2) for leaf in (p.values() if isinstance(p, dict) else p))

    a, b = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    forms = [
        ([a, b], [2 * a, 2 * b]),
        ([a, a], [4 * a]),
        ([a, b[:1]], [2 * a, 2 * b[:1]]),
        ([a, b.astype(np.float32)], [2 * a, 2 * b]),
        ((a, b), [2 * a, 2 * b]),
        ({"u": a, "v": b}, [2 * a, 2 * b]),
        ({"v": b, "u": a}, [2 * b, 2 * a]),
        ([a, b, a + b], [2 * a, 2 * b, 2 * (a + b)]),
        ([a, b, a], [4 * a, 2 * b]),
    ]
    p = ad.prepare(ad.gradient, f, engine, forms[0][0])
    for x, expected in forms + forms[::-1]:
        g = p(x)
        assert type(g) is type(x) and ad.tree.paths(g) == ad.tree.paths(x)
        for leaf, value, own in zip(ad.tree.leaves(g), expected, ad.tree.leaves(x), strict=True):
            assert_close(leaf, value)
            assert leaf.dtype == own.dtype
    assert p.info.preparations == len(forms)


def test_other_values_count_by_type_and_equality():
    def f(x, c):
        return x, repr(c)

    def values():
        return [
            *(1, True, 2, np.int64(1), "1", None, slice(1), {1}, {True}, {1: 0}, {True: 0}, np.array(["a"])),
            *(
                np.array(["b"]),
                fractions.Fraction(1, 2),
                pathlib.Path("a"),
                np.dtype("f4"),
                torch.float32,
                abs,
            ),
        ]

    p = ad.prepare(ad.evaluate, f, ad.AutoNumPy(), 1.0, 1)
    assert [p(1.0, c)[1] for c in values() + values()] == [repr(c) for c in values()] * 2
    assert p.info.compiled and p.info.preparations == len(values())


def test_a_constant_that_is_changed_between_calls_is_seen(compiler):
    options = Options(c=np.ones(2), inner=Options(powers=[2]), names={"a"})

    def f(x, o):
        return np.sum(o.c * x ** o.inner.powers[-1]) * len(o.names)

    x = np.array([1.0, 2.0])
    p = ad.prepare(ad.gradient, f, compiler, x, options)
    options.c[0] = 5
    assert_close(p(x, options), [10.0, 4.0])
    options.inner.powers.append(3)
    assert_close(p(x, options), [15.0, 12.0])
    options.names.add("b")
    assert_close(p(x, options), [30.0, 24.0])
    assert p.info.compiled


def test_a_constant_without_arrays_is_the_same_object(compiler):
    mode = Options(name="twice")
    p = ad.prepare(
        ad.gradient,
        lambda x, c: x * (2 if c["mode"] is mode else 1) * c["k"],
        compiler,
        1.0,
        {"mode": mode, "k": np.array(3.0)},
    )
    assert p(1.0, {"mode": mode, "k": np.array(4.0)}) == 8


def test_a_changing_float_costs_one_preparation_and_stays_weak(compiler):
    x = np.ones(2, np.float32)
    p = ad.prepare(ad.value_and_gradient, lambda x, c: weighted(x, c.rate), compiler, x, Options(rate=0.5))
    for rate in 0.5, 0.25, 0.125, 0.5:
        y, g = p(x, Options(rate=rate))
        assert (y.dtype, y, g[0]) == (np.float32, 2 * rate, 2 * rate)
    assert p.info.compiled and p.info.preparations == 2
    assert [p(x[:1], Options(rate=rate))[0] for rate in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert p.info.preparations == 3


def test_a_changing_float_stays_weak_in_raw_jax_code():
    x, wide = jnp.ones(2), np.ones(1)
    p = ad.prepare(ad.evaluate, lambda x, rate, _: x * rate, ad.AutoJAX(), x, 0.5, wide)
    assert [p(x, rate, wide).dtype for rate in (0.5, 0.25)] == [np.float32] * 2


def test_the_two_zeros_differ_and_nan_equals_itself():
    p = ad.prepare(ad.evaluate, lambda x, c: x + np.arctan2(c, -1.0), ad.AutoNumPy(), 0.0, 0.0)
    assert (p(0.0, 0.0), p(0.0, -0.0)) == (np.pi, -np.pi)
    p = ad.prepare(ad.evaluate, lambda x, c: x + (c != c), ad.AutoNumPy(), 0.0, float("nan"))
    assert p(0.0, float("nan")) == 1 and p.info.preparations == 1


@dataclasses.dataclass
class Scaled:
    w: np.ndarray
    options: Options
    scale: float = dataclasses.field(metadata={"static": True})


def test_a_float_of_x_that_is_not_differentiated_stays_a_python_float(compiler):
    def f(p):
        return np.sum(p.w) * float(p.scale) * float(p.options.rate)

    p = ad.prepare(ad.gradient, f, compiler, Scaled(np.ones(1), Options(rate=1.0), 1.0))
    for value in 2.0, 3.0:
        g = p(Scaled(np.ones(1), Options(rate=value), value))
        assert (g.w[0], g.options, g.scale, p.info.compiled) == (value**2, None, value, True)


def test_the_cache_is_bounded_and_drops_what_was_used_least_recently():
    p = ad.prepare(ad.gradient, np.sum, ad.AutoAutograd(), np.ones(1))
    for size in range(2, 50):
        p(np.ones(size))
        p(np.ones(1))
    assert p.info.preparations == 49
    assert_close(p(np.ones(2)), [1.0, 1.0])
    assert p.info.preparations == 50


def test_a_value_that_keeps_changing_is_named_once():
    p = ad.prepare(ad.evaluate, lambda x, c: (x, c["step"]), ad.AutoNumPy(), 1.0, {"step": 0})
    with pytest.warns(ad.PerformanceWarning, match=r"constants\[0\]\.step \(of type int\) keeps") as caught:
        assert [p(1.0, {"step": step})[1] for step in range(40)] == list(range(40))
    assert len(caught) == 1


def test_another_memory_layout_needs_no_preparation(compiler):
    values = np.arange(6.0).reshape(2, 3)
    p = ad.prepare(ad.gradient, weighted, compiler, values, values)
    for x in np.asfortranarray(values), values[::-1, ::-1], np.broadcast_to(values[1], (2, 3)):
        assert_close(p(x, x), 2 * x**2)
    assert p.info.preparations == 1


def test_a_tangent_is_an_input(compiler):
    p = ad.prepare(ad.pushforward, lambda x: x**2, compiler, 3.0, 1)
    assert [p(3.0, dx) for dx in (1, 2, 3)] == [6, 12, 18] and p.info.preparations == 1
    with pytest.raises(TypeError, match="x and a tangent"):
        p(3.0)


def test_a_later_call_never_overwrites_an_earlier_result(engine):
    def f(x):
        return np.sum(x[0] + x[1]), (x[0], np.zeros(2), [])

    x = [np.ones(2), np.ones(2)]
    p = ad.prepare(ad.gradient, f, engine, x, has_aux=True)
    (g, aux), (h, other) = p(x), p(x)
    arrays = [*x, *g, *aux[:2], *h, *other[:2]]
    for number, array in enumerate(arrays):
        array[:] = number
    p(x)
    assert [array[0] for array in arrays] == list(range(len(arrays))) and aux[2] is not other[2]
    assert_close(p(x)[1][1], [0.0, 0.0])


def test_out_is_filled(engine):
    x, out = np.array([1.0, 2.0]), np.full(2, 9.0)
    assert ad.prepare(ad.value_and_gradient, weighted, engine, x, x)(x, x, out=out)[1] is out
    assert_close(out, [2.0, 8.0])


def test_threads_share_one_prepared_operator(engine):
    p = ad.prepare(ad.gradient, weighted, engine, np.ones(500), np.ones(500))

    def is_right(n):
        x = np.full(500 + n % 3, float(n))
        return np.array_equal(p(x, x + 1), 2 * x * (x + 1))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))
    assert p.info.preparations == 3


def test_the_example_arrays_are_not_kept(engine):
    x, c = np.ones(300), np.ones(300)
    p = ad.prepare(ad.gradient, lambda x, c: weighted(x["w"], c[0]), engine, {"w": x}, [c])
    references = [weakref.ref(x), weakref.ref(c)]
    del x, c
    gc.collect()
    assert [reference() for reference in references] == [None, None] and p.info.preparations == 1


def test_it_can_be_called_inside_another_transformation(engine):
    p = ad.prepare(ad.gradient, lambda x: (x**3).sum(), engine, np.ones(2))
    assert_close(ad.gradient(lambda x: np.sum(p(x)), engine, np.array([1.0, 2.0])), [6.0, 12.0])
    if engine.name == "jax":
        assert jax.jit(p)(jnp.array([1.0, 2.0])).tolist() == [3, 12]


def test_a_prepared_operator_can_be_a_constant(compiler):
    inner = ad.prepare(ad.gradient, lambda x: x**3, compiler, 1.0)
    p = ad.prepare(ad.gradient, lambda x, g: g(x), compiler, 1.0, inner)
    assert p(2.0, inner) == 12 and p.info.compiled


def test_it_pickles_without_its_programs():
    p = pickle.loads(pickle.dumps(ad.prepare(ad.gradient, weighted, ad.AutoNumPy(), 1.0, 1.0)))
    assert p(2.0, 3.0) == 12 and p.info.compiled


def test_no_text_of_the_user_s_is_run():
    key = "'}); raise SystemExit #\n"
    x = {key: Options(**{key: np.ones(1)})}
    g = ad.prepare(ad.gradient, lambda p, c: np.sum(vars(p[c])[c]), ad.AutoNumPy(), x, key)(x, key)
    assert_close(vars(g[key])[key], [1.0])


def python_calls(function):
    count = 0

    def tally(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def test_the_work_is_linear_in_the_number_of_leaves():
    def f(p):
        return np.sum(p[0]["w"] * p[-1]["w"])

    def work(size):
        x = [{"w": w, "again": w} for w in np.ones((size, 2))]
        tangent = [{"w": np.ones(2), "again": np.ones(2)} for _ in x]
        return python_calls(lambda: ad.prepare(ad.pushforward, f, ad.AutoAutograd(), x, tangent)(x, tangent))

    work(2)
    assert work(200) < 4.2 * work(50)


def test_ten_thousand_leaves():
    x = {f"w{n}": np.array([float(n)]) for n in range(10_000)}
    p = ad.prepare(ad.gradient, lambda p: np.sum(p["w2"] * p["w9999"]), ad.AutoNumPy(), x)
    g = p(x)
    assert (g["w2"][0], g["w9999"][0], g["w5"][0], len(g), p.info.compiled) == (9999, 2, 0, 10_000, True)


def test_a_test_of_a_constants_type_goes_as_it_does_uncompiled(engine):
    def f(x, weights, scale):
        y = x * weights if isinstance(weights, np.ndarray) else 0 * x
        is_number = isinstance(scale, float) and isinstance(scale, numbers.Real) and np.isscalar(scale)
        return np.sum(y * scale if is_number else y)

    x, weights = np.ones(2), np.array([2.0, 3.0])
    p = ad.prepare(ad.gradient, f, engine, x, weights, 1.0)
    for scale in 1.0, 2.0, 3.0:
        assert_close(p(x, weights, scale), scale * weights)


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_numpy_constant_may_be_overwritten_as_soon_as_jax_returns(size):
    def f(x, c):
        return jnp.sum(jnp.linalg.matrix_power(x, 64)) + c.sum()

    x, memory = jnp.eye(300), np.ones(size + 16, np.float32)
    c = memory[-memory.ctypes.data % 64 // 4 :][:size]  # JAX reads aligned memory in place.
    p = ad.prepare(ad.evaluate, ad.portable(lambda x, c: ad.raw(f)(x, c)), ad.AutoJAX(), x, c)
    y = p(x, c)
    c[:] = 0
    assert y == 300 + size
