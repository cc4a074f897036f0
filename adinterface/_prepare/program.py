"""One compiled program: tracing an operator on a backend, and calling the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call import arguments
from adinterface._call.outputs import Output
from adinterface._call.running import commit_state, pending_flag, spoiled
from adinterface._core.backend import Backend, Values
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import Scope, Style
from adinterface._libraries import JAX, NUMBER, NUMPY, Like, library_of, like_of
from adinterface._prepare.codegen import Source, listed
from adinterface._prepare.signature import Signature
from adinterface._prepare.snapshot import Snapshot

FAILED_CHECK = object()
"""What a program returns when one of its checks did not hold."""


class ChangedConstantError(Exception):
    """`f` has an effect on its arguments, which compiled code would not repeat."""


class _Result(int):
    """Stands in a structure for the compiled function's result at this position."""


class Program:
    """`operate(*args)`, compiled for arguments of one signature.

    `inputs` are the places of the leaves that the compiled code takes. Making a program raises whatever
    keeps it from being compiled.

    Attributes:
        run: `run(inputs, modules)` is what `operate` would return, or `FAILED_CHECK`.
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
    ) -> None:
        self._operate, self._backend, self._style, self._like = operate, backend, style, like
        self._wide = arguments.is_wide(style, signature.leaves)
        self._skeleton, self._template = signature.skeleton, signature.template(inputs)
        leaves = [signature.leaves[place] for place in inputs]
        self._likes = [like_of(leaf) for leaf in leaves]
        # In raw code a Python number must promote as the framework's own conversion of it does.
        converters = [
            backend.asarray if style == "raw" and like is NUMBER else backend.constant for like in self._likes
        ]
        with backend.context(self._wide, True):
            examples = [convert(leaf) for convert, leaf in zip(converters, leaves, strict=True)]
            compiled = backend.compile(self._trace, examples)
        self.reason: str | None = getattr(compiled, "reason", None)
        # Whether a JAX array needs converting depends on nothing that the guard lets change.
        ready = [library_of(leaf) is JAX and new is leaf for leaf, new in zip(leaves, examples, strict=True)]
        self.run = self._caller(compiled, [None if r else c for r, c in zip(ready, converters, strict=True)])

    def _trace(self, values: Values) -> Values:
        backend = self._backend
        with Scope(backend, self._style, self._like, compiles=True) as scope:
            args = self._template([scope.present(*pair) for pair in zip(values, self._likes, strict=True)])
            before = Snapshot(self._skeleton, args)
            try:
                result = self._operate(*args)
                if before.has_changed():
                    raise ChangedConstantError
                self._output = Output(result, "result", scope, differentiated=False)
            finally:
                before.restore()
                if scope.obstacles:
                    raise NotConcreteError(scope.obstacles[0])
            state = [node.state(module) for node, module in before.modules]
            self._counts = [len(arrays) for arrays in state]
            results, flag = self._output.extras, pending_flag(scope)
            self._output.extras = []
            if flag and backend.device != "cpu":
                results, flag = [spoiled(backend, value, flag[0]) for value in results], []
            self._has_flag = bool(flag)
            return [*results, *(array for arrays in state for array in arrays), *flag]

    def _caller(
        self, compiled: Callable[[Values], Values], converters: Sequence[Callable[[Any], Any] | None]
    ) -> Callable[..., Any]:
        source, backend = Source(), self._backend
        names = source.unpack("inputs", len(converters))
        values = [
            name if convert is None else f"{source.constant(convert)}({name})"
            for name, convert in zip(names, converters, strict=True)
        ]
        call = f"results = {source.constant(compiled)}({listed(values)})"
        if type(backend).context is not Backend.context:
            call = f"with {source.constant(backend.context)}({self._wide}, False): {call}"
        source.lines.append(call)
        if self._has_flag:
            source.lines.append(f"if not results[-1]: return {source.constant(FAILED_CHECK)}")
        likes = [origin.like for origin in self._output.extra_origins]
        if self._counts:
            commit, counts = source.constant(commit_state), source.constant(self._counts)
            source.lines.append(f"{commit}(modules, {counts}, results[{len(likes)}:])")
        source.lines.append(f"return {self._result(source, likes)}")
        return source.function("program", "inputs, modules")

    def _result(self, source: Source, likes: Sequence[Like]) -> str:
        """An expression for the result, as the user's objects."""
        finished = []
        for position, like in enumerate(likes):
            made = f"{source.constant(like.make)}(results[{position}], fresh=True)"
            result = f"results[{position}]"
            if like.library is JAX and self._backend.library == "jax":
                placed = source.equals(f"getattr({result}, 'sharding', None)", like.placement)
                made = f"{result} if {placed} else {made}" if like.placement is not None else made
            elif like.library is NUMPY and self._backend.library == "numpy":
                array = source.constant(np.ndarray)
                usual = {"array": result, "scalar": f"({result} if {result}.ndim else {result}[()])"}
                if like.form in usual:
                    made = f"{usual[like.form]} if type({result}) is {array} else {made}"
            finished.append(source.assign(made))
        leaves, copies = [], {}
        for leaf in self._output.leaves_with([_Result(position) for position in range(len(likes))]):
            library = library_of(leaf)
            if type(leaf) is _Result:
                leaves.append(finished[leaf])
            elif library is None or not library.mutable or isinstance(leaf, np.generic):
                leaves.append(source.constant(leaf))
            else:  # An array that f made from nothing: each call gets a copy.
                if id(leaf) not in copies:
                    copies[id(leaf)] = source.assign(
                        f"{source.constant(library.copy)}({source.constant(leaf)})"
                    )
                leaves.append(copies[id(leaf)])
        return source.build(self._output.flat.skeleton, iter(leaves))
