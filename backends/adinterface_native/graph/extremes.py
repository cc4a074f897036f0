"""The cotangent of `min` or `max` reaches only the elements that attain it, so a sum of it skips the rest.

As in a masked VJP, an element that takes no part then adds zero, even if its other factors are not finite.
"""

from __future__ import annotations

from adinterface.extend import Node
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.nodes import unbroadcast

# Skipping pays if one test spares this many terms, in a sum of this many.
_FEWEST_SPARED, _LARGE = 8, 2**12
_DEEPEST = 8
# For each operation, the arguments of which any one makes it zero.
_FACTORS = {"multiply": 2, "divide": 1, "negative": 1, "astype": 1, "broadcast_to": 1}


def _losers(build: Builder, node: Node) -> Node | None:
    """If a node is what the rule of an extreme gives, where that is zero. A row with NaN has no losers.

    The rule casts its count to the dtype that it has, which the same formula in the user's code never does.
    """
    chosen, share = node.args[0], unbroadcast(node.args[1])
    if share.name != "divide" or share.args[1].name != "astype" or chosen.name != "astype":
        return None
    (count,) = share.args[1].args
    if count.name != "sum" or count.args != (chosen,) or chosen.args[0].name != "equal":
        return None
    x, extreme = chosen.args[0].args
    if extreme.name not in ("min", "max") or extreme.args != (x,):
        return None
    return build("less", extreme, x) if extreme.name == "min" else build("less", x, extreme)


def _zeros(build: Builder, node: Node, depth: int = _DEEPEST) -> Node | None:
    """Booleans that broadcast to a node, and are true only where an extreme's cotangent makes it zero."""
    if node.name == "multiply" and (found := _losers(build, node)):
        return found
    if not depth or node.name not in (*_FACTORS, "add", "subtract", "reshape"):
        return None
    masks = [_zeros(build, arg, depth - 1) for arg in node.args[: _FACTORS.get(node.name)]]
    if node.name in _FACTORS:
        return next(filter(None, masks), None)
    if node.name != "reshape":
        return masks[0] if masks[0] is masks[1] else None
    return build("reshape", masks[0], shape=node.shape) if masks[0] and masks[0].size == node.size else None


def skip_losers(build: Builder, node: Node) -> Node | None:
    """The rewrite of a `sum`. It selects its terms, and a kernel leaves out a row that is not selected."""
    (terms,) = node.args
    mask = _zeros(build, terms) if terms.size >= _LARGE else None
    if mask is None or _FEWEST_SPARED * mask.size > terms.size:
        return None
    return build("sum", build("where", mask, build.number(0, terms.dtype), terms), **node.params)
