"""What a function names outside its arguments: variables, attributes and items, however far away."""

from __future__ import annotations

import argparse
import builtins
import collections
import contextlib
import contextvars
import ctypes
import functools
import inspect
import operator
import os
import random
import re
import sys
import threading
import types
import weakref
from array import array as PythonArray
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface._call import slots
from adinterface._call.packages import TOO_LARGE, home_of, is_standard, is_users, package_of
from adinterface._call.slots import MISSING, VALUES, Slot
from adinterface._compat.bytecode import cells_of, closed_over
from adinterface._compat.code_names import CodeNames, code_key, names_in
from adinterface._compat.collector import held_by
from adinterface._compat.frames import LIBRARIES
from adinterface._core.reruns import GLOBAL_SOURCES
from adinterface._core.traced import TracedArray
from adinterface._frontend.random import TracedGenerator
from adinterface._libraries import NUMPY, library_of
from adinterface._pytree.nodes import slots_of

_ATOMS = VALUES | {TracedArray}
_CONTAINERS = list, dict, set, collections.deque
_GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random
_NAMESPACES = type, types.SimpleNamespace, argparse.Namespace, threading.local
_BY_STRING = frozenset({"getattr", "hasattr", "attrgetter"})
_ALL_AT_ONCE = frozenset({"vars", "__dict__", "asdict", "astuple", "fields", "tree", "tree_util", "tree_map"})
_DYNAMIC = frozenset({"eval", "exec", "globals"})
# The libraries' functions that read a file, the terminal or the clock, and the methods that do.
_READS_OUTSIDE = re.compile(
    r"open|input|load(txt|mat)?|genfromtxt|fromfile|memmap|imread|read_\w+|open_data\w+|urandom"
    r"|(time|perf_counter|monotonic|process_time)(_ns)?|now|today|getvalue"
).fullmatch
_READING_METHODS = frozenset({"read_text", "read_bytes", "getvalue"})
_VIEWS: Any = type({}.keys()), type({}.values()), type({}.items())
# The objects of these packages keep only what code names, or books of their own that always change.
_BY_NAME = frozenset(
    {"argparse", "asyncio", "concurrent", "enum", "functools", "logging", "pathlib", "tempfile", "threading"}
    | {"_io", "_thread", "types", "typing", "unittest"}
)
# Special methods that name every field of a dataclass, and seldom bear on a result.
_HOUSEKEEPING = frozenset(
    {"__init__", "__new__", "__post_init__", "__eq__", "__hash__", "__repr__", "__str__"}
    | {"__setattr__", "__delattr__", "__getstate__", "__setstate__"}
)
_MOST_OBJECTS, _MOST_FUNCTIONS = 100_000, 500
# More numbers than this are compared by ==, which is ten times as quick, but takes 1 for 1.0.
_FEW_ITEMS = 16
_REMEMBERED = 1024
_DRAWS: dict[Hashable, bool] = {}
_members = functools.lru_cache(maxsize=1024)(slots_of)


class Walk:
    """Finds the slots that can be reached from some objects by the names in the code that is reached.

    Attributes:
        generators: The sources of random numbers among what it reached.
        arrays: The arrays and data frames that may be written to, each with its name.
        iterator: The name of one that the code may advance, if any.
        unfollowed: Something that it reached and that may change unseen, as words for a message.
    """

    def __init__(self, roots: Sequence[Any], package: str = "") -> None:
        """`package` and that of the first root are the user's, even if they are installed or large."""
        self._homes = {package, home_of(roots[0]), "__main__"}
        while large := self._scan(roots):
            TOO_LARGE.add(large)

    def _scan(self, roots: Sequence[Any]) -> str:
        """Start afresh, and give up with the name of any other package that has too much to follow."""
        self.slots: list[Slot] = []
        self.generators: list[Any] = []
        self.arrays: list[tuple[str, Any]] = []
        self.unfollowed = ""
        self.names_read = CodeNames()
        self._users: dict[object, bool] = {}
        self._counts, self._large = dict[str, int](), ""
        self._seen: dict[int, Any] = {}
        self._holders: list[tuple[Any, set[str]]] = []
        self._indexed: list[tuple[str, Any, set[Hashable]]] = []
        self._iterators: list[str] = []
        self._compiled: list[Any] = []
        self._of_libraries: set[str] = set()
        self._pending = collections.deque(("", root) for root in roots)
        while self._pending:
            while self._pending:
                name, value = self._pending.popleft()
                try:
                    self._visit(name, value)
                except Exception:  # An object's own methods may refuse to show what it holds.
                    self.unfollowed = f"{name} (of type {type(value).__name__}), which cannot be read"
                if self._large:
                    return self._large
            # The code found since may name more of what was found before.
            for holder, done in self._holders:
                self._attributes(holder, done)
            for name, mapping, keys in self._indexed:
                self._items(name, mapping, keys)
        self._absences()
        self._reads_outside(_READING_METHODS & (self.names_read.methods | self.names_read.words))
        for value in self._compiled:
            self._fields(value)
        used = self._iterators if "next" in self.names_read.globals else self.names_read.reads
        self.iterator = next((name for name in self._iterators if name in used), "")
        return ""

    @property
    def reached(self) -> list[Any]:
        """The objects that it came to, among them tensors and PyTorch's modules."""
        return [value for (value,) in self._seen.values()]

    @property
    def says_random(self) -> bool:
        """Whether the code has anything to do with a module of random numbers."""
        return "random" in self.names_read.words or "random" in self.names_read.methods

    def random_sources(self) -> list[Any]:
        """What the code might draw from by itself, where a recording would freeze the draws."""
        # Another thread may be drawing from a global stream, which must then be left alone.
        is_safe = self.says_random or threading.active_count() == 1
        own = [source for source in self.generators if not isinstance(source, TracedGenerator)]
        return [*own, *GLOBAL_SOURCES * is_safe]

    def _is_users(self, module: object) -> bool:
        if module not in self._users:
            self._users[module] = is_users(module, self._homes)
        return self._users[module]

    def _watch(self, label: str, test: str, owner: Any, key: Any, value: Any) -> None:
        self.slots.append(Slot(label, test, owner, key, value))
        self._pending.append((label, value))

    def _visit(self, name: str, value: Any) -> None:
        cls: Any = type(value)
        if cls is str:
            self.names_read.strings.add(value)
        if cls in _ATOMS or value is MISSING:
            return
        if cls is tuple and VALUES.issuperset(map(type, value)):
            self.names_read.strings.update(item for item in value if type(item) is str)
            return
        if len(self._seen) > _MOST_OBJECTS:
            self.unfollowed = f"more than {_MOST_OBJECTS:,} objects"
            return
        if cls is dict and self.names_read.keys.get(name) is not None:
            self._indexed.append((name, value, set()))
            return
        if self._seen.setdefault(id(value), mark := (value,)) is not mark:
            return
        if cls in (types.FunctionType, types.BuiltinFunctionType) and name in self.names_read.globals:
            self._reads_outside(() if self._is_users(value.__module__ or "builtins") else [value.__name__])
        if isinstance(value, _GENERATORS):
            self.generators += [] if isinstance(value, random.SystemRandom) else [value]
        elif cls is types.FunctionType:
            self._function(value)
        elif cls is types.ModuleType or isinstance(value, type):
            self._namespace(value)
        elif cls is np.ufunc:  # One that `frompyfunc` made holds a function.
            self._follow(name, filter(inspect.isfunction, held_by(value)) if value.ntypes == 1 else ())
        elif cls in (operator.attrgetter, operator.methodcaller):
            self.names_read.words.update(re.findall(r"\w+", repr(value)))
        elif cls is contextvars.ContextVar:
            self._watch(name, slots.CONTEXT, value, None, value.get(MISSING))
        elif (library := NUMPY if isinstance(value, np.ndarray) else library_of(value)) is None:
            self._object(name, value)
        elif library.mutable and not isinstance(value, np.generic) and not library.is_transformed(value):
            self.arrays.append((name, value))
            if isinstance(value, np.ndarray):
                self._follow(name, value.flat if value.dtype.kind == "O" else ())
                if own := _own(value):  # Such as a mask.
                    self._contents(name, own)

    def _reads_outside(self, names: Iterable[str]) -> None:
        for name in sorted(filter(_READS_OUTSIDE, names)):
            self.unfollowed = f"{name}, whose answer may change unseen"

    def _function(self, function: types.FunctionType) -> None:
        is_own = self._is_users(module := function.__globals__.get("__name__"))
        is_ours = (package := package_of(module)) == "adinterface"
        if is_own and package not in self._homes:
            self._counts[package] = self._counts.get(package, 0) + 1
            self._large = package if self._counts[package] > _MOST_FUNCTIONS else ""
        cells = cells_of(function)
        for name, value in closed_over(function).items():
            if is_own:
                self._watch(name, slots.CELL, cells[name], None, value)
            # A library's wrapper may hold the user's function, and a solver of ours its further arguments.
            elif callable(value) or (is_ours and type(value) is tuple):
                self._pending.append((name, value))
            elif type(value) is dict and (is_ours or function.__name__ == "dispatch"):
                self._pending += [(name, item) for item in value.values()]
        if "random" in str(function.__module__):
            self.names_read.words.add("random")
        if function is os.getenv:
            self._pending.append(("os.environ", os.environ))
        if is_own:
            names_read = names_in(function)
            self.names_read.add(names_read)
            for name, words in names_read.under.items():
                # The mean of `np.mean` is no reason to follow `self.mean`, which may change at every call.
                owner = function.__globals__.get(name)
                if type(owner) is type and not self._is_users(owner.__module__):
                    self._reads_outside(words)
                if type(owner) is types.ModuleType and not self._is_users(owner.__name__):
                    self._reads_outside(words)
                    self._of_libraries |= words
                    self.names_read.words |= words & {"random", *_ALL_AT_ONCE}
                else:
                    self.names_read.words |= words
            # A notebook that reloads a module gives its old functions the new code.
            self.slots.append(Slot(function.__name__, slots.CODE, function, None, function.__code__))
            self._pending += [(name, sys.modules.get(name)) for name in sorted(names_read.imports)]
            for name in sorted(names_read.globals):
                if name in function.__globals__ or not hasattr(builtins, name):
                    value = function.__globals__.get(name, MISSING)
                    self._watch(name, slots.ITEM, function.__globals__, name, value)
                else:
                    self._reads_outside([name])
            for part in "__defaults__", "__kwdefaults__":
                if defaults := getattr(function, part):
                    self._watch("a default argument", slots.MEMBER, function, part, defaults)
            for name in _DYNAMIC & names_read.globals - function.__globals__.keys():
                self.unfollowed = f"{name}, by which {function.__name__} may read any variable"
            self._holders.append((function, set()))

    def _namespace(self, value: Any) -> None:
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if self._is_users(base.__module__)]
            self._holders += [(base, set()) for base in bases]
            return
        if "random" in value.__name__ and not self._is_users(value.__name__):
            self.names_read.words.add("random")
        if package_of(value.__name__) not in LIBRARIES:
            self._holders.append((value, set()))

    def _object(self, name: str, value: Any) -> None:
        cls: Any = type(value)
        if isinstance(value, _CONTAINERS) or cls is types.MappingProxyType:
            self._contents(name, value)
        elif isinstance(value, tuple | frozenset):
            self._follow(name, value)
        elif isinstance(value, functools.partial):
            self._pending += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, _VIEWS) or cls is weakref.ref:
            self._pending.append((name, value() if cls is weakref.ref else value.mapping))
        elif isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            self._pending += [(name, value.__self__), (name, getattr(value, "__func__", None))]
        elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            self._pending += [(name, getattr(value, part, None)) for part in ("fget", "func", "__func__")]
            return
        elif isinstance(value, bytearray | memoryview | PythonArray | ctypes.Array):
            self.slots.append(Slot(name, slots.BUFFER, value, None, bytes(value)))
        elif self._is_store(value):
            if hasattr(cls, "equals") and hasattr(cls, "copy"):
                self.arrays.append((name, value))
                self._pending.append((name, getattr(value, "attrs", None)))
            else:
                self.unfollowed = f"{name} (of type {cls.__name__}), whose contents may change unseen"
            return
        elif hasattr(cls, "__next__") and not self._is_users(cls.__module__):
            if hasattr(cls, "write") and getattr(value, "mode", None) not in ("r", "rb"):
                return  # A stream that is written to, whose buffers always change.
            self._iterators.append(name)
        if (module := str(cls.__module__)) != "builtins":
            self._pending.append((name, cls))
            self._instance(name, value, module)

    def _instance(self, name: str, value: Any, module: str) -> None:
        own, package = _own(value), package_of(module)
        if callable(value) and not self._is_users(module):  # It may wrap the user's function.
            self._pending += [(name, part) for part in own.values() if callable(part)]
        if package == "adinterface" and (module == package or "._" in module):
            return
        if self._is_users(module) or package in _BY_NAME or "__name__" in own:
            if name in self.names_read.compared:
                self._pending.append((name, type(value).__eq__))
            self._holders.append((value, set()))
            return
        # A library's methods are not read, so they may use any attribute.
        cls: Any = type(value)
        for member in _members(cls):
            self._watch(name, slots.MEMBER, value, member, getattr(value, member, MISSING))
        if own:
            self._contents(name, own)
        elif not _members(cls):
            self._compiled.append(value)

    def _fields(self, value: Any) -> None:
        """Watch the numbers that the code reads from an object of a class that is not written in Python."""
        for name in sorted(self.names_read.words):
            if inspect.isdatadescriptor(getattr(type(value), name, None)):
                with contextlib.suppress(Exception):
                    if type(found := getattr(value, name)) in VALUES:
                        self.slots.append(Slot(name, slots.MEMBER, value, name, found))

    def _is_store(self, value: Any) -> bool:
        """Whether a library's object has items to assign, and need not keep them in its attributes."""
        cls: Any = type(value)
        if not hasattr(cls, "__setitem__") or cls is np.poly1d:
            return False
        keeper = next(base for base in cls.__mro__ if "__setitem__" in vars(base))
        is_hidden = hasattr(keeper, "__array__") or not (_own(value) or _members(cls))
        return is_hidden and not self._is_users(keeper.__module__)

    def _contents(self, name: str, container: Any) -> None:
        is_mapping = isinstance(container, dict | types.MappingProxyType)
        items = list(container.values() if is_mapping else container)
        if type(container) in _CONTAINERS and (
            type(container) is set or (len(items) > _FEW_ITEMS and VALUES.issuperset(map(type, items)))
        ):
            self.slots.append(Slot(name, slots.EQUAL, container, None, container.copy()))
        elif is_mapping:
            self.slots.append(Slot(name, slots.ENTRIES, container, None, entries := dict(container.items())))
            self._follow(name, entries)
            for key, item in entries.items():
                self._follow(f"{name}[{key!r}]" if type(key) is str else name, [item])
            return
        else:
            self.slots.append(Slot(name, slots.CONTENTS, container, None, items))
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
            self._watch(f"{name}[{key!r}]", slots.ITEM, mapping, key, mapping.get(key, MISSING))

    def _asked(self) -> set[str]:
        return self.names_read.strings if self.names_read.globals & _BY_STRING else set()

    def _reads_all(self, holder: Any) -> bool:
        names_read = self.names_read
        is_instance = not callable(holder) and type(holder) is not types.ModuleType
        return is_instance and bool(_ALL_AT_ONCE & names_read.globals or _ALL_AT_ONCE & names_read.words)

    def _attributes(self, holder: Any, done: set[str]) -> None:
        own, words, asked = _own(holder), self.names_read.words, self._asked()
        if type(holder) is types.ModuleType and not self._is_users(holder.__name__):
            # Of a library, only the settings that the user's own code names are followed.
            names = own.keys() & (self._of_libraries | words | self.names_read.methods)
            names = {n for n in names if not (callable(own[n]) or n[0] == "_") or own[n] is os.getenv}
        else:
            parts = tuple(filter(None, asked))  # A name may be put together, as in f"w{i}".
            names = {
                n
                for n in own
                if n in words or (type(n) is str and (n.startswith(parts) or n.endswith(parts)))
            }
            names |= {name for name in own.keys() & self.names_read.methods if _may_be_called(own[name])}
        if isinstance(holder, type):
            called = {name for name, value in own.items() if name.endswith("__") and callable(value)}
            names |= own.keys() & {"forward"} | called - _HOUSEKEEPING
        elif type(holder) not in (types.ModuleType, types.FunctionType):
            inherited = [base for base in _bases(holder) if not self._is_users(base.__module__)]
            names |= own.keys() & set[str]().union(*map(_read_by, inherited))
            if not all(is_standard(base.__module__) for base in inherited):
                names |= {name for name in own if name[0] == "_" and not name.endswith("__")}
            reads_all = self._reads_all(holder)
            cls: Any = type(holder)
            names |= own.keys() if reads_all else set()
            names |= {name for name in _members(cls) if reads_all or name in words or name in asked}
        for name in sorted(names - done):
            done.add(name)
            if name in own and not isinstance(holder, threading.local):
                self._watch(name, slots.ATTRIBUTE, holder, name, own[name])
            else:
                self._watch(name, slots.MEMBER, holder, name, getattr(holder, name, MISSING))

    def _absences(self) -> None:
        """An attribute that is added later would hide its class's, or a default, or end an error."""
        named = frozenset(self.names_read.words | self.names_read.methods | self._asked())
        lacking: dict[frozenset[str], frozenset[str]] = {}
        for holder, _ in self._holders:
            module = holder.__name__ if type(holder) is types.ModuleType else type(holder).__module__
            is_open = self._is_users(module) or isinstance(holder, _NAMESPACES)
            if is_open and named and isinstance(own := getattr(holder, "__dict__", None), Mapping):
                label = f"an attribute of {type(holder).__name__}"
                if self._reads_all(holder):
                    self.slots.append(Slot(label, slots.NAMES, holder, None, list(own)))
                else:
                    if (present := named.intersection(own)) not in lacking:
                        lacking[present] = named - present
                    self.slots.append(Slot(label, slots.LACKS, holder, lacking[present], MISSING))


def named_sources(f: Callable[..., Any]) -> list[Any]:
    """What `f` draws from by itself. Code that was once found to name no source is not scanned again."""
    key = code_key(f)
    if not _DRAWS.get(key, True):
        return []
    if len(_DRAWS) > _REMEMBERED:
        _DRAWS.clear()
    walk = Walk([f])
    _DRAWS[key] = walk.says_random or bool(walk.generators)
    return walk.random_sources() if _DRAWS[key] else []


@functools.lru_cache(maxsize=1024)
def _read_by(cls: type) -> frozenset[str]:
    """The attributes that a library's class reads. Of Python's own, only a mapping's matter."""
    own = vars(cls)
    members = [own.get("__getitem__")] if is_standard(cls.__module__) else list(own.values())
    methods = [getattr(each, "fget", None) if type(each) is property else each for each in members]
    found = [names_in(each) for each in methods if type(each) is types.FunctionType]
    return frozenset().union(*(names.words for names in found))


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
