"""A prepared operator follows what `f` names, but not what `f` itself assigns."""

import collections
import contextvars
import dataclasses
import functools
import sys
import threading
import types

import numpy as np
import pytest

import adinterface as ad
from adinterface.training import SGD, TrainState, train_step
from support import assert_close

RATE = 1.0
SETTINGS = {"rate": 1.0, "step": 0}
CALLS = 0


def by_global(x):
    return RATE * x


class Model:
    k = 1.0

    def loss(self, x):
        return self.scaled(x)

    def scaled(self, x):
        return self.factor * x

    @property
    def factor(self):
        return self.k

    def __call__(self, x):
        return self.k * x


class Slotted:
    __slots__ = ("k",)

    def __init__(self):
        self.k = 1.0


def closed_over_number(patch):
    rate = 1.0

    def change():
        nonlocal rate
        rate = 5.0

    return (lambda x: rate * x), (), change


def closed_over_array(patch):
    box = types.SimpleNamespace(inner=types.SimpleNamespace(w=np.ones(1)))
    return (lambda x: np.sum(box.inner.w * x)), (), lambda: setattr(box.inner, "w", np.full(1, 5.0))


def set_global(patch):
    return lambda: patch.setitem(globals(), "RATE", 5.0)


def global_of_a_helper(patch):
    return (lambda x: sum(by_global(item) for item in [x])), (), set_global(patch)


def global_behind_wrappers(patch):
    return functools.partial(ad.portable(ad.checkpoint(by_global))), (), set_global(patch)


def global_of_a_constant(patch):
    return (lambda x, g: g(x)), (by_global,), set_global(patch)


def attribute_of_a_module(patch):
    module = sys.modules[__name__]
    return (lambda x: module.RATE * x), (), set_global(patch)


def helper_replaced(patch):
    return (lambda x: by_global(x)), (), lambda: patch.setitem(globals(), "by_global", lambda x: 5 * x)


def item_of_a_dictionary(patch):
    return (lambda x: SETTINGS["rate"] * x), (), lambda: patch.setitem(SETTINGS, "rate", 5.0)


def item_of_a_list(patch):
    layers = [Model()]
    return (lambda x: sum(layer(x) for layer in layers)), (), lambda: layers.extend([Model()] * 4)


def attribute_of_self(patch):
    model = Model()
    return model.loss, (), lambda: setattr(model, "k", 5.0)


def attribute_of_a_callable(patch):
    model = Model()
    return model, (), lambda: setattr(model, "k", 5.0)


def slot(patch):
    held = Slotted()
    return (lambda x: held.k * x), (), lambda: setattr(held, "k", 5.0)


def class_attribute_shadowed(patch):
    c = Model()
    return (lambda x, c: c.k * x), (c,), lambda: setattr(c, "k", 5.0)


def class_attribute_changed(patch):
    c = Model()
    c.w = np.ones(1)
    return (lambda x, c: c.factor * x), (c,), lambda: patch.setattr(Model, "k", 5.0)


def attribute_that_was_missing(patch):
    c = Model()
    return (lambda x, c: getattr(c, "gain", 1.0) * x), (c,), lambda: setattr(c, "gain", 5.0)


def array_in_a_list_reshaped(patch):
    held = [np.ones(1)]
    return (lambda x: x * (4 * held[0].ndim - 3)), (), lambda: held.__setitem__(0, np.ones((1, 1)))


def item_of_a_librarys_mapping(patch):
    settings = collections.ChainMap(collections.UserDict(k=1.0))
    return (lambda x: settings["k"] * x), (), lambda: settings.update(k=5.0)


def code_reloaded(patch):
    def g(x):
        return x

    return (lambda x: g(x)), (), lambda: setattr(g, "__code__", (lambda x: 5 * x).__code__)


@dataclasses.dataclass
class Gain:
    w1: float = 1.0


def all_attributes(patch):
    c = Gain()
    return (lambda x: x * dataclasses.astuple(c)[0]), (), lambda: setattr(c, "w1", 5.0)


def attribute_by_a_made_name(patch):
    c, layer = Gain(), 1
    return (lambda x: x * getattr(c, f"w{layer}")), (), lambda: setattr(c, "w1", 5.0)


def attribute_in_a_pattern(patch):
    c = Gain()

    def f(x):
        match c:
            case Gain(k):
                return k * x

    return f, (), lambda: setattr(c, "w1", 5.0)


def module_imported_in_f(patch):
    patch.setitem(sys.modules, "some_settings", module := types.ModuleType("some_settings"))
    module.k = 1.0

    def f(x):
        import some_settings

        return some_settings.k * x

    return f, (), lambda: setattr(module, "k", 5.0)


def context_variable(patch):
    k = contextvars.ContextVar("k", default=1.0)
    return (lambda x: k.get() * x), (), lambda: k.set(5.0)


def local_to_a_thread(patch):
    local = threading.local()
    local.k = 1.0
    return (lambda x: local.k * x), (), lambda: setattr(local, "k", 5.0)


def global_of_a_registered_function(patch):
    generic = functools.singledispatch(lambda x: 0 * x)
    generic.register(float, by_global)
    return (lambda x: generic(x)), (), set_global(patch)


RARER_CHANGES = [
    array_in_a_list_reshaped,
    item_of_a_librarys_mapping,
    code_reloaded,
    all_attributes,
    attribute_by_a_made_name,
    attribute_in_a_pattern,
    module_imported_in_f,
    context_variable,
    local_to_a_thread,
    global_of_a_registered_function,
]
CHANGES = [
    closed_over_number,
    closed_over_array,
    global_of_a_helper,
    global_behind_wrappers,
    global_of_a_constant,
    attribute_of_a_module,
    helper_replaced,
    item_of_a_dictionary,
    item_of_a_list,
    attribute_of_self,
    attribute_of_a_callable,
    slot,
    class_attribute_shadowed,
    class_attribute_changed,
    attribute_that_was_missing,
]


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_seen(engine, case, monkeypatch):
    f, constants, change = case(monkeypatch)
    p = ad.prepare(ad.gradient, f, engine, 1.0, *constants)
    assert p(1.0, *constants) == 1
    change()
    assert [p(1.0, *constants) for _ in range(3)] == [5] * 3
    assert p.info.preparations <= 2 and p.info.compiled == (engine.name in ("numpy", "jax"))


@pytest.mark.parametrize("case", RARER_CHANGES)
def test_a_rarer_change_is_seen(case, monkeypatch):
    test_a_change_is_seen(ad.AutoNumPy(), case, monkeypatch)


def test_a_change_before_the_first_call_is_seen(compiler, monkeypatch):
    p = ad.prepare(ad.gradient, by_global, compiler, 1.0)
    set_global(monkeypatch)()
    assert p(1.0) == 5


def test_raw_code_is_followed_too(monkeypatch):
    p = ad.prepare(ad.gradient, ad.raw(by_global), ad.AutoJAX(), 1.0)
    set_global(monkeypatch)()
    assert p(1.0) == 5 and p.info.compiled


def test_a_training_step_follows_its_objective(engine, monkeypatch):
    def objective(model, params, state, data):
        return np.sum(by_global(params)), state, None

    ts = train_step(objective, engine, TrainState.create(None, np.zeros(1), None, SGD(1.0)), None)[2]
    set_global(monkeypatch)()
    assert_close(train_step(objective, engine, ts, None)[2].params, [-6.0])


def test_what_f_assigns_prepares_nothing(engine):
    log, counts, model, total = [], {"calls": 0}, Model(), 0
    model.calls = 0

    def f(x):
        global CALLS
        nonlocal total
        CALLS, total, model.last = CALLS + 1, total + 1, x
        counts["calls"] += 1
        model.calls += 1
        log.append(x)
        return model.k * x**2

    p = ad.prepare(ad.gradient, f, engine, 1.0)
    for x in 1.0, 2.0, 3.0:
        assert p(x) == 2 * f(x) / x
    assert p.info.preparations == 1 and p.info.compiled == (engine.name in ("numpy", "jax"))


def test_counters_in_branches_and_in_rules_prepare_nothing(compiler):
    counts = {"up": 0, "down": 0, "pulled": 0}

    def pull(x, y, dy):
        counts["pulled"] += 1
        return dy

    same = ad.custom_rule(lambda x: x, pull)

    def f(x):
        if x > 0:
            counts["up"] += 1
            return same(x)
        counts["down"] += 1
        return 2 * same(x)

    p = ad.prepare(ad.gradient, f, compiler, 1.0)
    assert [p(x) for x in (1.0, 1.0, -1.0) * 3] == [1, 1, 2] * 3 and p.info.preparations == 2


def test_what_f_does_not_read_is_free_to_change(monkeypatch):
    model = Model()
    p = ad.prepare(ad.gradient, lambda x: model.loss(x) * SETTINGS["rate"], ad.AutoNumPy(), 1.0)
    for step in range(3):
        model.step = step
        monkeypatch.setitem(SETTINGS, "step", step)
        monkeypatch.setitem(SETTINGS, "rate", float("1"))
        assert p(1.0) == 1
    assert p.info.preparations == 1


def test_a_librarys_function_and_a_method_are_not_taken_for_attributes():
    class Fit:
        k, mean, max = 2.0, 0.0, 0.0

        def loss(self, x):
            return self.k * np.mean(x) + x.max()

    fit = Fit()
    fit.mean = fit.max = 1.0
    p = ad.prepare(ad.gradient, fit.loss, ad.AutoNumPy(), np.ones(1))
    fit.mean = fit.max = 3.0
    assert p(np.ones(1)).tolist() == [3] and p.info.preparations == 1


def test_a_switch_keeps_both_programs_and_a_schedule_is_named_once():
    model = Model()
    p = ad.prepare(ad.gradient, model.loss, ad.AutoNumPy(), 1.0)
    for model.k in [2.0, 3.0] * 4:
        assert p(1.0) == model.k
    assert p.info.preparations == 3
    with pytest.warns(ad.PerformanceWarning, match="because k, which f names, keeps changing") as caught:
        for model.k in range(20):
            assert p(1.0) == model.k
    assert len(caught) == 1
