"""What a function names outside its arguments: variables, attributes and items, however far away."""

from __future__ import annotations

import collections
import contextvars
import functools
import operator
import random
import sys
import sysconfig
import threading
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from adinterface._compat.bytecode import cells_of
from adinterface._compat.code_names import CodeNames, names_in
from adinterface._compat.frames import LIBRARIES
from adinterface._core.traced import TracedArray
from adinterface._libraries import library_of
from adinterface._pytree.keys import value_key

_MISSING: Any = object()
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_VALUES = frozenset({type(None), bool, int, float, complex, str, bytes, np.float64, np.float32, np.int64})
_ATOMS = _VALUES | {np.ndarray, np.ufunc, TracedArray}
_CONTAINERS = list, dict, set, collections.deque
_GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
_BY_STRING = frozenset({"getattr", "hasattr", "attrgetter"})
_ALL_AT_ONCE = frozenset({"vars", "__dict__", "asdict", "astuple", "fields"})
# Special methods that name every field of a dataclass, and seldom bear on a result.
_HOUSEKEEPING = frozenset(
    {"__init__", "__new__", "__post_init__", "__eq__", "__hash__", "__repr__", "__str__"}
    | {"__setattr__", "__delattr__", "__getstate__", "__setstate__"}
)
# Beyond this many objects, what they hold is not followed.
_MOST_OBJECTS = 10_000
# More numbers than this are compared by ==, which is ten times as quick, but takes 1 for 1.0.
_FEW_ITEMS = 16


class Slot(NamedTuple):
    """One place that `f` may read, and what it held.

    Attributes:
        test: An expression in `owner`, `key` and `value` that is true while nothing has changed.
    """

    label: str
    test: str
    owner: Any
    key: Any
    value: Any

    @property
    def place(self) -> Hashable:
        return id(self.owner), self.test, self.key

    @property
    def expression(self) -> str:
        return _ABSENT.get(self.test, self.test) if self.value is _MISSING else self.test


_ITEM = "(v := {owner}[{key}]) is {value} or same(v, {value})"
_ATTRIBUTE = "(v := {owner}.__dict__[{key}]) is {value} or same(v, {value})"
_CELL = "(v := {owner}.cell_contents) is {value} or same(v, {value})"
_MEMBER = "(v := getattr({owner}, {key}, missing)) is {value} or same(v, {value})"
_ABSENT = {_ITEM: "{key} not in {owner}", _ATTRIBUTE: "{key} not in {owner}.__dict__"}
_CONTENTS = "len({owner}) == len({value}) and (all(map(is_, {owner}, {value})) or alike({owner}, {value}))"
_ENTRIES = (
    "list({owner}) == {value}[0] and "
    "(all(map(is_, {owner}.values(), {value}[1])) or alike({owner}.values(), {value}[1]))"
)
_EQUAL = "{owner} == {value}"
_CODE = "{owner}.__code__ is {value}"
_CONTEXT = "(v := {owner}.get(missing)) is {value} or same(v, {value})"


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) in _VALUES and value_key(a) == value_key(b))


HELPERS = {
    "missing": _MISSING,
    "same": _same,
    "is_": operator.is_,
    "alike": lambda a, b: all(map(_same, a, b)),
}
"""What the tests of slots refer to."""


class Walk:
    """Finds the slots that can be reached from some objects by the names in the code that is reached.

    Attributes:
        generators: The sources of random numbers among what it reached.
    """

    def __init__(self, roots: Iterable[Any], package: str = "") -> None:
        """`package` is the user's, even if it is installed."""
        self.slots: list[Slot] = []
        self.generators: list[Any] = []
        self.names_read = CodeNames()
        self._package = package
        self._seen: dict[int, Any] = {}
        self._holders: list[tuple[Any, set[str]]] = []
        self._indexed: list[tuple[str, Any, set[Hashable]]] = []
        self._pending = collections.deque(("", root) for root in roots)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            # The code found since may name more of what was found before.
            for holder, done in self._holders:
                self._attributes(holder, done)
            for name, mapping, keys in self._indexed:
                self._items(name, mapping, keys)

    @property
    def says_random(self) -> bool:
        """Whether the code has anything to do with a module of random numbers."""
        return "random" in self.names_read.words | self.names_read.methods

    def _is_users(self, module: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in LIBRARIES or package in sys.stdlib_module_names - {"__main__"}:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._package or not file.startswith(_INSTALLED)

    def _watch(self, label: str, test: str, owner: Any, key: Any, value: Any) -> None:
        self.slots.append(Slot(label, test, owner, key, value))
        self._pending.append((label, value))

    def _visit(self, name: str, value: Any) -> None:
        cls = type(value)
        if cls is str:
            self.names_read.strings.add(value)
        if cls in _ATOMS or value is _MISSING or len(self._seen) > _MOST_OBJECTS:
            return
        if cls is dict and self.names_read.keys.get(name) is not None:
            self._indexed.append((name, value, set()))
            return
        if self._seen.setdefault(id(value), mark := (value,)) is not mark:
            return
        if isinstance(value, _GENERATORS):
            self.generators += [] if isinstance(value, random.SystemRandom) else [value]
        elif cls is types.FunctionType:
            self._function(value)
        elif cls is types.ModuleType or isinstance(value, type):
            self._namespace(value)
        elif cls is contextvars.ContextVar:
            self._watch(name, _CONTEXT, value, None, value.get(_MISSING))
        elif library_of(value) is None:
            self._object(name, value)

    def _function(self, function: types.FunctionType) -> None:
        is_users = self._is_users(function.__globals__.get("__name__"))
        for name, cell in cells_of(function).items():
            try:
                value = cell.cell_contents
            except ValueError:
                continue
            if is_users:
                self._watch(name, _CELL, cell, None, value)
            elif callable(value):  # A library's wrapper may hold the user's function.
                self._pending.append((name, value))
            elif type(value) is dict and function.__name__ == "dispatch":
                self._pending += [(name, item) for item in value.values()]
        if "random" in str(function.__module__):
            self.names_read.words.add("random")
        if is_users:
            names_read = names_in(function)
            self.names_read.add(names_read)
            for name, words in names_read.under.items():
                # The mean of `np.mean` is no reason to follow `self.mean`, which may change at every call.
                owner = function.__globals__.get(name)
                is_library = type(owner) is types.ModuleType and not self._is_users(owner.__name__)
                self.names_read.words |= words & {"random", *_ALL_AT_ONCE} if is_library else words
            # A notebook that reloads a module gives its old functions the new code.
            self.slots.append(Slot(function.__name__, _CODE, function, None, function.__code__))
            self._pending += [(name, sys.modules.get(name)) for name in sorted(names_read.imports)]
            for name in sorted(names_read.globals & function.__globals__.keys()):
                self._watch(name, _ITEM, function.__globals__, name, function.__globals__[name])
            defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
            self._pending += [("a default argument", value) for value in defaults]
            self._holders.append((function, set()))

    def _namespace(self, value: Any) -> None:
        if isinstance(value, type):
            self._holders += [(base, set()) for base in value.__mro__ if self._is_users(base.__module__)]
        elif self._is_users(value.__name__):
            self._holders.append((value, set()))
        elif "random" in value.__name__:
            self.names_read.words.add("random")

    def _object(self, name: str, value: Any) -> None:
        if isinstance(value, _CONTAINERS):
            self._contents(name, value)
        elif isinstance(value, tuple | frozenset):
            self._follow(name, value)
        elif isinstance(value, functools.partial):
            self._pending += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._pending += [(name, value.__self__), (name, getattr(value, "__func__", None))]
        elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            self._pending += [(name, getattr(value, part, None)) for part in ("fget", "func", "__func__")]
            return
        cls = type(value)
        if cls.__module__ == "builtins":
            return
        self._pending.append((name, cls))
        if callable(value) and not self._is_users(cls.__module__):  # It may wrap the user's function.
            self._pending += [(name, part) for part in _own(value).values() if callable(part)]
        if str(cls.__module__).partition(".")[0] != "adinterface":
            self._holders.append((value, set()))

    def _contents(self, name: str, container: Any) -> None:
        items = list(container.values() if isinstance(container, dict) else container)
        if isinstance(container, set) or (len(items) > _FEW_ITEMS and _VALUES.issuperset(map(type, items))):
            kind = next(kind for kind in _CONTAINERS if isinstance(container, kind))
            self.slots.append(Slot(name, _EQUAL, container, None, kind(container)))
        elif isinstance(container, dict):
            self.slots.append(Slot(name, _ENTRIES, container, None, (keys := list(container), items)))
            self._follow(name, keys)
        else:
            self.slots.append(Slot(name, _CONTENTS, container, None, items))
        self._follow(name, items)

    def _follow(self, name: str, items: Iterable[Any]) -> None:
        self._pending += [(name, item) for item in items if type(item) not in _ATOMS or type(item) is str]

    def _items(self, name: str, mapping: dict[Any, Any], done: set[Hashable]) -> None:
        """Watch the items of a dictionary that the code asks for, so that the others are free to change."""
        keys = self.names_read.keys[name]
        if keys is None and id(mapping) not in self._seen:
            self._pending.append((name, mapping))
        for key in sorted((keys or done) - done, key=str):
            done.add(key)
            self._watch(f"{name}[{key!r}]", _ITEM, mapping, key, mapping.get(key, _MISSING))

    def _attributes(self, holder: Any, done: set[str]) -> None:
        own, names_read, is_class = _own(holder), self.names_read, isinstance(holder, type)
        asked = names_read.strings if names_read.globals & _BY_STRING else set()
        names = names_read.words | asked
        names |= {name for name in names_read.methods if name not in own or _may_be_called(own[name])}
        if asked:  # A name may be put together, as in f"w{i}".
            names |= {name for name in own if name.rstrip("0123456789") in asked}
        if not is_class and type(holder) is not types.ModuleType:
            if _ALL_AT_ONCE & (names_read.globals | names_read.words) and not callable(holder):
                names |= own.keys()
            # A library's mapping, such as a UserDict, keeps its items in an attribute.
            for base in _bases(holder):
                if type(lookup := vars(base).get("__getitem__")) is types.FunctionType:
                    names |= names_in(lookup).words
        if is_class:
            called = {name for name, value in own.items() if name.endswith("__") and callable(value)}
            names |= {"forward"} | called - _HOUSEKEEPING
        is_users = self._is_users((holder if is_class else type(holder)).__module__)
        is_open = is_users and isinstance(getattr(holder, "__dict__", None), Mapping)
        for name in sorted(names - done):
            inherited = next((vars(base)[name] for base in _bases(holder) if name in vars(base)), _MISSING)
            # An attribute that is given to it later would hide its class's, or a default.
            may_come = name in asked if inherited is _MISSING else not hasattr(type(inherited), "__set__")
            if isinstance(holder, threading.local) and name in own:
                self._watch(name, _MEMBER, holder, name, own[name])
            elif name in own or (is_open and may_come):
                self._watch(name, _ATTRIBUTE, holder, name, own.get(name, _MISSING))
            elif is_users and type(inherited) is types.MemberDescriptorType:
                self._watch(name, _MEMBER, holder, name, getattr(holder, name, _MISSING))
            else:
                continue
            done.add(name)


def _may_be_called(attribute: object) -> bool:
    return callable(attribute) or hasattr(type(attribute), "__get__")


def _own(holder: Any) -> Mapping[str, Any]:
    try:
        is_special = isinstance(holder, type | threading.local)
        found = holder.__dict__ if is_special else object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, Mapping) else {}


def _bases(holder: Any) -> Iterator[type]:
    return iter(holder.__mro__[1:-1] if isinstance(holder, type) else type(holder).__mro__[:-1])
