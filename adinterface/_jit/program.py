"""One compiled program: tracing an operator on a backend, and calling the result."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._call import arguments, masking
from adinterface._call.running import commit_state, module_state, pending_flag, spoiled
from adinterface._call.shared_memory import overlapping
from adinterface._core.backend import Backend, Value, Values
from adinterface._core.checks import FIRST_GUARD, OtherPath, Path
from adinterface._core.reruns import RNGState
from adinterface._core.scope import Scope, value_for
from adinterface._core.trace_state import TraceState
from adinterface._jit.codegen import Source, indented, listed
from adinterface._jit.recorded import Recorded, Target, traced_result
from adinterface._jit.rng_inputs import RNGInputs
from adinterface._jit.signature import Position, Signature, Template, compact
from adinterface._jit.task import FailedCheck, Task, Uncompilable, attempt
from adinterface._libraries import (
    NUMBER,
    NUMPY,
    NUMPY_ARRAY,
    Array,
    Like,
    canonical,
    convert,
    library_of,
    like_of,
)
from adinterface._pytree.parameters import is_differentiated

Run: TypeAlias = Callable[[Sequence[Any]], Any]
"""Maps what a guard found to the operator's result, or to a `GuardFailure`."""


class GuardFailure(NamedTuple):
    """What a program returns in place of a result that may be wrong. It has changed nothing.

    Attributes:
        decisions: The program's.
        flag: Its least flag, which is 0 after a failed check; or `None` if a callback asked for another path.
    """

    decisions: Sequence[Hashable] = ()
    flag: int | None = 0

    @property
    def is_wrong_path(self) -> bool:
        return self.flag != 0

    def allows(self, decisions: Sequence[Hashable]) -> bool:
        """Whether the call may take another path: one that first differs where a guard failed."""
        if not self.flag:
            return decisions is not self.decisions
        at, own = self.flag - FIRST_GUARD, self.decisions
        return len(decisions) > at and decisions[:at] == own[:at] and decisions[at] != own[at]


def _converter(target: Target, leaf: Any, is_broadcast: bool) -> Callable[[Any], Value]:
    backend = target.backend
    # In raw code a Python number must promote as the framework's own conversion of it does.
    enter = backend.asarray if target.style == "raw" and like_of(leaf) is NUMBER else backend.constant
    if is_broadcast:
        return lambda array: enter(canonical(compact(array)))
    if type(leaf) is np.ndarray and (leaf.dtype.kind == "b" or not leaf.dtype.isnative):
        return lambda array: enter(canonical(array))
    return enter


class Program:
    """An operator, compiled for arguments of one signature that take one path.

    Attributes:
        run: Calls it.
        compiled: Takes `inputs` and then the draws. Gives the traced leaves of `output`, and any flag.
        inputs: The path of each, and whether it is a differentiated leaf.
        shapes: By position, the whole shape of each input that is given without its repeats.
        steps: How many operations of `f` it was compiled from, after rerolling.
        is_masked: Whether it keeps unused elements out of its derivatives, which takes longer. If that is
            left open, a derivative that is not finite fails a check.
        reason: Why the backend's program is slower than it should be, if it is.
    """

    def __init__(
        self,
        task: Task,
        signature: Signature,
        target: Target,
        recorded: Recorded | None,
        is_masked: bool | None,
    ) -> None:
        """Compile the operator on what was `recorded` of `f`, or on `f` itself; or raise `Uncompilable`."""
        self._task, self._target, self.is_masked = task, target, is_masked
        self.draws = draws = recorded.draws if recorded else RNGInputs()
        self.trace_state = recorded.trace_state if recorded else TraceState()
        self.steps = len(recorded.function.steps) if recorded else 0
        self._may_raise = recorded is None or recorded.function.calls_back
        self._wide, inputs = arguments.is_wide(target.style, signature.leaves), signature.inputs
        backend, leaves, roles = target.backend, signature.at(inputs), signature.roles
        self.inputs = [(signature.paths[i], is_differentiated(signature.leaves[i], roles[i])) for i in inputs]
        self._likes = [*map(like_of, leaves), *[NUMPY_ARRAY] * len(draws.specs)]
        self.shapes = {i: leaves[i].shape for i, place in enumerate(inputs) if place in signature.broadcast}
        converters = [_converter(target, leaf, i in self.shapes) for i, leaf in enumerate(leaves)]
        trace = functools.partial(self._trace, recorded, signature.template(inputs), lent := list(leaves))
        try:
            with attempt(), backend.context(self._wide, True):
                examples = [enter(leaf) for enter, leaf in zip(converters, leaves, strict=True)]
                drawn = [backend.constant(np.zeros(*spec)) for spec in draws.specs]
                self.compiled = backend.compile(trace, [*examples, *drawn])
        finally:
            lent.clear()  # The backend may keep `trace`.
        # Whether an immutable array needs converting depends on nothing that the guard lets change.
        needed = [
            None if new is leaf and not (library_of(leaf) or NUMPY).mutable else enter
            for leaf, new, enter in zip(leaves, examples, converters, strict=True)
        ]
        self.run = self._caller(signature, needed)
        self.reason: str | None = getattr(self.compiled, "reason", None)

    def _trace(self, recorded: Recorded | None, template: Template, leaves: Values, values: Values) -> Values:
        (backend, style, like), task = self._target, self._task
        values, count = list(values), len(values) - len(self.draws.specs)
        with Scope(backend, style, like, compiles=True) as scope:
            scope.trace_state = self.trace_state
            for i, shape in self.shapes.items():
                values[i] = value_for(backend, p.broadcast_to(scope.wrap(values[i]), shape=shape))
            known = dict(zip(map(id, values), leaves, strict=False))

            def example(value: Value) -> Array | None:
                return canonical(convert(known[id(value)], NUMPY, None)) if id(value) in known else None

            path = recorded.path if recorded else Path(example)
            self.path = path = dataclasses.replace(
                path, example=example, decisions=[*path.decisions], lines=[*path.lines]
            )
            arrays = [scope.present(*pair) for pair in zip(values, self._likes, strict=True)]
            f = recorded.stand_in(arrays[count:]) if recorded else task.f
            operate = functools.partial(task.op, f, task.selector, has_aux=task.has_aux)
            with contextlib.nullcontext() if self.is_masked is None else masking.decided(self.is_masked):
                self.output = traced_result(task, operate, args := template(arrays), scope, path)
            known.clear()
            self._layout, state = module_state(args.modules)
            results, flag = self.output.release()[1], pending_flag(scope)
            # Reading a flag waits for a GPU, which only a decision is worth.
            if flag and backend.device != "cpu" and not path.decisions:
                results, flag = [spoiled(backend, value, flag[0]) for value in results], []
            self.has_flag = bool(flag)
            return [*results, *state, *flag]

    def _layout_misfits(self, source: Source, signature: Signature) -> Iterator[str]:
        """The conditions on the memory of `inputs` under which the program would be wrong."""
        for i, leaf in enumerate(signature.at(signature.inputs) if self.trace_state.uses_layout else ()):
            if type(leaf) is np.ndarray and leaf.ndim > 1:
                if not leaf.flags.c_contiguous:
                    raise Uncompilable(
                        f"{self._task.f_at} depends on the memory order of an array; pass "
                        "np.ascontiguousarray of it"
                    )
                yield f"not inputs[{i}].flags.c_contiguous"
        if self.trace_state.writes_to_x:
            count = sum(place in signature.places[0] for place in signature.inputs)
            yield f"{source.constant(overlapping)}(inputs, {count}, True)"

    def _caller(self, signature: Signature, converters: Sequence[Callable[[Any], Value] | None]) -> Run:
        """The function that calls `compiled`."""
        source, backend, draws = Source(), self._target.backend, self.draws
        values = [
            f"inputs[{i}]" if enter is None else f"{source.constant(enter)}(inputs[{i}])"
            for i, enter in enumerate(converters)
        ]
        if draws:
            values.append(f"*map({source.constant(backend.constant)}, {source.constant(draws)}(inputs))")
        call = [f"results = {source.constant(self.compiled)}({listed(values)})"]
        if type(backend).context is not Backend.context:
            call = [f"with {source.constant(backend.context)}({self._wide}, False): {call[0]}"]
        if self.has_flag:
            call.append("flag = results[-1].item()")
        miss = f"return {source.constant(GuardFailure)}({source.constant(self.path.decisions)}, %s)"
        source.lines += [f"if {misfit}: {miss % 0}" for misfit in self._layout_misfits(source, signature)]
        source.lines += ["try:", *indented(call), f"except {source.constant(OtherPath)}: {miss % None}"]
        # What a callback or raw code raises fails a check, so that the `except` of `f` gets to run.
        caught = Exception if self._may_raise else FailedCheck
        source.lines.append(f"except {source.constant(caught)}: {miss % 0}")
        if self.has_flag:
            source.lines.append(f"if flag != 1: {miss % 'int(flag)'}")
        if self._layout:
            commit = source.constant(functools.partial(commit_state, self._layout))
            modules, state = f"inputs[{len(converters)}:]", f"results[{len(self.output.extra_origins)}:]"
            source.lines.append(f"{commit}({modules}, {state})")
        source.lines.append(f"return {self._result(source, signature.at(signature.generators))}")
        run = source.function("program", "inputs")
        return functools.partial(_rewinding, run, draws) if draws else run

    def _finished(self, source: Source, like: Like, result: str) -> str:
        """An expression for one result as the user's object, with no call where it is that already."""
        made, library = f"{source.constant(like.make)}({result}, fresh=True)", like.library
        if library.name != self._target.backend.library:
            return made
        if library.placement_attribute is not None and like.placement is not None:
            placement = f"getattr({result}, {library.placement_attribute!r}, None)"
            return f"{result} if {source.equals(placement, like.placement)} else {made}"
        usual = {"array": result, "scalar": f"({result} if {result}.ndim else {result}[()])"}
        if library is NUMPY and like.form in usual:
            return f"{usual[like.form]} if type({result}) is {source.constant(np.ndarray)} else {made}"
        return made

    def _result(self, source: Source, generators: Sequence[Any]) -> str:
        """An expression for the result, as the user's objects."""
        finished = [
            source.assign(self._finished(source, origin.like, f"results[{i}]"))
            for i, origin in enumerate(self.output.extra_origins)
        ]
        # What differs from call to call, by the `id` of the leaf that stood for it.
        own = {id(generator): f"inputs[{i}]" for i, generator in enumerate(generators, -len(generators))}

        def expression(leaf: Any) -> str:
            if type(leaf) is Position:
                return finished[leaf]
            library = library_of(leaf)
            if id(leaf) not in own and library and library.mutable and not isinstance(leaf, np.generic):
                # An array that f made from nothing: each call gets a copy.
                own[id(leaf)] = source.assign(f"{source.constant(library.copy)}({source.constant(leaf)})")
            return own.get(id(leaf)) or source.constant(leaf)

        leaves = self.output.leaves_with([*map(Position, range(len(finished)))])
        return source.build(self.output.flat.treedef, map(expression, leaves))


def _rewinding(run: Run, draws: RNGInputs, inputs: Sequence[Any]) -> Any:
    """`run(inputs)`, which leaves the streams as they were if a guard fails."""
    start = RNGState(draws.streams(inputs))
    if type(result := run(inputs)) is GuardFailure:
        start.restore()
    return result
