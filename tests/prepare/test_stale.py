"""A prepared operator is never stale: it sees a change to anything that `f` names, or runs uncompiled."""

import array
import configparser
import ctypes
import dataclasses
import io
import itertools
import operator
import os
import sys
import time
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse

import adinterface as ad
from adinterface.training import SGD, TrainState, train_step
from frameworks import nnx, torch


def _tables(prefix):
    return [value for name, value in globals().items() if name.startswith(prefix)]


def row_array(patch):
    w = np.ones(1)
    return (lambda x: np.sum(w * x)), (), lambda: w.fill(5)


def row_polynomial(patch):
    c = np.polynomial.Polynomial([0.0, 1.0])
    return (lambda x, c: c(1.0) * x), (c,), lambda: c.coef.fill(2.5)


def row_beside_a_counter(patch):
    run = {"calls": 0, "weight": 1.0}

    def f(x):
        run["calls"] += 1
        return run["weight"] * x

    return f, (), lambda: run.update(weight=5.0)


def row_beside_a_long_list(patch):
    pairs = [(i, i + 1) for i in range(11_000)]
    cfg = types.SimpleNamespace(opt=types.SimpleNamespace(k=1.0))
    return (lambda x: pairs[0][1] * cfg.opt.k * x), (), lambda: setattr(cfg.opt, "k", 5.0)


def row_attribute_added(patch):
    cfg = types.SimpleNamespace()
    return (lambda x: (cfg.k if hasattr(cfg, "k") else 1.0) * x), (), lambda: setattr(cfg, "k", 5.0)


def row_environment(patch):
    return (lambda x: float(os.environ.get("GAIN", "1")) * x), (), lambda: patch.setenv("GAIN", "5")


def row_data_frame(patch):
    table = pd.DataFrame({"a": [1.0, np.nan], "b": ["u", "v"]})
    return (lambda x: table["a"].sum() * x), (), lambda: table.loc.__setitem__((1, "a"), 4.0)


def also_getenv(patch):
    return (lambda x: float(os.getenv("GAIN", "1")) * x), (), lambda: patch.setenv("GAIN", "5")


def also_read_only_view(patch):
    w = np.ones(1)
    view = np.broadcast_to(w, (4, 1000))
    return (lambda x: view[3, 7] * x), (), lambda: w.fill(5)


def also_strided(patch):
    w = np.ones((4, 6), order="F")
    part = w[::2, 1::2]
    return (lambda x: part[1, 2] * x), (), lambda: w.__setitem__((2, 5), 5)


def also_unlocked(patch):
    w = np.ones(1)
    w.flags.writeable = False
    return (lambda x: w[0] * x), (), lambda: (w.setflags(write=True), w.fill(5))


def also_objects(patch):
    held = np.array([{"k": 1.0}])
    return (lambda x: held[0]["k"] * x), (), lambda: held[0].update(k=5.0)


def also_mask(patch):
    w = np.ma.array([1.0, 4.0], mask=[False, True])
    return (lambda x: w.sum() * x), (), lambda: w.mask.fill(False)


def also_buffer(patch):
    w = array.array("d", [1.0])
    return (lambda x: w[0] * x), (), lambda: w.__setitem__(0, 5.0)


def also_sparse(patch):
    a = scipy.sparse.csr_array(np.eye(1))
    return (lambda x: a.sum() * x), (), lambda: a.data.fill(5)


def also_dictionary_of_keys(patch):
    a = scipy.sparse.dok_array(np.eye(2) / 2)
    return (lambda x: a.sum() * x), (), lambda: a.__setitem__((0, 1), 4.0)


def also_spline(patch):
    line = scipy.interpolate.make_interp_spline([0, 1], [1.0, 1.0], k=1)
    return (lambda x: line(0.5) * x), (), lambda: line.c.fill(5)


def also_cache_that_f_filled(patch):
    box = types.SimpleNamespace(cache=None)

    def f(x):
        if box.cache is None:
            box.cache = np.ones(1)
        return box.cache[0] * x

    return f, (), lambda: box.cache.fill(5)


def also_key_beside_a_log(patch):
    run = {"losses": []}

    def f(x):
        run["losses"].append(x)
        return run.get("gain", 1.0) * x

    return f, (), lambda: run.update(gain=5.0)


def also_setting_of_a_library(patch):
    patch.setattr(sys, "argv", ["fit", "1"])
    return (lambda x: float(sys.argv[1]) * x), (), lambda: sys.argv.__setitem__(1, "5")


def also_attribute_caught(patch):
    class Options:
        pass

    options = Options()

    def f(x):
        try:
            return options.gain * x
        except AttributeError:
            return x

    return f, (), lambda: setattr(options, "gain", 5.0)


def also_poly1d(patch):
    fit = np.poly1d([1.0])
    return (lambda x: fit(2.0) * x), (), lambda: fit.coeffs.fill(5)


def also_weak_reference(patch):
    w = np.ones(1)
    weak = weakref.ref(w)
    return (lambda x: weak()[0] * x), (), lambda: w.fill(5)


def also_view_of_a_dictionary(patch):
    gains = {"a": 1.0}
    values = gains.values()
    return (lambda x: sum(values) * x), (), lambda: gains.update(b=4.0)


def also_config_parser(patch):
    parser = configparser.ConfigParser({"k": "1"})
    return (lambda x: parser.getfloat("DEFAULT", "k") * x), (), lambda: parser.set("DEFAULT", "k", "5")


def also_field_in_c(patch):
    k = ctypes.c_double(1.0)
    return (lambda x: k.value * x), (), lambda: setattr(k, "value", 5.0)


def also_default_argument(patch):
    def f(x, k=1.0):
        return k * x

    return f, (), lambda: setattr(f, "__defaults__", (5.0,))


def also_name_put_together(patch):
    cfg = types.SimpleNamespace(heat_gain=1.0)
    return (lambda x: getattr(cfg, f"{'HEAT'.lower()}_gain") * x), (), lambda: setattr(cfg, "heat_gain", 5.0)


def also_leaves(patch):
    model = dataclasses.make_dataclass("Model", ["w"])(np.ones(1))
    return (lambda x: ad.tree.leaves(model)[0][0] * x), (), lambda: model.w.fill(5)


def also_training_state(patch):
    ts = TrainState.create(None, np.ones(1), {}, SGD(0.1))
    return (lambda x: ts.params[0] * x), (), lambda: ts.params.fill(5)


def also_attributes_of_a_table(patch):
    table = pd.DataFrame({"a": [1.0]})
    return (lambda x: table.attrs.get("k", 1.0) * x), (), lambda: table.attrs.update(k=5.0)


def also_getter_made_before(patch):
    cfg, getter = types.SimpleNamespace(gain=1.0), operator.attrgetter("gain")
    return (lambda x: getter(cfg) * x), (), lambda: setattr(cfg, "gain", 5.0)


def also_python_ufunc(patch):
    w = np.ones(1)
    scaled = np.frompyfunc(lambda t: w[0] * t, 1, 1)
    return (lambda x: scaled(1.0) * x), (), lambda: w.fill(5)


@dataclasses.dataclass
class Options:
    gain: float = 1.0


def also_equality_of_dataclasses(patch):
    chosen, usual = Options(), Options()
    return (lambda x: x if chosen == usual else 5 * x), (), lambda: setattr(chosen, "gain", 2.0)


@pytest.mark.parametrize("case", _tables("row_"))
def test_a_change_is_seen(engine, case, monkeypatch):
    f, constants, change = case(monkeypatch)
    p = ad.prepare(ad.gradient, f, engine, 1.0, *constants)
    assert [p(1.0, *constants) for _ in range(2)] == [1, 1] and p.info.preparations == 1
    change()
    assert [p(1.0, *constants) for _ in range(3)] == [5] * 3
    assert ad.gradient(f, engine, 1.0, *constants) == 5
    assert p.info.preparations <= 2 and p.info.compiled == (engine.name in ("numpy", "jax"))


@pytest.mark.parametrize("case", _tables("also_"))
def test_a_rarer_change_is_seen(case, monkeypatch):
    test_a_change_is_seen(ad.AutoNumPy(), case, monkeypatch)


def test_a_closed_over_nnx_model_is_followed():
    import jax.numpy as jnp

    model = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
    p = ad.prepare(ad.gradient, lambda x: jnp.sum(model(x)), ad.AutoJAX(), x := jnp.ones(2))
    assert np.array_equal(p(x), model.kernel[...][:, 0]) and p.info.preparations == 1
    nnx.update(model, {"kernel": jnp.full((2, 1), 5.0, jnp.float32)})
    assert p(x).tolist() == p(x).tolist() == [5, 5] and p.info.compiled and p.info.preparations == 2


def test_a_closed_over_tensor_is_followed():
    layer = torch.nn.Linear(1, 1)
    p = ad.prepare(ad.gradient, lambda x: layer.weight.item() * x, ad.AutoNumPy(), 1.0)
    layer.weight.data.fill_(5)
    assert p(1.0) == p(1.0) == 5 and p.info.preparations == 2


def test_a_counter_that_f_reads_is_never_frozen(compiler):
    steps = 0

    def warming_up(x):
        nonlocal steps
        steps += 1
        return x if steps < 20 else 5 * x

    with pytest.warns(ad.PerformanceWarning, match="keeps state in steps"):
        p = ad.prepare(ad.gradient, warming_up, compiler, 1.0)
    assert [p(1.0) for _ in range(20)][::19] == [1, 5]


def test_scratch_that_f_overwrites_still_compiles():
    class Net:
        def __call__(self, x):
            self.layers, self.total = [], 0.0
            for _ in range(2):
                self.layers.append(2 * x)
                self.total += self.layers[-1]
            return self.total

    p = ad.prepare(ad.gradient, net := Net(), ad.AutoNumPy(), 1.0)
    assert [p(x) + 0 * net(x) for x in (1.0, 2.0, 3.0)] == [4] * 3
    assert p.info.compiled and p.info.preparations == 1


@pytest.mark.parametrize("cause", ["names flat", "names eval", "names closed", "keeps state in batches"])
def test_what_cannot_be_followed_runs_uncompiled(cause):
    w = np.ones(1)
    flat, batches = w.flat, iter(lambda: w[0], None)
    (closed := memoryview(b"")).release()
    f = {
        "closed": lambda x: w[0] * x * (closed is not None),
        "flat": lambda x: flat[0] * x,
        "eval": lambda x: eval("w[0]", {"w": w}) * x,
        "batches": lambda x: sum(itertools.islice(batches, 1)) * x,
    }[cause.split()[-1]]
    with pytest.warns(ad.PerformanceWarning, match=cause):
        p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), 1.0)
    w[0] = 5
    assert p(1.0) == 5


@pytest.mark.parametrize("reader", ["open", "loadtxt", "read_text", "getvalue", "time"])
def test_what_reads_a_file_or_the_clock_runs_uncompiled(reader, tmp_path, monkeypatch):
    path, text = tmp_path / "gain.txt", io.StringIO("1")
    path.write_text("1")

    def opening(x):
        with open(path) as file:
            return float(file.read()) * x

    f = {
        "open": opening,
        "loadtxt": lambda x: np.loadtxt(path) * x,
        "read_text": lambda x: float(path.read_text()) * x,
        "getvalue": lambda x: float(text.getvalue()) * x,
        "time": lambda x: x if time.time() > 0 else 5 * x,
    }[reader]
    with pytest.warns(ad.PerformanceWarning, match=f"names {reader}"):
        p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), 1.0)
    path.write_text("5")
    text.write("5")
    monkeypatch.setattr(time, "time", lambda: -1.0)
    assert p(1.0) == 5


def test_a_variable_may_have_the_name_of_a_reader():
    load, beam = np.ones(1), types.SimpleNamespace(time=2.0)
    assert ad.prepare(ad.gradient, lambda x: load[0] * beam.time * x, ad.AutoNumPy(), 1.0).info.compiled


@pytest.mark.parametrize("kind", ["own", "installed", "many_modules", "large"])
def test_only_the_users_own_package_is_scanned(kind, tmp_path, monkeypatch):
    name = f"{kind}_package"
    (tmp_path / name).mkdir()
    parts = "[(lambda: i) for i in range(600)]" if kind == "large" else "[]"
    source = f"K = J = 1.0\nPARTS = {parts}\ndef scaled(x):\n    return J * x + 0 * len(PARTS)\n"
    (tmp_path / name / "__init__.py").write_text(source)
    if kind == "installed":
        (tmp_path / "a-1.dist-info").mkdir()
        (tmp_path / "a-1.dist-info" / "RECORD").write_text(f"{name}/__init__.py,,\n")
    for i in range(60 if kind == "many_modules" else 0):
        monkeypatch.setitem(sys.modules, f"{name}.part{i}", types.ModuleType(f"{name}.part{i}"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, name, package := __import__(name))
    p = ad.prepare(ad.gradient, lambda x: package.K * package.scaled(x), ad.AutoNumPy(), 1.0)
    package.K = 5.0
    assert p(1.0) == 5
    package.J = 2.0
    p(1.0)
    assert p.info.preparations == (3 if kind in ("own", "many_modules") else 2)


def test_the_package_of_an_objective_is_the_users_own(tmp_path, monkeypatch):
    source = "K = 1.0\ndef objective(model, params, state, data):\n    return K * params[0], state, None\n"
    (tmp_path / "fitting.py").write_text(source)
    (tmp_path / "a-1.dist-info").mkdir()
    (tmp_path / "a-1.dist-info" / "RECORD").write_text("fitting.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "fitting", package := __import__("fitting"))
    ts = TrainState.create(None, np.zeros(1), None, SGD(1.0))
    for gain in 1.0, 5.0:
        package.K = gain
        ts = train_step(package.objective, ad.AutoNumPy(), ts, None)[2]
    assert ts.params == -6
