"""A prepared operator on PyTorch's tensors, which pays for attached results only where one might be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adinterface._call.closures import Walk
from adinterface._call.deferred import attached, is_attaching, named_tensors, sources_in
from adinterface._call.invocation import Invocation
from adinterface._compat.torch import has_dual_level
from adinterface._core.reruns import Rerun
from adinterface._jit.closure_guards import all_hold
from adinterface._jit.signature import Signature
from adinterface._jit.task import Task
from adinterface._libraries.torch import random_sources
from adinterface._pytree.walk import Flat


def _require_gradients(arrays: Sequence[Any]) -> bool:
    return any([getattr(array, "requires_grad", False) for array in arrays])  # noqa: C419  A list is quicker.


class Attaching:
    """What the calls of one cache entry have shown of the tensors that `f` reaches."""

    def __init__(self, task: Task, is_compiled: bool) -> None:
        self._task, self._is_compiled = task, is_compiled
        self._named: Sequence[Any] | None = None
        # Once a call has reached nothing that requires gradients: whether `f` still names the same objects.
        self._is_same: Callable[[], bool | None] | None = None

    def is_needless(self, inputs: Sequence[Any]) -> bool:
        """Whether it is known, with no look at PyTorch's graph, that nothing is to be attached."""
        if self._is_same is None or not self._is_same() or has_dual_level():
            return False
        return not _require_gradients([*inputs, *(self._named or ())])

    def __call__(self, compute: Callable[[Any], Any], inputs: Sequence[Any], args: Any, out: Any) -> Any:
        """`compute(out)`, attached. `inputs` are the arrays among `args`."""
        task, is_compiled = self._task, self._is_compiled
        if is_compiled and self._named is None:
            named = named_tensors(task.f)
            if set(map(id, named)) & set(map(id, inputs)):
                # Only an uncompiled call can tell whether f reaches a parameter of x by that name.
                with Rerun.PREPARATION.aside(random_sources()):
                    task.operate(args)
            self._named = named
        call = Invocation(task.op, task.f, task.selector, args, task.has_aux, out)
        result = attached(
            call, lambda: compute(out), is_compiled=is_compiled, named=self._named if is_compiled else None
        )
        if self._is_same is None and out is None and is_attaching() and not _require_gradients(inputs):
            self._is_same = self._watch(args) if not sources_in([Flat(result)]) else lambda: False
        return result

    def _watch(self, args: Sequence[Any]) -> Callable[[], bool | None]:
        if self._is_compiled:  # Its own guards follow the names.
            return lambda: True
        signature = Signature(args, self._task.varying)
        roots = self._task.f, *signature.fixed_objects()
        walk, self._named = Walk(roots), named_tensors(*roots)
        return (lambda: False) if signature.opaque or walk.unfollowed else all_hold(walk.slots)
