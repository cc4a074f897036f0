"""Copying a `torch.nn.Module` with other tensors, which leaves the original free for other threads."""

from __future__ import annotations

import collections
import functools
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from adinterface._compat.bytecode import with_closure
from adinterface._compat.torch import TABLES, own_buffers, own_parameters, separate
from adinterface._pytree.nodes import Instance, has_plain_state

_ATOMS = frozenset({bool, int, float, str, type(None)})
_STANDARD = sys.stdlib_module_names - {"__main__"}
_CONTAINERS: dict[type, Instance] = {
    cls: Instance(cls)
    for cls in (list, tuple, dict, collections.OrderedDict, collections.defaultdict, collections.deque)
}


def _contents(function: types.FunctionType) -> list[Any]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A cell that is not filled yet.
        return []


class ModuleCopier:
    """Whatever leads to a part of the module (a list of layers, a helper object, a bound method, a closure)
    is copied too, and leads to the copy's part. Otherwise that use would be missing from the gradient.
    """

    def __init__(self, root: Any, tensors: dict[str, Any], is_kept: bool) -> None:
        self._copies: dict[int, Any] = {}
        self._nodes: dict[type, Instance | None] = dict(_CONTAINERS)
        modules = {}
        for prefix, module in root.named_modules(remove_duplicate=False):
            modules[id(module)] = module
            self._copies.setdefault(id(module), object.__new__(type(module)))
            for name, old in (*own_parameters(module).items(), *own_buffers(module).items()):
                if old is not None:
                    self._copies.setdefault(id(old), tensors[f"{prefix}.{name}" if prefix else name])
        self._holders = self._leading_to_parts(
            [part for module in modules.values() for name, part in vars(module).items() if name not in TABLES]
        )
        moved = self._holders | self._copies.keys()
        for module in modules.values():
            attributes = vars(self._copies[id(module)])
            for name, value in vars(module).items():
                attributes[name] = self._remap(value) if id(value) in moved else value
                # A hook that is later added to one module must not appear on the other.
                if is_kept and attributes[name] is value and isinstance(value, dict | set):
                    attributes[name] = value.copy()
            separate(self._copies[id(module)], self._remap)
        self.result = self._copies[id(root)]

    def _node(self, cls: type) -> Instance | None:
        if cls not in self._nodes:
            # A logger or a queue leads to much of the process, and to no parameter.
            is_standard = str(cls.__module__).partition(".")[0] in _STANDARD
            is_open = cls is types.SimpleNamespace or (has_plain_state(cls) and not is_standard)
            self._nodes[cls] = Instance(cls) if is_open else None
        return self._nodes[cls]

    def _parts(self, value: Any) -> Sequence[Any]:
        if isinstance(value, types.MethodType):
            return [value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.FunctionType):
            return _contents(value)
        node = self._node(type(value))
        return () if node is None else node.split(value)[0]

    def _leading_to_parts(self, roots: Iterable[Any]) -> set[int]:
        """The `id` of each object that can be reached from `roots`, and from which a part can be."""
        holders: dict[int, list[int]] = collections.defaultdict(list)
        pending, seen = [(0, root) for root in roots], {}
        for holder, value in pending:
            if type(value) in _ATOMS or (type(value) in _CONTAINERS and not value):
                continue
            holders[id(value)].append(holder)
            if id(value) not in seen and id(value) not in self._copies:
                seen[id(value)] = value
                pending += [(id(value), part) for part in self._parts(value)]
        found: set[int] = set()
        rising = list(holders.keys() & self._copies.keys())
        for key in rising:
            new = set(holders.get(key, ())) - found
            found |= new
            rising += new
        return found

    def _remap(self, value: Any) -> Any:
        key = id(value)
        if key in self._copies or key not in self._holders:
            return self._copies.get(key, value)
        # The copy exists before its parts do, since they may lead back to it.
        if isinstance(value, types.FunctionType):
            old = value.__closure__ or ()
            is_kept = [
                id(part) not in self._holders and id(part) not in self._copies for part in _contents(value)
            ]
            cells = [cell if flag else types.CellType() for cell, flag in zip(old, is_kept, strict=True)]
            self._copies[key] = with_closure(value, cells)
            for cell, before in zip(cells, old, strict=True):
                cell.cell_contents = self._remap(before.cell_contents)
        elif isinstance(value, types.MethodType):
            self._copies[key] = types.MethodType(value.__func__, self._remap(value.__self__))
        elif isinstance(value, functools.partial):
            function, args, keywords = map(self._remap, self._parts(value))
            self._copies[key] = functools.partial(function, *args, **keywords)
        elif (node := self._node(type(value))) is not None:
            parts, static = node.split(value)
            if node.base is tuple:
                self._copies[key] = node.build(static, [*map(self._remap, parts)])
            else:
                copy = self._copies[key] = node.build(static, parts)
                node.refill(copy, static, [*map(self._remap, parts)])
        return self._copies[key]
