import dataclasses
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from adinterface.training import SGD, Adam, AdamW, TrainState, setup, train_step, update
from frameworks import torch
from support import assert_close

OPTIMIZERS = [
    (SGD, {}),
    (SGD, {"momentum": 0.9}),
    (Adam, {}),
    (Adam, {"betas": (0.5, 0.9), "eps": 1e-3}),
    (AdamW, {}),
    (AdamW, {"weight_decay": 0.3}),
]


def jax_array(array):
    with jax.enable_x64(True):
        return jnp.array(array)


LIBRARIES = {"numpy": np.array, "torch": torch.tensor, "jax": jax_array}


def schedule(step):
    return 0.1 * 0.9**step


def reference_run(cls, options, start, gradients_at, steps=20):
    """`torch.optim`, with `schedule`."""
    tensors = [torch.tensor(array, requires_grad=True) for array in start]
    optimizer = getattr(torch.optim, cls.__name__)(tensors, lr=1.0, **options)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = schedule(step)
        for tensor, g in zip(tensors, gradients_at(step, [t.detach().numpy() for t in tensors]), strict=True):
            tensor.grad = None if g is None else torch.tensor(g)
        optimizer.step()
    return [tensor.detach().numpy() for tensor in tensors]


@pytest.mark.parametrize("library", ["numpy", "torch", "jax", "numpy in place", "torch in place"])
@pytest.mark.parametrize(("cls", "options"), OPTIMIZERS)
def test_twenty_updates_match_torch_optim(cls, options, library):
    start = [np.array([1.0, -2.0]), np.array(0.5), np.array([1 + 2j, -1j]), np.array([3.0, 4.0])]
    make = LIBRARIES[library.split()[0]]

    def gradients_at(step, arrays):
        gradients = [np.sin(np.asarray(array) + step) for array in arrays]
        return [*gradients[:3], gradients[3] if step % 3 == 1 else None]

    model = [make(array) for array in start]
    opt = setup(cls(schedule, **options), model)
    for step in range(20):
        grads = [None if g is None else make(g) for g in gradients_at(step, model)]
        opt, model = update(opt, model, grads, inplace="in place" in library)
    assert opt.step == 20
    for ours, theirs in zip(model, reference_run(cls, options, start, gradients_at), strict=True):
        assert type(ours) is type(make(theirs))
        assert_close(ours, theirs, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("cls", "options"), [OPTIMIZERS[i] for i in (0, 1, 2, 4)])
def test_twenty_train_steps_match_torch_optim_and_a_schedule_prepares_nothing(cls, options, engine):
    start, runs = [np.array([1.0, -2.0]), np.array(0.5), np.array([1 + 2j, -1j])], []

    def objective(model, params, state, data):
        runs.append(1)
        return (
            np.sum(np.sin(params[0] + data)) + params[1] ** 4 + np.sum(np.abs(params[2] - 3) ** 2),
            state,
            None,
        )

    def gradients_at(step, arrays):
        return np.cos(arrays[0] + step), 4 * arrays[1] ** 3, 2 * (arrays[2] - 3)

    ts = TrainState.create(None, start, None, cls(schedule, **options))
    for step in range(20):
        _, _, ts = train_step(objective, engine, ts, np.array(float(step)))
    for ours, theirs in zip(ts.params, reference_run(cls, options, start, gradients_at), strict=True):
        assert type(ours) is np.ndarray
        assert_close(ours, theirs, rtol=0, atol=1e-10)
    assert len(runs) == (2 if engine.name in ("numpy", "jax") else 20)


@dataclasses.dataclass
class Model:
    w: np.ndarray
    again: np.ndarray
    fixed: np.ndarray
    scale: float
    size: int


def example():
    w = np.array([1.0, 2.0], np.float32)
    g = np.array([1.0, -1.0])
    return Model(w, w, np.ones(2), 3.0, 2), Model(g, g.copy(), g, 1.0, None)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_tie_is_updated_once_and_floats_and_frozen_arrays_never(inplace):
    model, grads = example()
    w, opt = model.w, setup(SGD(0.5, momentum=0.5), model, frozen=lambda path: path == "fixed")
    new_opt, new = update(opt, model, grads, inplace=inplace)
    assert new.w is new.again and new.w.dtype == np.float32 and new.w.tolist() == [0.5, 2.5]
    assert (new.fixed.tolist(), new.scale, new.size) == ([1, 1], 3.0, 2)
    assert (new is model, new_opt is opt, new.w is w) == (inplace,) * 3
    if not inplace:
        assert w.tolist() == [1, 2] and update(opt, model, grads)[1].w.tolist() == [0.5, 2.5]


def test_freezing_one_place_of_a_tie_freezes_it():
    model, grads = example()
    assert update(setup(SGD(0.5), model, lambda path: path == "again"), model, grads)[1].w is model.w


def test_half_precision_does_not_underflow():
    w = np.ones(2, np.float16)
    new = update(setup(Adam(0.25), w), w, np.array([1e-4, 0.0], np.float16))[1]
    assert new.dtype == np.float16 and new.tolist() == [0.75, 1.0]


def test_the_keys_of_a_dict_may_come_in_another_order():
    opt = setup(Adam(0.5), {"b": np.ones(1), "a": np.ones(2)})
    new = update(opt, {"a": np.ones(2), "b": np.ones(1)}, {"b": -np.ones(1), "a": np.ones(2)})[1]
    assert_close(ad.tree.ravel(new)[0], [0.5, 0.5, 1.5])


def test_an_update_can_be_differentiated(run):
    def after_a_step(w):
        _, new = update(setup(SGD(0.1, momentum=0.9), w), w, w**2)
        return np.sum(new)

    assert_close(run(ad.gradient, after_a_step, np.array([1.0, 2.0])), [0.8, 0.6])


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("grads", "message"),
    [
        ({"a": np.ones(2), "b": [np.ones(3)]}, r"grads\.b\[0\] is an array of shape \(3,\), where .* \(2,\)"),
        ({"a": np.ones(2), "b": [1.0]}, r"grads\.b\[0\] is a float"),
        ({"a": np.ones(2), "b": [np.ones(2) * 1j]}, r"grads\.b\[0\] is complex"),
        ({"a": np.ones(2), "b": []}, r"grads\.b is a list of length 0"),
        ({"a": np.ones(2)}, r"grads is a dict with the keys \['a'\]"),
        (None, "grads is None"),
    ],
)
def test_gradients_that_do_not_fit_change_nothing(grads, message, inplace):
    model = {"a": np.ones(2), "b": [np.ones(2)]}
    opt = setup(SGD(1.0, momentum=0.5), model)
    with pytest.raises(ad.StructureError, match=message):
        update(opt, model, grads, inplace=inplace)
    opt, model = update(opt, model, model)
    assert opt.step == 1 and not ad.tree.ravel(model)[0].any()


def test_unequal_gradients_of_a_tie_are_refused():
    model, grads = example()
    grads.again += 1
    with pytest.raises(ad.StructureError, match=r"grads\.w and grads\.again differ"):
        update(setup(SGD(0.5), model), model, grads)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"a": np.ones(2), "b": np.ones(2), "c": np.ones(2)}, r"no state for model\.c"),
        ({"a": np.ones(2)}, "a state for b, which model lacks"),
        ({"a": np.ones(2), "b": np.ones(1)}, r"model\.b has the shape \(1,\), but had \(2,\)"),
    ],
)
def test_another_model_is_refused(model, message):
    with pytest.raises(ad.StructureError, match=message):
        update(setup(Adam(0.1), {"a": np.ones(2), "b": np.ones(2)}), model, model)


@pytest.mark.parametrize("immutable", [jnp.ones(2), np.broadcast_to(1.0, 2), np.float64(1)], ids=type)
def test_an_immutable_array_is_refused_before_any_write(immutable):
    model = [np.ones(2), immutable]
    with pytest.raises(ad.StructureError, match=r"model\[1\] is immutable"):
        update(setup(SGD(0.5), model), model, model, inplace=True)
    assert model[0].tolist() == [1, 1]


def test_nothing_to_train_is_refused():
    with pytest.raises(ad.StructureError, match="no float array"):
        setup(SGD(0.1), {"w": 1.0, "n": np.arange(2)})
    with pytest.raises(ad.StructureError, match="frozen is true for each"):
        setup(SGD(0.1), np.ones(2), lambda path: True)
    with pytest.raises(TypeError, match="such as Adam"):
        setup(np.ones(2), SGD(0.1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: SGD(-1.0),
        lambda: SGD("fast"),
        lambda: SGD(0.1, momentum=float("nan")),
        lambda: Adam(0.1, betas=(0.9, 1.0)),
        lambda: Adam(0.1, betas=0.9),
        lambda: Adam(0.1, eps=-1),
        lambda: AdamW(0.1, weight_decay=-1),
        lambda: update(setup(SGD(lambda step: None), np.ones(1)), np.ones(1), np.ones(1)),
    ],
)
def test_a_bad_setting_is_refused(make):
    with pytest.raises(ValueError, match="must be a"):
        make()


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_in_place_training_keeps_its_buffers(engine, make):
    model = {"w": make([1.0, 2.0])}
    opt, grads = setup(SGD(0.25), model), ad.tree.zeros_like(model)
    w, g = model["w"], grads["w"]
    for _ in range(3):
        grads = ad.gradient(lambda p: (p["w"] ** 2).sum(), engine, model, out=grads)
        opt, model = update(opt, model, grads, inplace=True)
    assert model["w"] is w and grads["w"] is g and w.tolist() == [1 / 8, 2 / 8]


def test_an_update_in_place_never_holds_a_copy_of_the_model():
    model = list(np.ones((40, 10_000)))
    opt = setup(Adam(0.1), model)
    tracemalloc.start()
    update(opt, model, model, inplace=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * model[0].nbytes
