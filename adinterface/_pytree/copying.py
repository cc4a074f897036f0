"""Copying a `torch.nn.Module` with other tensors, which leaves the original free for other threads."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from adinterface._compat.bytecode import closed_over, copied
from adinterface._compat.torch import TABLES, own_buffers, own_parameters, separate
from adinterface._pytree.nodes import CALLABLES, Instance, NodeType, has_plain_state

_ATOMS = frozenset({bool, int, float, str, type(None)})
_STANDARD = sys.stdlib_module_names - {"__main__"}
_CONTAINERS: dict[type, Instance] = {
    cls: Instance(cls)
    for cls in (list, tuple, dict, collections.OrderedDict, collections.defaultdict, collections.deque)
}


class ModuleCopier:
    """Whatever leads to a part of the module (a list of layers, a helper object, a bound method, a closure)
    is copied too, and leads to the copy's part. Otherwise that use would be missing from the gradient.
    """

    def __init__(self, root: Any, tensors: dict[str, Any], is_kept: bool) -> None:
        self._copies: dict[int, Any] = {}
        self._nodes: dict[type, NodeType | None] = dict(_CONTAINERS)
        modules = {}
        for prefix, module in root.named_modules(remove_duplicate=False):
            modules[id(module)] = module
            self._copies.setdefault(id(module), object.__new__(type(module)))
            for name, old in (*own_parameters(module).items(), *own_buffers(module).items()):
                if old is not None:
                    self._copies.setdefault(id(old), tensors[f"{prefix}.{name}" if prefix else name])
        self._moved = self._copies.keys() | self._leading_to_parts(
            [part for module in modules.values() for name, part in vars(module).items() if name not in TABLES]
        )
        for module in modules.values():
            attributes = vars(self._copies[id(module)])
            for name, value in vars(module).items():
                attributes[name] = self._remap(value) if id(value) in self._moved else value
                # A hook that is later added to one module must not appear on the other.
                if is_kept and attributes[name] is value and isinstance(value, dict | set):
                    attributes[name] = value.copy()
            separate(self._copies[id(module)], self._remap)
        self.result = self._copies[id(root)]

    def _node(self, cls: type) -> NodeType | None:
        if cls not in self._nodes:
            # A logger or a queue leads to much of the process, and to no parameter.
            is_standard = str(cls.__module__).partition(".")[0] in _STANDARD
            is_open = cls is types.SimpleNamespace or (has_plain_state(cls) and not is_standard)
            callables = (node for base, node in CALLABLES.items() if issubclass(cls, base))
            self._nodes[cls] = Instance(cls) if is_open else next(callables, None)
        return self._nodes[cls]

    def _parts(self, value: Any) -> Sequence[Any]:
        if isinstance(value, types.FunctionType):
            return [*closed_over(value).values()]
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
        if key in self._copies or key not in self._moved:
            return self._copies.get(key, value)
        # The copy exists before its parts do, since they may lead back to it.
        if isinstance(value, types.FunctionType):
            moved = {name: part for name, part in closed_over(value).items() if id(part) in self._moved}
            self._copies[key] = copied(value, cells := {name: types.CellType() for name in moved})
            for name, part in moved.items():
                cells[name].cell_contents = self._remap(part)
        elif (node := self._node(type(value))) is not None:
            parts, static = node.split(value)
            if type(node) is not Instance or node.base is tuple:
                self._copies[key] = node.build(static, [*map(self._remap, parts)])
            else:
                copy = self._copies[key] = node.build(static, parts)
                node.refill(copy, static, [*map(self._remap, parts)])
        return self._copies[key]
