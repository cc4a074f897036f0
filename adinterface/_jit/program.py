"""One compiled program: tracing an operator on a backend, and calling the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._call import arguments
from adinterface._call.outputs import Output
from adinterface._call.running import Modules, commit_state, pending_flag, spoiled
from adinterface._call.shared_memory import overlapping
from adinterface._core.backend import Backend, Value, Values, ValuesMap
from adinterface._core.checks import FIRST_GUARD, OtherPath, Path
from adinterface._core.errors import NotConcreteError
from adinterface._core.reruns import RNGState
from adinterface._core.scope import Scope, Style, value_for
from adinterface._core.trace_state import TraceState
from adinterface._jit.codegen import Source, listed
from adinterface._jit.rng_inputs import RNGInputs
from adinterface._jit.signature import Signature, compact
from adinterface._jit.snapshot import Snapshot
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
from adinterface._pytree.walk import TreeDef

Run: TypeAlias = Callable[[Sequence[Any], Modules], Any]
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


class Interface(NamedTuple):
    """How a backend's function stands for the operator, for `export_c`.

    Attributes:
        compiled: Takes `inputs` and then the draws. Gives the traced leaves of `output`, and any flag.
        inputs: The path of each, and whether it is a differentiated leaf.
        shapes: By position, the whole shape of each input that is given without its repeats.
    """

    compiled: ValuesMap
    inputs: Sequence[tuple[str, bool]]
    shapes: dict[int, tuple[int, ...]]
    output: Output
    has_flag: bool
    decision_lines: Sequence[str]
    python_lines: dict[str, str]


class Program(NamedTuple):
    """An operator, compiled for arguments of one signature that take one path.

    Attributes:
        reason: Why the backend's program is slower than it should be, or `None`.
        line: Where it made its last decision.
        steps: How many operations of `f` it was compiled from, after rerolling.
        is_masked: Whether it keeps unused elements out of its derivatives, which takes longer.
    """

    run: Run
    reason: str | None
    decisions: Sequence[Hashable]
    line: str
    interface: Interface
    steps: int = 0
    is_masked: bool = False


class Assumptions(NamedTuple):
    """What `f` decided, drew and noted on the run that a program is made from."""

    path: Path
    draws: RNGInputs
    trace_state: TraceState


class Target(NamedTuple):
    """Where a program is traced, what `f` sees there, and the kind of a result that has none of its own."""

    backend: Backend
    style: Style
    like: Like


def traced_result(
    task: Task, run: Callable[[Sequence[Any]], Any], args: Sequence[Any], treedef: TreeDef, scope: Scope
) -> tuple[Output, Modules]:
    """What `run(args)` returns in a scope that compiles, and the modules among `args`."""
    before = Snapshot(treedef, args)
    try:
        result = run(args)
        if before.has_changed():
            raise Uncompilable(f"{task.f_at} changes one of its constants")
        return Output(result, "result", scope, differentiated=False), before.modules
    finally:
        before.restore()
        if scope.obstacles:
            raise NotConcreteError(scope.obstacles[0])


class _Result(int):
    """Stands in a structure for the compiled function's result at this position."""


def _converter(target: Target, leaf: Any, is_broadcast: bool) -> Callable[[Any], Value]:
    backend = target.backend
    # In raw code a Python number must promote as the framework's own conversion of it does.
    enter = backend.asarray if target.style == "raw" and like_of(leaf) is NUMBER else backend.constant
    if is_broadcast:
        return lambda array: enter(canonical(compact(array)))
    if type(leaf) is np.ndarray and (leaf.dtype.kind == "b" or not leaf.dtype.isnative):
        return lambda array: enter(canonical(array))
    return enter


class Compilation:
    """Makes the `Program` for `operate(args, drawn)`, or raises `Uncompilable`.

    `inputs` are the places of the leaves that the compiled code takes. Tracing adds to the trace state. If
    it `may_raise`, as a callback does, that fails a check, so that `f`'s own `except` gets to run.
    """

    def __init__(
        self,
        task: Task,
        operate: Callable[[Sequence[Any], Sequence[Array]], Any],
        target: Target,
        signature: Signature,
        inputs: Sequence[int],
        assumed: Assumptions,
        may_raise: bool,
    ) -> None:
        self._start, draws, self._trace_state = assumed
        self._failure = Exception if may_raise else FailedCheck
        self._task, self._operate, self._target, self._draws = task, operate, target, draws
        self._wide = arguments.is_wide(target.style, signature.leaves)
        self._treedef, self._template = signature.treedef, signature.template(inputs)
        generators = [signature.leaves[place] for place in signature.generators]
        self._generators = {id(generator): i for i, generator in enumerate(generators, len(inputs))}
        self._count_of_x = sum(place in signature.places[0] for place in inputs)
        self._examples = leaves = [signature.leaves[place] for place in inputs]
        self._likes = [*map(like_of, leaves), *[NUMPY_ARRAY] * len(draws.specs)]
        self._shapes = {i: leaves[i].shape for i, place in enumerate(inputs) if place in signature.broadcast}
        converters = [_converter(target, leaf, i in self._shapes) for i, leaf in enumerate(leaves)]
        backend = target.backend
        try:
            with attempt(), backend.context(self._wide, True):
                examples = [enter(leaf) for enter, leaf in zip(converters, leaves, strict=True)]
                drawn = [backend.constant(np.zeros(*spec)) for spec in draws.specs]
                compiled = backend.compile(self._trace, [*examples, *drawn])
        finally:
            self._examples = []  # The backend may keep `_trace`.
        # Whether an immutable array needs converting depends on nothing that the guard lets change.
        needed = [
            None if new is leaf and not (library_of(leaf) or NUMPY).mutable else enter
            for leaf, new, enter in zip(leaves, examples, converters, strict=True)
        ]
        in_order = [
            i
            for i, leaf in enumerate(leaves)
            if self._trace_state.uses_layout and type(leaf) is np.ndarray and leaf.ndim > 1
        ]
        if not all(leaves[i].flags.c_contiguous for i in in_order):
            raise Uncompilable(
                f"{task.f_at} depends on the memory order of an array; pass np.ascontiguousarray of it"
            )
        run = self._caller(compiled, needed, in_order)
        path, named = self._path, signature.named(inputs)
        interface = Interface(
            compiled, named, self._shapes, self._output, self._has_flag, path.lines, path.python_lines
        )
        self.program = Program(run, getattr(compiled, "reason", None), path.decisions, path.line, interface)

    def _trace(self, values: Values) -> Values:
        backend, style, like = self._target
        values, count = list(values), len(values) - len(self._draws.specs)
        with Scope(backend, style, like, compiles=True) as scope:
            scope.trace_state = self._trace_state
            for i, shape in self._shapes.items():
                values[i] = value_for(backend, p.broadcast_to(scope.wrap(values[i]), shape=shape))
            known = dict(zip(map(id, values), self._examples, strict=False))

            def example(value: Value) -> Array | None:
                return canonical(convert(known[id(value)], NUMPY, None)) if id(value) in known else None

            path = dataclasses.replace(self._start, example=example, decisions=[*self._start.decisions])
            path.lines = [*path.lines]
            arrays = [scope.present(*pair) for pair in zip(values, self._likes, strict=True)]
            with path.followed():
                self._output, modules = traced_result(
                    self._task,
                    lambda args: self._operate(args, arrays[count:]),
                    self._template(arrays),
                    self._treedef,
                    scope,
                )
            known.clear()
            if path.has_raised:
                raise FailedCheck
            state = [node.state(module) for node, module in modules]
            self._nodes = [node.after(module) for node, module in modules]
            self._path, self._counts = path, [len(arrays) for arrays in state]
            results, flag = self._output.release()[1], pending_flag(scope)
            # Reading a flag waits for a GPU, which only a decision is worth.
            if flag and backend.device != "cpu" and not path.decisions:
                results, flag = [spoiled(backend, value, flag[0]) for value in results], []
            self._has_flag = bool(flag)
            return [*results, *(array for arrays in state for array in arrays), *flag]

    def _caller(
        self,
        compiled: ValuesMap,
        converters: Sequence[Callable[[Any], Value] | None],
        in_order: Sequence[int],
    ) -> Run:
        """The function that calls `compiled`. The inputs at `in_order` must be laid out as in C."""
        source, backend, draws = Source(), self._target.backend, self._draws
        names = source.unpack(
            "inputs" if not self._generators else f"inputs[:{len(converters)}]", len(converters)
        )
        values = [
            name if enter is None else f"{source.constant(enter)}({name})"
            for name, enter in zip(names, converters, strict=True)
        ]
        if draws:
            values.append(f"*map({source.constant(backend.constant)}, {source.constant(draws)}(inputs))")
        call = [f"results = {source.constant(compiled)}({listed(values)})"]
        if type(backend).context is not Backend.context:
            call = [f"with {source.constant(backend.context)}({self._wide}, False): {call[0]}"]
        if self._has_flag:
            call.append("flag = results[-1].item()")
        miss = f"{source.constant(GuardFailure)}({source.constant(self._path.decisions)}, %s)"
        source.lines += [f"if not {names[i]}.flags.c_contiguous: return {miss % 0}" for i in in_order]
        if self._trace_state.writes_to_x:
            is_shared = f"{source.constant(overlapping)}(inputs, {self._count_of_x}, True)"
            source.lines.append(f"if {is_shared}: return {miss % 0}")
        source.lines += ["try:", *(f"    {line}" for line in call)]
        source.lines.append(f"except {source.constant(OtherPath)}: return {miss % None}")
        source.lines.append(f"except {source.constant(self._failure)}: return {miss % 0}")
        if self._has_flag:
            source.lines.append(f"if flag != 1: return {miss % 'int(flag)'}")
        likes = [origin.like for origin in self._output.extra_origins]
        if self._counts:
            commit, counts = source.constant(commit_state), source.constant(self._counts)
            source.lines.append(f"modules = zip({source.constant(self._nodes)}, [m for _, m in modules])")
            source.lines.append(f"{commit}(modules, {counts}, results[{len(likes)}:])")
        source.lines.append(f"return {self._result(source, likes)}")
        run = source.function("program", "inputs, modules")
        return _rewinding(run, draws) if draws else run

    def _finished(self, source: Source, like: Like, result: str) -> str:
        """An expression for one result as the user's object, with no call where it is that already."""
        made, library = f"{source.constant(like.make)}({result}, fresh=True)", like.library
        if library.name != self._target.backend.library:
            return made
        if library.placement_attribute is not None and like.placement is not None:
            placed = source.equals(
                f"getattr({result}, {library.placement_attribute!r}, None)", like.placement
            )
            return f"{result} if {placed} else {made}"
        usual = {"array": result, "scalar": f"({result} if {result}.ndim else {result}[()])"}
        if library is NUMPY and like.form in usual:
            return f"{usual[like.form]} if type({result}) is {source.constant(np.ndarray)} else {made}"
        return made

    def _result(self, source: Source, likes: Sequence[Like]) -> str:
        """An expression for the result, as the user's objects."""
        finished = [
            source.assign(self._finished(source, like, f"results[{i}]")) for i, like in enumerate(likes)
        ]
        leaves, copies = [], {}
        for leaf in self._output.leaves_with([_Result(position) for position in range(len(likes))]):
            library = library_of(leaf)
            if type(leaf) is _Result:
                leaves.append(finished[leaf])
            elif id(leaf) in self._generators:
                leaves.append(f"inputs[{self._generators[id(leaf)]}]")
            elif library is None or not library.mutable or isinstance(leaf, np.generic):
                leaves.append(source.constant(leaf))
            else:  # An array that f made from nothing: each call gets a copy.
                if id(leaf) not in copies:
                    copies[id(leaf)] = source.assign(
                        f"{source.constant(library.copy)}({source.constant(leaf)})"
                    )
                leaves.append(copies[id(leaf)])
        return source.build(self._output.flat.treedef, iter(leaves))


def _rewinding(run: Run, draws: RNGInputs) -> Run:
    """`run`, which leaves the streams as they were if a guard fails."""

    def rewinding(inputs: Sequence[Any], modules: Modules) -> Any:
        start = RNGState(draws.streams(inputs))
        if type(result := run(inputs, modules)) is GuardFailure:
            start.restore()
        return result

    return rewinding
