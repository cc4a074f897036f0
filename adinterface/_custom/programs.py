"""The prepared operators by which `differentiate_with` runs as compiled code inside a framework's program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call.styles import forced_style, in_style_of
from adinterface._compat.bytecode import with_closure_frozen
from adinterface._core.errors import trace_error
from adinterface._core.selectors import Selector
from adinterface._ir.operation import Arrays
from adinterface._jit.prepared import Prepared
from adinterface._operators import forward, reverse
from adinterface._operators.static_types import Function

_OPERATORS = (
    reverse.evaluate,
    reverse.value_and_gradient,
    reverse.value_and_pullback,
    forward.value_and_pushforward,
)


class Programs:
    """A function with the values that it closes over now, and its operators, each prepared at first use."""

    def __init__(self, fn: Function, selector: Selector) -> None:
        self._frozen = with_closure_frozen(forced_style(fn)[0])
        self.value, self.gradient, self.pullback, self.pushforward = (
            Prepared[Any](op, in_style_of(fn, self._frozen), selector, False, "differentiate_with")
            for op in _OPERATORS
        )

    def is_compiled(self, args: Sequence[Any]) -> bool:
        """Whether the value at these arguments comes from compiled code, which is made now if need be."""
        return self.value._entry_for(args) is not None and self.value.info.compiled

    def serves(self, fn: Function) -> bool:
        """Whether the same function still closes over the same objects."""
        old, new = (getattr(each, "__closure__", None) or () for each in (self._frozen, forced_style(fn)[0]))
        return all(a is b or a.cell_contents is b.cell_contents for a, b in zip(old, new, strict=True))


def require_repeated(where: str, first: Arrays, second: Arrays) -> None:
    """Refuse a derivative that belongs to other results than those that the framework has used."""
    for old, new in zip(first, second, strict=False):
        size = np.abs(old).max(initial=0, where=np.isfinite(old))
        if not np.allclose(new, old, 0, size * np.spacing(old.real.dtype.type(1)) ** 0.5, equal_nan=True):
            raise trace_error(
                f"{where} gave other results when it ran again for its derivative",
                "Pass its random numbers, and whatever else changes, as constants.",
            )
