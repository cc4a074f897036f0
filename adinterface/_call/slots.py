"""A place outside a function's arguments that it may read, and the test that it still holds the same."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from adinterface._libraries import NUMPY, TORCH, Array, library_of
from adinterface._pytree.keys import value_key, version_of

MISSING: Any = object()
VALUES = frozenset({type(None), bool, int, float, complex, str, bytes, np.float64, np.float32, np.int64})

ITEM = "(v := {owner}[{key}]) is {value} or same(v, {value})"
ATTRIBUTE = "(v := {owner}.__dict__[{key}]) is {value} or same(v, {value})"
CELL = "(v := {owner}.cell_contents) is {value} or same(v, {value})"
MEMBER = "(v := getattr({owner}, {key}, missing)) is {value} or same(v, {value})"
CONTEXT = "(v := {owner}.get(missing)) is {value} or same(v, {value})"
CODE = "{owner}.__code__ is {value}"
LACKS = "{owner}.__dict__.keys().isdisjoint({key})"
CONTENTS = "len({owner}) == len({value}) and (all(map(is_, {owner}, {value})) or alike({owner}, {value}))"
ENTRIES = (
    "list({owner}.keys()) == list({value}) and "
    "(all(map(is_, {owner}.values(), {value}.values())) or alike({owner}.values(), {value}.values()))"
)
EQUAL = "{owner} == {value}"
KEYS = "list({owner}) == {value}"
NAMES = "list({owner}.__dict__) == {value}"
BUFFER = "bytes({owner}) == {value}"
_LENGTH = "len({owner}) == {value}"
_OBJECTS = "{owner}.shape == {key} and alike({owner}.flat, {value})"
# `startswith` runs memcmp on any contiguous array, and copies nothing.
_MEMORY = "{owner}.shape == {key} and {value}.startswith({owner})"
_SCATTERED = "{owner}.shape == {key} and {value}.startswith(contiguous({owner}))"
_LOCKED = "not {owner}.flags.writeable and {owner}.shape == {key}"
_TABLE = "{owner}.equals({value})"
_ON_DEVICE = "library_of({owner}).same({owner}, {value})"
_VERSION = "version_of({owner}) == {value}"


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) in VALUES and value_key(a) == value_key(b))


def _contiguous(array: Array) -> Array:
    library = library_of(array) or NUMPY
    array = library.to_numpy(library.detach(array))
    return np.ascontiguousarray(array.T if array.flags.f_contiguous else array)


HELPERS = {
    "missing": MISSING,
    "same": _same,
    "is_": operator.is_,
    "alike": lambda a, b: all(map(_same, a, b)),
    "contiguous": _contiguous,
    "library_of": library_of,
    "version_of": version_of,
}
"""What the tests of slots refer to."""


@functools.cache
def _tester(expression: str) -> Callable[[Any, Any, Any], bool]:
    text = expression.format(owner="owner", key="key", value="value")
    tester: Callable[[Any, Any, Any], bool] = eval(f"lambda owner, key, value: {text}", dict(HELPERS))
    return tester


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
    def name(self) -> str:
        """The variable, attribute or key by which code reaches it."""
        return self.key if type(self.key) is str else ["", *re.findall(r"\w+", self.label)][-1]

    @property
    def expression(self) -> str:
        return "{key} not in {owner}" if self.value is MISSING and self.test is ITEM else self.test

    def holds(self) -> bool:
        try:
            return bool(_tester(self.expression)(self.owner, self.key, self.value))
        except Exception:  # A name may have been deleted, and `==` is the user's for a key.
            return False

    def parts(self) -> list[Slot] | None:
        """For the contents of a dictionary or a list, a slot for each item and one for their keys."""
        if self.test not in (CONTENTS, ENTRIES, EQUAL) or not isinstance(self.value, dict | list):
            return None
        if isinstance(self.value, dict):
            whole, items = self._replace(test=KEYS, value=list(self.value)), list(self.value.items())
        else:
            whole, items = self._replace(test=_LENGTH, value=len(self.value)), list(enumerate(self.value))
        return [whole, *(self._replace(test=ITEM, key=key, value=value) for key, value in items)]

    def restore(self) -> None:
        """Put back what it held."""
        _, test, owner, key, value = self
        if test is LACKS:
            for name in key & owner.__dict__.keys():
                delattr(owner, name)
        elif test is ITEM and value is MISSING:
            del owner[key]
        elif test is ITEM:
            owner[key] = value
        elif test in (ATTRIBUTE, MEMBER) and value is not MISSING:
            setattr(owner, key, value)
        elif test is CELL:
            owner.cell_contents = value
        elif test in (CONTENTS, ENTRIES, EQUAL):
            owner.clear()
            (owner.update if isinstance(owner, dict | set) else owner.extend)(value)
        elif test is _OBJECTS:
            owner.flat = value
        elif test in (_MEMORY, _SCATTERED):
            target = owner.T if test is _SCATTERED and owner.flags.f_contiguous else owner
            target[...] = np.frombuffer(value, owner.dtype).reshape(target.shape)


def contents_of(label: str, array: Array) -> Slot:
    """The slot for the elements of an array or a data frame, with a copy of them if they can change."""
    library = NUMPY if isinstance(array, np.ndarray) else library_of(array)
    if library is None:
        return Slot(label, _TABLE, array, None, array.copy(deep=True))
    if library is NUMPY:
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        if not (array.flags.writeable or root.flags.writeable) and isinstance(root.base, bytes | None):
            return Slot(label, _LOCKED, root, root.shape, None)
        array = root if root.nbytes < array.nbytes else array  # A broadcast view is not spread out.
        if array.dtype.hasobject:
            return Slot(label, _OBJECTS, array, array.shape, list(array.flat))
        if array.flags.c_contiguous:
            return Slot(label, _MEMORY, array, array.shape, np.ndarray.tobytes(array))
    elif library is not TORCH:
        return Slot(label, _ON_DEVICE, array, None, library.snapshot(array))
    elif not array.is_cpu or array.layout is not library.module.strided:
        return Slot(label, _VERSION, array, None, version_of(array))
    return Slot(label, _SCATTERED, array, array.shape, _contiguous(array).tobytes())
