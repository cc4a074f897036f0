"""Whether the results of one call stay attached to PyTorch's graph, because the engine keeps its own.

`AutoTorch` records its backward pass if that may be needed. `deferred.py` covers every other case.
"""

from __future__ import annotations

from collections.abc import Collection
from contextvars import ContextVar

from adinterface._call.arguments import Argument
from adinterface._core.backend import Backend, Value, Values
from adinterface._core.errors import trace_error
from adinterface._core.scope import current
from adinterface._libraries import TORCH, Array, Like, library_of
from adinterface._pytree.walk import Flat


class Attachment:
    """The state of the outermost operator, if its `x` holds tensors.

    Attributes:
        is_enabled: Whether its results may be attached at all.
        is_followed: Whether an engine has taken the tensors with their graph.
        keeps: Whether that engine keeps its graph, backward pass included.
    """

    def __init__(
        self, is_enabled: bool, is_needed: bool, is_compiled: bool, x: Argument, parameters: Collection[int]
    ) -> None:
        """`f` must reach `parameters`, which are given by `id`, only through `x`."""
        self.is_enabled, self.is_followed = is_enabled, False
        self.keeps = self._is_needed = is_enabled and is_needed
        self._x, self._parameters, self._is_inspected = x, parameters, False
        self._owner: object = self if is_compiled else None

    def inspect(self, backend: Backend, outputs: Values, inputs: Values) -> None:
        """After the first run of `f`: see which tensors it reached by another way than its inputs."""
        if self._is_inspected:
            return
        self._is_inspected = True
        is_open = self._parameters or (self.is_enabled and not self._is_needed)
        outside = backend._outside(outputs, inputs) if is_open else ()
        self.keeps = self._is_needed or (self.is_enabled and bool(outside))
        for tensor in outside:
            if id(tensor) in self._parameters:
                path = self._x.path([*map(id, self._x.leaves)].index(id(tensor)))
                raise trace_error(
                    f"f reaches {path} by another way than its argument, and would get no derivative there",
                    "Pass the module itself as x, and call the one that f is given. For a use that is meant "
                    "to be constant, put it under torch.no_grad().",
                )

    def result(self, value: Value, like: Like) -> Array | None:
        """A value as the user's tensor, if it stays attached."""
        is_kept = self.keeps and like.library is TORCH and library_of(value) is TORCH
        return like.make(value) if is_kept and TORCH.is_tracer(value) else None


ATTACHMENT: ContextVar[Attachment | None] = ContextVar("adinterface_attachment", default=None)


def flatten(x: object) -> Flat:
    """`x` taken apart. For the first call, that has just been done."""
    attachment = ATTACHMENT.get()
    is_first = attachment is not None and attachment._owner is None and attachment._x.tree is x
    return attachment._x if attachment is not None and is_first else Flat(x, varies=True)


def claim(f: object, backend: Backend) -> Attachment | None:
    """The attachment, for the first call that asks and its repeats, if their engine can serve it."""
    attachment = ATTACHMENT.get()
    if attachment is None or current() is not None:
        return None
    if attachment._owner is None:
        attachment._owner = f
    if attachment._owner is not f or not backend._attaches:
        return None
    attachment.is_followed = attachment.is_enabled
    return attachment
