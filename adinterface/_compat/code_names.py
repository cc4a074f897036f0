"""The names that a function reads, found in its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
import types
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from adinterface._compat.bytecode import closed_over, copied, instructions_of
from adinterface._compat.frames import Frame

_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"})
_STORES = frozenset({"STORE_GLOBAL", "STORE_NAME", "STORE_DEREF", "STORE_ATTR"})
_WITH_CODE = types.FunctionType, types.MethodType
_GROWING = frozenset({"append", "appendleft", "extend", "add"})


@dataclass
class CodeNames:
    """The names in some code.

    Attributes:
        globals: The global variables that it reads.
        assigned: The global and closed-over variables that it assigns.
        words: The attributes that it reads.
        methods: The attributes that it only calls.
        under: The attributes that it reads straight from each global variable, which are in neither.
        strings: Its strings that might name one.
        imports: The modules that it imports as it runs.
        keys: For a name that it only ever indexes by constants, those; otherwise `None`.
        updates: The variables, attributes and keys that it changes from what they were, as by `+=`.
        resets: Those that it assigns whatever they were.
        reads: Those that it uses for anything else.
        compared: Those on a line that tests for equality.
    """

    globals: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    methods: set[str] = field(default_factory=set)
    under: dict[str, set[str]] = field(default_factory=dict)
    strings: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    keys: dict[str, frozenset[Hashable] | None] = field(default_factory=dict)
    updates: set[str] = field(default_factory=set)
    resets: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)

    def only_updates(self, name: str) -> bool:
        """Whether something is a log or a tally, on which nothing else depends."""
        return name in self.updates and name not in self.reads

    def advances(self, name: str) -> bool:
        """Whether something is carried from one run to the next, and used."""
        return name in self.updates and name in self.reads and name not in self.resets

    def add(self, other: CodeNames) -> None:
        for kind, names in vars(self).items():
            if type(names) is set:
                names |= getattr(other, kind)
        for name, words in other.under.items():
            self.under.setdefault(name, set()).update(words)
        for name, keys in other.keys.items():
            self.index(name, keys)

    def index(self, name: str, keys: frozenset[Hashable] | None) -> None:
        known = self.keys.get(name, frozenset())
        self.keys[name] = None if keys is None or known is None else known | keys


def names_in(function: types.FunctionType) -> CodeNames:
    """The names in a function, and in the functions that it defines."""
    return _names_in(function.__code__)


def read_in(frame: Frame) -> set[str]:
    """The `reads` of the code that a call is running."""
    return _names_in(frame._frame.f_code).reads


def with_closure_frozen(function: Any) -> Any:
    """A function with the present values of the variables that it closes over and does not assign."""
    if type(function) is not types.FunctionType or not function.__closure__:
        return function
    assigned, values = names_in(function).assigned, closed_over(function)
    return copied(function, {name: types.CellType(values[name]) for name in values.keys() - assigned})


def with_names_frozen(function: Any) -> Any:
    """`with_closure_frozen`, and with the present values of the globals that it mentions too."""
    if type(function) is not types.FunctionType:
        return function
    found, namespace = names_in(function), function.__globals__
    names = {"__name__", "__package__", "__builtins__", *found.globals, *found.assigned} & namespace.keys()
    return copied(with_closure_frozen(function), {}, {name: namespace[name] for name in names})


def code_key(f: Any) -> Any:
    """The code of a callable, with the code or the type of each thing that it wraps or closes over."""
    parts = [f, getattr(f, "__wrapped__", None) or getattr(f, "func", None)]
    if type(f) is types.FunctionType and f.__closure__:
        parts += closed_over(f).values()
    return tuple([getattr(x, "__code__", None) if type(x) in _WITH_CODE else type(x) for x in parts])


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"


def _note_uses(found: CodeNames, line: Sequence[dis.Instruction]) -> None:
    """Sort the names on one line of code into updates, resets and reads."""
    stores_item = any(each.opname == "STORE_SUBSCR" for each in line)
    loaded, stored, updated = set[str](), set[str](), set[str]()
    for position, each in enumerate(line):
        after, then = [*line[position + 1 : position + 3], each, each][:2]
        name, is_key = each.argval, each.opname == "LOAD_CONST" and type(each.argval) is str
        if each.opname in _STORES or (is_key and after.opname == "STORE_SUBSCR"):
            stored.add(name)
        elif is_key and stores_item and after.opname == "COPY":
            updated.add(name)
        elif each.opname in _LOADS or (is_key and _is_subscript(after)):
            following = then if is_key else after
            method = following.argval if following.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
            adds_to_item = stores_item and then.opname == "COPY" and not is_key and method is None
            (updated if method in _GROWING or adds_to_item else stored if method == "clear" else loaded).add(
                name
            )
    found.updates |= updated | (loaded & stored)
    found.resets |= stored - loaded
    found.reads |= loaded - stored
    if any(each.opname == "CONTAINS_OP" or each.argval in ("==", "!=") for each in line):
        found.compared |= loaded


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> CodeNames:
    found = CodeNames()
    instructions = instructions_of(code)
    for _, line in itertools.groupby(instructions, lambda each: each.positions and each.positions.lineno):
        _note_uses(found, list(line))
    root = None
    for position, load in enumerate(instructions):
        if load.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.globals.add(root := load.argval)
        elif load.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            root = None
        elif root is not None and not load.is_jump_target:
            found.under.setdefault(root, set()).add(load.argval)
        else:
            root, is_called = None, load.opname == "LOAD_METHOD" or "NULL|self" in load.argrepr
            (found.methods if is_called else found.words).add(load.argval)
        if load.opname in _LOADS:
            key, use = [*instructions[position + 1 : position + 3], load, load][:2]
            is_indexed = key.opname == "LOAD_CONST" and _is_subscript(use)
            found.index(
                load.argval, frozenset([key.argval]) if is_indexed and type(key.argval) is str else None
            )
        elif load.opname in ("STORE_DEREF", "STORE_GLOBAL", "DELETE_GLOBAL"):
            found.assigned.add(load.argval)
        elif load.opname in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            found.words.add(load.argval)
        elif load.opname == "IMPORT_NAME":
            found.imports.add(load.argval)
        elif load.opname == "MATCH_CLASS":
            found.words.add("__dict__")  # A pattern may read any attribute, by its position.
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found.add(_names_in(constant))
        else:
            items = constant if type(constant) in (tuple, frozenset) else [constant]
            found.strings.update(item for item in items if type(item) is str and item.isidentifier())
    return found
