"""A preparation checks itself against `f` on ordinary arrays, in at most three runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adinterface._call.comparing import Numbers, Reference, numbers_in, ordinary, warn_inconsistent
from adinterface._core.reruns import Rerun
from adinterface._jit.signature import Signature
from adinterface._jit.snapshot import Snapshot
from adinterface._jit.task import Task, Uncompilable, Unrepeatable
from adinterface._libraries import is_inexact

_T = TypeVar("_T")

# If the loops take more steps than this between them, each is cut short.
_MOST_STEPS = 128


def unrepeatable(task: Task, state: str = "") -> Unrepeatable:
    return Unrepeatable(
        f"{task.f_at} {f'keeps state in {state}' if state else 'is random or keeps state'}, which compiled "
        "code would freeze; pass a np.random.Generator as a constant or draw from adinterface.numpy.random, "
        "and pass state as arrays"
    )


def on_copies(signature: Signature, copy: Callable[[Any], Any], run: Callable[[Sequence[Any]], _T]) -> _T:
    """`run(args)` for copies of the arrays, with any change to the containers undone."""
    args = signature.template(signature.inputs)([copy(signature.leaves[p]) for p in signature.inputs])
    before = Snapshot(signature.treedef, args)
    try:
        return run(args)
    finally:
        before.restore()


def _is_zeros(leaf: Any) -> bool:
    return not np.any(leaf) and np.size(leaf) > 0 and is_inexact(np.asarray(leaf).dtype)


class Check:
    """The plain runs for one preparation."""

    def __init__(self, task: Task, signature: Signature, uncompiled: Callable[[], Any]) -> None:
        """`uncompiled` gives the value of `f` on traced arrays."""
        self._task, self._signature, self._uncompiled = task, signature, uncompiled
        self._reference = Reference(task.f, signature.leaves)

    def plain(self, copy: Callable[[Any], Any] = ordinary, own: Sequence[Any] = ()) -> Numbers | None:
        """`f` on copies of the arguments. Nothing is used up of the streams `own`."""

        def run() -> Numbers | None:
            with Rerun.PREPARATION.aside(own):
                return on_copies(self._signature, copy, lambda x: self._reference.plain(self._task.for_f(x)))

        return self._reference.bounded(run, _MOST_STEPS)

    def _are_apart(self, a: Numbers | None, b: Numbers | None) -> bool:
        return a is not None and b is not None and self._reference.difference(a, b, closely=True) is not None

    def _cut_value(self) -> Any:
        with contextlib.suppress(Exception):
            return self._reference.bounded(self._uncompiled)
        return None  # What follows a loop may need it to have ended.

    def compare(
        self, value: Callable[[], Any], own: Sequence[Any], *, is_frozen: bool, floats: Sequence[int] = ()
    ) -> None:
        """Warn if `value()` is not what `f` gives. Raise `Unrepeatable` if that varies, and `is_frozen`.

        `own` are the streams that the program draws from, which give each run the same numbers. `floats`
        are the places of the constants that were Python floats in the last program, and are traced in this.
        """

        def plain(copy: Callable[[Any], Any] = ordinary) -> Numbers | None:
            return self.plain(copy, own)

        if (first := plain()) is None:
            return
        with Rerun.PREPARATION.aside(own):
            result = self._cut_value() if self._reference.is_cut_short else value()
        traced = None if result is None else numbers_in(result)
        if traced is not None and (difference := self._reference.difference(traced, first)) is not None:
            # Two runs of a random f may agree by chance, but three are less likely to.
            varies = self._are_apart(first, plain()) or self._are_apart(first, plain())
            if not varies and floats and "consistency" not in self._task.warned:
                raise Uncompilable(
                    f"{self._task.f_at} gives another value once {self._signature.describe(floats[0])}, "
                    "which changes, is traced; test it with isinstance, and not with type"
                )
            if not varies and self._task.is_first("consistency"):
                warn_inconsistent(self._task.name, difference)
        else:
            # At zeros, a common example, a random factor would not show.
            zeros = self._zeros_of_x() if is_frozen else set()

            def moved(leaf: Any) -> Any:
                if id(leaf) not in zeros:
                    return ordinary(leaf)
                steps = np.cos(np.arange(np.size(leaf := ordinary(leaf)))).reshape(np.shape(leaf)) / 8
                return steps.astype(leaf.dtype) if type(leaf) is np.ndarray else leaf + 0.125

            if zeros:
                varies = self._are_apart(plain(moved), plain(moved))
            else:  # Faint noise passes for rounding, until a second run differs too.
                varies = is_frozen and self._are_apart(traced, first) and self._are_apart(first, plain())
        if varies and is_frozen:
            raise unrepeatable(self._task)

    def _zeros_of_x(self) -> set[int]:
        signature = self._signature
        leaves = [signature.leaves[place] for place in signature.inputs if place in signature.places[0]]
        return {id(leaf) for leaf in leaves if _is_zeros(ordinary(leaf))}
