"""The test, made at every prepared call, that the arguments have a signature."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface._jit.codegen import Source, listed
from adinterface._jit.signature import Signature, is_value, repeated_axes
from adinterface._libraries import NUMPY, library_of
from adinterface._pytree.keys import value_key
from adinterface._pytree.nodes import DICT, LIST, TUPLE, Instance, NodeType
from adinterface._pytree.walk import TreeDef

Guard: TypeAlias = Callable[[Sequence[Any], bool], list[Any] | None]
"""`guard(args, exact)` gives the inputs, then the modules and the generators; or `None` for a misfit.

Unless `exact`, any float fits.
"""


class GuardWriter(Source):
    """Writes the `guard` for the programs of a signature."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self._signature, self._inputs = signature, set(signature.inputs)
        self._floats, self._opaque = set(signature.floats), set(signature.opaque)
        self._leaves: list[str] = []
        self._modules: list[str] = []
        names = self.unpack("args", len(signature.args))
        for treedef, arg, name in zip(signature.treedef[2], signature.args, names, strict=True):
            self._open(treedef, arg, name)
        self._require_untied()
        inputs, generators = (
            [self._leaves[p] for p in own] for own in (signature.inputs, signature.generators)
        )
        self.lines.append(f"return {listed([*inputs, *self._modules, *generators])}")
        # A wrong length raises, and so may the == of static data.
        self.guard: Guard = self.function("guard", "args, exact", may_raise=False)

    def _refuse(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return None")

    def _open(self, treedef: TreeDef, value: Any, name: str) -> None:
        other_type = f"type({name}) is not {self.constant(type(value))}"
        if treedef is None:
            self._leaf(value, name, other_type)
            return
        node, static, treedefs = treedef
        self._refuse(other_type)
        names = self.unpack(self._children(node, static, value, name), len(treedefs))
        if node.stateful:
            self._modules.append(name)
        for child, item, item_name in zip(treedefs, node.split(value)[0], names, strict=True):
            self._open(child, item, item_name)

    def _children(self, node: NodeType, static: Any, value: Any, name: str) -> str:
        """Check what is static in a container, and return an expression for its children."""
        if node is LIST or node is TUPLE:
            return name
        if type(node) is Instance:
            if node.base is tuple and not hasattr(value, "__dict__"):
                return name
            if (
                not (node.base or node.slots or node.has_cache)
                and tuple(getattr(value, "__dict__", "-")) == static[1]
            ):
                node, static, name = DICT, static[1], self.assign(f"{name}.__dict__")
        if node is DICT and all(type(key) is str for key in static):
            self._refuse(f"tuple({name}) != {self.constant(static)}")
            return f"{name}.values()"
        children, found = self.unpack(f"{self.constant(node.split)}({name})", 2)
        self._refuse(f"{self.constant(node.key)}({found}) != {self.constant(node.key(static))}")
        return children

    def _leaf(self, leaf: Any, name: str, other_type: str) -> None:
        place = len(self._leaves)
        self._leaves.append(name)
        if place in self._signature.ties:
            self._refuse(f"{name} is not {self._leaves[self._signature.ties[place]]}")
        elif place in self._opaque:
            self._refuse(f"{other_type} or {self.constant(is_value)}({name})")
        elif place in self._signature.generators:
            self._refuse(other_type)
        elif place in self._inputs:
            self._input(leaf, name, other_type)
        elif place in self._floats:
            self._refuse(f"{other_type} or (exact and {self._differs(leaf, name)})")
        else:
            self._refuse(f"{other_type} or {self._differs(leaf, name)}")

    def _input(self, leaf: Any, name: str, other_type: str) -> None:
        if type(leaf) is int or type(leaf) is float:
            self._refuse(other_type)
            self._leaves[-1] = f"float({name})" if type(leaf) is int else name
            return
        misfits, library = [other_type], library_of(leaf)
        if library is not None and not isinstance(leaf, np.generic):
            for part in library.form_attributes:
                found, wanted = f"{name}.{part}", getattr(leaf, part)
                if wanted is getattr(leaf, part):
                    misfits.append(f"not {self.equals(found, wanted)}")
                else:
                    misfits.append(f"{found} != {self.constant(wanted)}")
            if (is_disguised := library.disguise_test()) is not None:
                misfits.append(f"{self.constant(is_disguised)}({name})")
        if len(self._leaves) - 1 in self._signature.broadcast:
            misfits.append(f"{self.constant(repeated_axes)}({name}) != {repeated_axes(leaf)}")
        self._refuse(" or ".join(misfits))

    def _differs(self, leaf: Any, name: str) -> str:
        if type(leaf) in (str, int, bool, type(None)) or (type(leaf) is float and abs(leaf) > 0):
            return f"{name} != {self.constant(leaf)}"
        if isinstance(leaf, type | types.FunctionType | np.ufunc):
            return f"{name} is not {self.constant(leaf)}"
        if type(leaf) is frozenset and all(type(item) is str for item in leaf):
            return f"{name} is not {self.constant(leaf)} and {name} != {self.constant(leaf)}"
        return f"{self.constant(value_key)}({name}) != {self.constant(value_key(leaf))}"

    def _require_untied(self) -> None:
        for group in self._signature.tie_groups:
            alike = collections.defaultdict(list)
            for place in group.values():
                leaf = self._signature.leaves[place]
                if (library_of(leaf) or NUMPY).mutable:
                    alike[type(leaf), leaf.shape, leaf.dtype].append(self._leaves[place])
            for names in alike.values():
                if len(names) == 2:
                    self._refuse(" is ".join(names))
                elif len(names) > 2:
                    self._refuse(f"len(set(map(id, {listed(names)}))) != {len(names)}")
