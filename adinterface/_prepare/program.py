"""One compiled program: tracing an operator on a backend, and calling the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adinterface._backend import Backend, Values
from adinterface._errors import NotConcreteError
from adinterface._libraries import Like, library_of, like_of
from adinterface._operators import arguments
from adinterface._operators.outputs import Output
from adinterface._operators.running import commit_state, module_state, pending_flag, spoiled
from adinterface._prepare.signature import Signature
from adinterface._scope import Scope, Style
from adinterface._structure.walk import Flat

FAILED_CHECK = object()
"""What a program returns when one of its checks did not hold."""


class Program:
    """`operate(*args)`, compiled for arguments of one signature.

    `inputs` are the places of the leaves that the compiled code takes. Making a program raises whatever
    keeps it from being compiled.

    Attributes:
        reason: Why the backend's program is slower than it should be, or `None`.
    """

    def __init__(
        self,
        operate: Callable[..., Any],
        backend: Backend,
        style: Style,
        like: Like,
        signature: Signature,
        inputs: Sequence[int],
        varying: int,
    ) -> None:
        self._backend, self._inputs = backend, inputs
        self._wide = arguments.is_wide(style, signature.leaves)
        likes = [like_of(signature.leaves[place]) for place in inputs]
        # The backend may keep `function`, which must not keep the arrays of this call alive.
        template = signature.leaves.copy()
        for place in *inputs, *(place for place, _ in signature.ties):
            template[place] = None
        build, ties, has_modules = _builder(signature), signature.ties, bool(signature.modules)

        def function(values: Values) -> Values:
            with Scope(backend, style, like, compiles=True) as scope:
                leaves = template.copy()
                for place, value, kind in zip(inputs, values, likes, strict=True):
                    leaves[place] = scope.present(value, kind)
                for place, first in ties:
                    leaves[place] = leaves[first]
                args = build(leaves)
                before = [_contents(constant) for constant in args[varying:]]
                try:
                    result = operate(*args)
                finally:
                    if scope.obstacles:
                        raise NotConcreteError(scope.obstacles[0])
                if not all(map(_is_unchanged, args[varying:], before)):
                    raise NotConcreteError("f changes one of its constants")
                self._output = Output(result, "result", scope, differentiated=False)
                state = module_state(args) if has_modules else []
                self._counts = [len(arrays) for arrays in state]
                results, flag = self._output.extras, pending_flag(scope)
                self._output.extras = []
                if flag and backend.device != "cpu":
                    results, flag = [spoiled(backend, value, flag[0]) for value in results], []
                self._has_flag = bool(flag)
                return [*results, *(array for arrays in state for array in arrays), *flag]

        with backend.context(self._wide, True):
            self._compiled = backend.compile(
                function, [backend.constant(signature.leaves[i]) for i in inputs]
            )
        self._makers = [origin.like.make for origin in self._output.extra_origins]
        self.reason: str | None = getattr(self._compiled, "reason", None)

    def __call__(self, signature: Signature) -> Any:
        backend, leaves = self._backend, signature.leaves
        with backend.context(self._wide, False):
            results = self._compiled([backend.constant(leaves[place]) for place in self._inputs])
        if self._has_flag and not results[-1]:
            return FAILED_CHECK
        if signature.modules:
            commit_state(signature.modules, self._counts, results[len(self._makers) :])
        finished = [make(result, fresh=True) for make, result in zip(self._makers, results, strict=False)]
        return self._output.flat.build(self._output.leaves_with(finished))


def _builder(signature: Signature) -> Callable[[Sequence[Any]], Any]:
    bare = Flat(None)
    bare.skeleton = signature.skeleton
    return bare.build


def _contents(constant: Any) -> tuple[Flat, list[int]]:
    flat = Flat(constant, open_all=True)
    counted = [leaf for leaf in flat.leaves if library_of(leaf) is None or library_of(leaf).mutable]  # type: ignore[union-attr]
    return flat, [getattr(leaf, "_version", 0) for leaf in counted]


def _is_unchanged(constant: Any, before: tuple[Flat, list[int]]) -> bool:
    old, versions = before
    if old.modules:
        return True
    new, new_versions = _contents(constant)
    return (
        versions == new_versions
        and len(old.leaves) == len(new.leaves)
        and all(a is b for a, b in zip(old.leaves, new.leaves, strict=True))
    )
