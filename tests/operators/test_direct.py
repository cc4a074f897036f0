"""The short way that prepared gradients of raw PyTorch code take."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import adinterface as ad
from adinterface._call.call import Call
from frameworks import torch
from support import assert_close

TORCH = ad.AutoTorch()


@dataclass
class Model:
    w: torch.Tensor
    tied: torch.Tensor
    unused: torch.Tensor
    power: int
    name: str = field(default="a", metadata={"static": True})


def model_at(values):
    w = torch.tensor(values, requires_grad=True)
    return Model(w, w, torch.ones(1), 3)


def loss(model, c, calls):
    calls.append(1)
    return torch.sum(c * model.w**model.power + model.tied), {"w": model.w, "n": 1}


def test_it_gives_what_the_operator_gives(monkeypatch):
    calls, model = [], model_at([1.0, 2.0])
    prepared = ad.prepare(
        ad.value_and_gradient,
        lambda m, c: loss(m, c, calls),
        TORCH,
        model_at([0.0, 0.0]),
        torch.ones(2),
        has_aux=True,
    )
    calls.clear()
    monkeypatch.delattr(Call, "function")
    (value, aux), gradient = prepared(model, model.w)
    assert value == 20 and value.requires_grad and calls == [1]
    assert_close(gradient.w, [4, 25])
    assert_close(gradient.unused, [0])
    assert gradient.tied is gradient.w and gradient.power is None and gradient.name == "a"
    assert_close(aux["w"], [1, 2])
    assert aux["n"] == 1 and aux["w"].data_ptr() != model.w.data_ptr() and model.w.grad is None


def test_it_steps_aside_where_it_does_not_apply():
    x = torch.tensor([1.0, 2.0])
    prepared = ad.prepare(
        ad.gradient, lambda x, c: x @ c if x[0] > 0 else 1.0 if x[0] == 0 else x, TORCH, x, x
    )
    assert_close(prepared(0 * x, x), [0, 0])
    with pytest.raises(ad.StructureError, match="one real number"):
        prepared(-x, x)
    with torch.inference_mode():
        frozen = x.clone()
    assert_close(prepared(frozen, x), [1, 2])
    assert_close(prepared(x, frozen), [1, 2])
    assert_close(prepared(x, np.float32([3, 4])), [3, 4])
    assert_close(torch.func.jacrev(lambda c: prepared(x, c))(x), np.eye(2))


def test_operators_and_rules_work_inside_it():
    x, cube = torch.tensor([1.0, 2.0]), ad.custom_rule(lambda x: x**3, lambda x, y, dy: 3 * x**2 * dy)

    def f(x):
        return torch.sum(ad.gradient(lambda y: torch.sum(x * y * y), TORCH, x) + cube(x))

    assert_close(ad.prepare(ad.gradient, f, TORCH, 2 * x)(x), [7, 20])
