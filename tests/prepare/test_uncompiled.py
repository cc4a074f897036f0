"""What cannot be compiled still gives the right answer, after one warning."""

import collections
import contextlib
import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse

import adinterface as ad
from frameworks import torch
from support import assert_close


def branches(x):
    return np.sum(x**2) if x[0] > 0 else np.sum(-x)


def trims(x):
    return np.sum(np.trim_zeros(x * (x > 0)) ** 2) - np.sum(x[x < 0])


def swallows(x):
    with contextlib.suppress(Exception):
        return np.sum(np.trim_zeros(x * (x > 0)) ** 2) - np.sum(x[x < 0])
    return np.sum(x)


@pytest.mark.parametrize(("f", "offset"), [(trims, 1), (swallows, 2)])
def test_a_use_of_values_warns_once_with_the_line(compiler, f, offset):
    line = f"{__file__}:{f.__code__.co_firstlineno + offset}"
    with pytest.warns(ad.PerformanceWarning, match="needs the values") as caught:
        p = ad.prepare(ad.gradient, f, compiler, np.ones(2))
    assert len(caught) == 1 and line in str(caught[0].message) and caught[0].filename == __file__
    assert_close(p(np.array([1.0, 2.0])), [2.0, 4.0])
    assert_close(p(-np.ones(3)), [-1.0] * 3)
    assert not p.info.compiled and line in p.info.reason


def test_raw_code_that_branches():
    def f(x):
        return jnp.sum(x**2) if x[0] > 0 else -x.sum()

    with pytest.warns(ad.PerformanceWarning, match=f":{f.__code__.co_firstlineno + 1}"):
        p = ad.prepare(ad.gradient, f, ad.AutoJAX(), jnp.ones(2))
    assert p(jnp.ones(2)).tolist() == [2, 2] and p(-jnp.ones(2)).tolist() == [-1, -1]


class Counter:
    calls = 0

    def __init__(self):
        self.name = "counter"


def count_attribute(c):
    c.calls += 1
    return c.calls


def count_array(c):
    c += 1
    return c[0]


def count_list(c):
    c["log"].append(None)
    return len(c["log"])


def count_keys(c):
    c[len(c)] = None
    return len(c)


def count_set(c):
    c.add(len(c))
    return len(c)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (Counter, count_attribute),
        (lambda: np.zeros(1), count_array),
        (lambda: {"log": [], "w": np.ones(1)}, count_list),
        (lambda: {"log": collections.deque()}, count_list),
        (dict, count_keys),
        (collections.OrderedDict, count_keys),
        (set, count_set),
    ],
)
def test_f_changes_a_constant_once_for_each_call(engine, make, count, recwarn):
    constant = make()
    p = ad.prepare(ad.gradient, lambda x, c: x * count(c), engine, 1.0, constant)
    assert [p(1.0, constant) for _ in range(3)] == [1, 2, 3] and not p.info.compiled
    messages = [str(warning.message) for warning in recwarn if warning.category is ad.PerformanceWarning]
    assert ["changes one of its constants" in text for text in messages] == [True] * (
        engine.name in ("numpy", "jax")
    )


def test_a_constant_that_goes_to_code_that_cannot_be_traced(compiler):
    def f(x, c):
        return x * float(scipy.interpolate.CubicSpline([0.0, 1.0], c)(0.5))

    with pytest.warns(ad.PerformanceWarning, match=f":{f.__code__.co_firstlineno + 1}"):
        p = ad.prepare(ad.gradient, f, compiler, 1.0, np.zeros(2))
    assert p(1.0, np.array([2.0, 4.0])) == 3


def test_a_sparse_constant_that_cannot_be_an_input_is_never_stale(compiler):
    matrix = scipy.sparse.lil_array(np.eye(2))
    with pytest.warns(ad.PerformanceWarning, match="lil_array"):
        p = ad.prepare(ad.gradient, lambda x, m: x * m.sum(), compiler, 1.0, matrix)
    matrix[0, 1] = 4
    assert p(1.0, matrix) == 6


def test_a_sparse_constant_of_raw_code_is_never_stale():
    matrix = scipy.sparse.csr_array(np.eye(2))
    with pytest.warns(ad.PerformanceWarning, match="csr_array"):
        p = ad.prepare(ad.gradient, ad.raw(lambda x, m: x * m.sum()), ad.AutoJAX(), 1.0, matrix)
    matrix.data *= 3
    assert p(1.0, matrix) == 6


def test_a_constant_with_a_cycle(engine, recwarn):
    constant = {"c": np.array(2.0)}
    constant["self"] = constant
    p = ad.prepare(ad.gradient, lambda x, c: x * c["self"]["c"], engine, 1.0, constant)
    constant["c"] += 1
    assert p(1.0, constant) == 3 and p.info.preparations == 1
    assert sum(w.category is ad.PerformanceWarning for w in recwarn) == (engine.name in ("numpy", "jax"))


def test_a_float_that_changes_and_cannot_be_traced(compiler):
    p = ad.prepare(ad.gradient, lambda x, c: x * math.exp(c), compiler, 1.0, 0.0)
    assert p(1.0, 0.0) == 1 and p.info.compiled
    with pytest.warns(ad.PerformanceWarning):
        assert p(1.0, 1.0) == math.e
    assert p(1.0, 2.0) == math.exp(2) and p.info.preparations == 2


def test_static_data_that_never_compares_equal():
    @dataclasses.dataclass
    class Odd:
        w: float

    ad.tree.register(Odd, lambda odd: ([odd.w], object()), lambda _, children: Odd(*children))
    with pytest.warns(ad.PerformanceWarning):
        p = ad.prepare(ad.gradient, lambda odd: odd.w**2, ad.AutoNumPy(), Odd(1.0))
    assert [p(Odd(w)).w for w in (2.0, 3.0)] == [4, 6] and p.info.preparations == 1


@pytest.mark.parametrize("backend", [ad.AutoAutograd(), ad.AutoTorch(), ad.AutoFiniteDiff()], ids=str)
def test_a_backend_with_no_compiler_does_not_warn(backend):
    p = ad.prepare(ad.gradient, branches, backend, np.ones(2))
    assert_close(p(np.array([1.0, 2.0])), [2.0, 4.0])
    assert not p.info.compiled and "no compiler" in p.info.reason and p.info.preparations == 1


def test_raw_torch_code_follows_its_arguments():
    def f(p, c):
        return (c["scale"] * p["w"] ** p["power"]).sum()

    w, out = torch.tensor([1.0, 2.0]), {"w": torch.zeros(2), "power": None}
    p = ad.prepare(ad.gradient, f, ad.AutoTorch(), {"w": w, "power": 2}, {"scale": 1.0})
    assert p({"w": 2 * w, "power": 2}, {"scale": 0.5})["w"].tolist() == [2, 4]
    assert p({"w": w, "power": 3}, {"scale": w}, out=out)["w"] is out["w"] and out["w"].tolist() == [3, 24]


def test_a_prepared_vjp_says_what_to_prepare_instead(compiler):
    with pytest.warns(ad.PerformanceWarning, match="pullback"):
        p = ad.prepare(ad.vjp, lambda x: x**2, compiler, 1.0)
    assert p(3.0)[1](10.0) == 60


def test_a_fault_in_f_is_raised_and_is_no_warning(engine):
    with pytest.raises(ad.TraceError):
        ad.prepare(ad.gradient, lambda x: x * float(x), engine, 1.0)
    p = ad.prepare(ad.gradient, lambda x, c: x * c["k"], engine, 1.0, {"k": 2})
    with pytest.raises(KeyError):
        p(1.0, {})
    assert p(1.0, {"k": 2}) == 2


def test_a_bad_index_raises_from_compiled_code_and_the_next_call_works(compiler):
    x = np.array([1.0, 2.0, 3.0])
    p = ad.prepare(ad.gradient, lambda x, at: np.sum(x[at] ** 2), compiler, x, np.array([0, 1]))
    for bad in 3, -4, 2**40:
        with pytest.raises(IndexError):
            p(x, np.array([0, bad]))
    assert_close(p(x, np.array([-1, 2])), [0.0, 0.0, 12.0])
    assert p.info.compiled and p.info.preparations == 1


def test_a_failed_factorisation_raises_from_compiled_code(compiler):
    p = ad.prepare(ad.gradient, lambda a: np.sum(np.linalg.cholesky(a)), compiler, np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        p(-np.eye(2))
    assert_close(p(4 * np.eye(2)), [[0.25, 0.0], [0.5, 0.25]])
    assert p.info.compiled


def test_misplaced_arguments_are_named():
    with pytest.raises(TypeError, match="already has f and the backend"):
        ad.prepare(ad.gradient, np.sum, ad.AutoAutograd(), 1.0)(np.sum, ad.AutoAutograd(), 1.0)
    with pytest.raises(ad.StructureError, match=r"prepare\(op, f, backend"):
        ad.prepare(branches, ad.AutoNumPy(), np.ones(2))


def test_a_keyword_of_f_is_pointed_to_partial():
    with pytest.raises(TypeError, match=r"partial\(f, l2="):
        ad.prepare(ad.gradient, lambda x, l2=0.0: l2 * x, ad.AutoNumPy(), 1.0, l2=0.1)
