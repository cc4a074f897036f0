"""Python functions generated for one structure, which cost a tenth of walking it at each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from adinterface._pytree.nodes import DICT, LIST, TUPLE
from adinterface._pytree.walk import TreeDef

# Arguments that differ only in their sizes get the same text.
_code = functools.lru_cache(maxsize=64)(compile)


class Source:
    """The body of a function. Keys, names and values of the user's enter it only through `constant`."""

    def __init__(self, names: Mapping[str, object] | None = None) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = dict(names or {})

    def constant(self, value: object) -> str:
        """A name for an object."""
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def equals(self, expression: str, value: object) -> str:
        """A test that an expression equals `value`, quick when it is the same object as the last time."""
        last = [value]

        def compare(found: object) -> bool:
            if is_equal := bool(found == last[0]):
                last[0] = found
            return is_equal

        return f"({expression} is {self.constant(last)}[0] or {self.constant(compare)}({expression}))"

    def assign(self, expression: str) -> str:
        """A new variable that holds an expression. It is named after its line."""
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """New variables for the items of an expression. Another number of items raises `ValueError`."""
        names = [f"v{len(self.lines)}_{position}" for position in range(count)]
        self.lines.append(f"{listed(names)} = {expression}")
        return names

    def build(self, treedef: TreeDef, leaves: Iterator[str]) -> str:
        """An expression for a structure, from expressions for its leaves."""
        if treedef is None:
            return next(leaves)
        node, static, treedefs = treedef
        children = [self.build(child, leaves) for child in treedefs]
        if node is TUPLE:
            return self.assign(f"({''.join(f'{child}, ' for child in children)})")
        if node is LIST:
            return self.assign(listed(children))
        if node is DICT:
            items = (f"{self.constant(key)}: {child}" for key, child in zip(static, children, strict=True))
            return self.assign(f"{{{', '.join(items)}}}")
        return self.assign(f"{self.constant(node.build)}({self.constant(static)}, {listed(children)})")

    def function(self, name: str, parameters: str, *, may_raise: bool = True) -> Callable[..., Any]:
        """The function with this body. Unless it `may_raise`, it returns `None` in place of an exception."""
        lines = self.lines if may_raise else ["try:", *indented(self.lines), "except Exception: return None"]
        text = "\n".join([f"def {name}({parameters}):", *indented(lines)])
        namespace = {**self._constants, "__name__": __name__}
        exec(_code(text, f"<adinterface {name}>", "exec"), namespace)
        # Left in its own globals, the function would keep its constants alive until the next collection.
        function: Callable[..., Any] = namespace.pop(name)
        return function


def listed(expressions: Sequence[str]) -> str:
    return f"[{', '.join(expressions)}]"


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
