import collections
import dataclasses
import functools
import types
import typing

import attrs
import numpy as np
import pytest

import adinterface as ad
from support import assert_close

Pair = collections.namedtuple("Pair", "w b")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: np.ndarray
    b: float


@dataclasses.dataclass
class Checked(typing.Generic[typing.AnyStr]):
    w: np.ndarray
    b: float

    def __post_init__(self):
        self.w, self.b = np.asarray(self.w, dtype=float), float(self.b)


@attrs.frozen
class Attrs:
    w: np.ndarray = attrs.field(validator=attrs.validators.instance_of(np.ndarray))
    b: float


class Plain:
    def __init__(self, w, b):
        assert isinstance(w, np.ndarray)
        self.w, self.b = w, b


class Slotted:
    __slots__ = "b", "w"

    def __init__(self, w, b):
        self.w, self.b = w, b


class Bunch(dict):
    def __init__(self, w, b):
        super().__init__(w=w, b=b)
        self.__dict__ = self


class Hidden:
    def __init__(self, w, b):
        self.w, self.b, self.me = w, b, self


ad.tree.register(Hidden, lambda h: ([h.w, h.b], None), lambda _, children: Hidden(*children))


def by_name(x):
    return x.w, x.b


def by_key(x):
    return x["w"], x["b"]


KINDS = {
    "dict": (lambda w, b: {"w": w, "b": b}, by_key),
    "mixed keys": (lambda w, b: {(1, "'\n"): w, None: b}, lambda x: tuple(x.values())),
    "ordered": (lambda w, b: collections.OrderedDict(w=w, b=b), by_key),
    "default": (lambda w, b: collections.defaultdict(list, w=w, b=b), by_key),
    "proxy": (lambda w, b: types.MappingProxyType({"w": w, "b": b}), by_key),
    "user dict": (lambda w, b: collections.UserDict(w=w, b=b), by_key),
    "bunch": (Bunch, by_name),
    "list": (lambda w, b: [w, b], tuple),
    "tuple": (lambda w, b: (w, b), tuple),
    "deque": (lambda w, b: collections.deque([w, b], 5), tuple),
    "named tuple": (Pair, by_name),
    "frozen slots": (Frozen, by_name),
    "post init": (Checked[str], by_name),
    "attrs": (Attrs, by_name),
    "namespace": (lambda w, b: types.SimpleNamespace(w=w, b=b), by_name),
    "plain": (Plain, by_name),
    "slotted": (Slotted, by_name),
    "registered": (Hidden, by_name),
}


def test_every_kind_of_container_is_differentiated_and_comes_back_as_itself(run):
    x = {name: make(np.array([1.0, n]), n + 0.5) for n, (name, (make, _)) in enumerate(KINDS.items())}

    def f(p):
        assert all(type(p[name]) is type(x[name]) for name in x)
        return sum(np.sum(w * w) * b for w, b in (read(p[name]) for name, (_, read) in KINDS.items()))

    g = run(ad.gradient, f, x)
    assert list(g) == list(x)
    for n, (name, (_, read)) in enumerate(KINDS.items()):
        dw, db = read(g[name])
        assert type(g[name]) is type(x[name]) and type(dw) is np.ndarray and type(db) is float
        assert_close(dw, 2 * (n + 0.5) * np.array([1.0, n]))
        assert db == 1 + n * n
    assert g["default"].default_factory is list and g["deque"].maxlen == 5


def test_a_dict_keeps_its_order(run):
    def f(p):
        u, v = p.values()
        return u + 10 * v

    assert list(run(ad.gradient, f, {"z": 1.0, "a": 1.0}).items()) == [("z", 1.0), ("a", 10.0)]


def test_other_leaves_reach_f_unchanged_and_are_none_in_the_gradient(run):
    options = Plain.__new__(Plain)
    options.rate = 0.5
    others = {"n": 2, "on": True, "name": "a", "act": np.tanh, "no": None, "options": options}

    def f(p):
        assert all(p[key] is value for key, value in others.items())
        return np.sum(p["w"][p["at"]] ** p["n"]) * float(p["options"].rate)

    g = run(ad.gradient, f, {"w": np.array([1.0, 3.0]), "at": np.array([1]), **others, "empty": []})
    assert_close(g.pop("w"), [0.0, 3.0])
    assert g == {"at": None, **dict.fromkeys(others), "empty": []}


@dataclasses.dataclass
class Scaled:
    w: np.ndarray
    scale: float = dataclasses.field(metadata={"static": True})
    table: np.ndarray = dataclasses.field(metadata={"static": True})


def test_a_static_field_is_not_differentiated_and_keeps_its_value(run):
    x = Scaled(np.array([1.0, 2.0]), 3.0, np.array([10.0, 1.0]))
    g = run(ad.gradient, lambda p: float(p.scale) * np.sum(p.w * p.table), x)
    assert_close(g.w, [30.0, 3.0])
    assert g.scale == 3.0
    assert_close(g.table, [10.0, 1.0])


def test_float_of_a_field_names_static():
    with pytest.raises(ad.TraceError, match="static"):
        ad.gradient(lambda p: np.sum(p.w) * float(p.b), ad.AutoNumPy(), Frozen(np.ones(2), 2.0))


def test_a_python_float_promotes_weakly_and_is_rebound(run):
    def f(p):
        scale = p["s"]
        scale += 1
        return np.sum(p["w"] * scale * p["s"])

    y, g = run(ad.value_and_gradient, f, {"w": np.ones(2, np.float32), "s": 2.0})
    assert (y.dtype, y, g["w"].dtype, type(g["s"]), g["s"]) == (np.float32, 12, np.float32, float, 10)


def test_a_cached_property_is_computed_again(run):
    class Cached(Plain):
        @functools.cached_property
        def total(self):
            return np.sum(self.w**2)

    x = Cached(np.array([1.0, 2.0]), None)
    assert x.total == 5
    assert_close(run(ad.gradient, lambda p: p.total, x).w, [2.0, 4.0])


def test_a_type_registered_with_jax_opens_as_jax_opens_it(run):
    import jax

    @functools.partial(jax.tree_util.register_dataclass, data_fields=["w"], meta_fields=["scale"])
    @dataclasses.dataclass
    class Registered:
        w: np.ndarray
        scale: float

    g = run(ad.gradient, lambda p: float(p.scale) * np.sum(p.w), Registered(np.ones(2), 3.0))
    assert_close(g.w, [3.0, 3.0])
    assert g.scale == 3.0


def nested(levels):
    x = np.ones(1)
    for _ in range(levels):
        x = [x]
    return x


def test_two_hundred_levels_work_and_one_more_is_refused(run):
    def f(x):
        return 3 * np.sum(ad.tree.leaves(x)[0])

    assert_close(ad.tree.leaves(run(ad.gradient, f, nested(200)))[0], [3.0])
    with pytest.raises(ad.StructureError, match="more than 200 levels"):
        run(ad.gradient, f, nested(201))


def test_a_cycle_is_refused_with_its_path(run):
    x = {"layers": [Plain(np.ones(1), None)]}
    x["layers"][0].b = x
    with pytest.raises(ad.StructureError, match=r"x\.layers\[0\]\.b is x again"):
        run(ad.gradient, np.sum, x)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: np.ma.array([1.0, 2.0], mask=[0, 1]), r"x\.a\[0\]\.filled"),
        (lambda: np.matrix([[1.0]]), r"np\.asarray\(x\.a\[0\]\)"),
        (lambda: np.array([1.0], object), r"x\.a\[0\]\.astype\(float\)"),
        (lambda: np.zeros(1, [("u", float)]), r"x\.a\[0\]\.astype\(float\)"),
        (lambda: np.arange(2), r"x\.a\[0\]\.astype\(float\)"),
    ],
)
def test_an_odd_array_is_refused_with_a_remedy(run, make, remedy):
    with pytest.raises(ad.StructureError, match=remedy):
        run(ad.gradient, lambda p: np.sum(p["a"][0]), {"a": [make()]})


@pytest.mark.filterwarnings("error")
def test_any_memory_layout_acts_as_a_plain_copy(run, tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    mapped = np.memmap(tmp_path / "values", float, "w+", shape=(2, 3))
    mapped[:] = values
    x = [
        np.asfortranarray(values),
        values[::-1],
        np.broadcast_to(values[0], (2, 3)),
        values.astype(">f8"),
        mapped,
    ]
    x += [np.zeros((0, 3)), np.array(2.0), np.float32(2.0)]
    g = run(ad.gradient, lambda p: sum(np.sum(a * a) for a in p), x)
    for array, gradient in zip(x, g, strict=True):
        assert_close(gradient, 2 * array)
    assert all(type(array) is np.ndarray and array.flags.writeable for array in g[:-1])
    assert type(g[-1]) is np.float32
