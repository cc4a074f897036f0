"""The kinds of container that the walker opens."""

from __future__ import annotations

import collections
import collections.abc
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from adinterface._pytree.keys import value_key

# The role of a leaf. A container passes its own down, and the larger number wins.
FREE: Final = 0
"""Differentiated, if it is a float or a float array."""
ARRAYS_ONLY: Final = 1
"""Differentiated, if it is a float array."""
FROZEN: Final = 2
"""Not differentiated, and `None` in a derivative."""
STATIC: Final = 3
"""Not differentiated, and kept in a derivative."""

Children = Sequence[Any]

_ITEMS_ARE_ATTRIBUTES = "items are attributes"


class NodeType:
    """How to open and rebuild one kind of container. `static` is all of it that is not a child."""

    stateful = False
    """Whether calling it may change arrays that it holds, as a batch normalisation does."""

    itself: NodeType | None = None
    """A cycle, for a node that is cached weakly."""

    library = ""
    """For a stateful container, the library whose arrays it must hold."""

    def __init__(self, cls: type = object) -> None:
        self.cls = cls

    def split(self, container: Any) -> tuple[Children, Any]:
        raise NotImplementedError

    def build(self, static: Any, children: Children) -> Any:
        raise NotImplementedError

    def key(self, static: Any) -> Any:
        """Equal for two containers that differ only in their children."""
        return value_key(static)

    def refill(self, container: Any, static: Any, children: Children) -> None:
        """Undo changes in place since `split` returned these, if this kind of container allows it."""

    def label(self, static: Any, position: int) -> str:
        """A child's step in a path."""
        return f"[{position}]"

    def roles(self, static: Any) -> Sequence[int] | None:
        """The role of each child, or `None` if all are free."""
        return None

    def build_derivative(self, static: Any, children: Children) -> Any:
        return self.build(static, children)

    def match(self, static: Any, other: Any) -> Children | None:
        """The children of `other` in this container's order, or `None` if it is of another form."""
        return self.split(other)[0] if type(other) is self.cls else None

    def describe(self, static: Any) -> str:
        return f"a {self.cls.__name__}"

    def state(self, container: Any) -> list[Any]:
        """The arrays that a call may have changed."""
        return []

    def commit(self, container: Any, state: Sequence[Any]) -> None:
        """Store what `state` returned for a copy of `container`."""

    def after(self, copy: Any) -> NodeType:
        """The node that can `commit` the state of a copy, to which a call may have added."""
        return self


def key_label(key: object) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"


class _Sequence(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        return container, None

    def build(self, static: Any, children: Children) -> Any:
        return self.cls(children)

    def refill(self, container: Any, static: Any, children: Children) -> None:
        if self.cls is list:
            container[:] = children

    def match(self, static: Any, other: Any) -> Children | None:
        return other if type(other) in (list, tuple) else None


class _Dict(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        return list(container.values()), tuple(container)

    def build(self, static: Any, children: Children) -> Any:
        built = dict(zip(static, children, strict=False))
        return built if self.cls is dict else self.cls(built)

    def refill(self, container: Any, static: Any, children: Children) -> None:
        if self.cls is dict:
            container.clear()
            container.update(zip(static, children, strict=True))

    def label(self, static: Any, position: int) -> str:
        return key_label(static[position])

    def match(self, static: Any, other: Any) -> Children | None:
        is_mapping = isinstance(other, (dict, self.cls))
        if is_mapping and len(other) == len(static) and all(key in other for key in static):
            return [other[key] for key in static]
        return None

    def describe(self, static: Any) -> str:
        return f"a dict with the keys {list(static)}"


class Instance(NodeType):
    """Any instance, rebuilt without its `__init__`: its items if it is a container, then its attributes.

    `static` is `(keys, names, setting)`: the keys of the items, the names of the attributes, and what a
    `defaultdict` or a `deque` was made with.
    """

    _BASES = collections.OrderedDict, collections.defaultdict, dict, collections.deque, list, tuple

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.base: Any = next((base for base in self._BASES if issubclass(cls, base)), None)
        self._maker: Any = self.base or (
            types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object
        )
        self.is_mapping = issubclass(cls, dict)
        self.fields: tuple[str, ...] = getattr(cls, "_fields", ()) if self.base is tuple else ()
        self.slots = slots_of(cls)
        attrs: Any = getattr(cls, "__attrs_attrs__", None)
        declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else attrs
        self.static_names = {field.name for field in declared or () if field.metadata.get("static")}
        # A cached value was computed from the other attributes, so a copy must compute it again.
        self.ignored = {"__orig_class__"} | {
            name
            for base in cls.__mro__
            for name, value in vars(base).items()
            if isinstance(value, functools.cached_property)
        }
        self.has_cache = len(self.ignored) > 1
        holders = types.SimpleNamespace, collections.abc.Mapping, collections.UserList
        self.needs_arrays = declared is None and not (self.base or issubclass(cls, holders))

    def _attributes(self, container: Any) -> dict[str, Any]:
        attributes = {}
        for name, slot in self.slots.items():
            try:
                attributes[name] = slot.__get__(container)
            except AttributeError:
                continue
        attributes.update(getattr(container, "__dict__", ()))
        for name in self.ignored:
            attributes.pop(name, None)
        return attributes

    def split(self, container: Any) -> tuple[Children, Any]:
        attributes = self._attributes(container)
        if self.base is None:
            return list(attributes.values()), ((), tuple(attributes), None)
        items = dict(self.base.items(container) if self.is_mapping else enumerate(container))
        setting = None
        if self.base is collections.defaultdict:
            setting = container.default_factory
        elif self.base is collections.deque:
            setting = container.maxlen
        if self.is_mapping and getattr(container, "__dict__", None) is container:
            attributes, setting = {}, _ITEMS_ARE_ATTRIBUTES
        return [*items.values(), *attributes.values()], (tuple(items), tuple(attributes), setting)

    def build(self, static: Any, children: Children) -> Any:
        keys, _, setting = static
        if self.base is tuple:
            built: Any = tuple.__new__(self.cls, children[: len(keys)])
        else:
            built = self._maker.__new__(self.cls)
            if setting is _ITEMS_ARE_ATTRIBUTES:
                object.__setattr__(built, "__dict__", built)
        self._fill(built, static, children)
        return built

    def _fill(self, built: Any, static: Any, children: Children) -> None:
        base, (keys, names, setting) = self.base, static
        if self.is_mapping:
            for key, item in zip(keys, children, strict=False):
                base.__setitem__(built, key, item)
            if base is collections.defaultdict:
                built.default_factory = setting
        elif base is not None and base is not tuple:
            base.__init__(built, children[: len(keys)], *([setting] if base is collections.deque else []))
        for name, child in zip(names, children[len(keys) :], strict=True):
            if name in self.slots:
                self.slots[name].__set__(built, child)
            else:
                built.__dict__[name] = child

    def key(self, static: Any) -> Any:
        keys, names, setting = static
        return value_key(keys) if self.is_mapping else len(keys), names, setting

    def refill(self, container: Any, static: Any, children: Children) -> None:
        for name in self._attributes(container).keys() - set(static[1]):
            object.__delattr__(container, name)
        if self.is_mapping:
            self.base.clear(container)
        self._fill(container, static, children)

    def label(self, static: Any, position: int) -> str:
        keys, names, _ = static
        if position >= len(keys):
            return f".{names[position - len(keys)]}"
        return key_label(self.fields[position] if self.fields else keys[position])

    def roles(self, static: Any) -> Sequence[int] | None:
        if not self.static_names:
            return None
        keys, names, _ = static
        return [FREE] * len(keys) + [STATIC if name in self.static_names else FREE for name in names]

    def match(self, static: Any, other: Any) -> Children | None:
        if type(other) is not self.cls:
            return None
        children, (keys, names, _) = self.split(other)
        if (keys, names) == static[:2]:
            return children
        if set(keys) != set(static[0]) or set(names) != set(static[1]):
            return None
        items, attributes = dict(zip(keys, children, strict=False)), self._attributes(other)
        return [*(items[key] for key in static[0]), *(attributes[name] for name in static[1])]

    def describe(self, static: Any) -> str:
        return f"a {self.cls.__name__} holding {list(self.fields or (*static[0], *static[1]))}"


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptor of each name in `__slots__`."""
    return {
        name: value
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, value in vars(base).items()
        if isinstance(value, types.MemberDescriptorType)
    }


class Registered(NodeType):
    """A type that says how to open itself."""

    def __init__(
        self, cls: type, flatten: Callable[[Any], tuple[Any, Any]], unflatten: Callable[[Any, Any], Any]
    ) -> None:
        self.cls, self.flatten, self.unflatten = cls, flatten, unflatten

    def split(self, container: Any) -> tuple[Children, Any]:
        children, static = self.flatten(container)
        return list(children), static

    def build(self, static: Any, children: Children) -> Any:
        return self.unflatten(static, list(children))


class _Method(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        return [container.__self__], container.__func__

    def build(self, static: Any, children: Children) -> Any:
        if isinstance(children[0], np.random.Generator):  # Its stand-in has other methods.
            return getattr(children[0], static.__name__)
        return types.MethodType(static, children[0])

    def label(self, static: Any, position: int) -> str:
        return ".__self__"


class _Partial(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        return [container.func, container.args, container.keywords], None

    def build(self, static: Any, children: Children) -> Any:
        return functools.partial(children[0], *children[1], **children[2])

    def label(self, static: Any, position: int) -> str:
        return (".func", ".args", ".keywords")[position]


LIST, TUPLE, DICT = _Sequence(list), _Sequence(tuple), _Dict(dict)
MAPPING_PROXY = _Dict(types.MappingProxyType)
CALLABLES: dict[type, NodeType] = {types.MethodType: _Method(), functools.partial: _Partial()}
"""How to open what is a leaf in `x`, for those who must see all that an object holds."""

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_plain_class(cls: type) -> bool:
    """`has_plain_state`, but arrays of other libraries (pandas, sparse matrices) are leaves."""
    is_array = any(hasattr(cls, f"__array_{name}__") for name in ("priority", "ufunc", "function"))
    return not is_array and has_plain_state(cls)


def has_plain_state(cls: type) -> bool:
    """Whether all the state of an instance is in its items and attributes."""
    if issubclass(cls, enum.Enum | type | BaseException):
        return False
    known = (*Instance._BASES, types.SimpleNamespace, object)
    return cls is not object and all(base in known or _is_python_class(base) for base in cls.__mro__)


def _is_python_class(cls: type) -> bool:
    if cls.__module__ == "typing":
        return True
    if not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE:
        return False
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return not file.endswith((".so", ".pyd")) and not isinstance(
        vars(cls).get("__new__"), types.BuiltinFunctionType
    )
