"""What `f` names outside its arguments, and the test, made at every prepared call, that it is the same."""

from __future__ import annotations

import collections
import dis
import functools
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.errors import _NOT_THE_USERS
from adinterface._libraries import library_of
from adinterface._prepare.codegen import Source
from adinterface._structure.keys import value_key

_MISSING: Any = object()
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, np.ndarray, np.ufunc})
_CONTAINERS = list, dict, set, collections.deque
_GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"})
_BY_STRING = frozenset({"getattr", "hasattr", "vars", "attrgetter"})
# Special methods that name every field of a dataclass, and seldom bear on a result.
_HOUSEKEEPING = frozenset(
    {"__init__", "__new__", "__post_init__", "__eq__", "__hash__", "__repr__", "__str__"}
    | {"__setattr__", "__delattr__", "__getstate__", "__setstate__"}
)
# Beyond this many objects, what they hold is not followed.
_MOST_OBJECTS = 10_000


@dataclass
class _Mentions:
    """The names in some code.

    Attributes:
        globals: The global variables that it reads.
        words: The attributes that it reads.
        strings: Its strings that might name one.
        keys: For a name that it only ever indexes by constants, those; otherwise `None`.
    """

    globals: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    keys: dict[str, frozenset[Hashable] | None] = field(default_factory=dict)

    def add(self, other: _Mentions) -> None:
        self.globals |= other.globals
        self.words |= other.words
        self.strings |= other.strings
        for name, keys in other.keys.items():
            self.index(name, keys)

    def index(self, name: str, keys: frozenset[Hashable] | None) -> None:
        known = self.keys.get(name, frozenset())
        self.keys[name] = None if keys is None or known is None else known | keys


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType) -> _Mentions:
    found = _Mentions()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, load in enumerate(instructions):
        if load.opname in _LOADS:
            is_global = load.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if load.opname != "LOAD_DEREF":
                (found.globals if is_global else found.words).add(load.argval)
            key, use = [*instructions[position + 1 : position + 3], load, load][:2]
            is_indexed = key.opname == "LOAD_CONST" and (use.opname == "BINARY_SUBSCR" or use.argrepr == "[]")
            found.index(
                load.argval, frozenset([key.argval]) if is_indexed and type(key.argval) is str else None
            )
        elif load.opname in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            found.words.add(load.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found.add(_mentions(constant))
        else:
            items = constant if type(constant) in (tuple, frozenset) else [constant]
            found.strings.update(item for item in items if type(item) is str and item.isidentifier())
    return found


class _Slot(NamedTuple):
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


_ITEM = "(v := {owner}[{key}]) is {value} or same(v, {value})"
_ATTRIBUTE = "(v := {owner}.__dict__[{key}]) is {value} or same(v, {value})"
_CELL = "(v := {owner}.cell_contents) is {value} or same(v, {value})"
_MEMBER = "(v := getattr({owner}, {key}, missing)) is {value} or same(v, {value})"
_ABSENT = {_ITEM: "{key} not in {owner}", _ATTRIBUTE: "{key} not in {owner}.__dict__"}
_CONTENTS = "{owner} == {value}"
_HELPERS = {
    "missing": _MISSING,
    "same": lambda a, b: type(a) in _ATOMS - {np.ndarray} and value_key(a) == value_key(b),
}


def _compiled(slots: Iterable[_Slot]) -> Callable[[], bool]:
    source = Source(_HELPERS)
    for slot in slots:
        parts = {part: source.constant(getattr(slot, part)) for part in ("owner", "key", "value")}
        test = _ABSENT.get(slot.test, slot.test) if slot.value is _MISSING else slot.test
        source.lines.append(f"if not ({test.format(**parts)}): return False")
    # A name may have been deleted, and `==` is the user's for an item that has been replaced.
    source.lines = [
        "try:",
        *(f"    {x}" for x in source.lines),
        "    return True",
        "except Exception: return False",
    ]
    return source.function("names", "")


class _Walk:
    """Finds the slots that can be reached from some objects by the names in the code that is reached."""

    def __init__(self, roots: Iterable[Any], package: str) -> None:
        self.slots: list[_Slot] = []
        self.generators: list[Any] = []
        self.mentions = _Mentions()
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

    def _is_users(self, module: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in _NOT_THE_USERS or package in sys.stdlib_module_names - {"__main__"}:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._package or not file.startswith(_INSTALLED)

    def _watch(self, label: str, test: str, owner: Any, key: Any, value: Any) -> None:
        self.slots.append(_Slot(label, test, owner, key, value))
        self._pending.append((label, value))

    def _visit(self, name: str, value: Any) -> None:
        cls = type(value)
        if cls in _ATOMS or value is _MISSING or len(self._seen) > _MOST_OBJECTS:
            return
        if cls is dict and self.mentions.keys.get(name) is not None:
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
        elif library_of(value) is None:
            self._object(name, value)

    def _function(self, function: types.FunctionType) -> None:
        code, is_users = function.__code__, self._is_users(function.__globals__.get("__name__"))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:
                continue
            if is_users:
                self._watch(name, _CELL, cell, None, value)
            elif callable(value):  # A library's wrapper may hold the user's function.
                self._pending.append((name, value))
        if "random" in str(function.__module__):
            self.mentions.words.add("random")
        if is_users:
            mentions = _mentions(code)
            self.mentions.add(mentions)
            for name in sorted(mentions.globals & function.__globals__.keys()):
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
            self.mentions.words.add("random")

    def _object(self, name: str, value: Any) -> None:
        if isinstance(value, _CONTAINERS):
            self._contents(name, value)
        elif isinstance(value, tuple | frozenset):
            self._pending += [(name, item) for item in value if type(item) not in _ATOMS]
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
        if not str(cls.__module__).startswith("adinterface."):
            self._holders.append((value, set()))

    def _contents(self, name: str, container: Any) -> None:
        items = container.values() if isinstance(container, dict) else container
        kind = next(kind for kind in _CONTAINERS if isinstance(container, kind))
        self.slots.append(_Slot(name, _CONTENTS, container, None, kind(container)))
        self._pending += [(name, item) for item in items if type(item) not in _ATOMS]

    def _items(self, name: str, mapping: dict[Any, Any], done: set[Hashable]) -> None:
        """Watch the items of a dictionary that the code asks for, so that the others are free to change."""
        keys = self.mentions.keys[name]
        if keys is None and id(mapping) not in self._seen:
            self._pending.append((name, mapping))
        for key in sorted((keys or done) - done, key=str):
            done.add(key)
            self._watch(f"{name}[{key!r}]", _ITEM, mapping, key, mapping.get(key, _MISSING))

    def _attributes(self, holder: Any, done: set[str]) -> None:
        own, mentions, is_class = _own(holder), self.mentions, isinstance(holder, type)
        asked = mentions.strings if mentions.globals & _BY_STRING else set()
        names = mentions.words | asked
        if is_class:
            called = {name for name, value in own.items() if name.endswith("__") and callable(value)}
            names |= {"forward"} | called - _HOUSEKEEPING
        is_users = self._is_users((holder if is_class else type(holder)).__module__)
        is_open = is_users and isinstance(getattr(holder, "__dict__", None), Mapping)
        for name in sorted(names - done):
            inherited = next((vars(base)[name] for base in _bases(holder) if name in vars(base)), _MISSING)
            # An attribute that is given to it later would hide its class's, or a default.
            may_come = name in asked if inherited is _MISSING else not hasattr(type(inherited), "__set__")
            if name in own or (is_open and may_come):
                self._watch(name, _ATTRIBUTE, holder, name, own.get(name, _MISSING))
            elif is_users and type(inherited) is types.MemberDescriptorType:
                self._watch(name, _MEMBER, holder, name, getattr(holder, name, _MISSING))
            else:
                continue
            done.add(name)


def _own(holder: Any) -> Mapping[str, Any]:
    try:
        found = holder.__dict__ if isinstance(holder, type) else object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, Mapping) else {}


def _bases(holder: Any) -> Iterator[type]:
    return iter(holder.__mro__[1:-1] if isinstance(holder, type) else type(holder).__mro__[:-1])


class Names:
    """What `f` and its constants name, as it is now.

    Attributes:
        unchanged: Whether all of it still is. It is quick.
        generators: The sources of random numbers among it.
        says_random: Whether the code has anything to do with a module of random numbers.
    """

    def __init__(
        self, f: Callable[..., Any], constants: Iterable[Any], assigned: dict[Hashable, Any]
    ) -> None:
        """`assigned` has the places that `f` itself has been seen to change, and is added to."""
        package = str(getattr(getattr(f, "func", f), "__module__", "")).partition(".")[0]
        walk = _Walk([f, *constants], package)
        self._assigned = assigned
        self._slots = list({s.place: s for s in walk.slots if s.place not in assigned}.values())
        self.unchanged = _compiled(self._slots)
        self.generators, self.says_random = walk.generators, "random" in walk.mentions.words

    def _changed(self, slots: list[_Slot]) -> list[_Slot]:
        if _compiled(slots)():
            return []
        half = len(slots) // 2
        return slots if not half else self._changed(slots[:half]) + self._changed(slots[half:])

    def first_change(self) -> str:
        """The name of something that has changed."""
        return next((slot.label for slot in self._changed(self._slots)), "") or "something"

    def allow_changes(self) -> None:
        """Stop following what has changed, since only `f` has run: it is `f`'s own state."""
        if not self.unchanged():
            self._assigned.update({slot.place: slot.owner for slot in self._changed(self._slots)})
            self._slots = [slot for slot in self._slots if slot.place not in self._assigned]
            self.unchanged = _compiled(self._slots)
