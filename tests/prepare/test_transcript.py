"""Prepared portable code on PyTorch: its calls are noted once, and repeated."""

import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close

TORCH = ad.AutoTorch()


def test_f_runs_no_more_and_every_argument_stays_an_input():
    runs = []

    def f(p, c):
        runs.append(1)
        return np.sum(c * p["w"][p["at"]] ** 2), {"size": np.sum(c)}

    def point(n):
        return {"w": np.array([1.0, n]), "unused": n, "at": np.array([int(n) % 2])}, np.array([n])

    p = ad.prepare(ad.value_and_gradient, f, TORCH, *point(1.0), has_aux=True)
    runs.clear()
    for n, value, slope in (2.0, 2, [4.0, 0.0]), (3.0, 27, [0.0, 18.0]):
        (y, aux), g = p(*point(n))
        assert (y, aux, g["unused"], g["at"]) == (value, {"size": n}, 0, None)
        assert_close(g["w"], slope)
    assert not runs and not p.info.compiled and p.info.preparations == 1


def test_a_bad_index_raises_and_the_next_call_works():
    x = np.array([1.0, 2.0])
    p = ad.prepare(ad.gradient, lambda x, at: np.sum(x[at] ** 2), TORCH, x, np.array([0]))
    with pytest.raises(IndexError):
        p(x, np.array([2]))
    assert_close(p(x, np.array([-1])), [0.0, 4.0])


def test_a_value_that_keeps_changing_gives_no_warning():
    p = ad.prepare(ad.gradient, lambda x, n: x * n, TORCH, 1.0, 0)
    assert [p(1.0, n) for n in range(40)] == list(range(40))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_pytorchs_modes_change_nothing(mode):
    with mode():
        x = torch.tensor([1.0, 2.0])
        p = ad.prepare(ad.gradient, ad.portable(lambda x, c: np.sum(c * x**2 * [1, 2])), TORCH, x, x)
        assert p(x, x).tolist() == [2, 16]
    assert p(x, 2 * x).tolist() == [4, 32]


@pytest.mark.parametrize("wrap", [ad.portable, ad.raw])
def test_inside_torch_func_it_is_differentiated(wrap):
    x = torch.tensor([1.0, 2.0])
    p = ad.prepare(ad.gradient, wrap(lambda x: (x**3).sum()), TORCH, x)
    assert torch.func.grad(lambda x: p(x).sum())(x).tolist() == [6, 12]
    assert torch.func.vmap(p)(torch.stack([x, 2 * x])).tolist() == [[3, 12], [12, 48]]


def test_numpy_arguments_inside_torch_func():
    p = ad.prepare(ad.gradient, lambda x: np.sum(x**3), TORCH, np.ones(2))
    slope = torch.func.grad(lambda t: (t * torch.as_tensor(p(np.array([1.0, 2.0])))).sum())(torch.ones(2))
    assert slope.tolist() == [3, 12]


@pytest.mark.parametrize("library", [np, torch])
def test_results_share_no_memory_with_each_other_or_the_seed(library):
    x, seed = [library.ones(3), library.ones(3)], library.ones(3)
    pull = ad.prepare(ad.pullback, lambda x: x[0] + x[1], ad.AutoTorch())
    total = ad.prepare(ad.gradient, lambda x: ((x[0] + x[1]) ** 2).sum(), ad.AutoTorch())
    raw = ad.gradient(ad.raw(lambda x: ((x[0] + x[1]) ** 2).sum()), ad.AutoTorch(), x)
    for first, second in pull(x, seed), total(x), raw:
        before = second.tolist()
        first += 1
        assert second.tolist() == before
        second += 1
    assert seed.tolist() == [1] * 3 and total(x)[0].tolist() == [4] * 3
